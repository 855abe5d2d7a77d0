package job

import (
	"compress/gzip"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"weak"

	"hfcache/internal/api"
	"hfcache/internal/lru"
	"hfcache/storage/index"
)

const (
	// entriesInMemory is how many entries of lists stay in memory for all jobs. A
	// job counts as jobWeight more, so that at most 250 stay. Others are read from the index.
	entriesInMemory = 50_000
	jobWeight       = 200
	sweepEvery      = 1000

	// A client has its last byte a moment before its transfer is counted, so a
	// report waits up to settleFor while its job has one running.
	settleFor = 500 * time.Millisecond
)

// Jobs keeps the reports of one process in its index, and adds those of the
// directory's other indexes when it is asked. It is safe for concurrent use.
type Jobs struct {
	index *index.Index

	// recent keeps the latest jobs in memory. alive also finds those that have left
	// it while a transfer or a pending save holds them, so that no id has two.
	recent *lru.Map[string, *Job]
	mu     sync.Mutex // orders loading, and guards alive and loaded
	alive  map[string]weak.Pointer[Job]
	loaded int

	ownSummaries, otherSummaries func() []api.JobSummary

	zipMu sync.Mutex // one writer serves all jobs, since each is large
	zip   *gzip.Writer
}

// NewJobs returns the Jobs of an index. The caller closes it before the index.
func NewJobs(x *index.Index) *Jobs {
	return &Jobs{
		index: x, zip: gzip.NewWriter(nil),
		recent: lru.New[string, *Job](entriesInMemory), alive: map[string]weak.Pointer[Job]{},
		ownSummaries:   Polled[api.JobSummary](func() [][]byte { return x.Values(summaryPrefix) }),
		otherSummaries: Polled[api.JobSummary](func() [][]byte { return OthersValues(x, summaryPrefix) }),
	}
}

// Close writes what is pending to the index.
func (js *Jobs) Close() {
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, pointer := range js.alive {
		if j := pointer.Value(); j != nil {
			j.save()
		}
	}
}

// Get returns the job with an id, starting it if need be.
func (js *Jobs) Get(id string) *Job { return js.load(id, true) }

// load returns nil for an unknown job, unless it is to create it.
func (js *Jobs) load(id string, create bool) *Job {
	if j, ok := js.recent.Get(id); ok {
		return j
	}
	js.mu.Lock()
	defer js.mu.Unlock()
	j := js.alive[id].Value()
	if j == nil {
		data, _ := js.index.Get(reportPrefix + id)
		report, stored := decode(data)
		if !stored && !create {
			return nil
		}
		if !stored {
			report = api.Report{Job: strings.Clone(id), Started: time.Now()}
		}
		j = newJob(js, report)
		js.alive[j.id] = weak.Make(j)
		js.sweep()
		if !stored {
			j.Count(api.Usage{}) // so that it is saved
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.keepInMemory()
	return j
}

// sweep drops the ids of collected jobs, now and then. It needs js.mu.
func (js *Jobs) sweep() {
	js.loaded++
	if js.loaded%sweepEvery == 0 {
		maps.DeleteFunc(js.alive, func(_ string, j weak.Pointer[Job]) bool { return j.Value() == nil })
	}
}

func weightOf(r *api.Report) int {
	return jobWeight + len(r.Used) + len(r.Repos) + len(r.Stale) + len(r.Locked) + len(r.Failed) + len(r.Queries) + len(r.NotLinkedRepos)
}

// keepInMemory needs j.mu.
func (j *Job) keepInMemory() {
	j.weight = weightOf(&j.report)
	j.jobs.recent.Put(j.id, j, j.weight)
}

// Report adds up what this process and all others on the directory, past and present, did for a job.
func (js *Jobs) Report(id string, v Viewer) (report api.Report, known bool) {
	var parts []api.Report
	if j := js.load(id, false); j != nil {
		for deadline := time.Now().Add(settleFor); j.transfers.Load() > 0 && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		parts = append(parts, v.report(j.snapshot()))
	}
	for _, entry := range js.index.Others(reportPrefix + id) {
		if entry.Key != reportPrefix+id {
			continue
		}
		part, ok := decode(entry.Value)
		if time.Since(part.LastUsed) > waitsLast {
			part.Waiting = nil
		}
		if ok {
			parts = append(parts, v.report(part))
		}
	}
	return api.MergeReports(parts...), len(parts) > 0
}

// Summaries returns the jobs of all processes on the directory, most recent first.
func (js *Jobs) Summaries() []api.JobSummary {
	byID := map[string]api.JobSummary{}
	for _, summary := range js.ownSummaries() {
		summary.Waiting = 0 // a job that waits here is in memory
		byID[summary.Job] = summary
	}
	for _, j := range js.recent.Values() {
		byID[j.id] = j.summary()
	}
	for _, summary := range js.otherSummaries() {
		sum := byID[summary.Job]
		sum.Job, sum.Usage = summary.Job, sum.Plus(summary.Usage)
		if time.Since(summary.LastUsed) <= waitsLast {
			sum.Waiting += summary.Waiting
		}
		if summary.LastUsed.After(sum.LastUsed) {
			sum.LastUsed = summary.LastUsed
		}
		byID[summary.Job] = sum
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b api.JobSummary) int { return b.LastUsed.Compare(a.LastUsed) })
}
