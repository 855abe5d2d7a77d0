package hub

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/retry"
)

const (
	// answerTimeout is generous because a mirror may fetch a whole file before it answers.
	answerTimeout = 10 * time.Minute
	// A request that meets silence is sent again after resendAfter, in time for a
	// client that gives up at 10 s, and from then on every resendEvery.
	resendAfter, resendEvery = 4 * time.Second, 15 * time.Second
)

// upstream is one configured Hub, mirror or cache.
type upstream struct {
	base  *url.URL
	login *url.Userinfo // if set, it is sent in place of callers' tokens

	health                 atomic.Pointer[Health]
	downloads              atomic.Pointer[downloadFailure]
	checks, downloadChecks retry.Throttle
	warnings               retry.Throttle

	mu     sync.Mutex // guards these two
	known  capabilities
	saved  time.Time
	saving sync.Mutex // orders the writes of known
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
func (u *upstream) owns(other *url.URL) bool { return sameOrigin(u.base, other) }

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host) }

// relative returns the escaped path of a URL below this upstream's prefix.
func (u *upstream) relative(other *url.URL) (string, bool) {
	path, ok := strings.CutPrefix(other.EscapedPath(), u.base.EscapedPath()+"/")
	return "/" + path, ok && u.owns(other)
}

// authorize gives a request to this upstream its login, or else a caller's token.
func (u *upstream) authorize(req *http.Request, token string) {
	if u.login != nil {
		password, _ := u.login.Password()
		req.SetBasicAuth(u.login.Username(), password)
	} else if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
}

// owner returns the upstream that has a URL's origin, or nil. Of two, it prefers first.
func (c *Client) owner(u *url.URL, first *upstream) *upstream {
	for _, up := range append([]*upstream{first}, c.upstreams...) {
		if up.owns(u) {
			return up
		}
	}
	return nil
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
// Silence may be a dead connection or a slow mirror, so when it has lasted for
// patience the request is sent again, to the next upstream if there is one, while
// the first attempt stays open. The caller closes the answer.
func (c *Client) exchange(ctx context.Context, req request, patience time.Duration) (*answer, error) {
	order := c.inOrder()
	results, heard := make(chan *attempt), make(chan struct{}, 1)
	caller := req.caller
	req.caller.Heard = func() {
		caller.heard()
		select {
		case heard <- struct{}{}:
		default:
		}
	}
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

	silence, limit := time.NewTimer(patience), time.NewTimer(answerTimeout)
	defer silence.Stop()
	defer limit.Stop()
	var outage error
	launch()
	for open > 0 {
		select {
		case at := <-results:
			open--
			if !IsOutage(at.err) && !IsDoubtful(at.err) {
				winner = at
				return at.answer, at.err
			}
			outage = preferredError(outage, at.err)
			if started < len(order) {
				launch()
			}
		case <-heard:
			silence.Reset(patience)
		case <-silence.C:
			last := running[len(running)-1]
			c.silent(last.up)
			if started > len(order) {
				last.cancel()
			}
			patience = max(patience, resendAfter)
			if started >= len(order) {
				// Whatever has cut off one connection may have cut off the idle ones too.
				c.transport.CloseIdleConnections()
				patience = resendEvery
			}
			launch()
			silence.Reset(patience)
		case <-limit.C:
			return nil, Errorf(http.StatusGatewayTimeout, "upstream %s did not answer within %s", order[0].base.Host, answerTimeout)
		}
	}
	return nil, outage
}

// preferredError picks among the failures of two upstreams. A doubtful 404 may be
// the truth, but a doubtful refusal must not hide that the Hub is down.
func preferredError(earlier, later error) error {
	if earlier != nil && (StatusOf(earlier) == http.StatusNotFound || IsDoubtful(later) && StatusOf(later) != http.StatusNotFound) {
		return earlier
	}
	return later
}

// discard reads a short body to its end, so that the connection is reused.
func discard(resp *http.Response) {
	if resp.ContentLength > 0 && resp.ContentLength < maxErrorBody {
		_, _ = io.Copy(io.Discard, resp.Body)
	}
	_ = resp.Body.Close()
}

// UpstreamIDs returns a short name for each upstream, in order. Caches whose upstreams have the
// same names get the same answers. A login is part of the name, since it decides what is shown.
func (c *Client) UpstreamIDs() []string {
	ids := make([]string, len(c.upstreams))
	for i, up := range c.upstreams {
		host := strings.ToLower(up.base.Host)
		host = strings.TrimSuffix(host, map[string]string{"http": ":80", "https": ":443"}[up.base.Scheme])
		sum := sha256.Sum256(fmt.Appendf(nil, "%s://%s@%s%s", up.base.Scheme, up.login.Username(), host, up.base.EscapedPath()))
		ids[i] = fmt.Sprintf("%x", sum[:8])
	}
	return ids
}

// HasLogin reports whether some upstream is asked with a login in place of callers' tokens.
func (c *Client) HasLogin() bool {
	return slices.ContainsFunc(c.upstreams, func(up *upstream) bool { return up.login != nil })
}
