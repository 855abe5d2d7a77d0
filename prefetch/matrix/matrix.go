// Package matrix turns the configs of vLLM and SGLang benchmarks and evaluations into
// jobs, and jobs into what they need from the Hub. It reads local files and uses no network.
package matrix

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hfcache/prefetch/pick"
	"hfcache/prefetch/textfile"
)

// defaultSize is the tensor-parallel size of a test that gives none.
const defaultSize = 8

// Job is one model on one runner.
type Job struct {
	Runner string `json:"runner"`
	Models string `json:"models"` // in lower case; may be a comma list
}

// Filter narrows the jobs. Its zero value lets all through.
type Filter struct{ runners, models []string }

// NewFilter takes comma lists of parts of runner labels and of whole model ids.
// Case is ignored, and an empty list means all.
func NewFilter(runners, models []string) Filter {
	return Filter{runners: splitList(runners...), models: splitList(models...)}
}

func (f Filter) hasRunner(label string) bool {
	return len(f.runners) == 0 || containsAny(label, f.runners)
}

func (f Filter) hasModel(model string) bool {
	return len(f.models) == 0 || slices.Contains(f.models, model)
}

func splitList(lists ...string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(lists, ",")), ",") {
		item = strings.TrimSpace(item)
		if item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// Configs is a folder with a folder of configs per platform, a flat folder of
// configs, or one config. A bad file or test stops nothing else: it is noted here.
type Configs struct {
	Problems []error  // configs and tests that were passed over
	Warnings []string // what looks unintended, or cannot be known
	Notes    []string // why a config needs nothing from the Hub
	// Gathered are the jobs whose needs have been returned.
	Gathered []JobTests

	// Engine, if set, is the engine of all tests, whatever they look like.
	Engine pick.Engine
	// TaskDatasets has what the user says that tasks load, by their names.
	TaskDatasets map[string][]pick.Need

	path    string
	runners Runners
	flat    []string          // the files, unless there are platforms
	tests   map[string][]test // by file, read once

	jobIndex map[Job]int // into Gathered
}

// Open looks at the layout of path. Files are read when they are needed.
func Open(path string, runners Runners) (*Configs, error) {
	c := &Configs{path: path, runners: runners, tests: map[string][]test{}, jobIndex: map[Job]int{}}
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("benchmark configs: %w", err)
	}
	if !info.IsDir() {
		c.flat = []string{path}
		return c, nil
	}
	platforms := c.platforms()
	if slices.ContainsFunc(runners.platformsOf(Filter{}), func(known string) bool { return slices.Contains(platforms, known) }) {
		return c, nil
	}
	c.flat = c.configFiles("")
	if len(c.flat)+len(platforms) > 0 {
		return c, nil
	}
	// Beside JSON tests, a YAML file is more likely a runner config or a list.
	c.flat = c.yamlFiles()
	if len(c.flat) == 0 {
		return nil, fmt.Errorf("%s holds no configs: expected *.json files there or in a folder per platform, or *.yaml files", path)
	}
	return c, nil
}

// FromFiles is Open for configs that have been read already.
func FromFiles(files ...textfile.File) *Configs {
	c := &Configs{tests: map[string][]test{}, jobIndex: map[Job]int{}}
	for _, file := range files {
		if _, known := c.tests[file.Name]; !known {
			c.flat = append(c.flat, file.Name)
			c.add(file)
		}
	}
	return c
}

func (c *Configs) add(file textfile.File) {
	tests, problems := readTests(file)
	if len(tests)+len(problems) == 0 {
		c.notef("%s has no tests", file.Name)
	}
	for i := range tests {
		tests[i].id = fmt.Sprintf("%s#%d", file.Name, i)
	}
	c.tests[file.Name], c.Problems = tests, append(c.Problems, problems...)
}

// Jobs picks the jobs from each platform's serving tests, in the order of
// generate_vllm_benchmark_matrix.py.
func (c *Configs) Jobs(filter Filter) []Job {
	jobs := []Job{}
	if len(c.flat) > 0 {
		c.warnf("%s has no folder named after a platform (%s), so it gives no jobs", c.path, strings.Join(c.runners.platformsOf(Filter{}), ", "))
		return jobs
	}
	for _, platform := range c.runners.platformsOf(filter) {
		// Few trees have all the built-in platforms, but a user's own table should fit.
		if !c.runners.builtIn && len(c.configFiles(platform)) == 0 {
			c.warnf("the runner config names the platform %q, but %s has no such folder of configs", platform, c.path)
		}
		seen := map[string]bool{}
		for _, t := range c.read(slices.DeleteFunc(c.configFiles(platform), func(path string) bool {
			return !strings.Contains(filepath.Base(path), "serving")
		})) {
			if !t.namesModel() {
				c.warnf("%v", t.errorf("no model is named"))
			}
			for _, server := range t.servers {
				if model := strings.ToLower(server.text(modelID)); model != "" && !seen[model] && filter.hasModel(model) {
					labels, ok := c.candidates(t, server)
					seen[model] = ok
					for _, label := range labels {
						if c.runners.platforms[label] == platform && filter.hasRunner(label) && !containsAny(label, c.runners.skips[model]) {
							jobs = append(jobs, Job{Runner: label, Models: model})
						}
					}
				}
			}
		}
	}
	c.warnUnmatched(filter, jobs)
	c.warnUnscheduled(filter, jobs)
	return jobs
}

// warnUnscheduled names the folders that no runner runs, unless the user's own
// table or filter has left them out, and never lets an empty matrix pass in silence.
func (c *Configs) warnUnscheduled(filter Filter, jobs []Job) {
	for _, platform := range c.platforms() {
		if !slices.Contains(c.runners.platformsOf(Filter{}), platform) && (len(jobs) == 0 || c.runners.builtIn && len(filter.runners) == 0) {
			c.warnf("no runner has the platform %q, so its tests give no job: describe its runners in --runner-config", platform)
		}
	}
	if len(jobs)+len(c.Warnings)+len(c.Problems) == 0 {
		c.warnf("%s gives no job: jobs come from the tests in PLATFORM/*serving*.json that a runner fits", c.path)
	}
}

// candidates lists the runners of any platform that fit a server's size.
func (c *Configs) candidates(t test, server flags) (labels []string, ok bool) {
	size := defaultSize
	if text := server.text(tensorParallelSize); text != "" {
		size, ok = textfile.Count(text)
		if !ok {
			c.Problems = append(c.Problems, t.errorf("the tensor-parallel size %q is not a whole number above 0", text))
			return nil, false
		}
	}
	fitting := c.runners.fittingSize(size)
	if fitting == 0 {
		c.warnf("%v", t.errorf("no runner takes a tensor-parallel size of %d", size))
	}
	return c.runners.bySize[fitting], fitting != 0
}

func (c *Configs) warnUnmatched(filter Filter, jobs []Job) {
	for _, part := range filter.runners {
		if !slices.ContainsFunc(jobs, func(job Job) bool { return containsAny(job.Runner, []string{part}) }) {
			c.warnf("the runner %q matches no job", part)
		}
	}
	for _, model := range filter.models {
		if !slices.ContainsFunc(jobs, func(job Job) bool { return job.Models == model }) {
			c.warnf("the model %q matches no job", model)
		}
	}
}

func (c *Configs) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(c.Warnings, warning) {
		c.Warnings = append(c.Warnings, warning)
	}
}

func (c *Configs) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(c.Notes, note) {
		c.Notes = append(c.Notes, note)
	}
}

// platforms lists the folders that hold configs.
func (c *Configs) platforms() []string {
	var names []string
	for _, entry := range c.list(c.path) {
		if info, err := os.Stat(filepath.Join(c.path, entry)); err == nil && info.IsDir() && len(c.configFiles(entry)) > 0 {
			names = append(names, entry)
		}
	}
	return names
}

func (c *Configs) configFiles(platform string) []string {
	var paths []string
	dir := filepath.Join(c.path, platform)
	for _, name := range c.list(dir) {
		if strings.HasSuffix(name, ".json") {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// yamlFiles lists the YAML files at any depth, apart from hidden ones.
func (c *Configs) yamlFiles() []string {
	var paths []string
	_ = fs.WalkDir(os.DirFS(c.path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			c.Problems = append(c.Problems, fmt.Errorf("%s: %w", c.path, err))
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && isYAMLName(name):
			paths = append(paths, filepath.Join(c.path, name))
		}
		return nil
	})
	return paths
}

// list returns the sorted names in dir without the hidden ones, which editors
// and archivers leave behind.
func (c *Configs) list(dir string) []string {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !slices.ContainsFunc(c.Problems, func(known error) bool { return known.Error() == err.Error() }) {
		c.Problems = append(c.Problems, err)
	}
	var names []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names
}

func (c *Configs) read(paths []string) []test {
	var all []test
	for _, path := range paths {
		if _, known := c.tests[path]; !known {
			if file, err := textfile.Open(path); err != nil {
				c.tests[path], c.Problems = nil, append(c.Problems, err)
			} else {
				c.add(file)
			}
		}
		all = append(all, c.tests[path]...)
	}
	return all
}
