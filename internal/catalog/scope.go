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

// bound returns the commit that the job has bound the attempt's revision to. If
// that was stale, so is the answer.
func (a *attempt) bound() (string, bool) { return a.boundTo(a.revision) }

func (a *attempt) boundTo(revision string) (commit string, ok bool) {
	if a.req.Job == "" {
		return "", false
	}
	scope, ok := a.records.Scopes.Get(a.req.Job, records.Scope.Live)
	if !ok {
		return "", false
	}
	binding, ok := find(a.records.Bindings, records.BindingKey{Job: a.req.Job, Started: scope.Started.UnixNano(), RevisionKey: records.RevisionKey{Repo: a.key, Revision: revision}}, current)
	a.req.Stale = a.req.Stale || ok && binding.Stale
	return binding.Commit, ok
}

// bind binds the revision to the commit that the attempt has found. It reports
// whether another request was first with another, which the attempt then takes.
func (a *attempt) bind() (changed bool) {
	if a.req.Job == "" || a.dryRun || a.fixed || a.commit == "" {
		return false
	}
	found := a.commit
	a.commit, a.fixed = a.claim(found, a.isStale()), true
	return a.commit != found
}

// isStale reports whether the request has had to go by an old answer for a branch,
// as opposed to one for access alone.
func (a *attempt) isStale() bool { return a.req.Stale && !a.fresh(a.req.Confirmed) }

// claimHere is claim for this cache alone.
func (a *attempt) claimHere(commit string, stale bool) string {
	a.scopeMu.Lock()
	defer a.scopeMu.Unlock()
	job := a.req.Job
	scope, ok := a.records.Scopes.Get(job, records.Scope.Live)
	if !ok {
		if _, expired := a.records.Scopes.Read(job); expired {
			a.records.Scopes.Forget(job)
			_ = a.store.DeleteRecords(records.ScopeFolder(job)) // if not, claiming returns the old scope
		}
		a.limitScopes()
		scope = a.records.Scopes.Claim(job, records.Scope{Started: time.Now()})
	}
	if bindings, _ := a.store.Records(records.ScopeFolder(job)); len(bindings) > maxBindings {
		a.log.Warn("a job scope is full, so a branch is not held to one commit", "job", job)
		return commit
	}
	key := records.BindingKey{Job: job, Started: scope.Started.UnixNano(), RevisionKey: a.refKey()}
	binding := a.records.Bindings.Claim(key, records.Binding{Repo: a.key, Revision: a.revision, Commit: commit, Stale: stale})
	a.req.Stale = a.req.Stale || binding.Stale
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

// lockTo binds the attempt's revision to a commit from a lock file.
func (a *attempt) lockTo(revision string) error {
	named := *a
	named.revision = revision
	if bound := named.claim(a.commit, false); bound != a.commit {
		return hub.Errorf(http.StatusConflict, "job %s has already used %s of %s at commit %s, not the locked %s: use a new job id",
			a.req.Job, revision, a.repo, bound, a.commit)
	}
	return nil
}
