package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"hfcache/prefetch"
	"hfcache/storage"
)

const releaseTimeout = 10 * time.Second

// warmFlags are prefetch's, for the files that run fetches before its command starts.
type warmFlags struct {
	input  prefetchInput
	lock   string
	update bool
	keep   time.Duration
	names  []string // of these flags
}

func (f *warmFlags) register(cmd *cobra.Command) {
	own := &cobra.Command{}
	f.input.register(own)
	own.Flags().StringVar(&f.lock, "lock", "", "give the job the commits in this `file`, and record those that it lacks")
	own.Flags().BoolVar(&f.update, "update", false, "renew the commits in --lock")
	durationVar(own, &f.keep, "keep", defaultKeep, "longest time that the fetched files are safe from eviction; the command's end releases them")
	own.Flags().VisitAll(func(flag *pflag.Flag) { f.names = append(f.names, flag.Name) })
	cmd.Flags().AddFlagSet(own.Flags())
}

// read returns nil if there is nothing to fetch first.
func (f *warmFlags) read(cmd *cobra.Command) (*prefetch.Input, error) {
	if len(f.input.lists) == 0 && f.input.configs.dir == "" {
		// A variable may be meant for the job's own prefetch.
		for _, name := range f.names {
			if onCommandLine(cmd, name) {
				return nil, usagef("--%s applies to what is fetched before the command: name that with --from or --benchmark-configs-dir", name)
			}
		}
		return nil, nil
	}
	if f.update && f.lock == "" {
		return nil, usagef("--update renews a lock file: name it with --lock")
	}
	input, err := f.input.read(cmd, nil)
	if err == nil && len(input.Needs) == 0 && len(input.Problems) > 0 {
		err = fmt.Errorf("the command was not started: %w", errors.Join(input.Problems...))
	}
	return &input, err
}

// run fetches the input into the job's scope. What it cannot fetch is left to
// the command, unless the input is strict, or there is a lock file: the job might get other commits.
// The caller must call release, also after an error.
func (f *warmFlags) run(cmd *cobra.Command, input prefetch.Input, t *target) (release func(), err error) {
	keep := rand.Text()
	release = func() {
		ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
		defer cancel()
		_ = t.client.Release(ctx, keep) // else it ends with its time
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	result := prefetch.Run(ctx, input, prefetch.Options{
		Client: t.client, Keep: f.keep, KeepID: keep, Lock: f.lock, Update: f.update,
		CacheDir:  t.dir,
		LocalBlob: func(key string) (string, bool) { return storage.LocalBlob(t.dir, key) },
		Log:       newLogger(cmd), Terminal: progressTerminal(cmd),
	})
	for _, text := range append(result.Warnings, result.Errors...) {
		tell(cmd, slog.LevelWarn, text)
	}
	switch {
	case ctx.Err() != nil:
		return release, errors.New("interrupted before the command was started")
	case !result.OK && f.lock != "":
		return release, errors.New("the command was not started, since not all that --lock names could be fetched")
	case !result.OK && input.Strict:
		return release, errors.New("the command was not started, since --strict asks that everything is fetched first")
	case !result.OK:
		tell(cmd, slog.LevelWarn, "not everything could be fetched beforehand: the command asks for the rest itself")
	}
	return release, nil
}
