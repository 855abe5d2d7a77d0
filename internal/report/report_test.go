package report

import (
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

func TestUntrustedTextStaysText(t *testing.T) {
	for text, want := range map[string][2]string{
		"org/My_model-1.5 é":           {"org/My_model-1.5 é", "org/My_model-1.5 é"},
		" ::error::x\n\x1b[2J\u202e":   {` : :error::x\n\x1b[2J\u202e`, ` : :error::x\\n\\x1b\[2J\\u202e`},
		"a ##[error]b":                 {"a ## [error]b", `a \#\# \[error\]b`},
		"a|<b>&_c_ `d` ![e](http://f)": {"a|<b>&_c_ `d` ![e](http://f)", "a\\|&lt;b&gt;&amp;\\_c\\_ \\`d\\` !\\[e\\](http\\://f)"},
	} {
		if got := [2]string{PlainText(text), markdownText(text)}; got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		got := PlainText(rapid.StringOf(rapid.RuneFrom([]rune(" :#[\r\n\t\x1b\u0085a"))).Draw(t, "text"))
		if strings.ContainsFunc(got, unicode.IsControl) || strings.Contains(got, "##[") || strings.HasPrefix(strings.TrimSpace(got), "::") {
			t.Fatalf("%q", got)
		}
	})
}

func TestTableEscapesItsCells(t *testing.T) {
	table := Table{Columns: []string{"name", "size"}, Figures: 1}
	if got := table.Text() + table.Markdown(); got != "" {
		t.Errorf("a table without rows is %q", got)
	}
	table.Add("a|\tb", "1 B")
	if got, want := table.Text(), "NAME   SIZE\na|\\tb  1 B\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := table.Markdown(), "| name | size |\n|---|--:|\n| a\\|\\\\tb | 1 B |\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
