package catalog

import (
	"context"
	"errors"
	"time"

	"hfcache/internal/catalog/lookups"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

const (
	// silence is how long upstream is given for each request before what is cached
	// is served stale. A prefetch has no client that gives up, and so gives it longer.
	silence, prefetchSilence = 2 * time.Second, 5 * time.Second
	// briefSilence applies once upstream has been silent on what this request needs.
	briefSilence = 100 * time.Millisecond
	// maxPause is the longest time for which a lookup's failure is reused, before upstream is asked again.
	maxPause = 2 * time.Second
)

// errUnknown is recall's answer when only upstream can tell.
var errUnknown = errors.New("not cached")

// asker asks upstream on a copy of an attempt that it alone uses.
type asker[T any] func(ctx context.Context, a *attempt) (T, hub.Origin, error)

// startLookup starts a lookup, or joins the one that is running under the same name.
func startLookup[T any](a *attempt, name string, ask asker[T]) *lookups.Lookup {
	own := *a
	return a.lookups.Start(lookups.Start{
		Question: lookups.Question{Repo: a.key, Token: a.pass.Caller.Token, Name: name}, Since: a.pass.Start(), MaxPause: maxPause,
		Ask: func(ctx context.Context, heard func()) lookups.Result {
			own.pass.Caller.Heard = heard
			own.req = &Request{Ctx: ctx, Caller: own.pass.Caller, Start: time.Now()}
			value, origin, err := ask(ctx, &own)
			return lookups.Result{Value: value, Origin: origin, Err: err}
		},
	})
}

// lookup is the rule for every question: answer from what is current; else ask
// upstream; and if that fails or is silent, answer from what was last known. With
// nothing known, a silent upstream is waited for.
func lookup[T any](a *attempt, name func() string, recall func(reach) (T, error), ask asker[T]) (T, error) {
	if value, err := recall(current); !errors.Is(err, errUnknown) {
		return value, err
	}
	if a.imported != nil {
		value, err := recall(lastKnown)
		if errors.Is(err, errUnknown) {
			err = errNotImported
		}
		return value, err
	}
	l := startLookup(a, name(), ask)
	failed := !a.await(l) || a.pass.MayFallBack(l.Err)
	// If the client has left, a stale answer would reach nobody, and still bind its job to an old commit.
	if failed && a.req.Ctx.Err() == nil {
		if value, err := recall(lastKnown); !errors.Is(err, errUnknown) {
			a.req.Stale = true
			return value, err
		}
	}
	a.req.Asked = true
	if err := l.Wait(a.req.Ctx); err != nil {
		var none T
		return none, err
	}
	a.req.note(l.Origin)
	value, _ := l.Value.(T) // a lookup that never started has none
	return value, l.Err
}

// await waits for a lookup as long as a request with an older answer at hand
// should, and reports whether it has ended.
func (a *attempt) await(l *lookups.Lookup) bool {
	patience := a.check.Patience
	// Lookups of different files all ask where the branch points. Without this,
	// each file of a job would wait anew for the same unanswered question.
	branch := lookups.Question{Repo: a.key, Token: a.pass.Caller.Token, Name: a.revision}
	asksForBranch := a.pass.Full() && a.commit == "" && a.revision != ""
	if earlier, ok := a.unanswered.Get(branch); a.pass.Silent || asksForBranch && ok && !earlier.Done() {
		patience.Silence = briefSilence
	}
	if l.Await(a.req.Ctx, patience) {
		if asksForBranch && !hub.IsOutage(l.Err) {
			a.unanswered.Delete(branch)
		}
		return true
	}
	a.pass.Silent = true
	// A client that has left says nothing about upstream.
	if asksForBranch && patience.Silence > briefSilence && a.req.Ctx.Err() == nil {
		a.unanswered.Put(branch, l, 1)
	}
	return false
}

// note takes over how old an answer of an upstream cache is.
func (o *Outcome) note(origin hub.Origin) {
	o.Stale = o.Stale || origin.Stale
	o.Confirmed = origin.Confirmed
	if o.Admitted.IsZero() {
		o.Admitted = origin.Admitted
	}
}

// reach is how old an answer may be: within its TTL, or the last one known.
type reach = lookups.Reach

const current, lastKnown = lookups.Current, lookups.LastKnown

// find returns a record whose age does not matter.
func find[K comparable, V any](t *records.Table[K, V], key K, r reach) (V, bool) {
	value, ok := t.Get(key, nil)
	if !ok && r == lastKnown {
		return t.Recover(key, nil)
	}
	return value, ok
}
