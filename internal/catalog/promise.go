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

// promise is what the clients at one address have been told of one file. Their
// connections tell them apart, as far as each keeps to its own.
type promise struct {
	mu     sync.Mutex
	latest string   // commit
	words  [16]word // of the connections that were told last
}

type word struct {
	conn      uint64
	commit    string
	made      time.Time
	announced bool // the download has yet to begin
}

// place returns a connection's word, or else the oldest, for it to replace.
func (p *promise) place(conn uint64) *word {
	oldest := &p.words[0]
	for i := range p.words {
		if w := &p.words[i]; w.conn == conn {
			return w
		} else if w.made.Before(oldest.made) {
			oldest = w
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
	holds := func(w *word) bool {
		return (step == Continue || w.announced && w.made.After(wrote)) && req.Start.Sub(w.made) < promiseFor
	}
	w := p.place(req.Conn)
	ok = w.conn == req.Conn && holds(w)
	// On a connection that was told nothing, the latest commit is the best guess.
	for i := 0; i < len(p.words) && !ok; i++ {
		w = &p.words[i]
		ok = holds(w) && w.commit == p.latest
	}
	if !ok {
		return "", false
	}
	w.announced = w.announced && step != Begin
	return w.commit, true
}

// Promise notes a step of a download by branch or tag. File does so itself; a
// transfer that breaks off calls it with Continue, for the client to resume.
func (c *Catalog) Promise(req *Request, revision string, f File, step Step) {
	p := c.promises.Ensure(promiseKey{req.Client, revision, f.Path, f.Repo}, func() *promise { return &promise{} })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest = f.Commit
	*p.place(req.Conn) = word{req.Conn, f.Commit, time.Now(), step == Announce}
}
