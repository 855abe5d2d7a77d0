package usage

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

const (
	// What is read of the indexes for a page that polls is reused for so many times as long as it took.
	reuseFactor = 50
	// A client has its last byte a moment before its transfer is counted, so a
	// report waits up to settleFor while its job has one running.
	settleFor = 500 * time.Millisecond
)

// Report adds up what this process and all others on the directory, past and present, did for a job.
func (t *Tracker) Report(id string, v Viewer) (report api.Report, known bool) {
	var parts []api.Report
	if job, ok := t.load(id, false); ok {
		for deadline := time.Now().Add(settleFor); job.transfers.Load() > 0 && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		parts = append(parts, job.snapshot().shownTo(v))
	}
	for _, entry := range t.index.Others(jobPrefix + id) {
		if saved := (savedJob{}); entry.Key == jobPrefix+id && saved.decode(entry.Value) {
			parts = append(parts, saved.shownTo(v))
		}
	}
	return api.MergeReports(parts...), len(parts) > 0
}

// shownTo leaves out the repos that v may not read.
func (s savedJob) shownTo(v Viewer) api.Report {
	report := api.Report{
		Job: s.Job, Started: s.Started, LastUsed: s.LastUsed, Usage: s.Usage, Truncated: s.Truncated,
		Failed: s.Failed.shownTo(v), NotLinked: s.NotLinked,
	}
	for _, f := range s.Files {
		if !v.Visible(f.Repo) {
			report.HiddenFiles++
			continue
		}
		f.Probed, f.Unread = f.Kind == probed, f.Kind == asked
		if report.Used = append(report.Used, f.UsedFile); f.Missed {
			report.Missed = append(report.Missed, f.UsedFile)
		}
	}
	hidden := map[hub.Repo]bool{}
	for _, used := range s.Repos {
		if v.Visible(used.Repo) {
			report.Repos = append(report.Repos, used)
		} else {
			hidden[used.Repo.Key()] = true
		}
	}
	report.HiddenRepos = len(hidden)
	report.Stale = slices.DeleteFunc(slices.Clone(s.Stale), func(ref api.Ref) bool { return !v.Visible(ref.Repo) })
	report.Queries = slices.DeleteFunc(slices.Clone(s.Queries), func(q api.UsedQuery) bool { return !v.Visible(q.Repo) })
	return report
}

// Jobs returns the jobs of all processes on the directory, most recent first.
func (t *Tracker) Jobs() []api.JobSummary {
	stored, byID := t.stored(), map[string]api.JobSummary{}
	for _, summary := range stored.ownJobs {
		byID[summary.Job] = summary
	}
	for _, job := range t.jobs.Values() {
		byID[job.id] = job.summary()
	}
	for _, summary := range stored.otherJobs {
		sum := byID[summary.Job]
		if sum.Job, sum.Usage = summary.Job, sum.Plus(summary.Usage); summary.LastUsed.After(sum.LastUsed) {
			sum.LastUsed = summary.LastUsed
		}
		byID[summary.Job] = sum
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b api.JobSummary) int { return b.LastUsed.Compare(a.LastUsed) })
}

// stored is what the indexes hold for the status page. That may be a week's jobs.
type stored struct {
	ownJobs, otherJobs []api.JobSummary
	otherHistory       []api.Sample
	until              time.Time
}

func (t *Tracker) stored() stored {
	t.storedMu.Lock()
	defer t.storedMu.Unlock()
	if start := time.Now(); start.After(t.lastStored.until) {
		t.lastStored = stored{
			ownJobs: decodeAll[api.JobSummary](t.index.Values(summaryPrefix)), otherJobs: decodeAll[api.JobSummary](t.others(summaryPrefix)),
			otherHistory: decodeAll[api.Sample](t.others(historyPrefix)),
		}
		t.lastStored.until = time.Now().Add(reuseFactor * time.Since(start))
	}
	return t.lastStored
}

func (t *Tracker) others(prefix string) (values [][]byte) {
	for _, entry := range t.index.Others(prefix) {
		values = append(values, entry.Value)
	}
	return values
}

// decodeAll passes over what is damaged.
func decodeAll[T any](values [][]byte) (all []T) {
	for _, data := range values {
		var value T
		if json.Unmarshal(data, &value) == nil {
			all = append(all, value)
		}
	}
	return all
}
