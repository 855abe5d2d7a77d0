package hub

import (
	"fmt"
	"net/http"
	"sync"
	"time"
)

const (
	// avoidFor is how long a failed upstream goes to the back of the line.
	avoidFor = 10 * time.Second
	// outageGap is the longest pause between two failures of one outage.
	outageGap = time.Minute
	warnEvery = time.Minute
	// The log shows this much of a foreign answer.
	excerptSize  = 300
	excerptStall = 100 * time.Millisecond
)

// The states of an upstream.
const (
	StateUnknown     = "unknown" // nothing has been asked of it lately
	StateOK          = "ok"
	StateRateLimited = "rate-limited"
	StateDown        = "down"
)

// The causes of a failed exchange.
const (
	causeNetwork = iota
	causeRateLimit
	causeServer
	causeForeign
)

var failureCauses = [...]string{"network", "rate_limit", "server", "foreign"}

// Health is how an upstream has behaved lately.
type Health struct {
	URL   string
	State string
	At    time.Time // when that was seen; zero if the state is unknown
	Cause string    // what came in place of an answer, if it is failing
}

// Up reports whether the upstream is not known to be failing.
func (h Health) Up() bool { return h.State == StateOK || h.State == StateUnknown }

// Health describes the upstreams in their configured order.
func (c *Client) Health() []Health {
	all := make([]Health, len(c.upstreams))
	for i, up := range c.upstreams {
		all[i] = c.recent(up.health.Load())
		// A silent file host marks both, and this one has the better cause.
		if failure := c.recentDownloadFailure(up); failure != nil {
			all[i] = failure.Health
		}
		all[i].URL = up.base.String()
	}
	return all
}

// recent returns h, which may be nil, unless it is too old to count.
func (c *Client) recent(h *Health) Health {
	if h == nil || time.Since(h.At) > c.bounds.recent {
		return Health{State: StateUnknown}
	}
	return *h
}

// silent records that a request has had no answer for a while.
func (c *Client) silent(up *upstream) {
	c.failures[causeNetwork].Add(1)
	up.mark(StateDown, "it does not answer")
}

// watchSilence has an upstream count as silent, unless the caller stops the timer in time.
func (c *Client) watchSilence(up *upstream) *time.Timer {
	return time.AfterFunc(c.bounds.silent, func() { c.silent(up) })
}

func (u *upstream) mark(state, cause string) {
	u.health.Store(&Health{State: state, At: time.Now(), Cause: cause})
}

func (u *upstream) avoided() bool {
	h := u.health.Load()
	return h != nil && h.State == StateDown && time.Since(h.At) < avoidFor
}

// observe records one exchange that has failed, with resp or else with err.
func (c *Client) observe(up *upstream, req *http.Request, resp *http.Response, err error) {
	cause, state, what := causeNetwork, StateDown, ""
	switch {
	case err != nil:
		what = err.Error()
	case resp.StatusCode == http.StatusTooManyRequests:
		cause, state = causeRateLimit, StateRateLimited
	case isOverAllowance(resp.StatusCode, resp.Header.Get(HeaderErrorCode)):
		cause, state, what = causeRateLimit, StateRateLimited, "a caller has used up its download allowance"
	case resp.StatusCode >= http.StatusInternalServerError && resp.StatusCode != http.StatusNotImplemented:
		cause, what = causeServer, fmt.Sprint("it answers ", resp.StatusCode, " ", http.StatusText(resp.StatusCode))
	default:
		return
	}
	c.failures[cause].Add(1)
	if up.owns(req.URL) {
		c.failed(up, state, what)
	}
}

// outage is a run of failures in which no upstream has answered.
type outage struct {
	mu          sync.Mutex
	first, last time.Time
}

func (c *Client) failed(up *upstream, state, cause string) {
	up.mark(state, cause)
	if state != StateDown {
		return
	}
	c.outage.mu.Lock()
	defer c.outage.mu.Unlock()
	now := time.Now()
	if now.Sub(c.outage.last) > outageGap {
		c.outage.first = now
	}
	c.outage.last = now
}

func (c *Client) answered(up *upstream) {
	up.mark(StateOK, "")
	c.outage.mu.Lock()
	defer c.outage.mu.Unlock()
	c.outage.first, c.outage.last = time.Time{}, time.Time{}
}

// DownFor returns for how long all requests to all upstreams have failed, or 0.
// Silence and rate limits do not count. It says how often to ask again, and
// nothing about any one answer.
func (c *Client) DownFor() time.Duration {
	c.outage.mu.Lock()
	defer c.outage.mu.Unlock()
	return c.outage.last.Sub(c.outage.first)
}

// Failures counts failed exchanges by cause.
func (c *Client) Failures() map[string]int64 {
	counts := map[string]int64{}
	for i, cause := range failureCauses {
		counts[cause] = c.failures[i].Load()
	}
	return counts
}
