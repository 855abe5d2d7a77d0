// Package stall is the one timer that ends a transfer for lack of progress. The
// length of a transfer is never a reason to end it.
package stall

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// ErrStalled is the cause with which a Timer ends its context.
var ErrStalled = errors.New("no progress")

// queueFactor stretches the limit of a transfer that may be waiting for its turn.
const queueFactor = 3

// A Pulse is the progress of all transfers with one server. A fleet that starts at
// once makes a store queue requests, and to take that for a failure would send the
// whole fleet to the Hub.
type Pulse struct{ last atomic.Pointer[time.Time] }

// Beat notes progress.
func (p *Pulse) Beat() { p.last.Store(new(time.Now())) }

// Silence is the time since the last Beat.
func (p *Pulse) Silence() time.Duration {
	if last := p.last.Load(); last != nil {
		return time.Since(*last)
	}
	return math.MaxInt64
}

// Timer ends a context once its clock has run for a limit without a Restart.
// Its methods are safe for concurrent use.
type Timer struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	limit  time.Duration

	mu    sync.Mutex
	timer *time.Timer
	since time.Time // zero while the clock is paused
	pulse *Pulse
}

// Start starts the clock, and returns the context for the transfer. The caller must call Stop.
func Start(ctx context.Context, limit time.Duration) (context.Context, *Timer) {
	t := &Timer{limit: limit, since: time.Now()}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(limit, t.expire)
	return t.ctx, t
}

// Among lets the clock run for queueFactor times the limit while p beats. p may be nil.
func (t *Timer) Among(p *Pulse) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pulse = p
}

// expire ends the context, or sets the timer to when it next might.
func (t *Timer) expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.since.IsZero() {
		return
	}
	waited := time.Since(t.since)
	left := t.limit - waited
	if t.pulse != nil {
		left = max(left, min(t.limit-t.pulse.Silence(), queueFactor*t.limit-waited))
	}
	if left > 0 {
		t.timer.Reset(left)
		return
	}
	t.cancel(fmt.Errorf("%w for %s", ErrStalled, waited.Truncate(t.limit)))
}

// Restart notes progress, and runs the clock from zero.
func (t *Timer) Restart() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.since = time.Now()
	t.timer.Reset(t.limit)
}

// Pause stops the clock until the next Restart.
func (t *Timer) Pause() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.since = time.Time{}
	t.timer.Stop()
}

// Stop ends the context.
func (t *Timer) Stop() {
	t.Pause()
	t.cancel(nil)
}

// Explain replaces the error of a transfer whose context has ended by the reason why it did.
func (t *Timer) Explain(err error) error {
	if err != nil && t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	return err
}

// Receiving wraps the body of a response. The clock runs only during a read,
// since a slow consumer is not the sender's fault. Close also stops the Timer.
func (t *Timer) Receiving(body io.ReadCloser) io.ReadCloser {
	t.Pause()
	return received{body, t}
}

type received struct {
	body  io.ReadCloser
	timer *Timer
}

func (r received) Read(p []byte) (int, error) {
	r.timer.Restart()
	defer r.timer.Pause()
	n, err := r.body.Read(p)
	return n, r.timer.Explain(err)
}

func (r received) Close() error {
	defer r.timer.Stop()
	return r.body.Close()
}

// Sending wraps the body of a request, so that being read counts as progress.
func (t *Timer) Sending(body io.Reader) io.Reader { return sent{body, t} }

type sent struct {
	body  io.Reader
	timer *Timer
}

func (s sent) Read(p []byte) (int, error) {
	s.timer.Restart()
	return s.body.Read(p)
}
