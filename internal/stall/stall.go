// Package stall is the one timer that ends a transfer for lack of progress. The
// length of a transfer is never a reason to end it.
package stall

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// ErrStalled is the cause with which a Timer ends its context.
var ErrStalled = errors.New("no progress")

// Timer ends a context once its clock has run for a limit without a Restart.
// Its methods are safe for concurrent use.
type Timer struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	limit  time.Duration
	timer  *time.Timer
}

// Start starts the clock, and returns the context for the transfer. The caller must call Stop.
func Start(ctx context.Context, limit time.Duration) (context.Context, *Timer) {
	t := &Timer{limit: limit}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.timer = time.AfterFunc(limit, func() { t.cancel(fmt.Errorf("%w for %s", ErrStalled, limit)) })
	return t.ctx, t
}

// Restart notes progress, and runs the clock from zero.
func (t *Timer) Restart() { t.timer.Reset(t.limit) }

// Pause stops the clock until the next Restart.
func (t *Timer) Pause() { t.timer.Stop() }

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
