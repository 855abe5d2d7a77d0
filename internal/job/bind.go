package job

import (
	"context"
	"slices"
	"time"

	"hfcache/internal/hub"
	"hfcache/internal/peers"
)

// Within a scope, a branch or tag keeps the first commit that it resolves to, for
// each owner apart. A caller is held to the bindings of its run, else of its token,
// else to anyone's. What it binds, it also offers to the later ones of these, so a
// prefetch with a token reaches a job without one, and never the other way round.

// Branch is a branch or tag as one caller asks for it in a scope.
type Branch struct {
	Job    string
	Caller Caller
	// Names are the repo's keys: the canonical one, then the caller's if that is another.
	Names    []hub.Repo
	Revision string
	// Local makes Find ask no peer.
	Local bool
}

// Find returns the binding that holds for the caller, if there is one.
func (s *Scopes) Find(ctx context.Context, b Branch) (Binding, bool) {
	owners := b.Caller.owners(b.Job)
	if own, ok := s.get(ctx, b, owners[0]); ok || owners[0] == anyone {
		return own, ok
	}
	if inherited, ok := s.inherited(ctx, b); ok {
		return s.claim(ctx, b, owners[0], inherited), true
	}
	return Binding{}, false
}

// inherited finds what an earlier step of the job has bound for a caller with a token or a run.
func (s *Scopes) inherited(ctx context.Context, b Branch) (Binding, bool) {
	if b.Caller.Token == "" {
		// Nothing tells an earlier step from a stranger but that it came before the run.
		open, ok := s.get(ctx, b, anyone)
		return open, ok && open.Made.Before(b.Caller.runStart())
	}
	if b.Caller.Run != "" {
		if own, ok := s.get(ctx, b, ownerName(b.Job, "token", b.Caller.Token)); ok {
			return own, true
		}
	}
	b.Local = true
	open, ok := s.get(ctx, b, anyone)
	return open, ok && open.Made.IsZero()
}

// Bind binds a branch that Find has found unbound to the commit that upstream names
// for it. It returns the binding that holds, since another request may have been first.
func (s *Scopes) Bind(ctx context.Context, b Branch, commit string, stale bool) Binding {
	owners := b.Caller.owners(b.Job)
	own := s.claim(ctx, b, owners[0], Binding{Commit: commit, Stale: stale, Made: time.Now()})
	if own.Commit == commit { // else it may be a lock's, which is not for anyone
		for _, owner := range owners[1:] {
			s.claim(ctx, b, owner, own)
		}
	}
	return own
}

// Anonymous reports whether the caller's bindings are those of anyone who knows the job's id.
func (c Caller) Anonymous() bool { return c == Caller{} }

// Lock binds a branch to a commit from a lock file. It returns the commit that holds
// for the caller, and the one that holds for anyone, if that is known. Only a commit
// that is confirmed to have been on the branch is bound for anyone.
func (s *Scopes) Lock(ctx context.Context, b Branch, commit string, confirmed bool) (own, open string) {
	owners, locked := b.Caller.owners(b.Job), Binding{Commit: commit, Made: time.Now()}
	if !confirmed {
		owners = slices.DeleteFunc(owners, func(owner string) bool { return owner == anyone })
	}
	// A run's own lock counts for more than what it would inherit from anyone.
	if b.Caller.Run == "" || b.Caller.Token != "" {
		earlier, _ := s.Find(ctx, b)
		own = earlier.Commit
		if own != "" && own != commit {
			return own, ""
		}
	}
	for i, owner := range owners {
		got := s.claim(ctx, b, owner, locked).Commit
		if i == 0 && got != commit {
			return got, ""
		}
		own = commit
		if owner == anyone {
			open = got
		}
	}
	return own, open
}

// get returns an owner's binding under any of the repo's names, from this cache or else from the fleet.
func (s *Scopes) get(ctx context.Context, b Branch, owner string) (Binding, bool) {
	// The caller's name comes first, since the canonical one changes with a rename.
	for _, repo := range slices.Backward(b.Names) {
		if found, ok := s.getHere(b.Job, slot{repo, b.Revision, owner}); ok {
			return found, true
		}
	}
	if s.fleet == nil || b.Local {
		return Binding{}, false
	}
	for _, repo := range slices.Backward(b.Names) {
		at := slot{repo, b.Revision, owner}
		if found := s.fleet.Bind(ctx, forPeers(b.Job, at, Binding{}), s.AnswerPeer); found.Commit != "" {
			return s.claimHere(b.Job, at, fromPeers(found)), true
		}
	}
	return Binding{}, false
}

// claim stores an owner's binding unless the fleet has one, and returns the one that counts.
func (s *Scopes) claim(ctx context.Context, b Branch, owner string, binding Binding) Binding {
	for _, repo := range b.Names {
		at := slot{repo, b.Revision, owner}
		if _, known := s.getHere(b.Job, at); !known && s.fleet != nil {
			binding = fromPeers(s.fleet.Bind(ctx, forPeers(b.Job, at, binding), s.AnswerPeer))
		}
		binding = s.claimHere(b.Job, at, binding)
	}
	return binding
}

// AnswerPeer keeps a binding for the fleet unless it has one, and returns the one
// that counts, which has no commit if there is none.
func (s *Scopes) AnswerPeer(q peers.Binding) peers.Binding {
	at := slot{q.Repo, q.Revision, q.Owner}
	if hub.IsCommit(q.Commit) {
		return forPeers(q.Job, at, s.claimHere(q.Job, at, fromPeers(q)))
	}
	found, _ := s.getHere(q.Job, at)
	return forPeers(q.Job, at, found)
}

func forPeers(job string, at slot, b Binding) peers.Binding {
	return peers.Binding{Job: job, Repo: at.repo, Revision: at.revision, Owner: at.owner, Commit: b.Commit, Stale: b.Stale, Made: b.Made, Started: b.started}
}

func fromPeers(b peers.Binding) Binding {
	return Binding{Commit: b.Commit, Stale: b.Stale, Made: b.Made, started: b.Started}
}
