package usage

import (
	"slices"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/job"
)

// A failure shows on the status page for recentFor, while it is among the latest maxRecent.
// Beyond that, the job with the most loses its oldest.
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
		i = oldestOfMostFailed(t.failed)
		t.failed = slices.Delete(t.failed, i, i+1)
	}
	t.failed = append(t.failed, f)
}

// oldestOfMostFailed returns the position of the first failure of the job that has the most.
func oldestOfMostFailed(failed []api.Failure) int {
	counts, most := map[string]int{}, 0
	for _, f := range failed {
		counts[f.Job]++
		most = max(most, counts[f.Job])
	}
	return slices.IndexFunc(failed, func(f api.Failure) bool { return counts[f.Job] == most })
}

// forgetOldFailures needs t.failedMu.
func (t *Tracker) forgetOldFailures() {
	t.failed = slices.DeleteFunc(t.failed, func(f api.Failure) bool { return time.Since(f.Last) > recentFor })
}

// RecentFailures returns the process's failures that have occurred in the last hour. Every job's latest
// comes before any job's second latest, and so on, so that a short list shows each job that has failed.
func (t *Tracker) RecentFailures(v job.Viewer) []api.Failure {
	t.failedMu.Lock()
	t.forgetOldFailures()
	failed := slices.Clone(t.failed)
	t.failedMu.Unlock()

	var rounds [][]api.Failure
	listed := map[string]int{}
	for _, f := range api.MergeFailures(v.Failures(failed)) {
		round := listed[f.Job]
		listed[f.Job]++
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], f)
	}
	ordered := []api.Failure{}
	for _, round := range rounds {
		ordered = append(ordered, round...)
	}
	return ordered
}
