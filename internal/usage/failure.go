package usage

import (
	"slices"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/job"
)

// A failure shows on the status page for recentFor, while it is among the latest maxRecent.
const (
	recentFor = time.Hour
	maxRecent = 500
)

// Failed counts a request for something that the cache could not supply. j may be nil.
func (t *Tracker) Failed(j *job.Job, f api.Failure) {
	f.Requests, f.Last = 1, time.Now().UTC()
	t.count(j, api.Usage{Failures: 1})
	j.Failed(f)
	f.Job = j.ID()
	t.failedMu.Lock()
	defer t.failedMu.Unlock()
	t.forgetOldFailures()
	if i := slices.IndexFunc(t.failed, func(old api.Failure) bool { return old.Kind() == f.Kind() }); i >= 0 {
		f.Requests += t.failed[i].Requests
		t.failed = slices.Delete(t.failed, i, i+1)
	} else if len(t.failed) == maxRecent {
		t.failed = slices.Delete(t.failed, 0, 1)
	}
	t.failed = append(t.failed, f)
}

// forgetOldFailures needs t.failedMu.
func (t *Tracker) forgetOldFailures() {
	t.failed = slices.DeleteFunc(t.failed, func(f api.Failure) bool { return time.Since(f.Last) > recentFor })
}

// RecentFailures returns the process's failures that have occurred in the last hour, the latest first.
func (t *Tracker) RecentFailures(v job.Viewer) []api.Failure {
	t.failedMu.Lock()
	t.forgetOldFailures()
	failed := slices.Clone(t.failed)
	t.failedMu.Unlock()
	return api.MergeFailures(v.Failures(failed))
}
