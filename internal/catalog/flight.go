package catalog

import (
	"context"
	"errors"
	"net/http"
	"time"

	"hfcache/internal/hub"
)

const (
	// patience is how long upstream is given before what is cached is served
	// stale, and briefPatience how long while it is known to be silent.
	patience      = 2 * time.Second
	briefPatience = 100 * time.Millisecond
	// flightMemory is how long a flight that has landed may answer identical lookups.
	flightMemory = 250 * time.Millisecond
	maxFlights   = 4096
)

// errUnknown is recall's answer when only upstream can tell.
var errUnknown = errors.New("not cached")

// flight is one lookup upstream, shared by all who ask the same with the same
// token. It records what it learns, so it is useful even if nobody waits.
type flight struct {
	started time.Time
	done    chan struct{}
	ended   time.Time
	value   any
	origin  hub.Origin
	err     error
}

// asker asks upstream on a copy of a view that it alone uses.
type asker[T any] func(ctx context.Context, v *view) (T, hub.Origin, error)

// fly starts a lookup, or joins the one that is running under the same name.
func fly[T any](v *view, name string, ask asker[T]) *flight {
	c := v.Catalog
	name = v.key.String() + "\x00" + v.caller.Token + "\x00" + name
	c.flightsMu.Lock()
	defer c.flightsMu.Unlock()
	if f := c.flights[name]; f != nil && f.answers(v) {
		return f
	}
	f := &flight{started: time.Now(), done: make(chan struct{})}
	if len(c.flights) >= maxFlights || c.ctx.Err() != nil {
		f.err = hub.Errorf(http.StatusServiceUnavailable, "hfcache is shutting down, or has too many lookups waiting for upstream")
		close(f.done)
		return f
	}
	c.flights[name] = f
	forget := func() {
		c.flightsMu.Lock()
		defer c.flightsMu.Unlock()
		if c.flights[name] == f {
			delete(c.flights, name)
		}
	}
	own := *v
	own.req = &Request{Ctx: c.ctx, Caller: v.caller, Start: f.started}
	c.tasks.Go(func() {
		f.value, f.origin, f.err = ask(c.ctx, &own)
		if e, ok := errors.AsType[*hub.Error](f.err); ok {
			f.origin = e.Origin
		}
		if !hub.IsOutage(f.err) {
			c.overdue.Store(nil)
		}
		f.ended = time.Now()
		close(f.done)
		time.AfterFunc(flightMemory, forget)
	})
	return f
}

// answers reports whether a view may join. One that began before the landing
// may have looked for the flight's records just before they were written.
func (f *flight) answers(v *view) bool {
	return !f.landed() || hub.IsOutage(f.err) || v.start.Before(f.ended)
}

// await waits for a flight as long as a caller with another answer at hand
// should, and reports whether it has landed.
func (v *view) await(f *flight) bool {
	limit := patience
	if overdue := v.overdue.Load(); overdue != nil && !overdue.landed() {
		limit = briefPatience
	}
	timer := time.NewTimer(min(time.Until(f.started.Add(limit)), time.Until(v.start.Add(patience))))
	defer timer.Stop()
	select {
	case <-f.done:
		return true
	case <-timer.C:
		if time.Since(f.started) > patience/2 {
			v.overdue.Store(f)
		}
		return f.landed()
	}
}

func (f *flight) landed() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// outwait waits for a flight however long it takes. A client that gives up is
// not noticed, so only so many may wait: the rest of the connections are for
// what is cached.
func (v *view) outwait(f *flight) error {
	defer v.waiting.Add(-1)
	if v.waiting.Add(1) > maxFlights && !f.landed() {
		return hub.Errorf(http.StatusServiceUnavailable, "upstream is not answering, and too many requests are waiting for it")
	}
	select {
	case <-f.done:
		return nil
	case <-v.req.Ctx.Done():
		return context.Cause(v.req.Ctx)
	}
}

// lookup is the rule for every question: answer from what is current; else ask
// upstream; and if that fails or is slow, answer from what was last known. With
// nothing known, a slow upstream is waited for.
func lookup[T any](v *view, name func() string, recall func(reach) (T, error), ask asker[T]) (T, error) {
	if value, err := recall(current); !errors.Is(err, errUnknown) {
		return value, err
	}
	f := fly(v, name(), ask)
	if !v.await(f) || hub.IsOutage(f.err) {
		if value, err := recall(lastKnown); !errors.Is(err, errUnknown) {
			v.req.Stale = true
			return value, err
		}
	}
	v.req.Asked = true
	if err := v.outwait(f); err != nil {
		var none T
		return none, err
	}
	v.req.note(f.origin)
	value, _ := f.value.(T) // a flight that never started has none
	return value, f.err
}

// note takes over how old an answer of an upstream cache is.
func (o *Outcome) note(origin hub.Origin) {
	o.Stale = o.Stale || origin.Stale
	o.Confirmed = origin.Confirmed
	if o.Admitted.IsZero() {
		o.Admitted = origin.Admitted
	}
}
