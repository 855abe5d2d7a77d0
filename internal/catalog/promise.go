package catalog

import (
	"sync"
	"time"

	"hfcache/internal/hub"
)

// A client may take several requests by branch name for one file: a HEAD and a
// GET, or many ranges. If the branch moved between them it would store one
// version under another's hash, or join two. So each step promises the next its
// commit, for promiseFor, whatever the ref's TTL.
const promiseFor = time.Minute

// Step is the place of a request in a download.
type Step int

// The steps of a download.
const (
	Announce Step = iota // asks about the file, and a download may follow
	Begin                // reads from the first byte
	Continue             // reads from a later byte
)

type promiseKey struct {
	client, revision, path string
	repo                   hub.Repo
}

// promises is what the clients at one address have been told of one file. Their
// connections tell them apart, as far as each keeps to its own.
type promises struct {
	mu     sync.Mutex
	latest string      // commit
	byConn [16]promise // of the connections that were told last
}

// promise is the commit that one connection has been given.
type promise struct {
	conn      uint64
	commit    string
	made      time.Time
	announced bool // the download has yet to begin
}

// of returns a connection's promise, or else the oldest, for it to replace.
func (p *promises) of(conn uint64) *promise {
	oldest := &p.byConn[0]
	for i := range p.byConn {
		if given := &p.byConn[i]; given.conn == conn {
			return given
		} else if given.made.Before(oldest.made) {
			oldest = given
		}
	}
	return oldest
}

func (c *Catalog) promised(req *Request, repo hub.Repo, revision, path string, step Step) (commit string, ok bool) {
	if step == Announce {
		return "", false
	}
	p, found := c.promises.Get(promiseKey{req.Client, revision, path, repo})
	if !found {
		return "", false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// One who has asked about a file and then written to a repo expects to see that write.
	wrote, _ := c.writers.Get(req.Conn)
	holds := func(given *promise) bool {
		return (step == Continue || given.announced && given.made.After(wrote)) && req.Start.Sub(given.made) < promiseFor
	}
	given := p.of(req.Conn)
	ok = given.conn == req.Conn && holds(given)
	// On a connection that was told nothing, the latest commit is the best guess.
	for i := 0; i < len(p.byConn) && !ok; i++ {
		given = &p.byConn[i]
		ok = holds(given) && given.commit == p.latest
	}
	if !ok {
		return "", false
	}
	given.announced = given.announced && step != Begin
	return given.commit, true
}

// Promise notes a step of a download by branch or tag. File does so itself; a
// transfer that breaks off calls it with Continue, for the client to resume.
func (c *Catalog) Promise(req *Request, revision string, f File, step Step) {
	p := c.promises.Ensure(promiseKey{req.Client, revision, f.Path, f.Repo}, func() *promises { return &promises{} })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest = f.Commit
	*p.of(req.Conn) = promise{req.Conn, f.Commit, time.Now(), step == Announce}
}
