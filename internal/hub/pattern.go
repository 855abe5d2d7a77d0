package hub

import (
	"fmt"
	"regexp"
	"strings"
)

// Patterns is a set of patterns with the rules of Python's fnmatch, which the
// Hub's clients use: case matters, and '*' crosses '/'. The zero value is empty.
type Patterns struct{ re *regexp.Regexp }

// CompilePatterns compiles patterns. As in the Python client, one that ends in
// '/' matches everything in that folder.
func CompilePatterns(patterns ...string) (Patterns, error) {
	if len(patterns) == 0 {
		return Patterns{}, nil
	}
	parts := make([]string, len(patterns))
	for i, p := range patterns {
		if strings.HasSuffix(p, "/") {
			p += "*"
		}
		parts[i] = translate([]rune(p))
	}
	re, err := regexp.Compile(`(?s)\A(?:` + strings.Join(parts, "|") + `)\z`)
	if err != nil {
		return Patterns{}, fmt.Errorf("patterns %q: %w", patterns, err)
	}
	return Patterns{re}, nil
}

// Empty reports whether the set holds no pattern.
func (p Patterns) Empty() bool { return p.re == nil }

// Match reports whether any pattern matches all of s.
func (p Patterns) Match(s string) bool { return p.re != nil && p.re.MatchString(s) }

func translate(p []rune) string {
	var out strings.Builder
	for i := 0; i < len(p); i++ {
		switch end := classEnd(p, i); {
		case p[i] == '*':
			out.WriteString(".*")
		case p[i] == '?':
			out.WriteString(".")
		case end > 0:
			out.WriteString(translateClass(p[i+1 : end]))
			i = end
		default:
			out.WriteString(regexp.QuoteMeta(string(p[i])))
		}
	}
	return out.String()
}

// classEnd finds the ']' of a class that opens at i, or returns 0.
func classEnd(p []rune, i int) int {
	if p[i] != '[' {
		return 0
	}
	first := i + 1
	if first < len(p) && p[first] == '!' {
		first++
	}
	for j := first + 1; j < len(p); j++ {
		if p[j] == ']' {
			return j
		}
	}
	return 0
}

func translateClass(class []rune) string {
	negated := class[0] == '!'
	if negated {
		class = class[1:]
	}
	var set strings.Builder
	for i := 0; i < len(class); i++ {
		lo, hi := class[i], class[i]
		if i+2 < len(class) && class[i+1] == '-' {
			hi = class[i+2]
			i += 2
		}
		if lo <= hi {
			fmt.Fprintf(&set, `\x{%x}-\x{%x}`, lo, hi)
		}
	}
	switch {
	case set.Len() == 0 && negated:
		return "."
	case set.Len() == 0:
		return `[^\x00-\x{10ffff}]`
	case negated:
		return "[^" + set.String() + "]"
	}
	return "[" + set.String() + "]"
}
