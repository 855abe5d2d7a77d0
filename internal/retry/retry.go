// Package retry decides which errors are worth another attempt, and how long to
// wait before it. Every delay has jitter, so that callers that failed together do
// not all come back together.
package retry

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"hfcache/internal/stall"
)

// classified is an error that knows whether to try again, such as a server's answer.
type classified interface {
	error
	Retry() (after time.Duration, ok bool)
}

// Transient reports whether err may be gone at the next attempt, and how long the
// server has asked to wait first. An error that has the method
// Retry() (after time.Duration, ok bool) decides for itself. Of all others, only a
// connection that has failed, stalled or ended early is transient.
func Transient(err error) (after time.Duration, ok bool) {
	if err == nil {
		return 0, false
	}
	if e, ok := errors.AsType[classified](err); ok {
		return e.Retry()
	}
	_, connection := errors.AsType[*net.OpError](err)
	_, request := errors.AsType[*url.Error](err)
	endedEarly := errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
	return 0, connection || request || endedEarly || errors.Is(err, stall.ErrStalled)
}

// TransientStatus reports whether a request that got this HTTP status may succeed if it is sent again.
func TransientStatus(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusInsufficientStorage, http.StatusLoopDetected:
		return false
	}
	return status >= http.StatusInternalServerError
}

// After marks err as transient. The next attempt should wait for at least wait.
func After(wait time.Duration, err error) error { return marked{err, wait} }

type marked struct {
	error
	wait time.Duration
}

func (m marked) Retry() (after time.Duration, ok bool) { return m.wait, true }

func (m marked) Unwrap() error { return m.error }

// Delays returns delays that double from first up to longest. Each is up to a
// quarter shorter or longer, at random. The result is not safe for concurrent use.
func Delays(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.25}
}

// Policy says how Do repeats an operation.
type Policy struct {
	// First and Longest are as in Delays. A wait that the error asks for comes on top.
	First, Longest time.Duration
	// Deadline, if set, is the latest time at which an attempt starts.
	Deadline time.Time
	// Allow, if set, is called with each transient error and the wait that it asks
	// for. It reports whether to try again.
	Allow func(err error, after time.Duration) bool
}

// Do calls op until its error is not Transient, the policy gives up or ctx ends.
// It returns what the last call returned. A first call that succeeds costs no allocation.
func Do[T any](ctx context.Context, p Policy, op func() (T, error)) (T, error) {
	var delays backoff.BackOff // made at the first failure
	for {
		result, err := op()
		after, transient := Transient(err)
		if !transient || ctx.Err() != nil {
			return result, err
		}
		if delays == nil {
			delays = Delays(p.First, p.Longest)
		}
		wait := after + delays.NextBackOff()
		if !p.Deadline.IsZero() {
			left := time.Until(p.Deadline)
			if left <= after {
				return result, err
			}
			wait = min(wait, left)
		}
		if p.Allow != nil && !p.Allow(err, after) {
			return result, err
		}
		if Sleep(ctx, wait) != nil {
			return result, err
		}
	}
}

// Run is Do for an operation that has no result.
func Run(ctx context.Context, p Policy, op func() error) error {
	_, err := Do(ctx, p, func() (struct{}, error) { return struct{}{}, op() })
	return err
}

// Sleep waits for d. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Every calls task at intervals until stop is called, which waits for it.
func Every(interval time.Duration, task func()) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		tick := time.NewTicker(interval)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				task()
			case <-quit:
				return
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}

// Throttle limits how often something happens. It is safe for concurrent use.
type Throttle struct{ last atomic.Pointer[time.Time] }

// Due reports whether the last time was over interval ago, and if so counts this one.
func (t *Throttle) Due(interval time.Duration) bool {
	last := t.last.Load()
	return (last == nil || time.Since(*last) > interval) && t.last.CompareAndSwap(last, new(time.Now()))
}
