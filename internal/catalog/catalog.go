// Package catalog leads from a name on the Hub to a blob, for callers who may
// read it. It owns refs, commits, listings, access and job scopes, and decides
// what is fresh, when to ask upstream, and what to say when upstream is down.
package catalog

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/internal/lru"
	"hfcache/storage"
	"hfcache/storage/index"
	"hfcache/storage/s3"
)

// RetryFor is how long a lookup with nothing cached is retried. Clients give up at 10 s.
const RetryFor = 8 * time.Second

// Config configures a Catalog.
type Config struct {
	Store  *storage.Store
	Index  *index.Index
	Hub    *hub.Client
	Bucket *s3.Bucket // optional
	Policy Policy

	RefTTL    time.Duration
	AuthTTL   time.Duration
	AuthGrace time.Duration // how long a grant holds while upstream cannot be asked
	Secret    []byte        // keys the hashes of tokens
	Log       *slog.Logger
}

// Catalog is safe for concurrent use.
type Catalog struct {
	cfg   Config
	store *storage.Store
	hub   *hub.Client
	log   *slog.Logger

	records *records.Tables

	identities *lru.Map[hub.Repo, string] // the ID that each name had when its records were read
	verdicts   *lru.Map[records.GrantKey, verdict]
	unlisted   *lru.Map[records.RevisionKey, time.Time] // until when not to try for a listing again
	written    *lru.Map[hub.Repo, time.Time]            // when a write last passed through
	lastWrite  atomic.Int64                             // the latest of those, in Unix nanoseconds
	promises   *lru.Map[promiseKey, *promise]

	flightsMu sync.Mutex
	flights   map[string]*flight
	// overdue is a lookup that has outlasted our patience since the last answer.
	overdue atomic.Pointer[flight]
	waiting atomic.Int64 // requests with nothing to fall back on

	grantMu   sync.Mutex // orders changes to grants
	scopeMu   sync.Mutex // orders bindings, and guards newScopes
	newScopes int

	ctx   context.Context // ends lookups at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// New returns a Catalog. The caller closes it before the store.
func New(cfg Config) *Catalog {
	c := &Catalog{
		cfg:        cfg,
		store:      cfg.Store,
		hub:        cfg.Hub,
		log:        cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		identities: lru.New[hub.Repo, string](16384),
		verdicts:   lru.New[records.GrantKey, verdict](verdictBytes),
		unlisted:   lru.New[records.RevisionKey, time.Time](1024),
		written:    lru.New[hub.Repo, time.Time](1024),
		promises:   lru.New[promiseKey, *promise](2048),
		flights:    map[string]*flight{},
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	where := records.Config{Store: cfg.Store, Secret: cfg.Secret, Log: c.log}
	if cfg.Bucket != nil {
		where.Bucket = cfg.Bucket
	}
	c.records = records.Open(c.ctx, where)
	return c
}

// Close ends the lookups that are still running.
func (c *Catalog) Close() {
	c.flightsMu.Lock()
	c.stop()
	c.flightsMu.Unlock()
	c.tasks.Wait()
}

// Request is one client request: who asks, and what it took to answer. Its
// strings must not be changed later. It is not safe for concurrent use.
type Request struct {
	Ctx    context.Context
	Caller hub.Caller
	Client string // its address
	Conn   uint64 // tells its connection from others of that address
	Job    string // the id of its scope, or ""
	Start  time.Time

	Outcome
}

// Outcome is how a Request was answered.
type Outcome struct {
	Commit string // what the revision was found to be, if anything
	Asked  bool   // upstream was needed
	Stale  bool   // upstream could not confirm the answer
	// Confirmed and Admitted are as in hub.Origin; zero for what cannot change.
	Confirmed, Admitted time.Time
}

// view is one attempt at a request about one repo.
type view struct {
	*Catalog
	req    *Request
	repo   hub.Repo // as the caller spells it
	key    hub.Repo
	caller hub.Caller // the request's, unless a token is lent
	start  time.Time
	verdict
	identity string // the repo's ID, if it is known

	// revision is what the caller named, and commit what it has been found to be.
	revision, commit string
	// fixed is set when commit must be used, whatever upstream says of revision now.
	fixed bool
	// recheck makes the access check ignore an earlier no, and patient makes it wait for upstream.
	recheck, patient bool
	// unbinding leaves the job's scope as it is.
	unbinding bool
}

// answer runs op for a caller's view of a revision, again after an outage, and
// again if the job has meanwhile bound the revision to another commit.
func answer[T any](v view, op func(*view) (T, error)) (T, error) {
	deadline := v.req.Start.Add(RetryFor)
	if v.req.Caller.Via != "" {
		deadline = v.req.Start // another cache retries by itself, and may have a fallback
	}
	return hub.Retry(v.req.Ctx, deadline, func() (result T, err error) {
		v := v
		v.key, v.caller, v.start = v.repo.Key(), v.req.Caller, time.Now()
		if err := v.admit(); err != nil {
			return result, err
		}
		v.locate()
		if result, err = op(&v); v.bind() {
			result, err = op(&v)
		}
		v.req.Commit = v.commit
		return result, err
	})
}

func (c *Catalog) view(req *Request, repo hub.Repo, revision string) view {
	return view{Catalog: c, req: req, repo: repo, revision: revision}
}

// fresh reports whether what upstream said about the repo at a time may still be used.
func (v *view) fresh(at time.Time, ttl time.Duration) bool {
	if v.start.Sub(at) >= ttl {
		return false
	}
	if at.UnixNano() > v.lastWrite.Load() {
		return true
	}
	repoWrite, _ := v.written.Get(v.key)
	otherWrite, _ := v.written.Get(hub.Repo{})
	return at.After(repoWrite) && at.After(otherWrite)
}

// Wrote notes that a write to repos, or to some unnamed repo if there are none,
// has passed through. What may have changed is then asked about again.
func (c *Catalog) Wrote(repos []hub.Repo) {
	if len(repos) == 0 {
		repos = []hub.Repo{{}}
	}
	now := time.Now()
	for _, repo := range repos {
		c.written.Put(repo.Key(), now, 1)
	}
	c.lastWrite.Store(now.UnixNano())
}
