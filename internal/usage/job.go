package usage

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/storage/index"
)

const (
	jobPrefix     = "j/"
	summaryPrefix = "s/"
	reportLife    = 7 * 24 * time.Hour
	// A job is saved soon, since other processes read it from the index, but the
	// later the more files it has.
	saveAfter   = 250 * time.Millisecond
	savePerFile = 200 * time.Microsecond

	// maxFiles are listed for one job, and filesInMemory for all. A job without
	// files weighs as much as jobWeight of them.
	maxFiles      = 10_000
	filesInMemory = 100_000
	jobWeight     = 20
	maxRepos      = 2000
	sweepEvery    = 1000
)

// useKind is how a job has used a file. A later kind replaces an earlier.
type useKind int

const (
	asked useKind = iota // only a HEAD: the client may have had its own copy
	probed
	read
)

type fileKey struct {
	repo         hub.Repo
	commit, path string
}

type usedFile struct {
	api.UsedFile
	Kind   useKind `json:"kind"`
	Missed bool    `json:"missed,omitempty"`
}

// savedJob is a Job in the index.
type savedJob struct {
	api.JobSummary
	Started   time.Time       `json:"started"`
	Files     []usedFile      `json:"files"`
	Repos     []api.UsedRepo  `json:"repos"`
	Stale     []api.Ref       `json:"stale"`
	Queries   []api.UsedQuery `json:"queries"`
	Failed    failures        `json:"failed"`
	NotLinked []string        `json:"not_linked"`
	Truncated bool            `json:"truncated"`
}

func (s *savedJob) decode(data []byte) bool {
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	return err == nil && json.NewDecoder(unzipped).Decode(s) == nil
}

// Job is the usage of one scope. Its methods do nothing on nil.
type Job struct {
	// Meter counts the job's work upstream.
	Meter hub.Meter

	id      string
	tracker *Tracker
	counters
	transfers atomic.Int64 // running
	saveMu    sync.Mutex   // keeps an older snapshot from replacing a newer

	mu    sync.Mutex
	saved savedJob // Usage is that of earlier processes; Files and Repos are not used
	files map[fileKey]*usedFile
	repos map[api.Ref]bool // UsedRepo.Snapshot
	timer *time.Timer      // set while a save is due
}

// Job returns the job with an id, starting it if need be.
func (t *Tracker) Job(id string) *Job {
	job, _ := t.load(id, true)
	return job
}

func (t *Tracker) load(id string, create bool) (*Job, bool) {
	if job, ok := t.jobs.Get(id); ok {
		return job, true
	}
	t.jobsMu.Lock()
	defer t.jobsMu.Unlock()
	if job := t.alive[id].Value(); job != nil {
		job.mu.Lock()
		defer job.mu.Unlock()
		job.keepInMemory()
		return job, true
	}
	job := &Job{id: strings.Clone(id), tracker: t, files: map[fileKey]*usedFile{}, repos: map[api.Ref]bool{}}
	data, _ := t.index.Get(jobPrefix + id)
	if !job.saved.decode(data) {
		if !create {
			return nil, false
		}
		job.saved = savedJob{JobSummary: api.JobSummary{Job: job.id, LastUsed: time.Now()}, Started: time.Now()}
		defer job.touch()
	}
	for _, f := range job.saved.Files {
		job.files[fileKey{f.Repo, f.Commit, f.Path}] = &f
	}
	for _, used := range job.saved.Repos {
		job.repos[used.Ref] = used.Snapshot
	}
	job.saved.Files, job.saved.Repos = nil, nil
	t.alive[job.id] = weak.Make(job)
	t.sweep()
	job.keepInMemory()
	return job, true
}

// sweep drops the ids of collected jobs, now and then. It needs t.jobsMu.
func (t *Tracker) sweep() {
	if t.loaded++; t.loaded%sweepEvery == 0 {
		maps.DeleteFunc(t.alive, func(_ string, job weak.Pointer[Job]) bool { return job.Value() == nil })
	}
}

// keepInMemory needs j.mu.
func (j *Job) keepInMemory() {
	j.tracker.jobs.Put(j.id, j, jobWeight+len(j.files)+len(j.repos)+len(j.saved.Failed)+len(j.saved.Queries))
}

// Resolved notes that the job has been told about a revision. snapshot is as in api.UsedRepo.
func (j *Job) Resolved(ref api.Ref, snapshot bool) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	before, known := j.repos[ref]
	switch {
	case known:
		j.repos[ref] = before || snapshot
	case len(j.repos) < maxRepos:
		j.repos[ref] = snapshot
		j.keepInMemory()
	default:
		j.saved.Truncated = true
	}
}

// Queried notes a query that has been answered.
func (j *Job) Queried(q api.UsedQuery) {
	j.change(func() {
		switch {
		case slices.Contains(j.saved.Queries, q):
		case len(j.saved.Queries) < maxRepos:
			j.saved.Queries = append(j.saved.Queries, q)
			j.keepInMemory()
		default:
			j.saved.Truncated = true
		}
	})
}

// Asked notes a HEAD of a file.
func (j *Job) Asked(f api.UsedFile) { j.note(f, asked, false) }

// note reports whether the file had been linked before.
func (j *Job) note(f api.UsedFile, kind useKind, missed bool) (linked bool) {
	// An LFS object that git fetches has no name that a list could hold.
	if j == nil || f.Commit == "" {
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	key := fileKey{f.Repo, f.Commit, f.Path}
	used := j.files[key]
	if used == nil && len(j.files) >= maxFiles {
		j.saved.Truncated = true
		return false
	}
	if used == nil {
		used = &usedFile{UsedFile: f}
		used.Revision, used.Linked = f.Commit, false // api.MergeReports puts in the branch
		j.files[key] = used
		j.keepInMemory()
	}
	linked = used.Linked
	used.Kind, used.Missed, used.Linked = max(used.Kind, kind), used.Missed || missed, linked || f.Linked
	return linked
}

func (j *Job) touch() { j.change(func() {}) }

// change calls edit under j.mu, and has the job saved.
func (j *Job) change(edit func()) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	edit()
	if j.saved.LastUsed = time.Now(); j.timer == nil {
		j.timer = time.AfterFunc(saveAfter+time.Duration(len(j.files))*savePerFile, j.save)
	}
}

func (j *Job) summary() api.JobSummary {
	j.mu.Lock()
	defer j.mu.Unlock()
	summary := j.saved.JobSummary
	summary.Usage = summary.Plus(j.usage(&j.Meter))
	return summary
}

func (j *Job) snapshot() savedJob {
	summary := j.summary()
	j.mu.Lock()
	snapshot := j.saved
	for _, f := range j.files {
		snapshot.Files = append(snapshot.Files, *f)
	}
	for ref, isSnapshot := range j.repos {
		snapshot.Repos = append(snapshot.Repos, api.UsedRepo{Ref: ref, Snapshot: isSnapshot})
	}
	snapshot.Failed = slices.Clone(snapshot.Failed) // the other lists only grow
	j.mu.Unlock()
	snapshot.JobSummary = summary
	slices.SortFunc(snapshot.Repos, func(a, b api.UsedRepo) int { return strings.Compare(a.Revision, b.Revision) })
	slices.SortFunc(snapshot.Files, func(a, b usedFile) int {
		return cmp.Or(strings.Compare(a.Repo.String(), b.Repo.String()), strings.Compare(a.Commit, b.Commit), strings.Compare(a.Path, b.Path))
	})
	return snapshot
}

func (j *Job) save() {
	j.saveMu.Lock()
	defer j.saveMu.Unlock()
	j.mu.Lock()
	due := j.timer != nil
	if due {
		j.timer.Stop()
		j.timer = nil
	}
	j.mu.Unlock()
	if !due {
		return
	}
	snapshot := j.snapshot()
	data := j.tracker.compress(snapshot)
	for len(data) > index.MaxValue {
		snapshot.Files, snapshot.Truncated = snapshot.Files[:len(snapshot.Files)/2], true
		if len(snapshot.Files) == 0 {
			snapshot.Repos, snapshot.Stale = snapshot.Repos[:len(snapshot.Repos)/2], snapshot.Stale[:len(snapshot.Stale)/2]
			snapshot.Failed, snapshot.Queries = snapshot.Failed[(len(snapshot.Failed)+1)/2:], snapshot.Queries[:len(snapshot.Queries)/2]
		}
		data = j.tracker.compress(snapshot)
	}
	summary, _ := json.Marshal(snapshot.JobSummary) // plain data
	j.tracker.index.Put(jobPrefix+snapshot.Job, data, reportLife)
	j.tracker.index.Put(summaryPrefix+snapshot.Job, summary, reportLife)
}

func (t *Tracker) compress(job savedJob) []byte {
	t.zipMu.Lock()
	defer t.zipMu.Unlock()
	var data bytes.Buffer
	t.zip.Reset(&data)
	_, _ = json.NewEncoder(t.zip).Encode(job), t.zip.Close() // plain data, into memory
	return data.Bytes()
}
