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
	"hfcache/storage"
)

const (
	jobPrefix     = "j/"
	summaryPrefix = "s/"
	reportLife    = 7 * 24 * time.Hour
	saveAfter     = 2 * time.Second

	// maxFiles are listed for one job, and filesInMemory for all. A job without
	// files weighs as much as jobWeight of them.
	maxFiles      = 10_000
	filesInMemory = 100_000
	jobWeight     = 20
	maxRevisions  = 1000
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
	Started   time.Time  `json:"started"`
	Files     []usedFile `json:"files"`
	Truncated bool       `json:"truncated"`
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

	mu        sync.Mutex
	saved     savedJob // Usage is that of earlier processes; Files is not used
	files     map[fileKey]*usedFile
	revisions map[fileKey]string // by repo and commit, the name that led there
	timer     *time.Timer        // set while a save is due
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
	job := &Job{id: strings.Clone(id), tracker: t, files: map[fileKey]*usedFile{}, revisions: map[fileKey]string{}}
	data, _ := t.index.Get(jobPrefix + id)
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil || json.NewDecoder(unzipped).Decode(&job.saved) != nil {
		if !create {
			return nil, false
		}
		job.saved = savedJob{JobSummary: api.JobSummary{Job: job.id, LastUsed: time.Now()}, Started: time.Now()}
		defer job.touch()
	}
	for _, f := range job.saved.Files {
		job.files[fileKey{f.Repo, f.Commit, f.Path}] = &f
	}
	job.saved.Files = nil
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
func (j *Job) keepInMemory() { j.tracker.jobs.Put(j.id, j, jobWeight+len(j.files)) }

// Resolved notes that a branch or tag has led the job to a commit.
func (j *Job) Resolved(repo hub.Repo, revision, commit string) {
	if j == nil || commit == "" || hub.IsCommit(revision) {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.revisions) < maxRevisions {
		j.revisions[fileKey{repo: repo, commit: commit}] = cmp.Or(revision, hub.DefaultRevision)
	}
}

// Asked notes a HEAD of a file.
func (j *Job) Asked(f api.UsedFile) { j.note(f, asked, false) }

func (j *Job) note(f api.UsedFile, kind useKind, missed bool) {
	// An LFS object that git fetches has no name that a list could hold.
	if j == nil || f.Commit == "" {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	key := fileKey{f.Repo, f.Commit, f.Path}
	used := j.files[key]
	if used == nil && len(j.files) >= maxFiles {
		j.saved.Truncated = true
		return
	}
	if used == nil {
		f.Revision = cmp.Or(j.revisions[fileKey{repo: f.Repo, commit: f.Commit}], f.Commit)
		used = &usedFile{UsedFile: f}
		j.files[key] = used
		j.keepInMemory()
	}
	used.Kind, used.Missed = max(used.Kind, kind), used.Missed || missed
}

func (j *Job) touch() {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.saved.LastUsed = time.Now(); j.timer == nil {
		j.timer = time.AfterFunc(saveAfter, j.save)
	}
}

func (j *Job) summary() api.JobSummary {
	j.mu.Lock()
	defer j.mu.Unlock()
	summary := j.saved.JobSummary
	summary.Usage = sum(summary.Usage, j.usage(&j.Meter), 1)
	return summary
}

func (j *Job) snapshot() savedJob {
	summary := j.summary()
	j.mu.Lock()
	snapshot := j.saved
	for _, f := range j.files {
		snapshot.Files = append(snapshot.Files, *f)
	}
	j.mu.Unlock()
	snapshot.JobSummary = summary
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
	for len(data) > storage.MaxIndexValue {
		snapshot.Files, snapshot.Truncated = snapshot.Files[:len(snapshot.Files)/2], true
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
