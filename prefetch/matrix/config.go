package matrix

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"hfcache/prefetch/textfile"
)

const commonBlock = "common_parameters"

// test is one benchmark: the flags of the engines that it starts and of the
// load generators that call them.
type test struct {
	file, name       string
	servers, clients []flags
}

// flags is a block of parameters. Keys have '_' for '-', and nested values are
// also there under dotted keys.
type flags map[string]textfile.Node

// first returns the first of keys that has a value.
func (f flags) first(keys ...string) string {
	for _, key := range keys {
		if text := unquote(f[key].Text); text != "" {
			return text
		}
	}
	return ""
}

// on reads a switch, which an empty string turns on.
func (f flags) on(key string) bool {
	value, given := f[key]
	return given && !strings.EqualFold(value.Text, "false")
}

func (f flags) model() string { return f.first("model", "model_path") }

// hasModel reports whether the test belongs to the job of a lower-case model.
func (t test) hasModel(model string) bool {
	return slices.ContainsFunc(t.servers, func(f flags) bool { return strings.ToLower(f.model()) == model })
}

func (t test) namesModel() bool {
	return slices.ContainsFunc(t.servers, func(f flags) bool { return f.model() != "" })
}

func (t test) errorf(format string, args ...any) error {
	return fmt.Errorf("%s, test %s: %w", t.file, t.name, fmt.Errorf(format, args...))
}

// readTests reads a list of tests, or "defaults" and "tests". It returns the
// tests that it understood beside the errors about the others.
func readTests(path string) (tests []test, problems []error) {
	file, err := textfile.Open(path)
	if err != nil {
		return nil, []error{err}
	}
	root, err := file.JSON()
	if err != nil {
		return nil, []error{err}
	}
	// PowerShell saves a list of one as that one alone, which Each accepts.
	entries := root.Each()
	if list := root.Get("tests"); list.Kind != textfile.Null {
		entries = list.Each()
	}
	for i, entry := range entries {
		t := test{file: path, name: cmp.Or(entry.Get("test_name").Text, fmt.Sprintf("number %d", i+1))}
		if err := t.readBlocks(root.Get("defaults"), entry); err != nil {
			problems = append(problems, err)
		} else {
			tests = append(tests, t)
		}
	}
	return tests, problems
}

// readBlocks merges each block one level deep: the test's over the defaults',
// and both over common_parameters.
func (t *test) readBlocks(defaults, entry textfile.Node) error {
	blocks := map[string][]textfile.Field{}
	for _, field := range slices.Concat(defaults.Fields, entry.Fields) {
		name := flagName(field.Key)
		if !isServerBlock(name) && !isClientBlock(name) && name != commonBlock || field.Value.Kind == textfile.Null {
			continue
		}
		if field.Value.Kind != textfile.Map {
			return field.Value.Errorf("%s of test %s must be an object", field.Key, t.name)
		}
		blocks[name] = append(blocks[name], field.Value.Fields...)
	}
	if len(blocks) == 0 || entry.Kind != textfile.Map {
		return entry.Errorf("test %s is not an object with parameters, server_parameters or common_parameters", t.name)
	}
	for _, name := range slices.Sorted(maps.Keys(blocks)) {
		merged := newFlags(slices.Concat(blocks[commonBlock], blocks[name]))
		if isServerBlock(name) {
			t.servers = append(t.servers, merged)
		} else if isClientBlock(name) {
			t.clients = append(t.clients, merged)
		}
	}
	if len(t.servers) == 0 && blocks[commonBlock] != nil {
		t.servers = []flags{newFlags(blocks[commonBlock])}
	}
	return nil
}

func isServerBlock(name string) bool {
	return name == "parameters" || strings.HasSuffix(name, "server_parameters")
}

func isClientBlock(name string) bool { return strings.HasSuffix(name, "client_parameters") }

func newFlags(fields []textfile.Field) flags {
	given := flags{}
	for _, field := range fields {
		given[flagName(field.Key)] = field.Value
	}
	// Sorted, so that a dotted key overrides the field of the object before it.
	all := flags{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		all.add(key, given[key])
	}
	return all
}

func (f flags) add(key string, value textfile.Node) {
	f[key] = embedded(value)
	for _, field := range f[key].Fields {
		if strings.Count(key, ".") < 2 {
			f.add(key+"."+flagName(field.Key), field.Value)
		}
	}
}

// embedded parses JSON that was written as a string, perhaps inside the
// shell's quotes. Any other value comes back as it is.
func embedded(value textfile.Node) textfile.Node {
	if text := unquote(value.Text); strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
		if parsed, err := (textfile.File{Text: text}).JSON(); err == nil {
			return parsed
		}
	}
	return value
}

// unquote removes the quotes that a config leaves for the shell.
func unquote(s string) string {
	if len(s) >= 2 && s[0] == s[len(s)-1] && (s[0] == '\'' || s[0] == '"') {
		return strings.TrimSpace(s[1 : len(s)-1])
	}
	return s
}

func flagName(key string) string { return strings.ReplaceAll(strings.TrimLeft(key, "-"), "-", "_") }
