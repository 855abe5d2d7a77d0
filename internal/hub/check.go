package hub

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// healthBounds are the times by which an upstream's state changes. Tests shorten them.
type healthBounds struct {
	// recent is how long an answer or a failure counts.
	recent time.Duration
	// silent is how long a request may get nothing before that counts as a failure.
	silent time.Duration
	// An upstream is checked every checkEvery at most, and every checkDownEvery while it is down.
	checkEvery, checkDownEvery time.Duration
	// checkWait is how long a caller waits for the checks that it has started.
	checkWait time.Duration
}

var defaultHealthBounds = healthBounds{
	recent: 5 * time.Minute, silent: resendAfter,
	checkEvery: 15 * time.Second, checkDownEvery: 10 * time.Second, checkWait: 2 * time.Second,
}

// Check brings Health up to date for someone who is looking, with an anonymous request to each
// upstream that traffic has said nothing new about. Slow checks go on after it returns, until ctx ends.
func (c *Client) Check(ctx context.Context) {
	c.check(ctx, func(h Health) bool { return h.State == StateDown || time.Since(h.At) > c.bounds.checkEvery })
}

// CheckDown is Check for the upstreams that are down. It is for a caller that asks
// all day, and must not spend the rate limit of an upstream that works.
func (c *Client) CheckDown(ctx context.Context) {
	c.check(ctx, func(h Health) bool { return h.State == StateDown })
}

func (c *Client) check(ctx context.Context, wanted func(Health) bool) {
	if c.cfg.Offline {
		return
	}
	var checks sync.WaitGroup
	before := map[*upstream]*Health{}
	for _, up := range c.upstreams {
		health, every := c.recent(up.health.Load()), c.bounds.checkEvery
		if health.State == StateDown {
			every = c.bounds.checkDownEvery
		}
		if wanted(health) && up.checks.Due(every) {
			before[up] = up.health.Load()
			checks.Go(func() { c.checkAnswers(ctx, up) })
		}
		if failure := c.recentDownloadFailure(up); failure != nil && up.downloadChecks.Due(c.bounds.checkDownEvery) {
			checks.Go(func() { c.checkDownloads(ctx, up, failure) })
		}
	}
	waiting, done := context.WithTimeout(ctx, c.bounds.checkWait)
	go func() {
		checks.Wait()
		done()
	}()
	<-waiting.Done()
	// An earlier answer says nothing about an upstream that leaves this check unanswered.
	for up, health := range before {
		if health != nil && health.State == StateOK {
			up.health.CompareAndSwap(health, nil)
		}
	}
}

// checkAnswers repeats a cheap request that upstream has answered before.
func (c *Client) checkAnswers(ctx context.Context, up *upstream) {
	req := request{method: http.MethodHead, target: Repo{Model, "openai-community/gpt2"}.FilePath(DefaultRevision, "config.json")}
	if knownGood := up.capabilities().KnownGood; len(knownGood) > 0 {
		req.method, req.target = knownGood[0].Method, knownGood[0].Target
	}
	req.enough = func(a *answer) bool { return a.hub.Get(HeaderLinkedETag) != "" }
	ctx, cancel := context.WithTimeout(ctx, c.bounds.checkDownEvery)
	defer cancel()
	defer c.watchSilence(up).Stop()
	if a, err := c.follow(ctx, up, req); err == nil {
		a.close()
	}
}
