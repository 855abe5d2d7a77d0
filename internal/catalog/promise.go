package catalog

import (
	"slices"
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
	mu    sync.Mutex
	words []word // the latest last
}

type word struct {
	conn      uint64
	commit    string
	made      time.Time
	announced bool // the download has yet to begin
}

const maxWords = 16

func (c *Catalog) promised(req *Request, repo hub.Repo, revision, path string, step Step) (commit string, ok bool) {
	if step == Announce {
		return "", false
	}
	p, ok := c.promises.Get(promiseKey{req.Client, revision, path, repo})
	if !ok {
		return "", false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// On a connection that was told nothing, the latest commit is the best guess.
	chosen := -1
	for i, w := range p.words {
		if step == Begin && !w.announced {
			continue
		}
		if w.conn == req.Conn {
			chosen = i
			break
		}
		if w.commit == p.words[len(p.words)-1].commit {
			chosen = i
		}
	}
	if v := (view{Catalog: c, key: repo.Key()}); chosen < 0 || !v.fresh(p.words[chosen].made, promiseFor) {
		return "", false
	}
	p.words[chosen].announced = p.words[chosen].announced && step != Begin
	return p.words[chosen].commit, true
}

// Promise notes a step of a download by branch or tag. File does so itself; a
// transfer that breaks off calls it with Continue, for the client to resume.
func (c *Catalog) Promise(req *Request, revision string, f File, step Step) {
	p := c.promises.Ensure(promiseKey{req.Client, revision, f.Path, f.Repo}, func() *promise { return &promise{} })
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.words, func(w word) bool { return w.conn == req.Conn }); i >= 0 || len(p.words) == maxWords {
		p.words = slices.Delete(p.words, max(0, i), max(0, i)+1)
	}
	p.words = append(p.words, word{req.Conn, f.Commit, time.Now(), step == Announce})
}
