package usage

import (
	"slices"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

const (
	// maxFailures kinds are kept for each job and for the process. The oldest make way.
	maxFailures = 500
	// recentFor is how long a failure shows on the status page.
	recentFor = time.Hour
)

// Viewer is who reads a report.
type Viewer struct {
	// Token is a keyed hash of the viewer's token, or "".
	Token string
	// Visible reports whether the viewer may read a repo, and Restricted whether
	// upstream is known to keep it from the public.
	Visible, Restricted func(hub.Repo) bool
}

type failure struct {
	api.Failure
	Token string `json:"token,omitempty"` // as in Viewer, of the caller that failed
}

// shownTo leaves out the names that v may not see. A failure is often about a
// repo of which nothing is known, so that nobody can be said to read it. Its
// name then goes back to the token that sent it, or to anyone if there was none.
func (f failure) shownTo(v Viewer) api.Failure {
	switch {
	case f.Repo.ID != "" && v.Visible(f.Repo),
		f.Token != "" && f.Token == v.Token,
		f.Token == "" && (f.Repo.ID == "" || f.Code == hub.CodeGatedRepo || !v.Restricted(f.Repo)):
		return f.Failure
	}
	return api.Failure{Status: f.Status, Code: f.Code, Requests: f.Requests, Last: f.Last, Job: f.Job}
}

// failures has one entry for each repo, cause and token, the latest last.
type failures []failure

// add reports whether an older entry had to go.
func (list *failures) add(f failure) (dropped bool) {
	*list = slices.DeleteFunc(*list, func(old failure) bool {
		same := old.Repo == f.Repo && old.Status == f.Status && old.Code == f.Code && old.Token == f.Token
		if same {
			f.Requests += old.Requests
		}
		return same
	})
	if dropped = len(*list) == maxFailures; dropped {
		*list = slices.Delete(*list, 0, 1)
	}
	*list = append(*list, f)
	return dropped
}

func (list failures) shownTo(v Viewer) []api.Failure {
	shown := make([]api.Failure, len(list))
	for i, f := range list {
		shown[i] = f.shownTo(v)
	}
	return shown
}

// Failed counts a request for something that the cache could not supply. job may
// be nil, and token is as in Viewer.
func (t *Tracker) Failed(job *Job, what api.Failure, token string) {
	what.Requests, what.Last = 1, time.Now().UTC()
	t.each(job, func(c *counters) { c.failures.Add(1) })
	t.failedMu.Lock()
	t.forgetOldFailures()
	recent := failure{what, token}
	if job != nil {
		recent.Job = job.id
	}
	t.failed.add(recent)
	t.failedMu.Unlock()
	job.change(func() { job.saved.Truncated = job.saved.Failed.add(failure{what, token}) || job.saved.Truncated })
}

// forgetOldFailures needs t.failedMu.
func (t *Tracker) forgetOldFailures() {
	t.failed = slices.DeleteFunc(t.failed, func(f failure) bool { return time.Since(f.Last) > recentFor })
}

// RecentFailures returns the process's failures that have occurred in the last hour, the latest first.
func (t *Tracker) RecentFailures(v Viewer) []api.Failure {
	t.failedMu.Lock()
	t.forgetOldFailures()
	failed := slices.Clone(t.failed)
	t.failedMu.Unlock()
	return api.MergeFailures(failed.shownTo(v))
}
