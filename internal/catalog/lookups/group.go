// Package lookups decides when upstream is asked: it shares one lookup among all
// who have the same question, says how long to wait for it, and says for how long
// its answer holds.
package lookups

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/capacity"
	"hfcache/internal/hub"
)

const (
	// MinPause is the least time between two lookups of a question that meets an outage.
	MinPause = 250 * time.Millisecond
	// lateJoin is how long an answer is kept for callers that read the records just before it came.
	lateJoin = time.Second
	// crowdedWait is all that Await gives upstream when too many requests are waiting for it.
	// A healthy upstream answers within it, and a silent one does not keep hits from starting.
	crowdedWait = 500 * time.Millisecond
	// abandonedAfter is the age from which a lookup that nobody waits for makes way for a new one.
	abandonedAfter = 2 * time.Second
)

// Question names a lookup. Callers with different tokens share none.
type Question struct {
	Repo  hub.Repo // in the form that Key returns
	Token string
	Name  string
}

// Group runs lookups. It is safe for concurrent use.
type Group struct {
	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	clock *Clock
	pause func() time.Duration
	limit int // of running lookups

	mu      sync.Mutex
	lookups map[Question]*Lookup // running, or just ended
	running int
}

// NewGroup returns a Group whose lookups end with ctx or at Close. pause says for how
// long a lookup's failure in an outage is reused, before upstream is asked again.
func NewGroup(ctx context.Context, clock *Clock, pause func() time.Duration) *Group {
	g := &Group{clock: clock, pause: pause, limit: capacity.OfProcess().Lookups, lookups: map[Question]*Lookup{}}
	g.ctx, g.stop = context.WithCancel(ctx)
	return g
}

// Close ends the lookups that are still running, and waits for them.
func (g *Group) Close() {
	g.mu.Lock()
	g.stop()
	g.mu.Unlock()
	g.tasks.Wait()
}

// Lookup is one or a few requests to upstream. It records what it learns, so it is
// of use even if nobody waits for it.
type Lookup struct {
	cancel  context.CancelFunc
	waiters atomic.Int64
	started time.Time
	heard   atomic.Int64 // when upstream last answered, as the time since started
	done    chan struct{}

	// These are set before done is closed.
	ended time.Time // by the Clock, as are the times in a Start
	Result
}

// Result is what a lookup came to.
type Result struct {
	Value  any
	Origin hub.Origin
	Err    error
}

// Start is how to begin a lookup, or to join one.
type Start struct {
	Question
	// Since is when the caller read the records. A lookup that has ended after
	// that is joined, since the caller has not seen what it wrote.
	Since time.Time
	// FailedSince, if set, also joins a lookup that has met an outage after that time.
	FailedSince time.Time
	// MaxPause bounds how long this lookup's failure in an outage is reused.
	MaxPause time.Duration
	// Ask makes the requests, and has them call heard for each answer.
	Ask func(ctx context.Context, heard func()) Result
}

// Start begins a lookup, or joins the one that there is for the question.
func (g *Group) Start(s Start) *Lookup {
	g.mu.Lock()
	defer g.mu.Unlock()
	if l := g.lookups[s.Question]; l != nil && g.joins(s, l) {
		return l
	}
	l := &Lookup{started: time.Now(), done: make(chan struct{})}
	if g.ctx.Err() != nil || g.running >= g.limit && !g.endAbandoned() {
		l.Err = hub.Errorf(http.StatusServiceUnavailable, "hfcache is shutting down, or has too many lookups waiting for upstream")
		close(l.done)
		return l
	}
	g.lookups[s.Question] = l
	g.running++
	ctx, cancel := context.WithCancel(g.ctx)
	l.cancel = cancel
	g.tasks.Go(func() {
		defer cancel()
		l.Result = s.Ask(ctx, func() { l.heard.Store(int64(time.Since(l.started))) })
		if e, ok := errors.AsType[*hub.Error](l.Err); ok {
			l.Origin = e.Origin
		}
		l.ended = g.clock.Now()
		close(l.done)
		g.retire(s.Question, l, s.MaxPause)
	})
	return l
}

// endAbandoned ends one lookup whose clients have all left, and reports whether there
// was one. Until room is needed they run on, since a client that has timed out on a
// slow mirror comes back for the same answer. The caller holds g.mu.
func (g *Group) endAbandoned() bool {
	for q, l := range g.lookups {
		if l.waiters.Load() == 0 && !l.Done() && time.Since(l.started) > abandonedAfter {
			l.cancel()
			delete(g.lookups, q)
			return true
		}
	}
	return false
}

func (g *Group) joins(s Start, l *Lookup) bool {
	if !l.Done() {
		return true
	}
	age := g.clock.Now().Sub(l.ended)
	if age < 0 {
		return false // the clock has been set back
	}
	return s.Since.Before(l.ended) ||
		hub.IsOutage(l.Err) && (age < min(g.pause(), s.MaxPause) || !s.FailedSince.IsZero() && s.FailedSince.Before(l.ended))
}

// retire forgets a lookup that has ended, once nobody will join it.
func (g *Group) retire(q Question, l *Lookup, maxPause time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	keep := lateJoin
	if hub.IsOutage(l.Err) && len(g.lookups) < g.limit {
		keep = maxPause
	}
	time.AfterFunc(keep, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.lookups[q] == l {
			delete(g.lookups, q)
		}
	})
}

// Done reports whether the Result is there.
func (l *Lookup) Done() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// Patience is how long a request that has an older answer at hand waits for a new one.
type Patience struct {
	// Silence is how long upstream may take over each request of the lookup.
	Silence time.Duration
	// Until ends the wait even if upstream keeps answering.
	Until time.Time
}

// Await reports whether the lookup has ended within p, and before ctx.
func (l *Lookup) Await(ctx context.Context, p Patience) bool {
	if l.Done() {
		return true
	}
	soon := time.Now().Add(crowdedWait)
	if !capacity.TryBeginWait(ctx) && soon.Before(p.Until) {
		p.Until = soon
	}
	for {
		left := min(time.Until(l.started.Add(time.Duration(l.heard.Load())+p.Silence)), time.Until(p.Until))
		if left <= 0 {
			return l.Done()
		}
		select {
		case <-l.done:
			return true
		case <-ctx.Done():
			return false
		case <-time.After(left):
		}
	}
}

// Wait waits for the Result until ctx ends. It fails if too many requests keep waiting for upstream.
func (l *Lookup) Wait(ctx context.Context) error {
	if l.Done() {
		return nil
	}
	if err := capacity.BeginWaitUnless(ctx, l.done); err != nil && !l.Done() {
		return err
	}
	l.waiters.Add(1)
	defer l.waiters.Add(-1)
	select {
	case <-l.done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
