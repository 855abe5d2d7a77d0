package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
)

const jsonString = `"(?:[^"\\]|\\.)*"`

// nonFinite also matches strings, so as to pass over what is inside them.
var nonFinite = regexp.MustCompile(jsonString + `|-?Infinity|NaN`)

// JSON decodes the file into v. The Infinity and NaN that Python writes become text.
func (f File) JSON(v any) error {
	if err := f.checkUTF8From(1); err != nil {
		return err
	}
	if strings.Contains(f.Text, "Infinity") || strings.Contains(f.Text, "NaN") {
		f.Text = nonFinite.ReplaceAllStringFunc(f.Text, func(match string) string {
			if match[0] == '"' {
				return match
			}
			return `"` + match + `"`
		})
	}
	if strings.TrimSpace(f.Text) == "" {
		return f.Errorf(1, "the file is empty")
	}
	err := json.Unmarshal([]byte(f.Text), v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return f.Errorf(f.lineAt(max(int(syntax.Offset)-1, 0)), "not valid JSON: %w", err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return &ShapeError{File: f.Name, Key: strings.ToLower(wrong.Field), Found: wrong.Value}
	}
	return err
}

// ShapeError says that valid JSON has a value of another kind than was expected.
// The rest of the file has been decoded.
type ShapeError struct{ File, Key, Found string }

func (e *ShapeError) Error() string {
	return strings.TrimSuffix(e.File+": "+e.Key, ": ") + ": a JSON " + e.Found + " does not belong here"
}

// UnmarshalJSON reads a string, a number or a boolean.
func (t *Text) UnmarshalJSON(data []byte) (err error) {
	text := string(data)
	if strings.ContainsAny(text[:1], `"[{n`) {
		text = ""
		err = json.Unmarshal(data, &text)
	}
	*t = Text(strings.TrimSpace(text))
	return err
}

// UnmarshalJSON reads an array, or one value: PowerShell saves a list of one so.
func (l *List[T]) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("[")) || string(data) == "null" {
		return json.Unmarshal(data, (*[]T)(l))
	}
	*l = make(List[T], 1)
	return json.Unmarshal(data, &(*l)[0])
}
