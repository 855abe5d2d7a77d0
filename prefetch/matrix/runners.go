package matrix

import (
	_ "embed"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"hfcache/prefetch/textfile"
)

//go:embed runners.yaml
var builtInRunners string

const (
	keyBySize    = "runners_by_tensor_parallel_size"
	keyPlatforms = "platform_by_runner"
	keySkips     = "skipped_runners_by_model"
)

// Runners says which runners exist and what each may run.
type Runners struct {
	bySize    map[int][]string    // tensor-parallel size to labels
	platforms map[string]string   // label to folder of configs
	skips     map[string][]string // lower-case model to lower-case parts of labels
	builtIn   bool
}

// LoadRunners reads a runner config, JSON or YAML. An empty path gives the
// built-in one.
func LoadRunners(path string) (Runners, error) {
	if path == "" {
		r, err := parseRunners(textfile.File{Name: "runners.yaml", Text: builtInRunners})
		r.builtIn = true
		return r, err
	}
	file, err := textfile.Open(path)
	if err != nil {
		return Runners{}, err
	}
	return parseRunners(file)
}

func parseRunners(file textfile.File) (Runners, error) {
	r := Runners{bySize: map[int][]string{}, platforms: map[string]string{}, skips: map[string][]string{}}
	root, err := file.YAML()
	if err != nil {
		return r, err
	}
	if err := root.CheckKeys(keyBySize, keyPlatforms, keySkips); err != nil {
		return r, err
	}
	for _, key := range []string{keyBySize, keyPlatforms, keySkips} {
		if table := root.Get(key); table.Kind != textfile.Map && (key != keySkips || table.Kind != textfile.Null) {
			return r, table.Errorf("%s must be given, as a mapping", key)
		}
	}
	for _, field := range root.Get(keyPlatforms).Fields {
		if !filepath.IsLocal(field.Value.Text) {
			return r, file.Errorf(field.Line, "the platform of %s must be the name of a folder of configs", field.Key)
		}
		r.platforms[field.Key] = field.Value.Text
	}
	for _, field := range root.Get(keyBySize).Fields {
		size, ok := textfile.Count(field.Key)
		if !ok {
			return r, file.Errorf(field.Line, "%q is not a tensor-parallel size", field.Key)
		}
		if r.bySize[size], err = field.Value.Strings(); err != nil {
			return r, err
		}
		for _, label := range r.bySize[size] {
			if r.platforms[label] == "" {
				return r, file.Errorf(field.Line, "the runner %s has no platform: add it to %s", label, keyPlatforms)
			}
		}
	}
	for _, field := range root.Get(keySkips).Fields {
		parts, err := field.Value.Strings()
		if err != nil {
			return r, err
		}
		r.skips[strings.ToLower(field.Key)] = splitList(parts...)
	}
	return r, nil
}

// platformsOf lists the platforms of the runners that a filter lets through.
func (r Runners) platformsOf(filter Filter) []string {
	found := map[string]bool{}
	for label, platform := range r.platforms {
		if filter.hasRunner(label) {
			found[platform] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// fittingSize is the smallest size in the table with room for size, or 0.
func (r Runners) fittingSize(size int) int {
	for _, listed := range slices.Sorted(maps.Keys(r.bySize)) {
		if listed >= size {
			return listed
		}
	}
	return 0
}

func containsAny(label string, parts []string) bool {
	label = strings.ToLower(label)
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(label, part) })
}
