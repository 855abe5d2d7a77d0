package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"hfcache/prefetch"
	"hfcache/prefetch/matrix"
	"hfcache/prefetch/textfile"
)

// stdinName stands for standard input in place of a file.
const stdinName = "-"

// prefetchInput is the flags that say what to prefetch.
type prefetchInput struct {
	lists    []string
	defaults prefetch.Defaults
	configs  matrixFlags
	matrix   string
}

func (f *prefetchInput) register(cmd *cobra.Command) {
	f.configs.register(cmd)
	flags := cmd.Flags()
	flags.Lookup("benchmark-configs-dir").Usage += ", a flat folder, or one file of tests"
	flags.StringVar(&f.matrix, "matrix", "", "take the jobs from this `file` (- is standard input), as JSON or as the Python script prints them")
	flags.StringArrayVar(&f.lists, "from", nil, "a list of repos in this `file` (- is standard input): one a line, or YAML; repeatable")
	flags.StringArrayVar(&f.defaults.Include, "include", nil, "only files that match this fnmatch `pattern`; repeatable")
	flags.StringArrayVar(&f.defaults.Exclude, "exclude", nil, "no files that match this fnmatch `pattern`; repeatable")
	flags.StringVar(&f.defaults.LoadFormat, "load-format", "", "only what vLLM loads with this `format`: auto, dummy, safetensors, mistral, gguf, ...")
}

func (f *prefetchInput) check(names []string) error {
	listed := len(names)+len(f.lists) > 0
	files := append(slices.Clone(f.lists), f.matrix)
	switch {
	case f.configs.dir == "" && (f.matrix != "" || f.configs.runnerConfig != "" || len(f.configs.runners)+len(f.configs.models) > 0):
		return usagef("--matrix, --runners, --models and --runner-config choose among benchmark configs: name those with --benchmark-configs-dir")
	case f.configs.dir == "" && !listed:
		return usagef("nothing to prefetch: name a repo, a list with --from, or configs with --benchmark-configs-dir")
	case !listed && (f.defaults.LoadFormat != "" || len(f.defaults.Include)+len(f.defaults.Exclude) > 0):
		return usagef("--include, --exclude and --load-format apply to named repos and lists: benchmark configs make their own selection")
	case slices.Contains(files[slices.Index(files, stdinName)+1:], stdinName):
		return usagef("standard input can be read only once: give the other list or matrix as a file")
	}
	return nil
}

// read returns an error for a wrong call. What cannot be read stops nothing
// else, and is among the input's problems.
func (f *prefetchInput) read(cmd *cobra.Command, names []string) (in prefetch.Input, err error) {
	if err := f.check(names); err != nil {
		return in, err
	}
	for _, name := range names {
		if err := in.AddName(name, f.defaults); err != nil {
			in.Problems = append(in.Problems, err)
		}
	}
	if len(in.Needs)+len(f.lists) == 0 && f.configs.dir == "" {
		return in, usagef("%v", errors.Join(in.Problems...))
	}
	for _, path := range f.lists {
		if file, err := openText(cmd, path); err != nil {
			in.Problems = append(in.Problems, err)
		} else {
			in.AddList(file, f.defaults)
		}
	}
	if f.configs.dir != "" {
		if err := f.addConfigs(cmd, &in); err != nil {
			in.Problems = append(in.Problems, err)
		}
	}
	return in, nil
}

func (f *prefetchInput) addConfigs(cmd *cobra.Command, in *prefetch.Input) error {
	configs, err := f.configs.open()
	if err != nil {
		return err
	}
	if f.matrix == "" {
		in.Needs = append(in.Needs, configs.Needs(f.configs.filter())...)
	} else {
		file, err := openText(cmd, f.matrix)
		if err != nil {
			return err
		}
		jobs, err := matrix.ParseJobs(file)
		if err != nil {
			return err
		}
		in.Needs = append(in.Needs, configs.NeedsOfJobs(jobs, f.configs.filter())...)
	}
	in.Problems, in.Warnings = append(in.Problems, configs.Problems...), append(in.Warnings, configs.Warnings...)
	return nil
}

func openText(cmd *cobra.Command, path string) (textfile.File, error) {
	if path == stdinName {
		return textfile.Read("stdin", cmd.InOrStdin())
	}
	return textfile.Open(path)
}
