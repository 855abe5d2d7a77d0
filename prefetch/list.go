package prefetch

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"hfcache/internal/hub"
	"hfcache/prefetch/pick"
	"hfcache/prefetch/textfile"
)

var (
	// yamlStart matches a first line that no plain list could have.
	yamlStart = regexp.MustCompile(`^(?:-(?:\s|$)|---|[\[{%]|["']?\w+["']?\s*:(?:\s|$))`)
	comment   = regexp.MustCompile(`(?:^|\s)#.*`)
)

// Input is what to prefetch, with whatever went wrong in finding that out.
type Input struct {
	Needs    []pick.Need
	Problems []error // each makes the run fail, after it has done the rest
	Warnings []string
}

// Defaults is the selection for names and list entries that make none.
// Exclude applies to all of them.
type Defaults struct {
	Include, Exclude []string
	LoadFormat       string
}

// AddName adds a repo named on the command line.
func (in *Input) AddName(name string, defaults Defaults) error {
	need, err := parseNeed(name)
	if err == nil {
		in.add(need, "", defaults)
	}
	return err
}

// AddList adds the entries of a plain or a YAML list. Bad ones become Problems.
func (in *Input) AddList(file textfile.File, defaults Defaults) {
	entries, err := listEntries(file)
	if err != nil {
		in.Problems = append(in.Problems, err)
	} else if len(entries) == 0 {
		in.Warnings = append(in.Warnings, file.Name+" lists no repo")
	}
	for _, entry := range entries {
		if need, err := parseEntry(entry); err != nil {
			in.Problems = append(in.Problems, err)
		} else {
			in.add(need, entry.Place(), defaults)
		}
	}
}

func (in *Input) add(need pick.Need, place string, defaults Defaults) {
	format := strings.ToLower(strings.TrimSpace(defaults.LoadFormat))
	if !need.Narrowed() {
		need.Include = defaults.Include
		if format != "" && need.Repo.Kind == hub.Model {
			need.Model = &pick.Model{}
		}
	}
	if need.Model != nil && need.Model.Format == "" {
		need.Model.Format = format
	}
	need.Exclude = append(need.Exclude, defaults.Exclude...)
	need.Origin = pick.Origin{Role: pick.RoleListed, File: place}
	in.Needs = append(in.Needs, need)
}

func listEntries(file textfile.File) ([]textfile.Node, error) {
	var entries []textfile.Node
	for i, line := range strings.Split(file.Text, "\n") {
		if line = strings.TrimSpace(comment.ReplaceAllString(line, "")); line == "" {
			continue
		}
		if len(entries) == 0 && yamlStart.MatchString(line) {
			return yamlEntries(file)
		}
		// A line cut from a script or a table brings its quotes and separator along.
		line = strings.Trim(strings.TrimRight(line, ",; \t"), `"'`)
		if line != "" {
			entries = append(entries, textfile.Node{Kind: textfile.Scalar, Text: line, File: file.Name, Line: i + 1})
		}
	}
	return entries, nil
}

func yamlEntries(file textfile.File) ([]textfile.Node, error) {
	root, err := file.YAML()
	if err != nil {
		return nil, err
	}
	if root.Kind == textfile.Map && root.Get("repo").Kind == textfile.Null {
		if err := root.CheckKeys("repos"); err != nil {
			return nil, err
		}
		root = root.Get("repos")
	}
	var entries []textfile.Node
	for _, entry := range root.Each() {
		if entry.Kind != textfile.Null {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func parseEntry(entry textfile.Node) (need pick.Need, err error) {
	if entry.Kind == textfile.Scalar {
		if need, err = parseNeed(entry.Text); err != nil {
			err = entry.Errorf("%w", err)
		}
		return need, err
	}
	if err := entry.CheckKeys("repo", "revision", "include", "exclude", "files", "headers", "load_format", "subset", "split", "dest"); err != nil {
		return need, err
	}
	e := entryReader{entry: entry}
	name := e.text("repo")
	if name == "" {
		return need, entry.Errorf("the entry needs one repo, as in `repo: owner/name`")
	}
	if need, err = parseNeed(name); err != nil {
		return need, entry.Get("repo").Errorf("%w", err)
	}
	if revision := e.text("revision"); revision != "" {
		if need.Revision != "" && need.Revision != revision {
			e.fail("revision", fmt.Errorf("the repo's name already has the revision %q", need.Revision))
		}
		e.fail("revision", checkRevision(revision))
		need.Revision = revision
	}
	need.Include, need.Exclude = append(need.Include, e.patterns("include")...), e.patterns("exclude")
	need.Files, need.Headers = append(need.Files, e.names("files")...), e.names("headers")
	e.loading(&need)
	need.Dest = e.text("dest")
	// A value that came out empty must not come to mean the whole repo, or no copy.
	for _, field := range entry.Fields {
		selects := slices.Contains([]string{"include", "files", "headers", "load_format", "subset", "split"}, field.Key)
		if selects && !need.Narrowed() || field.Key == "dest" && need.Dest == "" {
			e.fail(field.Key, errors.New("the value is empty: fill it in, or leave the key out"))
		}
	}
	return need, e.err
}

// entryReader reads the keys of a YAML entry and keeps the first error.
type entryReader struct {
	entry textfile.Node
	err   error
}

func (e *entryReader) fail(key string, err error) {
	if e.err == nil && err != nil {
		e.err = e.entry.Get(key).Errorf("%s: %w", key, err)
	}
}

func (e *entryReader) loading(need *pick.Need) {
	if format := strings.ToLower(e.text("load_format")); format != "" {
		if need.Repo.Kind != hub.Model {
			e.fail("load_format", fmt.Errorf("%s is not a model", need.Repo))
		}
		if need.Model == nil {
			need.Model = &pick.Model{}
		}
		need.Model.Format = format
	}
	if part := (pick.Dataset{Subset: e.text("subset"), Split: e.text("split")}); part != (pick.Dataset{}) {
		if need.Repo.Kind != hub.Dataset {
			e.fail("repo", fmt.Errorf("only a dataset has a subset or a split: write datasets/%s", need.Repo.ID))
		}
		need.Dataset = &part
	}
}

func (e *entryReader) text(key string) string {
	value := e.entry.Get(key)
	if value.Kind == textfile.List || value.Kind == textfile.Map {
		e.fail(key, errors.New("expected one value"))
	}
	return value.Text
}

func (e *entryReader) patterns(key string) []string {
	patterns, err := e.entry.Get(key).Strings()
	if e.err == nil {
		e.err = err
	}
	return patterns
}

// names reads literal file names, in which even a space at the end counts.
func (e *entryReader) names(key string) []string {
	var names []string
	for _, item := range e.entry.Get(key).Each() {
		if !hub.ValidPath(item.Raw) {
			e.fail(key, fmt.Errorf("%q is not the name of a file in a repo", item.Raw))
		}
		names = append(names, item.Raw)
	}
	return names
}
