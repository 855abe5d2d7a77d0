package prefetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/retry"
)

const (
	// The cache has already retried whatever it reports as a fault.
	faultRetries = 2
	firstPause   = 500 * time.Millisecond
)

// retry waits out one window of a rate limit, or as long for its turn at a busy cache. It repeats op briefly after a fault.
func (r *run) retry(ctx context.Context, repo string, op func() error) error {
	var faults int
	var limited time.Duration
	start := time.Now()
	allow := func(err error, after time.Duration) bool {
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == hub.CodeCacheBusy {
			return time.Since(start) < hub.RateWindow
		}
		if status(err) != http.StatusTooManyRequests {
			faults++
			return faults <= faultRetries
		}
		limited += after
		if limited > hub.RateWindow {
			return false
		}
		r.say(fmt.Sprintf("%s: the Hub's rate limit is reached, waiting %s", repo, after))
		return true
	}
	return retry.Run(ctx, retry.Policy{First: firstPause, Longest: 2 * firstPause, Allow: allow}, op)
}

func status(err error) int {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Status
	}
	return 0
}

// isNotFound reports whether a repo does not exist for the caller. Without a token
// the Hub answers 401 for that, and a mirror may give no code.
func isNotFound(err error) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && (refusal.Code == hub.CodeRepoNotFound ||
		refusal.Code == "" && (refusal.Status == http.StatusUnauthorized || refusal.Status == http.StatusNotFound))
}

// explain adds the way out to a refusal.
func explain(err error) error {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	var advice string
	switch {
	case refusal.Code == hub.CodeGatedRepo:
		advice = "the repo is gated: accept its terms on the Hub, and set HF_TOKEN to a token of that account"
	case refusal.Code == hub.CodeRevisionNotFound:
		advice = "revision not found: check the branch, tag or commit"
	case refusal.Code == hub.CodeRepoNotFound:
		advice = "repo not found: check the id, or set HF_TOKEN if it is private"
	case refusal.Status == http.StatusUnauthorized:
		advice = "not authorised: check the id and HF_TOKEN"
	case refusal.Status == http.StatusTooManyRequests:
		advice = "the Hub's rate limit outlasts the wait of 5 minutes: try later, or with an HF_TOKEN that has a higher one"
	default:
		return err
	}
	return fmt.Errorf("%s (%d: %w)", advice, refusal.Status, err)
}
