package peers

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/fill"
)

const (
	// maxParents are tried for one fill, and maxTrackers for one question. After
	// maxSlow slow parents, this cache is itself the likelier cause.
	maxParents  = 8
	maxSlow     = 2
	maxTrackers = 3

	avoidSlow    = 30 * time.Second
	avoidCorrupt = 10 * time.Minute
	// suppliedFor is time enough for the member that went upstream to upload a blob.
	suppliedFor = 10 * time.Minute
)

var (
	errLeft     = errors.New("the parent has been given up")
	errSlow     = errors.New("it is slow or silent")
	errStarved  = errors.New("it gets too little from upstream")
	errRejected = errors.New("the parent's bytes were in content that failed its hash")
)

// A download is this cache's place in the tree of a blob, for as long as its
// fill runs. One goroutine finds parents and judges them.
type download struct {
	fleet   *Fleet
	blob    digest.Blob
	tracker string // the member that it last joined at

	mu      sync.Mutex
	decided bool
	parent  *parent       // nil, once decided, if the bytes come from elsewhere
	changed chan struct{} // closed and replaced when the two above change
}

// A rejection is a hash failure of content that parents had a part in.
type rejection struct {
	at      time.Time
	parents []string
}

// downloadOf returns the download of a blob, or nil if it is not being stored.
// What only passes through is not checked before it is sent, and can feed no child.
func (f *Fleet) downloadOf(blob digest.Blob) *download {
	if _, filling := f.cfg.Filling(blob); !filling || !blob.Key.Checkable() {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.downloads[blob] == nil {
		d := &download{fleet: f, blob: blob, changed: make(chan struct{})}
		if f.start(d.run) {
			f.downloads[blob] = d
		}
	}
	return f.downloads[blob]
}

// parentOf returns the member that this cache is filling a blob from, or nil, and whether that has been decided.
func (f *Fleet) parentOf(blob digest.Blob) (p *parent, decided bool) {
	f.mu.Lock()
	d := f.downloads[blob]
	f.mu.Unlock()
	if d == nil {
		return nil, false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.parent, d.decided
}

// current waits until it is decided where the bytes come from.
func (d *download) current(ctx context.Context) (*parent, error) {
	for {
		d.mu.Lock()
		p, decided, changed := d.parent, d.decided, d.changed
		d.mu.Unlock()
		if decided && (p == nil || p.ctx.Err() == nil) {
			return p, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// use switches to the parent at addr, or to none.
func (d *download) use(addr string) (p *parent) {
	if addr != "" {
		p = &parent{addr: addr}
		p.ctx, p.leave = context.WithCancelCause(d.fleet.ctx)
		d.fleet.tasks.Go(func() { d.fleet.follow(p, d.blob) }) // Close still waits for run
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.parent != nil {
		d.parent.leave(errLeft)
	}
	d.parent, d.decided = p, true
	close(d.changed)
	d.changed = make(chan struct{})
	return p
}

func (d *download) run() {
	f := d.fleet
	var p *parent
	var tried []string
	slowOnes := 0
	for complaint, running := Complaint(""), true; running; complaint, running = d.watch(p) {
		if complaint == slow {
			slowOnes++
			f.avoid(p.addr, avoidSlow, errSlow)
		}
		next := d.join(complaint, tried, slowOnes >= maxSlow || len(tried) >= maxParents).Parent
		if complaint == starved && next == p.addr {
			continue
		} else if complaint == starved {
			f.avoid(p.addr, avoidSlow, errStarved)
		}
		if next == "" && d.blob.Size > fill.ProbeSize { // a smaller blob goes to no client before its hash
			f.askToWatch(d.blob.Key)
		}
		p = d.use(next)
		if p == nil {
			f.supplied.Delete(d.blob)
			d.measureUpstream()
			break
		}
		tried = append(tried, next)
	}
	if p != nil {
		f.supplied.Put(d.blob, time.Now().Add(suppliedFor), 1)
	}
	f.mu.Lock()
	delete(f.downloads, d.blob)
	f.mu.Unlock()
	d.use("")
	q := Leave{d.blob, f.self(f.listed()), f.cfg.Has(d.blob)}
	if f.IsSelf(d.tracker) {
		f.Leave(q)
	} else if !f.isDown(d.tracker) {
		_, _ = call[struct{}](f.ctx, f, d.tracker, LeavePath, q) // else the next child finds out
	}
}

// join asks the blob's tracker for a parent. If none answers soon, there is none.
func (d *download) join(complaint Complaint, tried []string, alone bool) Placement {
	f := d.fleet
	members := f.Members()
	q := Join{Blob: d.blob, Member: f.self(members), Complaint: complaint, Alone: alone}
	if r, ok := f.rejected.Get(d.blob); ok && time.Since(r.at) < avoidCorrupt {
		q.Alone, q.Corrupt = true, r.parents
	}
	q.Avoid = slices.Concat(tried, slices.DeleteFunc(slices.Clone(members), f.isUsable))
	// A member that is only avoided stays the tracker, or this cache would not find the others.
	began := time.Now()
	for _, d.tracker = range first(maxTrackers, f.rank(string(d.blob.Key))) {
		if f.IsSelf(d.tracker) {
			return f.Join(q)
		}
		placement, err := call[Placement](f.ctx, f, d.tracker, JoinPath, q)
		if err == nil {
			return placement
		}
		if time.Since(began) > callTimeout {
			break
		}
	}
	return Placement{}
}

// isUsable reports whether a member may be taken as a parent, or asked about repos.
func (f *Fleet) isUsable(addr string) bool { return !f.isDown(addr) && !pending(f.avoided, addr) }

// avoid makes a member unusable for a while. Many downloads may find the same fault at once.
func (f *Fleet) avoid(addr string, d time.Duration, cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if until, _ := f.avoided.Get(addr); time.Until(until) < d/2 {
		f.avoided.Put(addr, time.Now().Add(d), 1)
		f.Failures.Add(1)
		f.log.Warn("not using a peer for a while", "peer", addr, "for", d, "err", cause)
	}
}
