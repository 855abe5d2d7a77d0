package hub

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"hfcache/internal/lru"
)

const (
	dialTimeout  = 5 * time.Second
	maxRedirects = 10
)

// Config configures a Client.
type Config struct {
	Upstreams []string // tried in order
	Offline   bool     // fail every request without sending it
	UserAgent string
	// Permit, if set, may refuse the repo that a redirect leads to.
	Permit func(Repo) error
}

// Caller is on whose behalf a request is sent.
type Caller struct {
	Token     string
	UserAgent string
	Via       string // the HeaderVia that the caller's request came with
	Meter     *Meter // optional
}

// Meter counts work done upstream.
type Meter struct {
	Requests atomic.Int64
	Bytes    atomic.Int64 // of files
}

// Client asks upstream. It is safe for concurrent use.
type Client struct {
	// Total counts the work of all callers.
	Total Meter

	cfg       Config
	id        string
	upstreams []*upstream
	transport *http.Transport
	limits    limits
	failures  [len(failureCauses)]atomic.Int64
	locations *lru.Map[locationKey, location]
}

// New returns a Client. It sends nothing yet.
func New(cfg Config) (*Client, error) {
	c := &Client{
		cfg:       cfg,
		id:        rand.Text()[:12],
		limits:    newLimits(),
		locations: lru.New[locationKey, location](1024),
		// HTTP/1 only: over HTTP/2 parallel ranges would share one connection.
		transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: dialTimeout, KeepAlive: 30 * time.Second}).DialContext,
			TLSHandshakeTimeout: 2 * dialTimeout,
			DisableCompression:  true,
			MaxIdleConnsPerHost: 128,
			IdleConnTimeout:     30 * time.Second,
		},
	}
	for _, raw := range cfg.Upstreams {
		base, err := ParseBaseURL(raw)
		if err != nil {
			return nil, err
		}
		c.upstreams = append(c.upstreams, &upstream{base: base})
	}
	if len(c.upstreams) == 0 {
		return nil, fmt.Errorf("no upstream is configured")
	}
	return c, nil
}

// ParseBaseURL reads the URL of a Hub, a mirror or a cache.
func ParseBaseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(raw), "/"))
	if err == nil && u.User != nil {
		return nil, fmt.Errorf("the URL of %s holds a user name or password: callers authenticate with their own HF_TOKEN", u.Host)
	}
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, fmt.Errorf("%q is not a base URL: write http://host[:port][/prefix] or https://host[:port][/prefix]", raw)
	}
	return u, nil
}

// Close drops idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Offline reports whether the client never contacts upstream.
func (c *Client) Offline() bool { return c.cfg.Offline }

// Looped reports whether a request with this HeaderVia was sent by c itself.
func (c *Client) Looped(via string) bool { return via != "" && strings.Contains(via, c.id) }

// request is one question to upstream, whichever upstream and however many hops it takes.
type request struct {
	caller Caller
	method string
	target string // escaped path and query, below the upstream's prefix
	header http.Header
	body   []byte
	// shortcut, if set, is where target led before.
	shortcut *url.URL
	// enough, if set, says that a redirect need not be followed.
	enough func(*answer) bool
}

// answer is the last response to a request, with what the hops before it said.
type answer struct {
	*http.Response
	hub     http.Header // the first value of each metadata header on any hop
	renamed Repo        // the repo that redirects led to, if any
	cancel  context.CancelFunc
}

func (a *answer) close() {
	_ = a.Body.Close()
	a.cancel()
}

// follow sends req to one upstream and follows redirects by hand, so that the
// token stays with that upstream. Any status from 400 up is an *Error.
func (c *Client) follow(ctx context.Context, up *upstream, req request) (*answer, error) {
	next := req.shortcut
	if next == nil {
		var err error
		if next, err = up.url(req.target); err != nil {
			return nil, err
		}
	}
	a := &answer{hub: http.Header{}}
	for range maxRedirects {
		hop, err := http.NewRequestWithContext(ctx, req.method, next.String(), bytes.NewReader(req.body))
		if err != nil {
			return nil, protocolError("upstream %s redirected to a URL that cannot be requested", up.base.Host)
		}
		if req.header != nil {
			hop.Header = req.header.Clone()
		}
		hop.Header.Set("Accept-Encoding", "identity")
		if req.caller.Token != "" && up.owns(next) {
			hop.Header.Set("Authorization", "Bearer "+req.caller.Token)
		}
		if a.Response, err = c.send(up, hop, req.caller); err != nil {
			return nil, err
		}
		for _, name := range []string{HeaderCommit, HeaderLinkedETag, HeaderLinkedSize, HeaderXetHash} {
			a.hub.Set(name, cmp.Or(a.hub.Get(name), a.Header.Get(name)))
		}
		if a.StatusCode < http.StatusMultipleChoices {
			return a, nil
		}
		if next, err = c.nextHop(up, a); err == nil && req.enough != nil && req.enough(a) {
			return a, nil
		}
		_ = discard(a.Response)
		if err != nil {
			return nil, err
		}
	}
	return nil, protocolError("upstream %s redirects in a circle", up.base.Host)
}

// nextHop returns where a redirect leads, or the error that a response stands for.
func (c *Client) nextHop(up *upstream, a *answer) (*url.URL, error) {
	if a.StatusCode >= http.StatusBadRequest {
		failure := responseError(a.Response)
		failure.Origin = a.origin()
		// A CDN that turns down a signed URL says nothing about the caller.
		if a.hub.Get(HeaderCommit) != "" && !up.owns(a.Request.URL) && !IsOutage(failure) {
			return nil, Errorf(http.StatusBadGateway, "upstream's file host answered %d", failure.Status)
		}
		return nil, failure
	}
	next, err := a.Location()
	if err != nil {
		return nil, protocolError("upstream %s answered %d without a usable Location", up.base.Host, a.StatusCode)
	}
	if path, ok := up.relative(next); ok {
		if route, err := ParseRoute(path); err == nil && route.Op != OpOther {
			a.renamed = route.Repo
			if c.cfg.Permit != nil {
				return next, c.cfg.Permit(route.Repo)
			}
		}
	}
	return next, nil
}

// send is the one place where a request leaves the process.
func (c *Client) send(up *upstream, req *http.Request, caller Caller) (*http.Response, error) {
	if c.cfg.Offline {
		return nil, &Error{Status: http.StatusServiceUnavailable, Hopeless: true,
			Message: "this is not cached, and hfcache runs with --offline: prefetch it first, or start hfcache without that flag"}
	}
	quota := quotaOf(up, req)
	if err := c.limits.check(quota); err != nil {
		return nil, err
	}
	if req.Header.Get("User-Agent") == "" {
		req.Header.Set("User-Agent", strings.TrimSpace(caller.UserAgent+" "+c.cfg.UserAgent))
	}
	req.Header.Set(HeaderVia, strings.TrimSpace(caller.Via+" "+c.id))
	c.Total.Requests.Add(1)
	if caller.Meter != nil {
		caller.Meter.Requests.Add(1)
	}
	resp, err := c.transport.RoundTrip(req)
	if req.Context().Err() == nil {
		c.observe(up, req, resp)
	}
	if err != nil {
		return nil, networkError(req.URL.Host, err)
	}
	c.limits.note(quota, resp)
	return resp, nil
}
