package catalog

import (
	"context"
	"net/http"

	"hfcache/internal/hub"
	"hfcache/internal/job"
)

// branch is a revision of the attempt's repo in its job's scope. A scope grants no access.
func (a *attempt) branch(revision string) job.Branch {
	b := job.Branch{Job: a.req.Job, Caller: job.Caller{Token: a.req.Caller.Token, Run: a.req.Run}, Names: []hub.Repo{a.key}, Revision: revision}
	if canonical := a.pass.Canonical().Key(); canonical != a.key {
		b.Names = []hub.Repo{canonical, a.key}
	}
	return b
}

// bindingContext outlasts a client that leaves. If binding stopped halfway, members would disagree.
func (a *attempt) bindingContext() context.Context { return context.WithoutCancel(a.req.Ctx) }

// boundTo returns the commit that the job has bound a revision to. If that was
// stale, so is the answer. Peers are asked only about the default revision and the
// attempt's own, since the refs route comes here for every branch and tag.
func (a *attempt) boundTo(revision string) (commit string, ok bool) {
	if a.req.Job == "" {
		return "", false
	}
	b := a.branch(revision)
	b.Local = revision != a.revision && revision != hub.DefaultRevision
	binding, ok := a.Scopes.Find(a.bindingContext(), b)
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
	a.commit, a.fixed = a.claim(a.revision, found), true
	return a.commit != found
}

// claim binds a revision to the commit that upstream names for it, and returns the one that holds.
func (a *attempt) claim(revision, commit string) string {
	// An old answer about access alone does not make the commit stale.
	stale := a.req.Stale && !a.fresh(a.req.Confirmed)
	binding := a.Scopes.Bind(a.bindingContext(), a.branch(revision), commit, stale)
	a.req.Stale = a.req.Stale || binding.Stale
	return binding.Commit
}

// lockTo binds a revision to the attempt's commit, which is from a lock file. If that
// holds only for the caller's own token or run, it says why.
func (a *attempt) lockTo(revision string) (unshared string, err error) {
	b := a.branch(revision)
	// Without a job nothing is bound. confirmOn still records that the commit was on the branch,
	// so that a later job can use the lock in an outage.
	mustKnow := b.Job != "" && b.Caller.Anonymous()
	doubt := a.confirmOn(revision, mustKnow)
	if b.Job == "" {
		return "", nil
	}
	own, open := a.Scopes.Lock(a.bindingContext(), b, a.commit, doubt == nil)
	switch {
	case own == "":
		return "", hub.Errorf(hub.StatusOf(doubt), "%v, and anyone could send this lock to job %s: give the prefetch and the job the same HF_TOKEN, or use `hfcache run --lock`", doubt, b.Job)
	case own != a.commit:
		return "", hub.Errorf(http.StatusConflict, "job %s has already used %s of %s at commit %s, not the locked %s: use a new job id",
			b.Job, revision, a.repo, own, a.commit)
	case open == a.commit || b.Caller.Anonymous() || b.Caller.Run != "":
		return "", nil
	case doubt != nil:
		return doubt.Error(), nil //nolint:nilerr // the lock holds for its caller all the same
	}
	return "the scope has already used " + revision + " at commit " + open, nil
}
