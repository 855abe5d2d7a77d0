package catalog

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"hfcache/internal/hub"
	"hfcache/storage"
)

// Within a job's scope, a branch or tag is bound to the first commit that it
// resolves to. A scope grants no access.
const (
	// ScopeLife is how long a scope lasts from its first binding.
	ScopeLife = 48 * time.Hour

	scopesFolder = "jobs"
	maxScopes    = 5000 // the oldest make way
	maxBindings  = 1000 // in one scope; later branches are not bound
)

type scopeRecord struct {
	Started time.Time `json:"started"`
}

type bindingRecord struct {
	Repo     hub.Repo `json:"repo"`
	Revision string   `json:"revision"`
	Commit   string   `json:"commit"`
}

type bindingKey struct {
	job     string
	started int64 // tells a scope from an expired one with the same id
	revisionKey
}

func scopeFolder(job string) string { return scopesFolder + "/" + hashed(job) }

func (k bindingKey) record() string {
	return scopeFolder(k.job) + "/" + hashed(time.Unix(0, k.started).UTC().Format(time.RFC3339Nano), k.repo.String(), k.revision)
}

func (s scopeRecord) live() bool { return time.Since(s.Started) < ScopeLife }

// bound returns the commit that the job has bound the view's revision to.
func (v *view) bound() (string, bool) { return v.boundTo(v.revision) }

func (v *view) boundTo(revision string) (commit string, ok bool) {
	if v.req.Job == "" {
		return "", false
	}
	scope, ok := v.scopes.get(v.req.Job, scopeRecord.live)
	if !ok {
		return "", false
	}
	binding, ok := v.bindings.find(bindingKey{v.req.Job, scope.Started.UnixNano(), revisionKey{v.key, revision}}, current)
	return binding.Commit, ok
}

// bind binds the revision to the commit that the view has found. It reports
// whether another request was first with another, which the view then takes.
func (v *view) bind() (changed bool) {
	if v.req.Job == "" || v.unbinding || v.fixed || v.commit == "" {
		return false
	}
	found := v.commit
	v.commit, v.fixed = v.claim(found), true
	return v.commit != found
}

// claim binds the view's revision unless it is bound, and returns its commit.
func (v *view) claim(commit string) string {
	v.scopeMu.Lock()
	defer v.scopeMu.Unlock()
	job := v.req.Job
	scope, ok := v.scopes.get(job, scopeRecord.live)
	if !ok {
		if _, expired := v.scopes.reread(job); expired {
			v.scopes.memory.Delete(job)
			_ = v.store.DeleteRecords(scopeFolder(job)) // if not, claiming returns the old scope
		}
		v.limitScopes()
		scope = v.scopes.claim(job, scopeRecord{Started: time.Now()})
	}
	if bindings, _ := v.store.Records(scopeFolder(job)); len(bindings) > maxBindings {
		v.log.Warn("a job scope is full, so a branch is not held to one commit", "job", job)
		return commit
	}
	key := bindingKey{job, scope.Started.UnixNano(), v.refKey()}
	return v.bindings.claim(key, bindingRecord{Repo: v.key, Revision: v.revision, Commit: commit}).Commit
}

// limitScopes makes room for one more scope. It counts only now and then.
func (c *Catalog) limitScopes() {
	const every = 100
	if c.newScopes++; c.newScopes%every != 1 {
		return
	}
	scopes, _ := c.store.Records(scopesFolder)
	slices.SortFunc(scopes, func(a, b storage.RecordEntry) int { return a.Modified.Compare(b.Modified) })
	for _, old := range scopes[:max(0, len(scopes)+every-maxScopes)] {
		_ = c.store.DeleteRecords(scopesFolder + "/" + old.Name) // the next count tries again
	}
}

// lockTo binds the view's revision to a commit from a lock file.
func (v *view) lockTo(revision string) error {
	named := *v
	named.revision = revision
	if bound := named.claim(v.commit); bound != v.commit {
		return hub.Errorf(http.StatusConflict, "job %s has already used %s of %s at commit %s, not the locked %s: use a new job id",
			v.req.Job, revision, v.repo, bound, v.commit)
	}
	return nil
}

// claim stores a record unless there is one, and returns the one that counts.
func (t table[K, V]) claim(key K, value V) V {
	if existing, ok := t.reread(key); ok {
		return existing
	}
	data, _ := json.Marshal(value) // records are plain data
	stored, err := t.c.store.ClaimRecord(t.name(key), data)
	if winner, ok := decode[V](stored); err == nil && ok {
		t.memory.Put(key, row[V]{value: winner}, entryWeight+2*len(stored))
		return winner
	}
	t.save(key, value, data)
	return value
}
