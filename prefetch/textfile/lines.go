package textfile

import (
	"regexp"
	"strings"
)

var (
	// documentStart matches a first line that no plain list could have.
	documentStart = regexp.MustCompile(`^(?:-(?:\s|$)|---|[\[{%]|["']?[\w.-]+["']?\s*:(?:\s|$))`)
	comment       = regexp.MustCompile(`(?:^|\s)#.*`)
)

// Line is an entry of a plain list.
type Line struct {
	Number int
	Text   string
}

// PlainLines reads one entry a line, with '#' comments. It reports false for a
// file that starts as YAML or JSON does.
func (f File) PlainLines() (lines []Line, ok bool) {
	number := 0
	for line := range strings.Lines(f.Text) {
		number++
		line = strings.TrimSpace(comment.ReplaceAllString(line, ""))
		if len(lines) == 0 && documentStart.MatchString(line) {
			return nil, false
		}
		// A line cut from a script or a table brings its quotes and separator along.
		line = strings.Trim(strings.TrimRight(line, ",; \t"), `"'`)
		if line != "" {
			lines = append(lines, Line{number, line})
		}
	}
	return lines, true
}
