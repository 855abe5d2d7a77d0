// Package job owns what a cache knows of a job. Scopes holds a job's branches to
// their commits, and decides who may bind them. Jobs records each job's usage as
// an api.Report, stores it, and adds up the parts of all processes.
package job

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

// The longest lists of one job in one process.
const (
	maxFiles       = 10_000
	maxRepos       = 2000
	maxLinkReasons = 10
)

type fileKey struct {
	repo         hub.Repo
	commit, path string
}

func keyOf(f api.UsedFile) fileKey { return fileKey{f.Repo, f.Commit, f.Path} }

// anySpelling is the key under which all spellings of a repo's name meet.
func (k fileKey) anySpelling() fileKey { return fileKey{k.repo.Key(), k.commit, k.path} }

// Job records this process's part of a job's report. It is safe for concurrent
// use, and its methods do nothing on nil.
type Job struct {
	// Meter counts the job's work upstream.
	Meter hub.Meter

	id        string
	jobs      *Jobs
	transfers atomic.Int64 // running
	saveMu    sync.Mutex   // keeps an older report from replacing a newer
	again     *time.Timer  // see saveAgain

	mu     sync.Mutex
	report api.Report          // without what Meter has counted
	files  map[fileKey]int     // positions in report.Used
	linked map[fileKey]bool    // of those, by anySpelling
	repos  map[api.Ref]int     // positions in report.Repos
	failed map[api.Failure]int // positions in report.Failed, by Kind
	waits  map[api.Wait]*wait
	weight int         // as last told to jobs.recent
	timer  *time.Timer // set while a save is due
}

func newJob(jobs *Jobs, report api.Report) *Job {
	report.Waiting = nil // they have ended with the process that stored them
	j := &Job{
		id: report.Job, jobs: jobs, report: report,
		files: map[fileKey]int{}, linked: map[fileKey]bool{},
		repos: map[api.Ref]int{}, failed: map[api.Failure]int{}, waits: map[api.Wait]*wait{},
	}
	j.Meter.FillEnded = j.changed
	for i, f := range report.Failed {
		j.failed[f.Kind()] = i
	}
	for i, f := range report.Used {
		j.files[keyOf(f)] = i
		j.noteLink(f)
	}
	for i, used := range report.Repos {
		j.repos[used.Ref] = i
	}
	return j
}

// ID is the job's id, or "" for nil.
func (j *Job) ID() string {
	if j == nil {
		return ""
	}
	return j.id
}

// record calls edit under j.mu, and has the report saved.
func (j *Job) record(edit func(*api.Report)) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	edit(&j.report)
	j.report.LastUsed = time.Now()
	if j.weight != weightOf(&j.report) {
		j.keepInMemory()
	}
	j.saveSoon()
}

// changed has the report saved, although nothing has been recorded.
func (j *Job) changed() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.saveSoon()
}

// saveSoon needs j.mu.
func (j *Job) saveSoon() {
	if j.timer == nil {
		j.timer = time.AfterFunc(saveAfter+time.Duration(len(j.files))*savePerFile, j.save)
	}
}

// Count adds to the job's figures.
func (j *Job) Count(u api.Usage) { j.record(func(r *api.Report) { r.Usage = r.Plus(u) }) }

// Transferring adds n to the transfers that are running.
func (j *Job) Transferring(n int64) {
	if j != nil {
		j.transfers.Add(n)
	}
}

// Resolved notes that the job has been told about a revision. snapshot is as in api.UsedRepo.
func (j *Job) Resolved(ref api.Ref, snapshot bool) {
	j.record(func(r *api.Report) {
		i, known := j.repos[ref]
		switch {
		case known:
			r.Repos[i].Snapshot = r.Repos[i].Snapshot || snapshot
		case len(r.Repos) < maxRepos:
			j.repos[ref] = len(r.Repos)
			r.Repos = append(r.Repos, api.UsedRepo{Ref: ref, Snapshot: snapshot})
		default:
			r.Truncated = true
		}
	})
}

// Asked notes a HEAD of a file.
func (j *Job) Asked(f api.UsedFile) {
	f.Unread = true
	j.Used(f)
}

// Used notes one use of a file, and reports whether that is a link to a file that had one before.
func (j *Job) Used(f api.UsedFile) (wasLinked bool) {
	// An LFS object that git fetches has no name that a list could hold.
	if f.Commit == "" {
		return false
	}
	f.Revision = f.Commit // api.MergeReports puts in the branch
	j.record(func(r *api.Report) {
		i, known := j.files[keyOf(f)]
		switch {
		case known:
			r.Used[i].Join(f)
		case len(r.Used) < maxFiles:
			j.files[keyOf(f)] = len(r.Used)
			r.Used = append(r.Used, f)
		default:
			r.Truncated = true
			return
		}
		wasLinked = j.noteLink(f)
	})
	return wasLinked
}

// noteLink reports whether f is a second link to one file. A model of a benchmark
// config is laid out under two spellings of its name. It needs j.mu.
func (j *Job) noteLink(f api.UsedFile) (again bool) {
	if !f.Linked {
		return false
	}
	key := keyOf(f).anySpelling()
	again, j.linked[key] = j.linked[key], true
	return again
}

// Queried notes a query that has been answered.
func (j *Job) Queried(q api.UsedQuery) { j.record(func(r *api.Report) { addOnce(r, &r.Queries, q) }) }

// Stale notes a commit that upstream could not confirm.
func (j *Job) Stale(ref api.Ref) { j.record(func(r *api.Report) { addOnce(r, &r.Stale, ref) }) }

// Locked notes that a lock file has set a branch or tag.
func (j *Job) Locked(ref api.Ref) {
	j.record(func(r *api.Report) { addOnce(r, &r.Locked, api.Lock{Ref: ref}) })
}

// Failed notes a request that the cache could not supply.
func (j *Job) Failed(f api.Failure) {
	j.record(func(r *api.Report) {
		i, known := j.failed[f.Kind()]
		switch {
		case known:
			r.Failed[i].Join(f)
		case len(r.Failed) < maxFiles:
			j.failed[f.Kind()] = len(r.Failed)
			r.Failed = append(r.Failed, f)
		default:
			r.Truncated = true
		}
	})
}

// NotLinked notes why a file of a repo could not be linked. Anyone may read the reason, so it names no repo or file.
func (j *Job) NotLinked(repo hub.Repo, reason string) {
	j.record(func(r *api.Report) {
		if len(r.NotLinked) < maxLinkReasons {
			addOnce(r, &r.NotLinked, reason)
		}
		if slices.Contains(r.NotLinked, reason) {
			addOnce(r, &r.NotLinkedRepos, api.UnlinkedRepo{Repo: repo, Reason: reason})
		}
	})
}

// addOnce adds an item to one of r's lists, unless that has it or is full.
func addOnce[T comparable](r *api.Report, list *[]T, item T) {
	switch {
	case slices.Contains(*list, item):
	case len(*list) < maxRepos:
		*list = append(*list, item)
	default:
		r.Truncated = true
	}
}

func (j *Job) summary() api.JobSummary {
	j.mu.Lock()
	r := api.Report{Job: j.id, LastUsed: j.report.LastUsed, Usage: j.report.Usage}
	j.mu.Unlock()
	j.addRunning(&r)
	return summaryOf(r)
}

func summaryOf(r api.Report) api.JobSummary {
	return api.JobSummary{Job: r.Job, LastUsed: r.LastUsed, Usage: r.Usage, Waiting: len(r.Waiting)}
}

// snapshot returns a copy of the report that later records do not change.
func (j *Job) snapshot() api.Report {
	j.mu.Lock()
	r := j.report
	// The other lists only grow.
	r.Used, r.Repos, r.Failed = slices.Clone(r.Used), slices.Clone(r.Repos), slices.Clone(r.Failed)
	j.mu.Unlock()
	j.addRunning(&r)
	return r
}
