// Package catalog leads from a name on the Hub to a blob, for callers who may
// read it. It owns refs, commits and listings, and decides what to
// say when upstream is down. Every request passes the gate in package access.
package catalog

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"hfcache/internal/catalog/access"
	"hfcache/internal/catalog/lookups"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/internal/job"
	"hfcache/internal/lru"
	"hfcache/internal/peers"
	"hfcache/storage"
	"hfcache/storage/bucket"
	"hfcache/storage/index"
	"hfcache/storage/migrate"
)

// RetryFor is how long a lookup with nothing cached is retried. Clients give up at 10 s.
const RetryFor = 8 * time.Second

// Config configures a Catalog.
type Config struct {
	Store  *storage.Store
	Index  *index.Index
	Hub    *hub.Client
	Bucket *bucket.Bucket // optional
	Peers  *peers.Fleet   // optional
	Policy Policy

	RefTTL    time.Duration
	AuthTTL   time.Duration
	AuthGrace time.Duration // how long a grant holds while upstream cannot be asked
	Secret    []byte        // keys the hashes of tokens
	Log       *slog.Logger
	// Now is the clock by which answers age, as in hub.Config; time.Now if nil.
	Now func() time.Time
}

// Catalog is safe for concurrent use.
type Catalog struct {
	// Scopes holds the branches of jobs to their commits.
	Scopes *job.Scopes

	cfg   Config
	store *storage.Store
	hub   *hub.Client
	log   *slog.Logger

	records *records.Tables

	clock   *lookups.Clock
	lookups *lookups.Group
	gate    *access.Gate

	unlisted   *lru.Map[records.RevisionKey, time.Time]    // until when not to try for a listing again
	unanswered *lru.Map[lookups.Question, *lookups.Lookup] // by branch; see await
	promises   *lru.Map[promiseKey, *promises]
	told       *lru.Map[promiseKey, promise] // the commit that the API last gave for a branch; keys have no path
	writers    *lru.Map[uint64, time.Time]   // when each connection last wrote to a repo

	stop context.CancelFunc // ends reads from the bucket
}

// New returns a Catalog. The caller closes it before the store.
func New(cfg Config) *Catalog {
	c := &Catalog{
		cfg:        cfg,
		store:      cfg.Store,
		hub:        cfg.Hub,
		log:        cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		clock:      lookups.NewClock(cfg.Now),
		unlisted:   lru.New[records.RevisionKey, time.Time](1024),
		unanswered: lru.New[lookups.Question, *lookups.Lookup](1024),
		promises:   lru.New[promiseKey, *promises](promisesInMemory),
		told:       lru.New[promiseKey, promise](2048),
		Scopes:     job.NewScopes(cfg.Store, cfg.Peers),
		writers:    lru.New[uint64, time.Time](1024),
	}
	var ctx context.Context
	ctx, c.stop = context.WithCancel(context.Background())
	var upstreams []string
	if !cfg.Hub.Offline() { // else it serves what the directory has, from wherever
		upstreams = cfg.Hub.UpstreamIDs()
	}
	c.records = records.Open(ctx, records.Config{
		Store: cfg.Store, Bucket: migrate.Bucket(cfg.Store, cfg.Bucket), Secret: cfg.Secret, Upstreams: upstreams, Log: c.log,
	})
	c.lookups = lookups.NewGroup(ctx, c.clock, func() time.Duration { return max(lookups.MinPause, c.hub.DownFor()/4) })
	c.gate = access.New(access.Config{
		Hub: c.hub, Records: c.records, Lookups: c.lookups, Clock: c.clock, Policy: cfg.Policy, TTL: cfg.AuthTTL, Grace: cfg.AuthGrace,
		DeleteRecords: c.store.DeleteRecords, GotInfo: c.keepInfo, Log: c.log,
	})
	return c
}

// Close ends the lookups that are still running.
func (c *Catalog) Close() {
	c.stop()
	c.lookups.Close()
	c.Scopes.Close()
}

// Request is one client request: who asks, and what it took to answer. Its
// strings must not be changed later. It is not safe for concurrent use.
type Request struct {
	Ctx    context.Context
	Caller hub.Caller
	Client string // its address
	Conn   uint64 // tells its connection from others of that address
	Job    string // the id of its scope, or ""
	Run    string // the key of the `run` that it is part of, or ""
	View   string // the name of the view that it links into, or ""
	Start  time.Time
	// UpstreamOnly takes no answer from an import that the operator trusts.
	UpstreamOnly bool

	Outcome
}

// LinkedJob names the request's job, as far as it is a linked one.
func (r *Request) LinkedJob() LinkedJob { return LinkedJob{View: r.View, Run: r.Run} }

// Outcome is how a Request was answered.
type Outcome struct {
	Commit string // what the revision was found to be, if anything
	Asked  bool   // upstream was needed
	Stale  bool   // upstream could not confirm the answer, or the commit that the job is bound to
	// Confirmed and Admitted are as in hub.Origin; zero for what cannot change.
	Confirmed, Admitted time.Time
}

// attempt is one try at answering a request about one repo.
type attempt struct {
	*Catalog
	req   *Request
	repo  hub.Repo // as the caller spells it
	key   hub.Repo
	check access.Options // how to get the pass
	pass  access.Pass

	// revision is what the caller named, and commit what it has been found to be.
	revision, commit string
	// fixed is set when commit must be used, whatever upstream says of revision now.
	fixed bool
	// mustAsk accepts no commit for a branch but the one that upstream names now.
	mustAsk bool
	// dryRun leaves the job's scope as it is.
	dryRun bool
	// imported, if set, is the commit's listing from a trusted import. Upstream is then not asked.
	imported *records.Listing
}

// answer is like attempt.run, for an op that has a result.
func answer[T any](a attempt, op func(*attempt) (T, error)) (result T, err error) {
	err = a.run(func(a *attempt) (err error) {
		result, err = op(a)
		return err
	})
	return result, err
}

// run calls op with a copy of the attempt, again after an outage, and
// again if the job has meanwhile bound the revision to another commit.
func (a *attempt) run(op func(*attempt) error) error {
	deadline := a.req.Start.Add(RetryFor)
	if a.req.Caller.Via != "" {
		deadline = a.req.Start // another cache retries by itself, and may have a fallback
	}
	wasStale := a.req.Stale
	_, err := hub.Retry(a.req.Ctx, a.hub, deadline, func() (struct{}, error) {
		a.req.Stale = wasStale
		return struct{}{}, new(*a).runOnce(op)
	})
	return err
}

func (a *attempt) runOnce(op func(*attempt) error) error {
	if err := a.admit(); err != nil {
		return err
	}
	a.req.Asked, a.req.Stale = a.req.Asked || a.pass.Asked, a.req.Stale || a.pass.Stale
	a.locate()
	err := a.orImported(op)
	if a.bind() {
		err = a.orImported(op)
	}
	a.req.Commit, a.req.Admitted = a.commit, cmp.Or(a.pass.Admitted, a.req.Admitted)
	return err
}

func (c *Catalog) attempt(req *Request, repo hub.Repo, revision string) attempt {
	return attempt{Catalog: c, req: req, repo: repo, key: repo.Key(), revision: revision, check: access.Options{
		Patience: lookups.Patience{Silence: silence, Until: req.Start.Add(RetryFor)},
	}}
}

// admit gets the attempt's pass.
func (a *attempt) admit() (err error) {
	r := access.Request{Ctx: a.req.Ctx, Repo: a.repo, Caller: a.req.Caller, Arrived: a.req.Start, Options: a.check}
	r.Caller.Direct = a.mustAsk
	a.pass, err = a.gate.Admit(r)
	return err
}

// fresh reports whether what upstream said at a time about something that can change may still be used.
func (a *attempt) fresh(at time.Time) bool {
	return a.clock.Fresh(a.key, a.pass.Start(), at, a.cfg.RefTTL)
}

// Wrote notes that a request has written to repos. What may have changed is then asked about again.
func (c *Catalog) Wrote(req *Request, repos []hub.Repo) {
	for _, repo := range repos {
		c.clock.Wrote(repo)
		c.writers.Put(req.Conn, time.Now(), 1)
	}
}

// WasWritten reports whether another cache's answers about a repo may be older than a write that has passed through this one.
func (c *Catalog) WasWritten(repo hub.Repo) bool {
	return c.clock.WrittenSince(repo.Key(), c.clock.Now().Add(-max(c.cfg.RefTTL, c.cfg.AuthTTL)))
}
