package catalog

import (
	"maps"
	"strings"
	"sync"
	"time"

	"hfcache/internal/hub"
)

// A client may take several requests by branch name for one file: a HEAD and a
// GET, or many ranges. If the branch moved between them it would store one
// version under another's hash, or join two. So each step promises the next its
// commit, whatever the ref's TTL.
const (
	// promiseFor is how long a promise holds for any request that may be the next step.
	promiseFor = time.Minute
	// lateFor is how long it holds for one that surely is: the resume of a broken transfer,
	// or a step of huggingface_hub, which may wait for a file lock or for its reader.
	lateFor = 24 * time.Hour
	// promisesInMemory counts files and their connections.
	promisesInMemory = 20_000
)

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
	mu      sync.Mutex
	byConn  map[uint64]promise
	pruneAt int // the size at which byConn is next rid of old promises

	// For a connection that was told nothing, the latest commit is the best guess.
	latest    promise
	waiting   int       // downloads of it that have been announced and have yet to begin
	announced time.Time // when the last of them was
}

// promise is the commit that a client has been given.
type promise struct {
	commit string
	made   time.Time
	step   Step
	python bool // the client is huggingface_hub
	broken bool // its transfer broke off
}

func isPython(req *Request) bool { return strings.Contains(req.Caller.UserAgent, "hf_hub/") }

// promised returns the commit that an earlier step of the request's download was given.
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
	own := p.byConn[req.Conn]
	if req.Start.Sub(own.made) < promiseFor && (step == Continue || own.step == Announce && own.made.After(wrote)) {
		return own.commit, true
	}
	made := p.latest.made
	if step == Begin {
		made = p.announced
		if p.waiting == 0 || !made.After(wrote) {
			return "", false
		}
	}
	age := req.Start.Sub(made)
	if age < promiseFor {
		return p.latest.commit, true
	}
	sure := p.latest.python && isPython(req) || p.latest.broken && step == Continue
	// If the API has since given this client another commit, it expects that one's file sizes.
	told, _ := c.told.Get(promiseKey{req.Client, revision, "", repo})
	if sure && age < lateFor && (told.made.Before(made) || told.commit == p.latest.commit) {
		return p.latest.commit, true
	}
	return "", false
}

// Told notes that the API has described a branch or tag to a client outside a scope.
func (c *Catalog) Told(req *Request, repo hub.Repo, revision string) {
	if req.Job == "" && req.Commit != "" && !hub.IsCommit(revision) {
		c.told.Put(promiseKey{req.Client, revision, "", repo}, promise{commit: req.Commit, made: req.Start}, 1)
	}
}

// Promise notes that a transfer by branch or tag has broken off, so that its resume gets the same commit.
func (c *Catalog) Promise(req *Request, revision string, f File) {
	c.promise(req, revision, f.Name, promise{made: time.Now(), step: Continue, broken: true})
}

// promise notes a step of a download by branch or tag.
func (c *Catalog) promise(req *Request, revision string, file Name, given promise) {
	if req.Caller.Member {
		return // it downloads by commit, and a client on its host would take the promise
	}
	given.commit, given.python = file.Commit, isPython(req)
	key := promiseKey{req.Client, revision, file.Path, file.Repo}
	p := c.promises.Ensure(key, func() *promises { return &promises{byConn: map[uint64]promise{}} })
	p.mu.Lock()
	defer p.mu.Unlock()
	if given.commit != p.latest.commit || given.step == Announce && given.made.Sub(p.announced) > promiseFor {
		p.waiting = 0
	}
	before, known := p.byConn[req.Conn]
	switch given.step {
	case Begin:
		p.waiting = max(0, p.waiting-1)
	case Announce:
		p.announced = given.made
		if !known || before.step != Announce || p.waiting == 0 {
			p.waiting++
		}
	}
	p.latest, p.byConn[req.Conn] = given, given
	if len(p.byConn) > p.pruneAt {
		maps.DeleteFunc(p.byConn, func(_ uint64, old promise) bool { return given.made.Sub(old.made) > promiseFor })
		p.pruneAt = 2 * len(p.byConn)
		c.promises.Put(key, p, p.pruneAt)
	}
}
