package report

import (
	"strconv"
	"strings"
	"unicode"
)

// PlainText makes untrusted text inert on a terminal and in a CI log. It stays
// on one line, invisible characters are spelled out, and what a CI runner would
// take for a command is broken up.
func PlainText(s string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	s = out.String()
	// Runners look for the "##" forms anywhere in a line, for "::" at its start.
	for _, command := range []string{"[", "vso[", "teamcity["} {
		s = strings.ReplaceAll(s, "##"+command, "## "+command)
	}
	if strings.HasPrefix(strings.TrimSpace(s), "::") {
		s = strings.Replace(s, ":", ": ", 1)
	}
	return s
}

// markdownText makes untrusted text inert in a Markdown table cell or after
// other text on a line: no markup, HTML or link, and no way out of the cell.
func markdownText(s string) string {
	s = PlainText(s)
	var out strings.Builder
	for i, r := range s {
		switch {
		case r == '<':
			out.WriteString("&lt;")
		case r == '>':
			out.WriteString("&gt;")
		case r == '&':
			out.WriteString("&amp;")
		case strings.ContainsRune("\\`*[]|~#$@", r),
			r == '_' && (!isAlnumAt(s, i-1) || !isAlnumAt(s, i+1)),
			r == ':' && strings.HasPrefix(s[i:], "://"),
			r == '.' && i >= 3 && strings.EqualFold(s[i-3:i], "www"):
			out.WriteByte('\\')
			out.WriteRune(r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}

func isAlnumAt(s string, i int) bool {
	return i >= 0 && i < len(s) && s[i] < unicode.MaxASCII && (unicode.IsLetter(rune(s[i])) || unicode.IsDigit(rune(s[i])))
}
