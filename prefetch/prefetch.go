// Package prefetch warms a cache with what jobs will load. It owns lists of
// repos, the lock file, progress and reports, and is always an HTTP client of
// an hfcache, so that it warms just what a job is later served.
package prefetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/storage"
	"hfcache/storage/hfhome"
)

// parallel is how many repos, or local files, are worked on at once. The cache
// fetches each repo's files in parallel too.
const parallel = 8

// Options says how to prefetch. Only Client and Log must be set.
type Options struct {
	Client *api.Client
	Keep   time.Duration // how long the files are safe from eviction
	KeepID string        // lets Client.Release end that early
	DryRun bool
	// AnyDisk makes a dry run only warn of a plan that does not fit: the real
	// run will be on another machine.
	AnyDisk bool
	// MaxSize, if set, is the size of cache that a dry run judges by, in place of the one at hand.
	MaxSize int64
	// AllPeers does the same for every member of the cache's fleet.
	AllPeers bool

	HFHome  string // also write the clients' own cache here
	HomeFor hfhome.Purpose
	// Online says that the job which uses HFHome can ask the cache too.
	Online bool
	// Linking is a client of the job's view, if the cache links into HFHome itself.
	Linking *api.Client
	Lock    string // the lock file
	Update  bool   // renew the commits in Lock

	CacheDir string         // the cache's directory, if it may be on this machine
	Store    *storage.Store // that directory, if this user may write it
	// Remote says that a server does the work. It may have another directory, so nothing is copied into Store.
	Remote bool

	// Chosen, if set, is told of each commit's files before they are fetched, in the order of the input.
	Chosen func(repo hub.Repo, commit string, files []api.File)

	Log      *slog.Logger
	Terminal io.Writer // where to draw progress bars; without it progress is logged
}

// run is one call of Run.
type run struct {
	Options
	started time.Time
	locked  lock
	home    *hfhome.Home
	targets []*target
	kept    time.Duration

	doubts     []string // about the input
	strict     bool
	background bool // see Start

	// Only Run's own goroutine sets these.
	problems []error
	warnings []string
	placed   HomeResult
	sizes    Sizes
	progress *progress
}

// Run prefetches. One bad repo stops no other: what failed is in the Result.
func Run(ctx context.Context, in Input, opts Options) *Result {
	r := newRun(in, opts)
	err := r.do(ctx, in)
	if ctx.Err() != nil {
		err = errors.New("interrupted: run it again to go on from here")
	}
	r.fail(err)
	return r.result()
}

func newRun(in Input, opts Options) *run {
	return &run{Options: opts, started: time.Now(), problems: in.Problems, warnings: slices.Clone(in.Notes), doubts: in.Warnings, strict: in.Strict}
}

// prepare finds the commits and their files.
func (r *run) prepare(ctx context.Context, in Input) (err error) {
	if r.Lock != "" {
		if r.locked, err = readLock(r.Lock); err != nil {
			return err
		}
		if info, err := os.Stat(r.Lock); err == nil && info.Size() == 0 && !r.Update {
			r.warnf("%s is empty, so today's commits are used", r.Lock)
		}
		if r.HFHome == "" && r.Client.Job() == "" {
			r.warnf("a lock file binds a job only through --hf-home or --job: without either, the job gets what its branches name when it runs")
		}
	}
	if err := r.openHome(); err != nil {
		return err
	}
	r.resolve(ctx, in.Needs)
	r.matchHome(ctx)
	if r.DryRun {
		r.measure(in.Jobs)
	}
	for _, t := range r.targets {
		if r.Chosen != nil && t.refusal == nil {
			r.Chosen(t.repo, t.snapshot.Commit, t.chosenFiles())
		}
	}
	return r.checkRoom()
}

func (t *target) chosenFiles() (files []api.File) {
	for _, f := range t.files {
		files = append(files, f.File)
	}
	return files
}

// do returns the error that stopped the whole run, if any.
func (r *run) do(ctx context.Context, in Input) error {
	if err := r.prepare(ctx, in); err != nil {
		return err
	}
	defer r.warmPeers(ctx)()
	if err := r.plan(ctx); err != nil || r.DryRun {
		return err
	}
	if err := r.fetch(ctx); err != nil {
		return err
	}
	return r.saveLock(ctx, (*target).complete)
}

// fetch carries out the plan. Its only error is the end of ctx.
func (r *run) fetch(ctx context.Context) error {
	r.warm(ctx)
	r.place(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.flush(ctx)
	return nil
}

// saveLock records the targets that are good. A failed repo stays at its old commit, which a job may still have.
func (r *run) saveLock(ctx context.Context, good func(*target) bool) error {
	if r.Lock == "" {
		return nil
	}
	var entries []lockEntry
	for _, t := range r.targets {
		if good(t) {
			entries = append(entries, lockEntry{Repo: t.repo, Revision: t.revision, Commit: t.snapshot.Commit})
		}
	}
	theirs, kept, err := updateLock(ctx, r.Lock, r.locked, entries)
	if kept != "" {
		r.warnf("%s", report.Kept(r.Lock, kept))
	}
	if err != nil {
		return fmt.Errorf("write the lock file %s: %w", r.Lock, err)
	}
	for _, e := range theirs {
		r.warnf("another job has meanwhile locked %s@%s to %.12s in %s, and that stays: run this again to get that commit", e.Repo, e.Revision, e.Commit, r.Lock)
	}
	return nil
}

// fail records a problem of the whole run, unless err is nil.
func (r *run) fail(err error) {
	if err != nil {
		r.problems = append(r.problems, err)
	}
}

func (r *run) warnf(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// say tells the user at once, without tearing the progress bars.
func (r *run) say(text string) {
	if r.progress == nil || !r.progress.print(report.PlainText(text)) {
		r.Log.Info(report.PlainText(text))
	}
}

// each calls do for all items, several at a time, and starts none after ctx ends.
func each[T any](ctx context.Context, items []T, do func(T)) {
	var workers errgroup.Group
	workers.SetLimit(parallel)
	for _, item := range items {
		if ctx.Err() == nil {
			workers.Go(func() error { do(item); return nil })
		}
	}
	_ = workers.Wait() // no worker returns an error
}
