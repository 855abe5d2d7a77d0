package bucket

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"hfcache/internal/retry"
)

const (
	// maxPauseFactor caps the pause at this multiple of the first one.
	maxPauseFactor = 12
	// maxFaults passing faults, one after the other, are a failure.
	maxFaults = 3
)

// A breaker makes callers skip the bucket for a while after a failure. The
// pause doubles for as long as the failures go on.
type breaker struct {
	log     *slog.Logger
	message string

	mu        sync.Mutex
	pauses    backoff.BackOff
	until     time.Time
	cause     error
	faults    int // since the last success
	lastFault time.Time
}

func newBreaker(log *slog.Logger, firstPause time.Duration, message string) *breaker {
	return &breaker{log: log, message: message, pauses: retry.Delays(firstPause, maxPauseFactor*firstPause)}
}

// check returns an error during a pause.
func (b *breaker) check() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := time.Until(b.until)
	if left <= 0 {
		return nil
	}
	// As text: the cause says nothing about the object now asked for.
	err := fmt.Errorf("bucket skipped after a recent failure: %s", b.cause.Error())
	if _, transient := retry.Transient(b.cause); transient {
		return retry.After(left, err)
	}
	return err
}

// failed starts a pause.
func (b *breaker) failed(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Now().Before(b.until) {
		return // requests that were in flight together count once
	}
	pause := b.pauses.NextBackOff()
	b.until, b.cause = time.Now().Add(pause), cause
	b.log.Warn(b.message, "for", pause.Round(time.Millisecond), "error", cause)
}

// faulted counts a passing fault of a request that was sent at began. Requests
// that were in flight together count once.
func (b *breaker) faulted(began time.Time, cause error) {
	b.mu.Lock()
	if !began.Before(b.lastFault) {
		b.faults, b.lastFault = b.faults+1, time.Now()
	}
	failed := b.faults >= maxFaults
	b.mu.Unlock()
	if failed {
		b.failed(cause)
	}
}

func (b *breaker) succeeded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.faults = 0
	b.pauses.Reset()
}
