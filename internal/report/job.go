package report

import (
	"fmt"
	"strings"

	"hfcache/internal/api"
)

// listed is how many missed files text and Markdown name. JSON has all.
const listed = 50

func figures(r api.Report) Table {
	return Table{
		Columns: []string{"hits", "misses", "served", "fetched", "upstream requests", "waited on upstream"},
		Rows: [][]string{{
			fmt.Sprint(r.Hits), fmt.Sprint(r.Misses), Size(r.BytesServed), Size(r.BytesFetched),
			fmt.Sprint(r.UpstreamRequests), fmt.Sprintf("%.1f s", r.UpstreamWaitSeconds),
		}},
		Figures: 6,
	}
}

// Gaps says which files a report does not name, or "".
func Gaps(r api.Report) string {
	var gaps []string
	if r.HiddenFiles > 0 {
		gaps = append(gaps, Count(r.HiddenFiles, "file", "files")+" of private or gated repos not shown: set HF_TOKEN to the job's token.")
	}
	if r.Truncated {
		gaps = append(gaps, "The job used more files than a report lists.")
	}
	return strings.Join(gaps, " ")
}

// notes follow the list of misses.
func notes(r api.Report) string {
	var notes string
	if more := len(r.Missed) - listed; more > 0 {
		notes = fmt.Sprintf("And %d more: see --json. ", more)
	}
	return strings.TrimSpace(notes + Gaps(r))
}

// JobText is a job's report for a terminal or a log.
func JobText(r api.Report) string {
	var out strings.Builder
	fmt.Fprintf(&out, "hfcache: job %s\n", PlainText(r.Job))
	figures := figures(r)
	for i, name := range figures.Columns {
		fmt.Fprintf(&out, "  %-19s %s\n", name, figures.Rows[0][i])
	}
	for _, f := range First(r.Missed, listed) {
		fmt.Fprintf(&out, "  missed %s (%s)\n", PlainText(f.Repo.String()+"/"+f.Path), Size(f.Size))
	}
	if notes := notes(r); notes != "" {
		fmt.Fprintf(&out, "  %s\n", notes)
	}
	return out.String()
}

// JobMarkdown is a job's report for a step summary or an annotation.
func JobMarkdown(r api.Report) string {
	missed := Table{Columns: []string{"missed in", "file", "size"}, Figures: 1}
	for _, f := range First(r.Missed, listed) {
		missed.Add(f.Repo.String(), f.Path, Size(f.Size))
	}
	return Blocks("### hfcache: job "+MarkdownText(r.Job), figures(r).Markdown(), missed.Markdown(), notes(r))
}
