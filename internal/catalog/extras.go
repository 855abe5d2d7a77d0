package catalog

import (
	"context"
	"slices"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog/lookups"
	"hfcache/internal/hub"
)

// KeepExtras caches what only some clients ask before they load a selection:
// llama.cpp and the kernels package the repo's branches, and the latter its owner.
// Each costs a request of the Hub's small API quota, so other repos go without.
// Mirrors lack these routes and the files are of use without them, so it never fails.
func (c *Catalog) KeepExtras(req *Request, sel api.Selection) {
	kernel := sel.Repo.Kind == hub.Kernel || slices.ContainsFunc(sel.Files, func(path string) bool { return strings.HasPrefix(path, "build/torch") })
	if !kernel && !slices.ContainsFunc(sel.Files, func(path string) bool { return strings.HasSuffix(path, ".gguf") }) {
		return
	}
	own := Request{Ctx: req.Ctx, Caller: req.Caller, Start: time.Now()}
	a := c.attempt(&own, sel.Repo, "")
	_ = a.admit() // a refused pass is not full
	if a.pass.Full() {
		if reply, ok := c.records.Branches.Get(a.key, nil); !ok || !a.fresh(reply.Checked) {
			a.await(startLookup(&a, "refs", askBranches))
		}
		c.records.Branches.Share(a.key)
	}
	if owner, _, ok := strings.Cut(sel.Repo.ID, "/"); ok && kernel {
		c.renewOrganization(&own, owner)
	}
}

// Organization returns the overview of an organization as anyone may see it, if a
// prefetch has kept one. Others are not kept, or callers could fill the disk with them.
func (c *Catalog) Organization(req *Request, name string) (Reply, bool) {
	key := strings.ToLower(name)
	if _, kept := find(c.records.Organizations, key, lastKnown); !kept {
		return Reply{}, false
	}
	c.renewOrganization(req, name)
	return c.records.Organizations.Get(key, nil)
}

// renewOrganization asks upstream for an overview, unless the one that is kept is recent.
func (c *Catalog) renewOrganization(req *Request, name string) {
	key, start := strings.ToLower(name), c.clock.Now()
	if old, ok := c.records.Organizations.Get(key, nil); ok && c.clock.Within(start, old.Checked, c.cfg.AuthTTL) {
		return
	}
	caller := req.Caller
	l := c.lookups.Start(lookups.Start{
		Question: lookups.Question{Name: "organization\x00" + key}, Since: start, MaxPause: maxPause,
		Ask: func(ctx context.Context, heard func()) lookups.Result {
			caller.Token, caller.Heard = "", heard
			reply, err := c.hub.Ask(ctx, caller, hub.Query{Target: hub.OrganizationPath(name)})
			if err == nil {
				c.records.Organizations.Put(key, Reply{Body: reply.Body, Checked: reply.Confirmed})
				return lookups.Result{Origin: reply.Origin}
			}
			if !hub.IsOutage(err) && !hub.IsDoubtful(err) {
				c.records.Organizations.Delete(key)
			}
			return lookups.Result{Err: err}
		},
	})
	ended := l.Await(req.Ctx, lookups.Patience{Silence: silence, Until: req.Start.Add(RetryFor)})
	req.Asked, req.Stale = true, !ended || l.Err != nil || l.Origin.Stale
}
