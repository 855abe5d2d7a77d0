package peers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/storage/digest"
)

const (
	// A parent is judged by the last window. A new one gets startup on top, in
	// which the first member of its chain may still be waiting for upstream.
	window  = 2 * time.Second
	startup = 700 * time.Millisecond
	tick    = 100 * time.Millisecond

	// A parent is silent if it sends less than silentBytes in a window. It is slow
	// if all that this cache receives is less than slowBytes, or than a slowShare
	// of the most that upstream has sent it. The sum counts, since a parent that
	// shares this cache's link with many others is not to blame.
	silentBytes = 4 << 10
	slowBytes   = 2 << 20
	slowShare   = 8

	// maxParents are tried for one fill, and maxTrackers for one question.
	maxParents  = 8
	maxTrackers = 3

	avoidSlow    = 30 * time.Second
	avoidCorrupt = 10 * time.Minute
)

var (
	errLeft     = errors.New("the parent has been given up")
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

// A parent is a member that this cache is filling from.
type parent struct {
	addr  string
	ctx   context.Context // ends when it is given up
	leave context.CancelCauseFunc

	bytes atomic.Int64
	// waiting counts the ranges that wait for it. With none, this cache is the slow one.
	waiting atomic.Int64
}

// A rejection is a hash failure of content that parents had a part in.
type rejection struct {
	at      time.Time
	parents []string
}

// downloadOf returns the download of a blob, or nil if it is not being stored.
// What only passes through is not checked before it is sent, and can feed no child.
func (f *Fleet) downloadOf(blob digest.Blob) *download {
	if !blob.Key.Checkable() || !f.cfg.Filling(blob) {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.downloads[blob] == nil {
		if d := (&download{fleet: f, blob: blob, changed: make(chan struct{})}); f.start(d.run) {
			f.downloads[blob] = d
		}
	}
	return f.downloads[blob]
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
	for complaint, running := Complaint(""), true; running; {
		placement := d.join(complaint, tried)
		if placement.Stay && p != nil && p.ctx.Err() == nil {
			complaint, running = d.watch(p, 0)
			continue
		}
		if complaint == silent || complaint == slow {
			f.avoid(p.addr, avoidSlow, fmt.Errorf("it is %s", complaint))
		}
		if p = d.use(placement.Parent); p == nil {
			d.measureUpstream()
			break
		}
		tried = append(tried, p.addr)
		complaint, running = d.watch(p, startup)
	}
	f.mu.Lock()
	delete(f.downloads, d.blob)
	f.mu.Unlock()
	d.use("")
	if q := (Leave{d.blob, f.self(f.listed()), f.cfg.Has(d.blob)}); f.IsSelf(d.tracker) {
		f.Leave(q)
	} else if d.tracker != "" && !f.isDown(d.tracker) {
		_, _ = call[struct{}](f.ctx, f, d.tracker, LeavePath, q) // else the next child finds out
	}
}

// join asks the blob's tracker for a parent. If none answers soon, there is none.
func (d *download) join(complaint Complaint, tried []string) Placement {
	f := d.fleet
	q := Join{Blob: d.blob, Member: f.self(f.listed()), Complaint: complaint, Alone: len(tried) >= maxParents}
	if r, ok := f.rejected.Get(d.blob); ok && time.Since(r.at) < avoidCorrupt {
		q.Alone, q.Corrupt = true, r.parents
	}
	q.Avoid = slices.Concat(tried, f.downMembers(), slices.DeleteFunc(slices.Clone(f.listed()), func(addr string) bool { return !pending(f.badParents, addr) }))
	trackers := f.rank(string(d.blob.Key))
	began := time.Now()
	for _, d.tracker = range trackers[:min(len(trackers), maxTrackers)] {
		if f.IsSelf(d.tracker) {
			return f.Join(q)
		}
		if placement, err := call[Placement](f.ctx, f, d.tracker, JoinPath, q); err == nil {
			return placement
		}
		if time.Since(began) > 2*callTimeout {
			break
		}
	}
	return Placement{}
}

// watch returns a complaint about p, unless the fill ends first.
func (d *download) watch(p *parent, grace time.Duration) (complaint Complaint, running bool) {
	f := d.fleet
	type sample struct{ own, all int64 }
	var samples []sample // one a tick, since a range was last not waiting for p
	idle := 0
	for began := time.Now(); ; {
		alive := sleep(p.ctx, tick)
		if f.ctx.Err() != nil || !f.cfg.Filling(d.blob) {
			return "", false
		}
		if !alive {
			return failed, true
		}
		// A range that is being opened again does not wait for a moment.
		if idle++; p.waiting.Load() > 0 {
			idle = 0
		} else if idle > 2 {
			samples = nil
		}
		now := sample{p.bytes.Load(), f.Received.Load() + f.cfg.UpstreamBytes()}
		if samples = append(samples, now); len(samples) <= int(window/tick) {
			continue
		}
		before := samples[0]
		switch samples = samples[1:]; {
		case time.Since(began) < window+grace:
		case now.own-before.own < silentBytes:
			return silent, true
		case now.all-before.all < max(slowBytes, f.upstreamRate.Load()/slowShare):
			return slow, true
		}
	}
}

// measureUpstream waits for the end of a fill that has no parent, and notes how fast upstream is.
func (d *download) measureUpstream() {
	f := d.fleet
	before := f.cfg.UpstreamBytes()
	for ticks := 1; sleep(f.ctx, tick) && f.cfg.Filling(d.blob); ticks++ {
		if ticks%int(window/tick) == 0 {
			now := f.cfg.UpstreamBytes()
			f.upstreamRate.Store(max(f.upstreamRate.Load(), now-before))
			before = now
		}
	}
}

// avoid keeps a member from being this cache's parent for a while.
func (f *Fleet) avoid(addr string, d time.Duration, cause error) {
	if until, _ := f.badParents.Get(addr); time.Until(until) < d {
		f.badParents.Put(addr, time.Now().Add(d), 1)
	}
	f.Failures.Add(1)
	f.log.Warn("not filling from a peer for a while", "peer", addr, "for", d, "err", cause)
}
