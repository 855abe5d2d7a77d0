package hub

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// avoidFor is how long a failed upstream goes to the back of the line.
	avoidFor = 10 * time.Second
	// answerTimeout is generous because a mirror may fetch a whole file before it answers.
	answerTimeout = 10 * time.Minute
	// hedgeEvery is how often a request that is still unanswered is sent again.
	hedgeEvery = 15 * time.Second
)

// The states of an upstream.
const (
	stateUnused      = "unused"
	stateOK          = "ok"
	stateRateLimited = "rate-limited"
	stateDown        = "down"
)

var failureCauses = [...]string{"network", "rate_limit", "server"}

// upstream is one configured Hub, mirror or cache.
type upstream struct {
	base   *url.URL
	health atomic.Pointer[health]
}

type health struct {
	state string
	at    time.Time
}

// url cannot lead to another host, whatever target holds.
func (u *upstream) url(target string) (*url.URL, error) {
	full, err := url.Parse(u.base.String() + "/" + strings.TrimLeft(target, "/"))
	if err != nil {
		return nil, Errorf(http.StatusBadRequest, "the request's URL is malformed")
	}
	return full, nil
}

// owns reports whether a URL has this upstream's origin, and so may get tokens.
func (u *upstream) owns(other *url.URL) bool {
	return other.Scheme == u.base.Scheme && strings.EqualFold(other.Host, u.base.Host)
}

// relative returns the escaped path of a URL below this upstream's prefix.
func (u *upstream) relative(other *url.URL) (string, bool) {
	path, ok := strings.CutPrefix(other.EscapedPath(), u.base.EscapedPath()+"/")
	return "/" + path, ok && u.owns(other)
}

func (u *upstream) mark(state string) { u.health.Store(&health{state, time.Now()}) }

func (u *upstream) avoided() bool {
	h := u.health.Load()
	return h != nil && h.state == stateDown && time.Since(h.at) < avoidFor
}

// observe records the outcome of one exchange. resp is nil if there was none.
func (c *Client) observe(up *upstream, req *http.Request, resp *http.Response) {
	state := stateDown
	switch {
	case resp == nil:
		c.failures[0].Add(1)
	case resp.StatusCode == http.StatusTooManyRequests:
		c.failures[1].Add(1)
		state = stateRateLimited
	case resp.StatusCode >= http.StatusInternalServerError:
		c.failures[2].Add(1)
	default:
		state = stateOK
	}
	if up.owns(req.URL) {
		up.mark(state)
	}
}

// Failures counts failed exchanges by cause.
func (c *Client) Failures() map[string]int64 {
	counts := map[string]int64{}
	for i, cause := range failureCauses {
		counts[cause] = c.failures[i].Load()
	}
	return counts
}

// Health is how an upstream last behaved.
type Health struct {
	URL   string
	State string // unused, ok, rate-limited or down
}

// Up reports whether the upstream is not known to be failing.
func (h Health) Up() bool { return h.State == stateOK || h.State == stateUnused }

// Health describes the upstreams in their configured order.
func (c *Client) Health() []Health {
	all := make([]Health, len(c.upstreams))
	for i, up := range c.upstreams {
		all[i] = Health{URL: up.base.String(), State: stateUnused}
		if h := up.health.Load(); h != nil {
			all[i].State = h.state
		}
	}
	return all
}

func (c *Client) inOrder() []*upstream {
	var good, bad []*upstream
	for _, up := range c.upstreams {
		if up.avoided() {
			bad = append(bad, up)
		} else {
			good = append(good, up)
		}
	}
	return append(good, bad...)
}

type attempt struct {
	up     *upstream
	cancel context.CancelFunc
	answer *answer
	err    error
}

// exchange gets one answer to req. An outage moves on to the next upstream.
// Silence may be a dead connection or a slow mirror, so after patience the
// request is sent again, to the next upstream if there is one, while the first
// attempt stays open. The caller closes the answer.
func (c *Client) exchange(ctx context.Context, req request, patience time.Duration) (*answer, error) {
	order := c.inOrder()
	results := make(chan *attempt)
	var running []*attempt
	started, open := 0, 0
	launch := func() {
		attemptCtx, cancel := context.WithCancel(ctx)
		at := &attempt{up: order[started%len(order)], cancel: cancel}
		running = append(running, at)
		started++
		open++
		go func() {
			at.answer, at.err = c.follow(attemptCtx, at.up, req)
			if at.err == nil {
				at.answer.cancel = cancel
			} else {
				cancel()
			}
			results <- at
		}()
	}
	var winner *attempt
	defer func() {
		for _, at := range running {
			if at != winner {
				at.cancel()
			}
		}
		for ; open > 0; open-- {
			if late := <-results; late.err == nil {
				late.answer.close()
			}
		}
	}()

	hedge, limit := time.NewTimer(patience), time.NewTimer(answerTimeout)
	defer hedge.Stop()
	defer limit.Stop()
	var outage error
	for launch(); open > 0; {
		select {
		case at := <-results:
			open--
			if !IsOutage(at.err) {
				winner = at
				return at.answer, at.err
			}
			outage = at.err
			if started < len(order) {
				launch()
			}
		case <-hedge.C:
			last := running[len(running)-1]
			last.up.mark(stateDown)
			if started > len(order) {
				last.cancel()
			}
			launch()
			hedge.Reset(hedgeEvery)
		case <-limit.C:
			return nil, Errorf(http.StatusGatewayTimeout, "upstream %s did not answer within %s", order[0].base.Host, answerTimeout)
		}
	}
	return nil, outage
}

// discard reads a short body to its end, so that the connection is reused.
func discard(resp *http.Response) error {
	if resp.ContentLength > 0 && resp.ContentLength < maxErrorBody {
		_, _ = io.Copy(io.Discard, resp.Body)
	}
	return resp.Body.Close()
}
