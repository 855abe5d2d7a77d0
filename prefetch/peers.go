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

// mostRounds bounds how often a run turns to members that have joined meanwhile.
const mostRounds = 10

// warmPeers starts to warm every member of the cache's fleet with what this run
// has chosen, if AllPeers is set. They all start together, so each file leaves
// upstream once. The function that it returns waits, and names those that failed.
//
// Members come and go during an install or an upgrade, which is when the chart
// prefetches. So it is those of the end that must be warm.
func (r *run) warmPeers(ctx context.Context) (wait func()) {
	if !r.AllPeers {
		return func() {}
	}
	var wanted []peerTarget // copies, since the run goes on changing its targets
	for _, t := range r.targets {
		if t.refusal == nil {
			wanted = append(wanted, peerTarget{t.name(), t.revision, t.locked, t.optional(), t.selection()})
		}
	}
	var (
		members []string
		peers   = map[string]*peer{}
		group   sync.WaitGroup
	)
	startNew := func() (started bool) {
		if err := r.retry(ctx, "the peers", func() error {
			now, err := r.Client.Members(ctx)
			if err == nil {
				members = now
			}
			return err
		}); err != nil {
			r.problems = append(r.problems, fmt.Errorf("cannot list the peers to warm: %w", err))
		}
		for _, addr := range members {
			if peers[addr] == nil {
				// A run of its own, so that it shares nothing that this one changes.
				p := &peer{run: run{Options: Options{Client: r.Client.AtMember(addr), Keep: r.Keep, KeepID: r.KeepID, DryRun: r.DryRun, Log: r.Log}, started: r.started}}
				peers[addr], started = p, true
				group.Go(func() { p.warmAll(ctx, wanted) })
			}
		}
		return started
	}
	before := len(r.problems)
	startNew()
	listed := len(r.problems) == before
	return func() {
		group.Wait()
		for round := 1; listed && round < mostRounds && ctx.Err() == nil && startNew(); round++ {
			group.Wait()
		}
		if listed && ctx.Err() == nil {
			r.judgePeers(members, peers)
		}
	}
}

// judgePeers names the members that are not warm. A peer that has left is only warned of.
func (r *run) judgePeers(members []string, peers map[string]*peer) {
	state, good := "warm", len(members)
	if r.DryRun {
		state = "ready"
	}
	for _, addr := range slices.Sorted(maps.Keys(peers)) {
		for _, warning := range peers[addr].warnings {
			r.warnf("peer %s: %s", addr, warning)
		}
		if err := peers[addr].failure; err != nil && slices.Contains(members, addr) {
			good--
			r.problems = append(r.problems, fmt.Errorf("peer %s is not %s: %w", addr, state, err))
		} else if err != nil {
			r.warnf("peer %s left the fleet before it was %s: %v", addr, state, err)
		}
	}
	if len(members) == 0 {
		r.warnf("the cache has no peers, so --all-peers warms it alone")
	} else {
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
