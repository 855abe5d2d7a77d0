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

type promise struct {
	mu        sync.Mutex
	commit    string
	made      time.Time
	announced int // downloads that have yet to begin
}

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
	if v := (view{Catalog: c, key: repo.Key()}); !v.fresh(p.made, promiseFor) || step == Begin && p.announced == 0 {
		return "", false
	}
	if step == Begin {
		p.announced--
	}
	return p.commit, true
}

// Promise notes a step of a download by branch or tag. File does so itself; a
// transfer that breaks off calls it with Continue, for the client to resume.
func (c *Catalog) Promise(req *Request, revision string, f File, step Step) {
	p := c.promises.Ensure(promiseKey{req.Client, revision, f.Path, f.Repo}, func() *promise { return &promise{} })
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.commit != f.Commit || time.Since(p.made) > promiseFor {
		p.commit, p.announced = f.Commit, 0
	}
	// Only an announcement extends the promises that earlier ones made.
	if step == Announce || p.announced == 0 {
		p.made = time.Now()
	}
	if step == Announce {
		p.announced = min(p.announced+1, maxAnnounced)
	}
}

// maxAnnounced bounds how many downloads can be held to an old commit by
// clients that only ever asked.
const maxAnnounced = 16
