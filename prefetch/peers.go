package prefetch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	wanted := copyTargets(r.targets) // this run goes on changing its own
	var (
		members []string
		peers   = map[string]*run{}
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
			r.fail(fmt.Errorf("cannot list the peers to warm: %w", err))
		}
		for _, addr := range members {
			if peers[addr] == nil {
				p := r.forMember(addr, wanted)
				peers[addr], started = p, true
				group.Go(func() { p.fail(p.warmMember(ctx)) })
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
func (r *run) judgePeers(members []string, peers map[string]*run) {
	state, good := "warm", len(members)
	if r.DryRun {
		state = "ready"
	}
	for _, addr := range slices.Sorted(maps.Keys(peers)) {
		for _, warning := range peers[addr].warnings {
			r.warnf("peer %s: %s", addr, warning)
		}
		if err := peers[addr].firstFailure(); err != nil && slices.Contains(members, addr) {
			good--
			r.fail(fmt.Errorf("peer %s is not %s: %w", addr, state, err))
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

// copyTargets returns the chosen commits and files of targets, with nothing fetched yet.
func copyTargets(targets []*target) (copies []*target) {
	for _, t := range targets {
		if t.refusal != nil {
			continue
		}
		c := &target{repo: t.repo, revision: t.revision, locked: t.locked, snapshot: t.snapshot, headers: t.headers, files: map[string]*file{}}
		for path, f := range t.files {
			c.files[path] = &file{File: f.File}
		}
		for _, need := range t.needs {
			need.Queries = nil // a cache passes only a prefetch's own routes on to a member
			c.needs = append(c.needs, need)
		}
		copies = append(copies, c)
	}
	return copies
}

// forMember returns a run that does for one member what r does for its cache. It shows no progress.
func (r *run) forMember(addr string, wanted []*target) *run {
	return &run{
		Options: Options{Client: r.Client.AtMember(addr), Keep: r.Keep, KeepID: r.KeepID, DryRun: r.DryRun, Log: slog.New(slog.DiscardHandler)},
		started: r.started, targets: copyTargets(wanted),
	}
}

// warmMember takes the steps of do that concern a cache, for targets that are chosen already.
func (r *run) warmMember(ctx context.Context) error {
	// This finds out once, and not for each repo, that a member is gone.
	if err := r.retry(ctx, "a peer", func() error { return r.Client.Ping(ctx) }); err != nil {
		return err
	}
	each(ctx, r.targets, func(t *target) {
		t.refusal = r.retry(ctx, t.name(), func() error { return r.list(ctx, t) })
		if t.refusal != nil {
			t.fail(explain(t.refusal))
			t.files, t.headers = nil, nil
		}
	})
	if err := r.plan(ctx); err != nil || r.DryRun {
		return err
	}
	return r.fetch(ctx)
}

// list leaves the records with which a member can answer while upstream is down.
func (r *run) list(ctx context.Context, t *target) error {
	req := api.SnapshotRequest{Repo: t.repo, Revision: t.revision, DryRun: r.DryRun}
	if !t.locked {
		if got, err := r.Client.Snapshot(ctx, req); err != nil || got.Commit == t.snapshot.Commit {
			return err
		}
	}
	req.Commit = t.snapshot.Commit // it is locked, or the branch has just moved
	_, err := r.Client.Snapshot(ctx, req)
	return err
}

// firstFailure is why a member's run has not done all that a job needs, or nil.
func (r *run) firstFailure() error {
	for _, t := range r.targets {
		if len(t.failures) > 0 && !t.optional() {
			return fmt.Errorf("%s: %w", t.name(), t.failures[0].err)
		}
	}
	return errors.Join(r.problems...)
}
