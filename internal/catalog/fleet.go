package catalog

import (
	"context"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/peers"
)

// claim binds the view's revision unless the job has bound it, on any member of
// the fleet, and returns its commit.
func (v *view) claim(commit string, stale bool) string {
	if fleet := v.cfg.Peers; fleet != nil {
		if bound, ok := v.bound(); ok {
			return bound
		}
		b := fleet.Bind(v.req.Ctx, peers.Binding{Job: v.req.Job, Repo: v.key, Revision: v.revision, Commit: commit, Stale: stale}, v.BindHere)
		commit, stale = b.Commit, b.Stale
	}
	return v.claimHere(commit, stale)
}

// BindHere keeps a binding for the fleet unless it has one, and returns the one
// that counts, which has no commit if there is none.
func (c *Catalog) BindHere(b peers.Binding) peers.Binding {
	if api.CheckJobID(b.Job) != nil {
		return peers.Binding{}
	}
	v := c.view(&Request{Ctx: context.Background(), Job: b.Job}, b.Repo, b.Revision)
	if hub.IsCommit(b.Commit) {
		b.Commit = v.claimHere(b.Commit, b.Stale)
	} else {
		b.Commit, _ = v.bound()
	}
	b.Stale = v.req.Stale
	return b
}
