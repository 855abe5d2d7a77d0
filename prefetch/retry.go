package prefetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"time"

	"github.com/cenkalti/backoff/v5"

	"hfcache/internal/api"
	"hfcache/internal/hub"
)

const (
	// rateWindow is the Hub's window of five minutes, with some slack.
	rateWindow = 5*time.Minute + 15*time.Second
	// unstatedWait follows a 429 that does not say how long to wait.
	unstatedWait = 10 * time.Second
	// The cache has already retried whatever it reports as a fault.
	faultRetries = 2
	firstPause   = 500 * time.Millisecond
)

// retry waits out one window of a rate limit, and repeats op briefly after a fault.
func (r *run) retry(ctx context.Context, repo string, op func() error) error {
	policy := &retryPolicy{}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		policy.last = op()
		return struct{}{}, policy.last
	}, backoff.WithBackOff(policy), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, wait time.Duration) {
		if status(err) == http.StatusTooManyRequests {
			r.say(fmt.Sprintf("%s: the Hub's rate limit is reached, waiting %s", repo, wait))
		}
	}))
	return err
}

// retryPolicy is a backoff.BackOff that goes by the last error.
type retryPolicy struct {
	last   error
	faults int
	waited time.Duration // for rate limits
}

func (p *retryPolicy) Reset() { p.faults, p.waited = 0, 0 }

func (p *retryPolicy) NextBackOff() time.Duration {
	if refusal, ok := errors.AsType[*api.Error](p.last); ok && refusal.Status == http.StatusTooManyRequests {
		wait := unstatedWait
		if refusal.RetryAfter > 0 {
			wait = time.Duration(min(refusal.RetryAfter, 3600)) * time.Second
		}
		if p.waited += wait; p.waited > rateWindow {
			return backoff.Stop
		}
		return wait
	}
	if p.faults++; p.faults > faultRetries || !isPassing(p.last) {
		return backoff.Stop
	}
	return firstPause << (p.faults - 1)
}

// isPassing reports whether an error may be gone at the next try. Refusals and
// trouble with local files are not.
func isPassing(err error) bool {
	if code := status(err); code != 0 {
		return code == http.StatusTooManyRequests || code >= 500 && code != http.StatusNotImplemented && code != http.StatusInsufficientStorage
	}
	_, isPath := errors.AsType[*fs.PathError](err)
	_, isLink := errors.AsType[*os.LinkError](err)
	return !isPath && !isLink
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
