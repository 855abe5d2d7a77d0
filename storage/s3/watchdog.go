package s3

import (
	"context"
	"fmt"
	"io"
	"time"
)

// progressSize is the least that counts as progress, so that a bucket that
// trickles is given up like a silent one.
const progressSize = 32 << 10

// A watchdog cancels a request that makes no progress.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

// watch starts the clock. The caller must call stop.
func watch(ctx context.Context, limit time.Duration) *watchdog {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(limit, func() { cancel(fmt.Errorf("no progress for %s", limit)) })
	return &watchdog{ctx: ctx, cancel: cancel, timer: timer, limit: limit}
}

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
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
	defer w.timer.Stop()
	for len(buf) > 0 {
		w.timer.Reset(w.limit)
		n, err := io.ReadFull(body, buf[:min(len(buf), progressSize)])
		if err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return w.explain(err)
		}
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
	s.dog.timer.Reset(s.dog.limit)
	return s.body.Read(p)
}
