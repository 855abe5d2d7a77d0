package s3

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
)

const (
	// maxPauseFactor caps the pause at this multiple of the first one.
	maxPauseFactor = 12
	// maxFaults passing faults, one after the other, are a failure.
	maxFaults = 3
)

// passingError is a fault that the same request may not meet again.
type passingError struct {
	error
	after time.Duration
}

// Retry says that the request may be made again, and how soon.
func (e passingError) Retry() (after time.Duration, ok bool) { return e.after, true }

func (e passingError) Unwrap() error { return e.error }

// isPassing tells a busy store or a broken connection from a refusal.
func isPassing(err error) bool {
	reply, answered := errors.AsType[minio.ErrorResponse](err)
	if !answered {
		return !errors.Is(err, errNoCredentials)
	}
	return reply.StatusCode >= http.StatusInternalServerError || reply.StatusCode == http.StatusRequestTimeout || isThrottled(err)
}

func isThrottled(err error) bool {
	reply, _ := errors.AsType[minio.ErrorResponse](err)
	return reply.StatusCode == http.StatusTooManyRequests || reply.Code == "SlowDown"
}

// A breaker makes callers skip the bucket for a while after a failure. The
// pause doubles for as long as the failures go on.
type breaker struct {
	log     *slog.Logger
	message string
	first   time.Duration

	mu        sync.Mutex
	pause     time.Duration // zero after a success
	until     time.Time
	cause     error
	faults    int // since the last success
	lastFault time.Time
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
	if isPassing(b.cause) {
		return passingError{err, left}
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
	b.pause = min(max(2*b.pause, b.first), maxPauseFactor*b.first)
	b.until, b.cause = time.Now().Add(b.pause), cause
	b.log.Warn(b.message, "for", b.pause, "error", cause)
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
	b.pause, b.faults = 0, 0
}
