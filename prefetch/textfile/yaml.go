package textfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// What a document may hold, with its aliases expanded.
const (
	maxYAMLNodes = 2 << 20
	maxYAMLDepth = 10_000
)

var (
	yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	// jsonWord is a string and, if it is a key, its colon.
	jsonWord     = regexp.MustCompile(jsonString + `(\s*:)?`)
	trailingTabs = regexp.MustCompile(`(?m)[ \t]+$`)
)

// YAML parses the file's one document, which may be JSON or the repr of a Python
// dict. Decode turns the result, or a part of it, into values.
func (f File) YAML() (*yaml.Node, error) {
	// Parsing takes some 200 bytes a value, and nearly every value follows one of these.
	if strings.Count(f.Text, "\n")+strings.Count(f.Text, ",") > maxYAMLNodes {
		return nil, f.Errorf(1, "the file has more than %d lines and commas: is it the right file?", maxYAMLNodes)
	}
	root := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1}
	// YAML refuses a tab on an otherwise empty line.
	documents := yaml.NewDecoder(strings.NewReader(trailingTabs.ReplaceAllString(jsonAsYAML(f.Text), "")))
	for {
		var document yaml.Node
		if err := documents.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, f.explainSyntax(err)
		}
		if next := document.Content[0]; IsNull(root) {
			root = next
		} else if !IsNull(next) {
			return nil, f.Errorf(next.Line, "a second YAML document starts here: keep to one")
		}
	}
	if budget := maxYAMLNodes; !normalize(root, &budget, 0) {
		return nil, f.Errorf(root.Line, "the file expands to more than %d values", maxYAMLNodes)
	}
	return root, nil
}

// jsonAsYAML respells the parts of JSON that are not YAML, such as tabs and escaped
// surrogate pairs, and keeps each value on its line.
func jsonAsYAML(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	return jsonWord.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(word string) string {
		end := strings.LastIndexByte(word, '"') + 1
		var value string
		_ = json.Unmarshal([]byte(word[:end]), &value) // the whole text is valid
		if space, isKey := strings.CutSuffix(word[end:], ":"); isKey {
			return strconv.Quote(value) + ": " + space
		}
		return strconv.Quote(value)
	})
}

// normalize puts their values in the place of aliases, so that callers meet
// none, and trims keys. It reports false for a cycle, or more nodes than budget.
func normalize(n *yaml.Node, budget *int, depth int) bool {
	if *budget--; *budget < 0 || depth > maxYAMLDepth {
		return false
	}
	for i, child := range n.Content {
		if n.Content[i] = cmp.Or(child.Alias, child); !normalize(n.Content[i], budget, depth+1) {
			return false
		}
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			n.Content[i].Value = strings.TrimSpace(n.Content[i].Value)
		}
	}
	return true
}

// IsNull reports whether a node is absent or holds no value.
func IsNull(n *yaml.Node) bool { return n.IsZero() || n.Tag == "!!null" }

// Decode decodes a node of the file into v.
func (f File) Decode(n *yaml.Node, v any) error {
	err := n.Decode(v)
	if wrong, ok := errors.AsType[*yaml.TypeError](err); ok {
		err = errors.New(wrong.Errors[0])
	}
	if err != nil {
		line, message := splitError(err, n.Line)
		if rest, ok := strings.CutPrefix(message, "cannot unmarshal !!"); ok {
			kind, _, _ := strings.Cut(rest, " ")
			message = cmp.Or(map[string]string{"seq": "a list", "map": "a mapping"}[kind], "a single value") + " does not belong here"
		}
		return f.Errorf(line, "%s", message)
	}
	return nil
}

// CheckKeys returns an error unless n is a mapping with only the given keys, each
// at most once.
func (f File) CheckKeys(n *yaml.Node, known ...string) error {
	if n.Kind != yaml.MappingNode {
		return f.Errorf(n.Line, "expected the keys %s", strings.Join(known, ", "))
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		switch key := pair[0]; {
		case isMerge(key):
			for _, source := range Items(pair[1]) {
				if err := f.CheckKeys(source, known...); err != nil {
					return err
				}
			}
		case !slices.Contains(known, key.Value):
			return f.Errorf(key.Line, "unknown key %q: use %s", key.Value, strings.Join(known, ", "))
		case seen[key.Value]:
			return f.Errorf(key.Line, "the key %q is given twice", key.Value)
		}
		seen[pair[0].Value] = true
	}
	return nil
}

func isMerge(key *yaml.Node) bool { return key.Value == "<<" }

// Items returns the items of a list, any other value alone, or nothing for null.
func Items(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode || IsNull(n) {
		return n.Content
	}
	return []*yaml.Node{n}
}

// Fields returns the values of a mapping by key, and nothing for another node.
func Fields(n *yaml.Node) Map[yaml.Node] {
	var fields Map[yaml.Node]
	_ = n.Decode(&fields) // only a node that is no mapping fails
	return fields
}

// UnmarshalYAML reads a scalar.
func (t *Text) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind != yaml.ScalarNode {
		return fmt.Errorf("line %d: expected one value", n.Line)
	}
	*t = Text(strings.TrimSpace(n.Value))
	return nil
}

// UnmarshalYAML reads a list, or one value.
func (l *List[T]) UnmarshalYAML(n *yaml.Node) error {
	*l = make(List[T], len(Items(n)))
	for i, item := range Items(n) {
		if err := item.Decode(&(*l)[i]); err != nil {
			return err
		}
	}
	return nil
}

// UnmarshalYAML reads a mapping. Its own keys override those that "<<" brings in.
func (m *Map[T]) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: expected a mapping", n.Line)
	}
	own, merged := Map[T]{}, List[Map[T]]{}
	for pair := range slices.Chunk(n.Content, 2) {
		var value T
		var err error
		if isMerge(pair[0]) {
			err = pair[1].Decode(&merged)
		} else {
			err = pair[1].Decode(&value)
			own[pair[0].Value] = value
		}
		if err != nil {
			return err
		}
	}
	*m = Map[T]{}
	for _, source := range slices.Backward(slices.Insert(merged, 0, own)) {
		maps.Copy(*m, source)
	}
	return nil
}

func splitError(err error, line int) (int, string) {
	m := yamlError.FindStringSubmatch(err.Error())
	if n, ok := Count(m[1]); ok {
		line = n
	}
	return line, m[2]
}

func (f File) explainSyntax(err error) error {
	line, message := splitError(err, 1)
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
