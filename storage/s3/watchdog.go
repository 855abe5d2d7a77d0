package s3

import (
	"context"
	"fmt"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// progressSize is the least that counts as progress, so that a bucket that
// trickles is given up like a silent one.
const progressSize = 32 << 10

// busyFactor stretches a request's limit while others of its group progress.
// A fleet that starts together makes a store queue requests, and to take that
// for a failure would send the whole fleet to the Hub.
const busyFactor = 3

// A pulse is when a group of requests last made progress.
type pulse struct{ last atomic.Pointer[time.Time] }

func (p *pulse) beat() {
	now := time.Now()
	p.last.Store(&now)
}

func (p *pulse) silence() time.Duration {
	if last := p.last.Load(); last != nil {
		return time.Since(*last)
	}
	return math.MaxInt64
}

// A watchdog cancels a request that makes no progress.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	limit  time.Duration
	group  *pulse

	mu    sync.Mutex
	timer *time.Timer
	since time.Time // zero while the clock is paused
}

// watch starts the clock. The caller must call stop.
func watch(ctx context.Context, limit time.Duration, group *pulse) *watchdog {
	w := &watchdog{limit: limit, group: group}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.restart()
	return w
}

func (w *watchdog) restart() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.since = time.Now(); w.timer == nil {
		w.timer = time.AfterFunc(w.limit, w.judge)
	} else {
		w.timer.Reset(w.limit)
	}
}

func (w *watchdog) pause() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.since = time.Time{}
	w.timer.Stop()
}

func (w *watchdog) stop() {
	w.pause()
	w.cancel(nil)
}

// judge cancels the request, or sets the timer to when it next might.
func (w *watchdog) judge() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.since.IsZero() {
		return
	}
	stalled := time.Since(w.since)
	if left := min(w.limit-min(stalled, w.group.silence()), busyFactor*w.limit-stalled); left > 0 {
		w.timer.Reset(left)
		return
	}
	w.cancel(fmt.Errorf("no progress for %s", stalled.Round(w.limit/10)))
}

// explain replaces the error of a cancelled request by the reason.
func (w *watchdog) explain(err error) error {
	if err != nil && w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}

// fill reads until buf is full. The clock runs only meanwhile: a slow consumer
// is not the bucket's fault.
func (w *watchdog) fill(body io.Reader, buf []byte) error {
	defer w.pause()
	for len(buf) > 0 {
		w.restart()
		n, err := io.ReadFull(body, buf[:min(len(buf), progressSize)])
		if err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return w.explain(err)
		}
		w.group.beat()
		buf = buf[n:]
	}
	return nil
}

// sentBody is a request body that counts being read as progress.
type sentBody struct {
	body io.Reader
	dog  *watchdog
}

func (s sentBody) Read(p []byte) (int, error) {
	s.dog.restart()
	return s.body.Read(p)
}
