// Package api holds the types and the client of hfcache's own routes, which
// live under /-/. The JSON names here are public: add fields, never rename one.
package api

import (
	"fmt"
	"regexp"
	"time"

	"hfcache/internal/hub"
)

// The routes. Each also works inside a job scope, after JobPrefix and the id.
const (
	InfoPath     = "/-/info"
	SnapshotPath = "/-/snapshot"
	PlanPath     = "/-/plan"
	WarmPath     = "/-/warm"
	FlushPath    = "/-/flush"
	StatusPath   = "/-/status"
	ReportPath   = "/-/report" // only inside a scope
	JobPrefix    = "/-/jobs/"
)

// Service is the value of Info.Service.
const Service = "hfcache"

var jobID = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

// CheckJobID returns an error unless id can name a job scope.
func CheckJobID(id string) error {
	if !jobID.MatchString(id) {
		return fmt.Errorf("%q is not a job id: use up to 128 letters, digits, '.', '_' and '-', starting with a letter or digit", id)
	}
	return nil
}

// Info tells an hfcache from any other endpoint.
type Info struct {
	Service string `json:"service"`
	Version string `json:"version"`
}

// SnapshotRequest asks for a revision's commit and files. Answering it caches
// the repo info, the complete listing and the caller's access.
type SnapshotRequest struct {
	Repo     hub.Repo `json:"repo"`
	Revision string   `json:"revision"`
	// Commit, from a lock file, is used in place of what Revision names now.
	// Inside a job scope it binds Revision; it never moves the shared ref.
	Commit string `json:"commit,omitempty"`
	// DryRun leaves a job scope as it is.
	DryRun bool `json:"dry_run,omitempty"`
}

// Snapshot is a commit with all its files, sorted by path.
type Snapshot struct {
	Commit string `json:"commit"`
	Stale  bool   `json:"stale,omitempty"` // upstream could not confirm it
	Files  []File `json:"files"`
}

// File is one file of a commit.
type File struct {
	Path    string `json:"path"`
	Size    int64  `json:"size"`
	ETag    string `json:"etag"`               // what resolve sends, unquoted: the clients' blob name
	OID     string `json:"oid,omitempty"`      // git blob id; of the pointer for an LFS file
	SHA256  string `json:"sha256,omitempty"`   // LFS files only
	XetHash string `json:"xet_hash,omitempty"` // the Hub's own, where it gave one
	Cached  bool   `json:"cached,omitempty"`
}

// Selection is some files of one commit.
type Selection struct {
	Repo   hub.Repo `json:"repo"`
	Commit string   `json:"commit"`
	Files  []string `json:"files,omitempty"`
	// Headers are safetensors files of which only the header is wanted.
	Headers []string `json:"headers,omitempty"`
}

// PlanRequest asks whether selections fit. If they do, and unless DryRun is
// set, their files are safe from eviction for KeepSeconds, cached yet or not.
type PlanRequest struct {
	Selections  []Selection `json:"selections"`
	KeepSeconds int64       `json:"keep_seconds"`
	DryRun      bool        `json:"dry_run,omitempty"`
}

// Plan is the answer to a PlanRequest. Content that several files share counts once.
type Plan struct {
	Fits        bool   `json:"fits"`
	Reason      string `json:"reason,omitempty"` // why not, with the numbers and the way out
	Bytes       int64  `json:"bytes"`
	CachedBytes int64  `json:"cached_bytes"`
	KeepSeconds int64  `json:"keep_seconds"` // as capped by the server
}

// WarmEvent is one line of the answer to a Selection posted to WarmPath. Every
// file and header gets exactly one event with Done set, and progress events
// before it. An event without a path only keeps the connection alive.
type WarmEvent struct {
	Path  string `json:"path,omitempty"`
	Bytes int64  `json:"bytes,omitempty"` // present so far
	Done  bool   `json:"done,omitempty"`
	Hit   bool   `json:"hit,omitempty"`   // it was cached already
	Blob  string `json:"blob,omitempty"`  // the stored blob's key, for a whole file
	Error *Error `json:"error,omitempty"` // with Done: it is not cached
}

// Error is a refusal or failure, in the Hub's terms.
type Error struct {
	Status     int    `json:"status"`
	Code       string `json:"code,omitempty"` // X-Error-Code: RepoNotFound, GatedRepo, ...
	Message    string `json:"error"`
	RetryAfter int    `json:"retry_after,omitempty"` // seconds
}

func (e *Error) Error() string { return e.Message }

// Usage counts what the cache did. A hit or a miss is one download of a file,
// however many ranges it took.
type Usage struct {
	Hits                int64   `json:"hits"`
	Misses              int64   `json:"misses"`
	BytesServed         int64   `json:"bytes_served"`
	BytesFetched        int64   `json:"bytes_fetched"`
	UpstreamRequests    int64   `json:"upstream_requests"`
	UpstreamWaitSeconds float64 `json:"upstream_wait_seconds"`
}

// Report is what the cache did for one job.
type Report struct {
	Job      string    `json:"job"`
	Started  time.Time `json:"started"`
	LastUsed time.Time `json:"last_used"`
	Usage
	Missed []UsedFile `json:"missed"`
	Used   []UsedFile `json:"used"`
	// HiddenFiles counts files left out because the caller may not read their repo.
	HiddenFiles int `json:"hidden_files"`
	// Truncated is set when the job used more files than a scope lists.
	Truncated bool `json:"truncated"`
}

// UsedFile is a file that a job asked for.
type UsedFile struct {
	Repo     hub.Repo `json:"repo"`
	Revision string   `json:"revision"` // the branch or tag that led to Commit, else Commit
	Commit   string   `json:"commit"`
	Path     string   `json:"path"`
	Size     int64    `json:"size"`
	// Probed is set when the job only read small ranges, such as a header.
	Probed bool `json:"probed,omitempty"`
}

// Status is the data of the status page.
type Status struct {
	Version   string     `json:"version"`
	Endpoint  string     `json:"endpoint"`
	Started   time.Time  `json:"started"`
	Totals    Usage      `json:"totals"`  // since Started
	History   []Sample   `json:"history"` // minutes with traffic in the last day, oldest first
	Disk      Disk       `json:"disk"`
	Offline   bool       `json:"offline"`
	Upstreams []Upstream `json:"upstreams"`
	Downloads []Download `json:"downloads"`
	Repos     []RepoSize `json:"repos"` // the largest that the caller may read
	// HiddenRepos and HiddenBytes sum up the repos that the caller may not read.
	HiddenRepos int          `json:"hidden_repos"`
	HiddenBytes int64        `json:"hidden_bytes"`
	Jobs        []JobSummary `json:"jobs"` // most recent first
}

// Sample is the usage of one minute.
type Sample struct {
	Time time.Time `json:"time"`
	Usage
}

// Disk is the cache directory's use of its volume, in bytes.
type Disk struct {
	Used     int64 `json:"used"`
	Capacity int64 `json:"capacity"` // the most that the limits let it use now
	Free     int64 `json:"free"`
}

// Upstream is the health of one upstream.
type Upstream struct {
	URL   string `json:"url"`
	State string `json:"state"` // unused, ok, rate-limited or down
}

// Download is a running fill. Name is empty when the caller may not read it.
type Download struct {
	Name  string `json:"name"`
	Size  int64  `json:"size"`
	Bytes int64  `json:"bytes"`
}

// RepoSize is what the cache holds of one repo.
type RepoSize struct {
	Repo     hub.Repo  `json:"repo"`
	Bytes    int64     `json:"bytes"`
	Files    int       `json:"files"`
	LastUsed time.Time `json:"last_used"`
}

// JobSummary is a Report without its files.
type JobSummary struct {
	Job      string    `json:"job"`
	LastUsed time.Time `json:"last_used"`
	Usage
}
