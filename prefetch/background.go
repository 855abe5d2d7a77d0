package prefetch

import (
	"context"

	"hfcache/internal/report"
	"hfcache/storage/hfhome"
)

// Background is a prefetch that runs beside its job. It only fills the cache: the
// job asks for each file itself, so that no two write into the job's own cache.
type Background struct {
	cancel         context.CancelFunc
	planned, ended chan struct{}
	plan, result   *Result
}

// Start begins a prefetch. It ignores opts.HFHome, and no need may have a Dest.
// Repos are fetched in turn, so that the first is whole as early as can be, and give
// way to any file that a client waits for.
func Start(ctx context.Context, in Input, opts Options) *Background {
	opts.HFHome, opts.Linking, opts.Terminal = "", nil, nil
	r := newRun(in, opts)
	r.background = true
	b := &Background{planned: make(chan struct{}), ended: make(chan struct{})}
	ctx, b.cancel = context.WithCancel(ctx)
	go func() {
		defer close(b.ended)
		ready := r.planBackground(ctx, in)
		b.plan = r.result()
		close(b.planned)
		if ready {
			r.fillBackground(ctx)
		}
		b.result = r.result()
	}()
	return b
}

func (r *run) planBackground(ctx context.Context, in Input) (ready bool) {
	err := r.prepare(ctx, in)
	if err == nil {
		err = r.plan(ctx)
	}
	if ctx.Err() != nil {
		r.targets = nil // their failures may only be the interruption's
		r.warnf("the command ended before the list was resolved, so that was not fetched")
		return false
	}
	r.fail(err)
	return err == nil
}

func (r *run) fillBackground(ctx context.Context) {
	_ = r.fetch(ctx) // what the end of ctx has left undone is summed up next
	var left int64
	for _, t := range r.targets {
		for _, f := range t.files {
			if !f.done && !f.Cached && !t.warmed {
				left += f.Size
			}
		}
	}
	if left > 0 {
		r.warnf("the command ended before the list was fetched, with up to %s to go", report.Size(left))
	}
	// The job was bound to each commit, whether or not its files have all come.
	bound := func(t *target) bool { return len(t.failures) == 0 }
	r.fail(r.saveLock(context.WithoutCancel(ctx), bound))
}

// Planned waits until every branch is bound in the job's scope and the cache has
// taken the plan. It returns what has gone wrong so far.
func (b *Background) Planned() *Result {
	<-b.planned
	return b.plan
}

// Stop ends the prefetch. What it has not got to is a warning, and no error.
func (b *Background) Stop() *Result {
	b.cancel()
	<-b.ended
	return b.result
}

// LockMovesRef reports whether a home names another commit for one of a lock file's
// branches, or may after an update. Clients read that name without asking the cache.
func LockMovesRef(lockPath, hfHome string, update bool) bool {
	locked, _ := readLock(lockPath) // the prefetch reports that
	for _, e := range locked {
		ref := hfhome.At(hfHome).Ref(hfhome.Snapshot{Kind: string(e.Repo.Kind), ID: e.Repo.ID}, e.Revision)
		if ref.Commit != "" && (update || ref.Commit != e.Commit) {
			return true
		}
	}
	return false
}
