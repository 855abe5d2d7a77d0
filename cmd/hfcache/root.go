package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"hfcache/internal/mount"
	"hfcache/internal/plain"
	"hfcache/storage/bucket/folder"
)

// newRootCommand sets *started once the call has been found valid.
func newRootCommand(started *bool) *cobra.Command {
	root := &cobra.Command{
		Use:   "hfcache",
		Short: "A caching proxy and prefetcher for the Hugging Face Hub",
		Long: `A caching proxy and prefetcher for the Hugging Face Hub.

Every flag can also be set by a variable: --max-size is HFCACHE_MAX_SIZE.`,
		Example: `  hfcache run --link -- pytest
  hfcache serve --dir /var/cache/hfcache --max-size 2TB
  hfcache prefetch sentence-transformers/all-MiniLM-L6-v2`,
		Version:       currentVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := applyEnvironment(cmd.Flags()); err != nil {
				return err
			}
			if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
				return err
			}
			if !cmd.Hidden {
				warnOfUnknownVariables(cmd)
			}
			*started = true
			return nil
		},
	}
	root.PersistentFlags().Var(newChoice("text", "json"), "log-format", "format of the log on standard error")
	root.PersistentFlags().Var(newChoice("info", "debug", "warn", "error"), "log-level", "least severe message to log")
	root.AddCommand(
		newServeCommand(), newPrefetchCommand(), newMatrixCommand(), newRunCommand(), newReportCommand(), newStatusCommand(),
		newLsCommand(), newRmCommand(), newPinCommand(), newUnpinCommand(), newReleaseCommand(), newGCCommand(), newVerifyCommand(), newImportCommand(), newExportCommand(),
		newHealthCommand(), newInitCommand(), newVersionCommand(),
		newWorkerCommand(folderWorker, folder.Serve), newWorkerCommand(sourceWorker, mount.Serve),
	)
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(refuseSecondPath)
	}
	groupHelp(root)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(hfcache completion bash)"
		for _, shell := range completion.Commands() {
			shell.Example = fmt.Sprintf("  hfcache completion %s > hfcache.%[1]s", shell.Name())
		}
	}
	return root
}

func newLogger(cmd *cobra.Command) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(cmd.Flag("log-level").Value.String())) // the flag admits only valid levels
	options := &slog.HandlerOptions{Level: level}
	if logsJSON(cmd) {
		return slog.New(plain.Handler{Handler: slog.NewJSONHandler(os.Stderr, options)})
	}
	return slog.New(plain.Handler{Handler: slog.NewTextHandler(os.Stderr, options)})
}

func printJSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// jsonFlag is --json: it picks between a result and its text.
type jsonFlag bool

func (j *jsonFlag) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar((*bool)(j), "json", false, "print the result as JSON")
}

func (j *jsonFlag) print(cmd *cobra.Command, result any, text string) error {
	if *j {
		return printJSON(cmd.OutOrStdout(), result)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}

func newVersionCommand() *cobra.Command {
	var output jsonFlag
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  hfcache version --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return output.print(cmd, map[string]string{"version": currentVersion(), "go": runtime.Version(), "platform": platform},
				fmt.Sprintf("hfcache %s (%s, %s)\n", currentVersion(), runtime.Version(), platform))
		},
	}
	output.register(cmd)
	return cmd
}
