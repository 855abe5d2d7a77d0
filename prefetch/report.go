package prefetch

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/prefetch/pick"
)

// maxRows keeps Markdown and step outputs under GitHub's and Buildkite's 1 MiB.
const maxRows = 200

// WriteText writes a table of the repos and a summary, for a terminal or a log.
func (r *Result) WriteText(w io.Writer) error {
	text := r.table(r.Repos).Text()
	for _, table := range r.tables(len(r.Jobs)) {
		text += "\n" + table.Text()
	}
	_, err := fmt.Fprintln(w, text+r.summary())
	return err
}

// WriteMarkdown writes the report for a GitHub step summary or a Buildkite annotation.
func (r *Result) WriteMarkdown(w io.Writer) error {
	var out strings.Builder
	fmt.Fprintf(&out, "### hfcache prefetch\n\n%s\n\n", r.summary())
	if len(r.Repos) > 0 {
		fmt.Fprintln(&out, r.table(report.First(r.Repos, maxRows)).Markdown())
	}
	for _, table := range r.tables(maxRows) {
		fmt.Fprintln(&out, table.Markdown())
	}
	for _, text := range report.First(r.Errors, maxRows) {
		fmt.Fprintf(&out, "- **Error:** %s\n", report.ClippedMarkdown(text))
	}
	for _, text := range report.First(r.Warnings, maxRows) {
		fmt.Fprintf(&out, "- **Warning:** %s\n", report.ClippedMarkdown(text))
	}
	if max(len(r.Repos), len(r.Jobs), len(r.Errors), len(r.Warnings)) > maxRows {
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
		report.PlainText(endpoint), r.Bytes, r.CachedBytes, r.FetchedBytes, len(r.Errors), plan)
	return err
}

func (r *Result) table(repos []RepoResult) report.Table {
	table := report.Table{Columns: []string{"Repo", "Commit", "Status", "Weights", "Files", "Size", "Cached", "Fetched", "Time"}}
	if r.DryRun {
		table.Columns = append(table.Columns[:7], "Needed as")
	}
	for _, repo := range repos {
		table.Add(r.cells(repo)...)
	}
	return table
}

func (r *Result) cells(repo RepoResult) []string {
	name, weights := nameAt(repo.Repo, repo.Revision), "no"
	if repo.Weights {
		weights = "yes"
	}
	cells := []string{name, repo.Commit[:min(len(repo.Commit), 12)], repo.Status, weights, strconv.Itoa(repo.Files), report.Size(repo.Bytes), report.Size(repo.CachedBytes)}
	if repo.Commit == "" {
		cells = []string{name, "-", repo.Status, "-", "-", "-", "-"}
	}
	if r.DryRun {
		return append(cells, why(repo.NeededBy))
	}
	return append(cells, report.Size(repo.FetchedBytes), report.Seconds(repo.Seconds))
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
	text := fmt.Sprintf("%s, %s, %s: %s cached already, ", report.Count(len(r.Repos), "repo", "repos"), report.Count(r.Files, "file", "files"), report.Size(r.Bytes), report.Size(r.CachedBytes))
	if r.DryRun {
		text = "Dry run of " + text + report.Size(r.Bytes-r.CachedBytes) + " to fetch."
	} else {
		text += fmt.Sprintf("%s fetched in %s.", report.Size(r.FetchedBytes), report.Seconds(r.Seconds))
	}
	if sources := report.Sources(r.Sources); sources != "" {
		text += " Sources: " + sources + "."
	}
	if limit := report.Limit(r.Sources); limit != "" {
		text += " Limited by " + limit + "."
	}
	if r.Home != nil {
		text += " " + r.Home.summary()
	}
	if !r.OK {
		text += " " + report.Count(len(r.Errors), "error", "errors") + "."
	}
	return text
}
