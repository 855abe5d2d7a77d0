package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"hfcache/prefetch"
	"hfcache/storage/dir"
)

// prefetchOutput is the flags that say how to report.
type prefetchOutput struct {
	json, markdown bool
	records        string
}

func (f *prefetchOutput) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.json, "json", false, "print the report as JSON")
	flags.BoolVar(&f.markdown, "markdown", false, "print the report as Markdown, as for buildkite-agent annotate")
	flags.StringVar(&f.records, "benchmark-records", "", "write the figures to this `file` in the PyTorch benchmark database's v3 format")
	cmd.MarkFlagsMutuallyExclusive("json", "markdown")
}

// write reports, and returns an error unless the run did all that was asked.
func (f *prefetchOutput) write(cmd *cobra.Command, result *prefetch.Result, endpoint string) error {
	for _, warning := range result.Warnings {
		tell(cmd, slog.LevelWarn, warning)
	}
	for _, text := range result.Errors {
		tell(cmd, slog.LevelError, text)
	}
	// A container often inherits these variables without their files.
	for _, err := range []error{
		appendToStepFile("GITHUB_STEP_SUMMARY", result.WriteMarkdown),
		appendToStepFile("GITHUB_OUTPUT", func(w io.Writer) error { return result.WriteOutputs(w, endpoint) }),
	} {
		if err != nil {
			tell(cmd, slog.LevelWarn, err.Error())
		}
	}
	if err := errors.Join(f.print(cmd.OutOrStdout(), result), f.writeRecords(cmd, result)); err != nil || result.OK {
		return err
	}
	return &exitError{code: exitNotDone}
}

func (f *prefetchOutput) print(w io.Writer, result *prefetch.Result) error {
	switch {
	case f.json:
		return printJSON(w, result)
	case f.markdown:
		return result.WriteMarkdown(w)
	}
	return result.WriteText(w)
}

func (f *prefetchOutput) writeRecords(cmd *cobra.Command, result *prefetch.Result) error {
	if f.records == "" {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(f.records), os.ModePerm); err != nil {
		return fmt.Errorf("--benchmark-records: %w", err)
	}
	write := func(w io.Writer) error { return printJSON(w, result.Records()) }
	return saveOutput(cmd, "benchmark-records", dir.Output{Path: f.records, Write: write, LooksOwn: prefetch.AreRecords})
}
