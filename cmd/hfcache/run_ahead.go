package main

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"hfcache/internal/preload"
	"hfcache/prefetch"
	"hfcache/prefetch/pick"
)

// preloadFlag says whether run reads weights into memory for its command.
type preloadFlag struct{ *choice }

func (f *preloadFlag) register(cmd *cobra.Command) {
	f.choice = newChoice("on", "off")
	cmd.Flags().Var(f.choice, "preload", "read a linked command's weights into the page cache while it starts")
}

// start returns nil if nothing is to be read.
func (f *preloadFlag) start(cmd *cobra.Command, command []string, files *clientCache) *preload.Preloader {
	if f.value == "off" {
		return nil
	}
	if !files.linked() {
		if onCommandLine(cmd, "preload") {
			tell(cmd, slog.LevelWarn, "--preload has no effect, since the command gets no links: see --link")
		}
		return nil
	}
	return preload.Start(preload.Config{Store: files.store, View: files.job.View, Command: command, Log: newLogger(cmd)})
}

// listFill is the fetching of run's input.
type listFill struct {
	cmd        *cobra.Command
	strict     bool
	fetched    *prefetch.Result     // before the command
	background *prefetch.Background // set while it goes on beside the command
	cleanups   []func()
}

// fillList returns once the command may start. The caller must close the listFill, also after an error.
func (f *warmFlags) fillList(cmd *cobra.Command, input *prefetch.Input, t *target, opts prefetch.Options, home string) (*listFill, error) {
	l := &listFill{cmd: cmd}
	if input == nil {
		return l, nil
	}
	l.strict = input.Strict
	first, rest := *input, prefetch.Input{}
	if f.noWait && f.canSkipWait(cmd, home) {
		if err := errors.Join(input.Problems...); err != nil && (input.Strict || f.lock != "") {
			return l, fmt.Errorf("the command was not started: %w", err)
		}
		// The command opens a dest without asking the cache.
		hasDest := func(need pick.Need) bool { return need.Dest != "" }
		first, rest = prefetch.Input{Strict: input.Strict}, *input
		first.Needs = slices.DeleteFunc(slices.Clone(input.Needs), func(need pick.Need) bool { return !hasDest(need) })
		rest.Needs = slices.DeleteFunc(slices.Clone(input.Needs), hasDest)
		if len(first.Needs) == 0 {
			return l, f.besideCommand(l, rest, t, opts)
		}
	}
	fetched, release, err := f.beforeCommand(cmd, first, t, opts)
	l.fetched, l.cleanups = fetched, append(l.cleanups, release)
	if err != nil || len(rest.Needs) == 0 {
		return l, err
	}
	return l, f.besideCommand(l, rest, t, opts)
}

// canSkipWait warns and reports false if the command would use its files without asking for them.
func (f *warmFlags) canSkipWait(cmd *cobra.Command, home string) bool {
	switch {
	case isOffline():
		tell(cmd, slog.LevelWarn, "--no-wait has no effect, since an offline command cannot wait for a file: unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE")
	case home != "" && f.lock != "" && prefetch.LockMovesRef(f.lock, home, f.update):
		tell(cmd, slog.LevelWarn, "--no-wait has no effect this time, since --hf-home must first move to the commits of --lock")
	default:
		return true
	}
	return false
}

// besideCommand starts to fetch. With a lock file it waits until the job is bound to the commits.
func (f *warmFlags) besideCommand(l *listFill, input prefetch.Input, t *target, opts prefetch.Options) error {
	var release func()
	opts.KeepID, release = newKeep(t)
	opts.Online = true
	ctx, stop := untilSignal(l.cmd.Context())
	l.cleanups = append(l.cleanups, stop, release)
	l.background = prefetch.Start(ctx, input, f.options(l.cmd, t, opts))
	if f.lock == "" {
		return nil
	}
	plan := l.background.Planned()
	if ctx.Err() != nil {
		return errors.New("interrupted before the command was started")
	}
	if !plan.OK {
		tellAll(l.cmd, plan)
		return errors.New("the command was not started, since not all that --lock names can be fetched")
	}
	return nil
}

// planned waits until the list's repos have been looked up.
func (l *listFill) planned() *prefetch.Result {
	if l.background != nil {
		return l.background.Planned()
	}
	return l.fetched
}

// finish ends what has gone on beside the command. It returns what has failed, for the report,
// and an error if that is to fail the run.
func (l *listFill) finish() (failures []string, err error) {
	if l.background == nil {
		return nil, nil
	}
	if l.strict {
		l.background.Planned() // a wrong name fails the run, however soon the command ends
	}
	result := l.background.Stop()
	for _, text := range result.Warnings {
		tell(l.cmd, slog.LevelWarn, text)
	}
	if !result.OK && l.strict {
		err = errors.New("not all of the list could be fetched (--strict): the report gives the causes")
	}
	return result.Errors, err
}

func (l *listFill) close() {
	if l.background != nil {
		l.background.Stop()
	}
	for _, cleanup := range l.cleanups {
		cleanup()
	}
}
