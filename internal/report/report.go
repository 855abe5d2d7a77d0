// Package report writes what hfcache tells people, as text for a terminal or a
// CI log and as Markdown for a step summary. Names from users and from upstream
// stay text in both.
package report

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
)

// Table is rows of untrusted text under columns of our own.
type Table struct {
	Columns []string
	Rows    [][]string
	Figures int // so many of the last columns are set flush right in Markdown
}

// Add appends a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// Text aligns the columns. A table without rows is "".
func (t Table) Text() string {
	if len(t.Rows) == 0 {
		return ""
	}
	var out strings.Builder
	aligned := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(aligned, strings.ToUpper(strings.Join(t.Columns, "\t")))
	for _, row := range t.Rows {
		_, _ = fmt.Fprintln(aligned, join(row, "\t", PlainText))
	}
	_ = aligned.Flush() // into memory
	return out.String()
}

// Markdown is "" for a table without rows.
func (t Table) Markdown() string {
	if len(t.Rows) == 0 {
		return ""
	}
	var out strings.Builder
	fmt.Fprintf(&out, "| %s |\n|%s%s\n", strings.Join(t.Columns, " | "), strings.Repeat("---|", len(t.Columns)-t.Figures), strings.Repeat("--:|", t.Figures))
	for _, row := range t.Rows {
		fmt.Fprintf(&out, "| %s |\n", join(row, " | ", ClippedMarkdown))
	}
	return out.String()
}

func join(cells []string, separator string, escape func(string) string) string {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = escape(cell)
	}
	return strings.Join(escaped, separator)
}

// ClippedMarkdown is markdownText of the first 1,000 bytes, since a step summary's size is limited.
func ClippedMarkdown(text string) string {
	const limit = 1000
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return markdownText(text)
}

// First returns up to n items.
func First[T any](items []T, n int) []T { return items[:min(len(items), n)] }

// Examples joins the first few names, as in "a, b and 3 more".
func Examples(names []string, shown int, separator string) string {
	text := strings.Join(First(names, shown), separator)
	if len(names) > shown {
		text += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return text
}

// Size is as in "1.5 GiB".
func Size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// Count is as in "1 file" and "2 files".
func Count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// Seconds is as in "2.5s" and "1m30s".
func Seconds(s float64) string {
	if s < 60 {
		return fmt.Sprintf("%.1fs", s)
	}
	return (time.Duration(s) * time.Second).String()
}

// blocks joins the Markdown blocks that are not empty.
func blocks(parts ...string) string {
	var out []string
	for _, block := range parts {
		if block != "" {
			out = append(out, strings.TrimSuffix(block, "\n")+"\n")
		}
	}
	return strings.Join(out, "\n")
}
