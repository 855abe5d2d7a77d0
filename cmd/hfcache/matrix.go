package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"hfcache/prefetch/matrix"
)

// matrixFlags select benchmark jobs, for matrix and for prefetch.
type matrixFlags struct {
	dir, runnerConfig string
	runners, models   []string
}

func (f *matrixFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.dir, "benchmark-configs-dir", "", "the benchmark configs: a `folder` with one folder per platform")
	flags.StringArrayVar(&f.runners, "runners", nil, "comma `list` of parts of runner labels (default all)")
	flags.StringArrayVar(&f.models, "models", nil, "comma `list` of model ids, in any case (default all)")
	flags.StringVar(&f.runnerConfig, "runner-config", "", "JSON or YAML `file` that replaces the built-in runner, platform and skip tables")
}

func (f *matrixFlags) open() (*matrix.Configs, error) {
	runners, err := matrix.LoadRunners(f.runnerConfig)
	if err != nil {
		return nil, fmt.Errorf("--runner-config: %w", err)
	}
	return matrix.Open(f.dir, runners)
}

func (f *matrixFlags) filter() matrix.Filter { return matrix.NewFilter(f.runners, f.models) }

func newMatrixCommand() *cobra.Command {
	var flags matrixFlags
	cmd := &cobra.Command{
		Use:   "matrix --benchmark-configs-dir DIR",
		Short: "Print the jobs of a vLLM benchmark matrix",
		Long: `Print the jobs of a vLLM benchmark matrix as JSON, one for each model and runner.

It replaces generate_vllm_benchmark_matrix.py, with the same flags and jobs. In
GitHub Actions it also sets the step's output benchmark_matrix. A config that
cannot be read gets a warning, and the jobs of the others are still printed.`,
		Example: `  hfcache matrix --benchmark-configs-dir vllm-benchmarks/benchmarks --runners h100,rocm
  hfcache matrix --benchmark-configs-dir docs/examples/benchmarks --runner-config docs/examples/runners.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runMatrix(cmd, &flags) },
	}
	flags.register(cmd)
	cmd.Flags().Bool("json", true, "print JSON, which is the only form")
	_ = cmd.Flags().MarkHidden("json") // the flag exists: it was added just above
	return cmd
}

func runMatrix(cmd *cobra.Command, flags *matrixFlags) error {
	if flags.dir == "" {
		return usagef("name the configs with --benchmark-configs-dir")
	}
	configs, err := flags.open()
	if err != nil {
		return err
	}
	line, err := json.Marshal(matrix.Matrix{Include: configs.Jobs(flags.filter())})
	if err != nil {
		return err
	}
	for _, problem := range configs.Problems {
		tell(cmd, slog.LevelWarn, problem.Error())
	}
	for _, warning := range configs.Warnings {
		tell(cmd, slog.LevelWarn, warning)
	}
	if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n", line); err != nil {
		return err
	}
	return appendToStepFile("GITHUB_OUTPUT", func(w io.Writer) error {
		_, err := fmt.Fprintf(w, "%s=%s\n", matrix.OutputName, line)
		return err
	})
}
