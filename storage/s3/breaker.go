package s3

import (
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// maxPauseFactor caps the pause at this multiple of the first one.
const maxPauseFactor = 12

// A breaker makes callers skip the bucket for a while after a failure. The
// pause doubles for as long as the failures go on.
type breaker struct {
	log     *slog.Logger
	message string
	first   time.Duration

	mu    sync.Mutex
	pause time.Duration // zero after a success
	until time.Time
	cause error
}

// check returns an error during a pause.
func (b *breaker) check() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Now().Before(b.until) {
		// As text: the cause says nothing about the object now asked for.
		return fmt.Errorf("bucket skipped after a recent failure: %s", b.cause.Error())
	}
	return nil
}

func (b *breaker) failed(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Now().Before(b.until) {
		return // requests that were in flight together count once
	}
	b.pause = min(max(2*b.pause, b.first), maxPauseFactor*b.first)
	b.until, b.cause = time.Now().Add(b.pause), cause
	b.log.Warn(b.message, "for", b.pause, "error", cause)
}

func (b *breaker) succeeded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pause = 0
}
