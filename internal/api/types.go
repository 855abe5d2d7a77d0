// Package api holds the types and the client of hfcache's own routes, which
// live under /-/. The JSON names here are public: add fields, never rename one.
package api

import (
	"net/http"
	"time"

	"hfcache/internal/hub"
	"hfcache/internal/retry"
)

// The routes. Each also works inside a job scope, after JobPrefix and the id.
const (
	InfoPath     = "/-/info"
	SnapshotPath = "/-/snapshot"
	PlanPath     = "/-/plan"
	ReleasePath  = "/-/release"
	WarmPath     = "/-/warm"
	FlushPath    = "/-/flush"
	StatusPath   = "/-/status"
	ReportPath   = "/-/report" // only inside a scope
)

// Service is the value of Info.Service.
const Service = "hfcache"

// Info tells an hfcache from any other endpoint.
type Info struct {
	Service string `json:"service"`
	Version string `json:"version"`
	// RunKey is new in every answer. See RunPrefix.
	RunKey string `json:"run_key,omitempty"`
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
	// Update accepts no commit for a branch but the one that upstream names now.
	Update bool `json:"update,omitempty"`
}

// Snapshot is a commit with all its files, sorted by path.
type Snapshot struct {
	Commit string `json:"commit"`
	Stale  bool   `json:"stale,omitempty"` // upstream could not confirm it
	// Unshared, if set, says why the locked commit holds only for the caller's token or run.
	Unshared string `json:"unshared,omitempty"`
	Files    []File `json:"files"`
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
	// Yield makes the downloads pause while one runs that a client waits for.
	Yield bool `json:"yield,omitempty"`
}

// PlanRequest asks whether selections fit. If they do, and unless DryRun is
// set, their files are safe from eviction for KeepSeconds, cached yet or not.
type PlanRequest struct {
	Selections  []Selection `json:"selections"`
	KeepSeconds int64       `json:"keep_seconds"`
	// KeepID names the keep for a ReleaseRequest. A later plan with the same id replaces it.
	KeepID string `json:"keep_id,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
}

// ReleaseRequest ends a keep early. Its id is the proof of ownership, and is never shown.
type ReleaseRequest struct {
	KeepID string `json:"keep_id"`
}

// Plan is the answer to a PlanRequest. Content that several files share counts once.
type Plan struct {
	Fits        bool   `json:"fits"`
	Reason      string `json:"reason,omitempty"` // why not, with the numbers and the way out
	Bytes       int64  `json:"bytes"`
	CachedBytes int64  `json:"cached_bytes"`
	KeepSeconds int64  `json:"keep_seconds"` // as capped by the server
	// UnkeptBytes are beyond the server's --max-keep-size, and may be evicted at any time.
	UnkeptBytes int64 `json:"unkept_bytes,omitempty"`
	// TooManyKeeps says that they are beyond the number of keeps instead.
	TooManyKeeps bool `json:"too_many_keeps,omitempty"`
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
	// Sources, with Done, is what has been fetched for the whole Selection so far.
	Sources Sources `json:"sources,omitzero"`
}

// Error is a refusal or failure, in the Hub's terms.
type Error struct {
	Status     int    `json:"status"`
	Code       string `json:"code,omitempty"` // X-Error-Code: RepoNotFound, GatedRepo, ...
	Message    string `json:"error"`
	RetryAfter int    `json:"retry_after,omitempty"` // seconds
}

func (e *Error) Error() string { return e.Message }

// unstatedWait follows a 429 that does not say how long to wait.
const unstatedWait = 10 * time.Second

// Retry classifies e for package retry. Only a rate limit asks for a wait: with
// other errors, Retry-After is a default for clients that have no back-off.
func (e *Error) Retry() (after time.Duration, ok bool) {
	switch {
	case e.Status != http.StatusTooManyRequests:
		return 0, retry.TransientStatus(e.Status)
	case e.RetryAfter > 0:
		return time.Duration(min(e.RetryAfter, 3600)) * time.Second, true
	}
	return unstatedWait, true
}
