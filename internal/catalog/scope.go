package catalog

import (
	"net/http"
	"slices"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/storage"
)

// Within a job's scope, a branch or tag is bound to the first commit that it
// resolves to. A scope grants no access.
const (
	maxScopes   = 5000 // the oldest make way
	maxBindings = 1000 // in one scope; later branches are not bound
)

// bound returns the commit that the job has bound the view's revision to. If
// that was stale, so is the answer.
func (v *view) bound() (string, bool) { return v.boundTo(v.revision) }

func (v *view) boundTo(revision string) (commit string, ok bool) {
	if v.req.Job == "" {
		return "", false
	}
	scope, ok := v.records.Scopes.Get(v.req.Job, records.Scope.Live)
	if !ok {
		return "", false
	}
	binding, ok := find(v.records.Bindings, records.BindingKey{Job: v.req.Job, Started: scope.Started.UnixNano(), RevisionKey: records.RevisionKey{Repo: v.key, Revision: revision}}, current)
	v.req.Stale = v.req.Stale || ok && binding.Stale
	return binding.Commit, ok
}

// bind binds the revision to the commit that the view has found. It reports
// whether another request was first with another, which the view then takes.
func (v *view) bind() (changed bool) {
	if v.req.Job == "" || v.unbinding || v.fixed || v.commit == "" {
		return false
	}
	found := v.commit
	v.commit, v.fixed = v.claim(found, v.isStale()), true
	return v.commit != found
}

// isStale reports whether the request has had to go by an old answer for a branch,
// as opposed to one for access alone.
func (v *view) isStale() bool { return v.req.Stale && !v.fresh(v.req.Confirmed) }

// claimHere is claim for this cache alone.
func (v *view) claimHere(commit string, stale bool) string {
	v.scopeMu.Lock()
	defer v.scopeMu.Unlock()
	job := v.req.Job
	scope, ok := v.records.Scopes.Get(job, records.Scope.Live)
	if !ok {
		if _, expired := v.records.Scopes.Read(job); expired {
			v.records.Scopes.Forget(job)
			_ = v.store.DeleteRecords(records.ScopeFolder(job)) // if not, claiming returns the old scope
		}
		v.limitScopes()
		scope = v.records.Scopes.Claim(job, records.Scope{Started: time.Now()})
	}
	if bindings, _ := v.store.Records(records.ScopeFolder(job)); len(bindings) > maxBindings {
		v.log.Warn("a job scope is full, so a branch is not held to one commit", "job", job)
		return commit
	}
	key := records.BindingKey{Job: job, Started: scope.Started.UnixNano(), RevisionKey: v.refKey()}
	binding := v.records.Bindings.Claim(key, records.Binding{Repo: v.key, Revision: v.revision, Commit: commit, Stale: stale})
	v.req.Stale = v.req.Stale || binding.Stale
	return binding.Commit
}

// limitScopes makes room for one more scope. It counts only now and then.
func (c *Catalog) limitScopes() {
	const every = 100
	if c.newScopes++; c.newScopes%every != 1 {
		return
	}
	scopes, _ := c.store.Records(records.ScopesFolder)
	slices.SortFunc(scopes, func(a, b storage.RecordEntry) int { return a.Modified.Compare(b.Modified) })
	for _, old := range scopes[:max(0, len(scopes)+every-maxScopes)] {
		_ = c.store.DeleteRecords(records.ScopesFolder + "/" + old.Name) // the next count tries again
	}
}

// lockTo binds the view's revision to a commit from a lock file.
func (v *view) lockTo(revision string) error {
	named := *v
	named.revision = revision
	if bound := named.claim(v.commit, false); bound != v.commit {
		return hub.Errorf(http.StatusConflict, "job %s has already used %s of %s at commit %s, not the locked %s: use a new job id",
			v.req.Job, revision, v.repo, bound, v.commit)
	}
	return nil
}
