package prefetch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"hfcache/internal/api"
	"hfcache/internal/report"
)

// warmPeers starts to warm every member of the cache's fleet with what this run
// has chosen, if AllPeers is set. They all start together, so each file leaves
// upstream once. The function that it returns waits, and names those that failed.
func (r *run) warmPeers(ctx context.Context) (wait func()) {
	if !r.AllPeers {
		return func() {}
	}
	var members []string
	if err := r.retry(ctx, "the peers", func() (err error) {
		members, err = r.Client.Members(ctx)
		return err
	}); err != nil {
		r.problems = append(r.problems, fmt.Errorf("no peer was warmed: %w", err))
	} else if len(members) == 0 {
		r.warnf("the cache has no peers, so --all-peers warms it alone")
	}
	var wanted []peerTarget // copies, since the run goes on changing its targets
	for _, t := range r.targets {
		if t.refusal == nil {
			wanted = append(wanted, peerTarget{t.name(), t.revision, t.locked, t.optional(), t.selection()})
		}
	}
	peers := make([]peer, len(members))
	var group sync.WaitGroup
	for i, addr := range members {
		// A run of its own, so that it shares nothing that this one changes.
		peers[i].run = run{Options: Options{Client: r.Client.AtMember(addr), Keep: r.Keep, KeepID: r.KeepID, DryRun: r.DryRun, Log: r.Log}, started: r.started}
		group.Go(func() { peers[i].warmAll(ctx, wanted) })
	}
	return func() {
		if group.Wait(); ctx.Err() != nil || len(members) == 0 {
			return
		}
		state, good := "warm", len(members)
		if r.DryRun {
			state = "ready"
		}
		for i := range peers {
			for _, warning := range peers[i].warnings {
				r.warnf("peer %s: %s", members[i], warning)
			}
			if err := peers[i].failure; err != nil {
				good--
				r.problems = append(r.problems, fmt.Errorf("peer %s is not %s: %w", members[i], state, err))
			}
		}
		r.Log.Info(fmt.Sprintf("%s of %d %s", report.Count(good, "member", "members"), len(members), state))
	}
}

// A peerTarget is what the members need of one revision.
type peerTarget struct {
	name, revision   string
	locked, optional bool
	api.Selection
}

// A peer is the part of a run that warms one member.
type peer struct {
	run
	mu      sync.Mutex
	failure error // the first
}

func (p *peer) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failure = cmp.Or(p.failure, err)
}

// warmAll goes on with the other repos when one fails.
func (p *peer) warmAll(ctx context.Context, wanted []peerTarget) {
	// An empty plan finds out once, and not for each repo, that a member is gone.
	if err := p.retry(ctx, "a peer", func() error {
		_, err := p.Client.Plan(ctx, api.PlanRequest{DryRun: true})
		return err
	}); err != nil {
		p.fail(err)
		return
	}
	step := func(targets []peerTarget, do func(context.Context, peerTarget) error) (done []peerTarget) {
		each(ctx, targets, func(t peerTarget) {
			if err := do(ctx, t); err == nil {
				p.mu.Lock()
				defer p.mu.Unlock()
				done = append(done, t)
			} else if !t.optional {
				p.fail(fmt.Errorf("%s: %w", t.name, err))
			}
		})
		return done
	}
	listed := step(wanted, p.list)
	var selections []api.Selection
	for _, t := range listed {
		selections = append(selections, t.Selection)
	}
	if err := p.planFor(ctx, selections); err != nil {
		p.fail(err)
	} else if !p.DryRun {
		step(listed, p.fetch)
		p.flush(ctx)
	}
}

// list leaves the records with which a member can answer while upstream is down.
func (p *peer) list(ctx context.Context, t peerTarget) error {
	return explain(p.retry(ctx, t.name, func() error {
		req := api.SnapshotRequest{Repo: t.Repo, Revision: t.revision, DryRun: p.DryRun}
		if !t.locked {
			if got, err := p.Client.Snapshot(ctx, req); err != nil || got.Commit == t.Commit {
				return err
			}
		}
		req.Commit = t.Commit // it is locked, or the branch has just moved
		_, err := p.Client.Snapshot(ctx, req)
		return err
	}))
}

func (p *peer) fetch(ctx context.Context, t peerTarget) error {
	w := warming{target: &target{}, left: t.Selection, errs: map[string]error{}, settled: map[string]bool{}}
	w.left.Files, w.left.Headers = slices.Clone(t.Files), slices.Clone(t.Headers)
	for len(w.left.Files)+len(w.left.Headers) > 0 {
		if err := p.retry(ctx, t.name, func() error { return w.try(ctx, p.Client) }); err != nil {
			return explain(err)
		}
	}
	if len(w.errs) == 0 {
		return nil
	}
	first := slices.Min(slices.Collect(maps.Keys(w.errs)))
	return fmt.Errorf("%s is not cached: %w", first, explain(w.errs[first]))
}
