package textfile

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Kind is the shape of a Node.
type Kind int

// The kinds of Node.
const (
	Null Kind = iota
	Scalar
	List
	Map
)

// Node is a value of a JSON or YAML file. Scalars stay text, so that 2 and "2"
// are the same and a revision 1.10 keeps its zero. The zero Node is Null.
type Node struct {
	Kind   Kind
	Text   string // without surrounding spaces
	Raw    string // Text before trimming
	Items  []Node
	Fields []Field // in the file's order; of equal keys the last counts

	File string
	Line int
}

// Field is an entry of a Map.
type Field struct {
	Key   string
	Value Node
	Line  int
}

// Errorf returns an error that starts with the node's file and line.
func (n Node) Errorf(format string, args ...any) error {
	return File{Name: n.File}.Errorf(n.Line, format, args...)
}

// Place is the node's file and line.
func (n Node) Place() string { return fmt.Sprintf("%s:%d", n.File, n.Line) }

// Get returns the value of a key, or Null.
func (n Node) Get(key string) Node {
	for _, field := range slices.Backward(n.Fields) {
		if field.Key == key {
			return field.Value
		}
	}
	return Node{File: n.File, Line: n.Line}
}

// CheckKeys returns an error unless n is a Map with only the given keys, each
// at most once.
func (n Node) CheckKeys(known ...string) error {
	if n.Kind != Map {
		return n.Errorf("expected the keys %s", strings.Join(known, ", "))
	}
	seen := map[string]bool{}
	for _, field := range n.Fields {
		file := File{Name: n.File}
		if !slices.Contains(known, field.Key) {
			return file.Errorf(field.Line, "unknown key %q: use %s", field.Key, strings.Join(known, ", "))
		}
		if seen[field.Key] {
			return file.Errorf(field.Line, "the key %q is given twice", field.Key)
		}
		seen[field.Key] = true
	}
	return nil
}

// Each returns the items of a List, any other value alone, or nothing for Null.
func (n Node) Each() []Node {
	if n.Kind == List || n.Kind == Null {
		return n.Items
	}
	return []Node{n}
}

// Strings reads one scalar or a list of them, without the empty ones.
func (n Node) Strings() ([]string, error) {
	var texts []string
	for _, item := range n.Each() {
		if item.Kind == List || item.Kind == Map {
			return nil, item.Errorf("expected text, or a list of texts")
		}
		if item.Text != "" {
			texts = append(texts, item.Text)
		}
	}
	return texts, nil
}

// Count reads a whole number above zero, written as 4, "4" or 4.0.
func Count(text string) (int, bool) {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || number < 1 || number > math.MaxInt32 || number != math.Trunc(number) {
		return 0, false
	}
	return int(number), true
}
