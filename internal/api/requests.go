package api

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"hfcache/internal/hub"
)

// Subject is what a request has asked for. It is empty if the caller may not see that.
type Subject struct {
	Repo     hub.Repo `json:"repo,omitzero"`
	Revision string   `json:"revision,omitempty"`
	Path     string   `json:"path,omitempty"` // a file of Repo; without Repo, the URL's path
	// Sender is a keyed hash of the request's token, or else of its run's key. It is stored, and never sent.
	Sender string `json:"token,omitempty"`
}

// Hidden reports whether the names have been left out.
func (s Subject) Hidden() bool { return s.Repo.ID == "" && s.Path == "" }

// Name is as in "org/model/config.json".
func (s Subject) Name() string {
	if s.Repo.ID == "" {
		return cmp.Or(s.Path, "a repo that is not known to be public")
	}
	return strings.TrimSuffix(s.Repo.String()+"/"+s.Path, "/")
}

func compareSubjects(a, b Subject) int {
	return cmp.Or(compareRepos(a.Repo, b.Repo), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Revision, b.Revision))
}

// Failure is one job's requests for one thing that have failed in one way. The
// message is that of the latest, and is hidden with the names.
type Failure struct {
	Subject
	Status   int       `json:"status"`
	Code     string    `json:"code,omitempty"`
	Message  string    `json:"error,omitempty"`
	Requests int64     `json:"requests"`
	Last     time.Time `json:"last"`
	Job      string    `json:"job,omitempty"` // only in a Status
}

// Kind is equal for the failures that are listed as one.
func (f Failure) Kind() Failure {
	return Failure{Subject: f.Subject, Status: f.Status, Code: f.Code, Job: f.Job}
}

// Join adds a failure of the same Kind.
func (f *Failure) Join(other Failure) {
	f.Requests += other.Requests
	if !other.Last.Before(f.Last) {
		f.Last, f.Message = other.Last, other.Message
	}
}

// Refused reports whether the answer was a no, as opposed to a fault that may pass.
func (f Failure) Refused() bool {
	return slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusGone}, f.Status)
}

// Cause is as in "401 GatedRepo: Access to ... is restricted".
func (f Failure) Cause() string {
	return strings.TrimSuffix(strconv.Itoa(f.Status)+" "+cmp.Or(f.Code, http.StatusText(f.Status))+": "+f.Message, ": ")
}

// MergeFailures joins the failures that differ only in their senders, and puts the latest first.
func MergeFailures(failures []Failure) []Failure {
	failures = merged(failures, func(a, b Failure) int {
		return cmp.Or(compareSubjects(a.Subject, b.Subject), cmp.Compare(a.Status, b.Status), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Job, b.Job))
	}, (*Failure).Join)
	slices.SortStableFunc(failures, func(a, b Failure) int { return b.Last.Compare(a.Last) })
	return failures
}

// SourceCache is the Wait.Source of a file that this process awaits from no source: another
// process on the directory is fetching it, or it waits for its turn, its hash or the disk.
const SourceCache = "cache"

// Wait is a job's requests for one thing that the cache cannot answer yet.
type Wait struct {
	Subject
	Source   string  `json:"source"`  // a name from Sources.List, or SourceCache
	Seconds  float64 `json:"seconds"` // on the clock, since the first of Requests began
	Requests int64   `json:"requests"`
	// Size is zero until a file's content is being fetched. Bytes of it have arrived.
	Size     int64 `json:"size,omitempty"`
	Bytes    int64 `json:"bytes,omitempty"`
	Prefetch bool  `json:"prefetch,omitempty"` // the job's prefetch has asked, and not its client
}

// sortedWaits puts the longest first.
func sortedWaits(waits []Wait) []Wait {
	waits = append([]Wait{}, waits...)
	slices.SortFunc(waits, func(a, b Wait) int {
		return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), compareSubjects(a.Subject, b.Subject))
	})
	return waits
}

// The reasons for a Miss.
const (
	MissNeverSeen = "never_seen" // as far as the cache remembers
	MissNewCommit = "new_commit" // the cache has had this path with other content, at Miss.Had
	MissEvicted   = "evicted"
	MissRemoved   = "removed" // by `rm`, or because it was damaged
	MissNoRoom    = "no_room" // it does not fit, so every download misses
)

// Miss says why a file was not cached, and where it came from instead.
type Miss struct {
	Reason string    `json:"reason"`
	At     time.Time `json:"at,omitzero"`    // when it was evicted or removed
	Had    string    `json:"had,omitempty"`  // a commit
	From   string    `json:"from,omitempty"` // the source that gave most of it
}

// join keeps the first reason, unless the file has left the cache since.
func (m *Miss) join(other Miss) {
	from := cmp.Or(other.From, m.From)
	if m.Reason == "" || other.At.After(m.At) {
		*m = other
	}
	m.From = from
}
