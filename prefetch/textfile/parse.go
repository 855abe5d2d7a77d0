package textfile

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxYAMLNodes bounds what aliases may expand to.
const maxYAMLNodes = 2 << 20

var (
	yamlError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	// nonFinite also matches strings, so as to pass over what is inside them.
	nonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)
)

// JSON parses the file as JSON, with the Infinity and NaN that Python writes.
func (f File) JSON() (Node, error) {
	if strings.Contains(f.Text, "Infinity") || strings.Contains(f.Text, "NaN") {
		f.Text = nonFinite.ReplaceAllStringFunc(f.Text, func(match string) string {
			if match[0] == '"' {
				return match
			}
			return `"` + match + `"`
		})
	}
	if strings.TrimSpace(f.Text) == "" {
		return Node{}, f.Errorf(1, "the file is empty")
	}
	// This also bounds the depth, which the parser below relies on.
	err := json.Unmarshal([]byte(f.Text), new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return Node{}, f.Errorf(f.lineAt(max(int(syntax.Offset)-1, 0)), "not valid JSON: %w", err)
	}
	p := jsonParser{file: f, tokens: json.NewDecoder(strings.NewReader(f.Text)), line: 1}
	p.tokens.UseNumber()
	return p.value()
}

type jsonParser struct {
	file         File
	tokens       *json.Decoder
	offset, line int
}

func (p *jsonParser) value() (Node, error) {
	token, err := p.tokens.Token()
	end := int(p.tokens.InputOffset())
	p.offset, p.line = end, p.line+strings.Count(p.file.Text[p.offset:end], "\n")
	n := Node{File: p.file.Name, Line: p.line}
	if err != nil {
		return n, n.Errorf("not valid JSON: %w", err)
	}
	switch token := token.(type) {
	case string:
		return n.scalar(token), nil
	case json.Number:
		return n.scalar(token.String()), nil
	case bool:
		return n.scalar(strconv.FormatBool(token)), nil
	case json.Delim:
		var children []Node
		for p.tokens.More() {
			child, err := p.value()
			if err != nil {
				return n, err
			}
			children = append(children, child)
		}
		_, err := p.tokens.Token()
		return n.collection(token == '{', children), err
	}
	return n, nil
}

func (n Node) scalar(text string) Node {
	n.Kind, n.Raw, n.Text = Scalar, text, strings.TrimSpace(text)
	return n
}

// collection makes n a List of children, or a Map of them in pairs.
func (n Node) collection(isMap bool, children []Node) Node {
	if !isMap {
		n.Kind, n.Items = List, children
		return n
	}
	n.Kind = Map
	for pair := range slices.Chunk(children, 2) {
		n.Fields = append(n.Fields, Field{Key: pair[0].Text, Value: pair[1], Line: pair[0].Line})
	}
	return n
}

// YAML parses the file as one YAML document, which may be JSON or the repr of
// a Python dict. An empty file is Null.
func (f File) YAML() (Node, error) {
	if json.Valid([]byte(f.Text)) {
		return f.JSON()
	}
	root := Node{File: f.Name, Line: 1}
	documents := yaml.NewDecoder(strings.NewReader(blankLinesEmptied(f.Text)))
	p := yamlParser{file: f.Name, open: map[*yaml.Node]bool{}}
	for {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return root, f.explainYAML(err)
		}
		switch next, err := p.value(document.Content[0]); {
		case err != nil:
			return root, err
		case root.Kind == Null:
			root = next
		case next.Kind != Null:
			return root, next.Errorf("a second YAML document starts here: keep to one")
		}
	}
}

// blankLinesEmptied drops trailing spaces and tabs: YAML refuses a tab on an
// otherwise empty line.
func blankLinesEmptied(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = strings.TrimRight(lines[i], " \t")
	}
	return strings.Join(lines, "\n")
}

func (f File) explainYAML(err error) error {
	line, message := 1, err.Error()
	if m := yamlError.FindStringSubmatch(message); m != nil {
		message = m[2]
		if n, ok := Count(m[1]); ok {
			line = n
		}
	}
	// The library gives no line for an alias without an anchor.
	if rest, ok := strings.CutPrefix(message, "unknown anchor '"); ok {
		anchor, _, _ := strings.Cut(rest, "'")
		line = f.lineAt(max(strings.Index(f.Text, "*"+anchor), 0))
	}
	switch {
	case strings.Contains(message, "anchor"), strings.Contains(message, "alphabetic or numeric"):
		message += ` (put a pattern that starts with * in quotes: "*.json")`
	case strings.Contains(message, "cannot start any token"):
		message += " (indent with spaces, not tabs, and quote text that starts with @ or %)"
	case strings.Contains(message, "tab character"):
		message += " (indent with spaces, not tabs)"
	}
	return f.Errorf(line, "not valid YAML: %s", message)
}

type yamlParser struct {
	file  string
	open  map[*yaml.Node]bool // the nodes being expanded
	nodes int
}

func (p *yamlParser) value(y *yaml.Node) (Node, error) {
	n := Node{File: p.file, Line: y.Line}
	if p.nodes++; p.nodes > maxYAMLNodes || p.open[y] {
		return n, n.Errorf("the file expands to more than %d values", maxYAMLNodes)
	}
	p.open[y] = true
	defer delete(p.open, y)
	switch {
	case y.Kind == yaml.AliasNode:
		return p.value(y.Alias)
	case y.Tag == "!!null":
		return n, nil
	case y.Kind == yaml.ScalarNode:
		return n.scalar(y.Value), nil
	}
	children := make([]Node, len(y.Content))
	for i, child := range y.Content {
		var err error
		if children[i], err = p.value(child); err != nil {
			return n, err
		}
	}
	return merged(n.collection(y.Kind == yaml.MappingNode, children)), nil
}

// merged replaces YAML's "<<" key by the fields that it brings in.
func merged(n Node) Node {
	sources := n.Get("<<").Each()
	if len(sources) == 0 {
		return n
	}
	var fields []Field
	seen := map[string]bool{"<<": true}
	for _, source := range append([]Node{n}, sources...) {
		for _, field := range source.Fields {
			if !seen[field.Key] {
				seen[field.Key], fields = true, append(fields, field)
			}
		}
	}
	n.Fields = fields
	return n
}
