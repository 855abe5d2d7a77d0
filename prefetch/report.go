package prefetch

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"hfcache/internal/hub"
	"hfcache/prefetch/pick"
)

// maxRows keeps Markdown and step outputs under GitHub's and Buildkite's 1 MiB.
const maxRows = 200

// WriteText writes a table of the repos and a summary, for a terminal or a log.
func (r *Result) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(r.Repos) > 0 {
		_, _ = fmt.Fprintln(table, strings.ToUpper(strings.Join(r.columns(), "\t")))
	}
	for _, repo := range r.Repos {
		_, _ = fmt.Fprintln(table, strings.Join(escaped(r.cells(repo), PlainText), "\t"))
	}
	_, _ = fmt.Fprintln(table, r.summary())
	return table.Flush()
}

// WriteMarkdown writes the report for a GitHub step summary or a Buildkite annotation.
func (r *Result) WriteMarkdown(w io.Writer) error {
	var out strings.Builder
	fmt.Fprintf(&out, "### hfcache prefetch\n\n%s\n\n", r.summary())
	if len(r.Repos) > 0 {
		columns := r.columns()
		fmt.Fprintf(&out, "| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
		for _, repo := range head(r.Repos) {
			fmt.Fprintf(&out, "| %s |\n", strings.Join(escaped(r.cells(repo), clippedMarkdown), " | "))
		}
		out.WriteString("\n")
	}
	for _, text := range head(r.Errors) {
		fmt.Fprintf(&out, "- **Error:** %s\n", clippedMarkdown(text))
	}
	for _, text := range head(r.Warnings) {
		fmt.Fprintf(&out, "- **Warning:** %s\n", clippedMarkdown(text))
	}
	if max(len(r.Repos), len(r.Errors), len(r.Warnings)) > maxRows {
		fmt.Fprintf(&out, "\nOnly the first %d of each are shown. `--json` has all.\n", maxRows)
	}
	_, err := io.WriteString(w, out.String()+"\n")
	return err
}

// WriteOutputs writes one line a value, in the form of GITHUB_OUTPUT. endpoint
// is empty when no cache outlives the run.
func (r *Result) WriteOutputs(w io.Writer, endpoint string) error {
	type planned struct {
		Repo     hub.Repo `json:"repo"`
		Revision string   `json:"revision"`
		Commit   string   `json:"commit"`
		Status   string   `json:"status"`
		Weights  bool     `json:"weights"`
		Bytes    int64    `json:"bytes"`
	}
	repos := []planned{}
	for _, repo := range r.Repos {
		repos = append(repos, planned{repo.Repo, repo.Revision, repo.Commit, repo.Status, repo.Weights, repo.Bytes})
	}
	plan, err := json.Marshal(repos)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "endpoint=%s\nbytes=%d\ncached_bytes=%d\nfetched_bytes=%d\nfailures=%d\nplan=%s\n",
		PlainText(endpoint), r.Bytes, r.CachedBytes, r.FetchedBytes, len(r.Errors), plan)
	return err
}

func (r *Result) columns() []string {
	columns := []string{"Repo", "Commit", "Status", "Weights", "Files", "Size", "Cached"}
	if r.DryRun {
		return append(columns, "Needed as")
	}
	return append(columns, "Fetched", "Time")
}

func (r *Result) cells(repo RepoResult) []string {
	name, weights := repo.Repo.String(), "no"
	if repo.Revision != hub.DefaultRevision {
		name += "@" + repo.Revision
	}
	if repo.Weights {
		weights = "yes"
	}
	cells := []string{name, repo.Commit[:min(len(repo.Commit), 12)], repo.Status, weights, strconv.Itoa(repo.Files), size(repo.Bytes), size(repo.CachedBytes)}
	if repo.Commit == "" {
		cells = []string{name, "-", repo.Status, "-", "-", "-", "-"}
	}
	if r.DryRun {
		return append(cells, why(repo.NeededBy))
	}
	return append(cells, size(repo.FetchedBytes), seconds(repo.Seconds))
}

func why(origins []pick.Origin) string {
	var roles []string
	for _, origin := range origins {
		if !slices.Contains(roles, string(origin.Role)) {
			roles = append(roles, string(origin.Role))
		}
	}
	return strings.Join(roles, ", ") + " by " + places(origins, 1)
}

func (r *Result) summary() string {
	text := fmt.Sprintf("%s, %s, %s: %s cached already, ", english.Plural(len(r.Repos), "repo", "repos"), english.Plural(r.Files, "file", ""), size(r.Bytes), size(r.CachedBytes))
	if r.DryRun {
		text = "Dry run of " + text + size(r.Bytes-r.CachedBytes) + " to fetch."
	} else {
		text += fmt.Sprintf("%s fetched in %s.", size(r.FetchedBytes), seconds(r.Seconds))
	}
	if !r.OK {
		text += " " + english.Plural(len(r.Errors), "error", "") + "."
	}
	return text
}

func escaped(cells []string, escape func(string) string) []string {
	for i := range cells {
		cells[i] = escape(cells[i])
	}
	return cells
}

func clippedMarkdown(text string) string {
	const limit = 1000
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return MarkdownText(text)
}

func head[T any](rows []T) []T { return rows[:min(len(rows), maxRows)] }

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func seconds(s float64) string {
	if s < 60 {
		return fmt.Sprintf("%.1fs", s)
	}
	return (time.Duration(s) * time.Second).String()
}
