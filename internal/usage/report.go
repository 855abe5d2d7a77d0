package usage

import (
	"encoding/json"
	"slices"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

const (
	recentJobs  = 50
	rereadAfter = time.Minute
	// A client has its last byte a moment before its transfer is counted, so a
	// report waits up to settleFor while its job has one running.
	settleFor = 500 * time.Millisecond
)

// Report describes a job.
func (t *Tracker) Report(id string, v Viewer) (api.Report, bool) {
	job, ok := t.load(id, false)
	if !ok {
		return api.Report{}, false
	}
	for deadline := time.Now().Add(settleFor); job.transfers.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return api.MergeReports(job.snapshot().shownTo(v)), true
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
	return report
}

// RecentJobs returns the latest jobs, most recent first.
func (t *Tracker) RecentJobs() []api.JobSummary {
	jobs, inMemory := []api.JobSummary{}, map[string]bool{}
	for _, job := range t.jobs.Values() {
		jobs, inMemory[job.id] = append(jobs, job.summary()), true
	}
	for _, summary := range t.savedSummaries() {
		if !inMemory[summary.Job] {
			jobs = append(jobs, summary)
		}
	}
	return latest(jobs)
}

// savedSummaries returns the latest jobs in the index. That may hold a week's,
// so a page that polls gets the same answer for a while.
func (t *Tracker) savedSummaries() []api.JobSummary {
	t.savedMu.Lock()
	defer t.savedMu.Unlock()
	if time.Since(t.savedRead) < rereadAfter {
		return t.saved
	}
	var jobs []api.JobSummary
	for _, data := range t.index.Values(summaryPrefix) {
		var summary api.JobSummary
		if json.Unmarshal(data, &summary) == nil {
			jobs = append(jobs, summary)
		}
	}
	t.saved, t.savedRead = latest(jobs), time.Now()
	return t.saved
}

func latest(jobs []api.JobSummary) []api.JobSummary {
	slices.SortFunc(jobs, func(a, b api.JobSummary) int { return b.LastUsed.Compare(a.LastUsed) })
	return slices.Clone(jobs[:min(recentJobs, len(jobs))])
}
