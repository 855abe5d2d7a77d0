package hub

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"hfcache/internal/lru"
	"hfcache/internal/stall"
)

const (
	dialTimeout  = 5 * time.Second
	maxRedirects = 10
)

// Config configures a Client.
type Config struct {
	Upstreams []string // tried in order; a user and password in one are sent as Basic auth
	Offline   bool     // fail every request without sending it
	UserAgent string
	// Permit, if set, may refuse the repo that a redirect leads to.
	Permit func(Repo) error
	// Records, if set, keeps what each upstream is known to do.
	Records Records
	Log     *slog.Logger     // optional
	Now     func() time.Time // dates answers; time.Now if nil
	// Dial, if set, makes the connections to upstream.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Caller is on whose behalf a request is sent.
type Caller struct {
	Token     string
	UserAgent string
	Via       string // the HeaderVia that the caller's request came with
	Meter     *Meter // optional
	// Member is set if a peer asks, and Direct if an answer that a peer has kept will not do.
	// Neither question goes to a member of the fleet.
	Member, Direct bool
	// Heard, if set, is called for each response, redirects included, and as a reply's body comes in.
	Heard func()
}

func (c Caller) heard() {
	if c.Heard != nil {
		c.Heard()
	}
}

// Client asks upstream. It is safe for concurrent use.
type Client struct {
	// Total counts the work of all callers.
	Total Meter

	cfg       Config
	log       *slog.Logger
	outage    outage
	bounds    healthBounds
	id        string
	upstreams []*upstream
	transport *http.Transport
	limits    limits
	failures  [len(failureCauses)]atomic.Int64
	locations *lru.Map[locationKey, *locationSlot]

	fleet       Fleet // nil for a lone cache
	wasWritten  func(Repo) bool
	unconfirmed atomic.Int64 // when upstream last failed to better a member's old answer, in Unix nanoseconds
}

// New returns a Client. It sends nothing yet.
func New(cfg Config) (*Client, error) {
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: dialTimeout, KeepAlive: 30 * time.Second}).DialContext
	}
	c := &Client{
		cfg:       cfg,
		log:       cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		id:        rand.Text()[:12],
		limits:    newLimits(),
		bounds:    defaultHealthBounds,
		locations: lru.New[locationKey, *locationSlot](2048),
		// HTTP/1 only: over HTTP/2 parallel ranges would share one connection.
		transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         cfg.Dial,
			TLSHandshakeTimeout: 2 * dialTimeout,
			DisableCompression:  true,
			MaxIdleConnsPerHost: 128,
			IdleConnTimeout:     30 * time.Second,
		},
	}
	for _, raw := range cfg.Upstreams {
		base, err := ParseUpstream(raw)
		if err != nil {
			return nil, err
		}
		up := &upstream{base: base, login: base.User}
		base.User = nil
		up.known = c.storedCapabilities(up)
		c.upstreams = append(c.upstreams, up)
	}
	if len(c.upstreams) == 0 {
		return nil, fmt.Errorf("no upstream is configured")
	}
	return c, nil
}

// ParseUpstream reads the URL of a Hub, a mirror or a cache, which may hold a user and password.
func ParseUpstream(raw string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(raw), "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" || u.Fragment != "" {
		if at := strings.LastIndex(raw, "@"); at >= 0 {
			return nil, fmt.Errorf("%q is not a base URL: write https://user:password@host[:port][/prefix], with %%XX for special characters in the password", "..."+raw[at:])
		}
		return nil, fmt.Errorf("%q is not a base URL: write http://host[:port][/prefix] or https://host[:port][/prefix]", raw)
	}
	return u, nil
}

// ParseBaseURL is ParseUpstream for a URL that must hold no user or password.
func ParseBaseURL(raw string) (*url.URL, error) {
	u, err := ParseUpstream(raw)
	if err == nil && u.User != nil {
		return nil, fmt.Errorf("the URL of %s holds a user name or password: only --upstream may, and callers authenticate with their own HF_TOKEN", u.Host)
	}
	return u, err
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
	// shortcut, if set, is where target led before. A fresh one cannot have expired.
	shortcut      *url.URL
	freshShortcut bool
	// download, if set, is the file whose bytes are asked for, from off.
	download *File
	off      int64
	// isCheck marks a download that is repeated only to see whether it still fails.
	isCheck bool
	// enough, if set, says that a redirect need not be followed.
	enough func(*answer) bool
}

// answer is the last response to a request, with what the hops before it said.
type answer struct {
	*http.Response
	up      *upstream   // nil for a peer's
	hub     http.Header // the first value of each metadata header on any hop
	renamed Repo        // the repo that redirects led to, if any
	body    []byte      // of an API reply, which has been read
	cancel  context.CancelFunc
	// fromMember is set if the answer is a peer's; see lookUp.
	fromMember bool
}

func (a *answer) close() {
	_ = a.Body.Close()
	a.cancel()
}

// read returns the body, up to limit bytes. It gives up when nothing comes for the length of silence.
func (a *answer) read(limit int64, silence time.Duration, caller Caller) ([]byte, error) {
	silent, timer := stall.Start(context.Background(), silence)
	defer timer.Stop()
	defer context.AfterFunc(silent, a.cancel)()
	return io.ReadAll(io.LimitReader(io.TeeReader(timer.Receiving(a.Body), progressWriter(caller.heard)), limit))
}

// progressWriter reports progress: it is called for each write to it.
type progressWriter func()

func (h progressWriter) Write(p []byte) (int, error) {
	h()
	return len(p), nil
}

// follow gets one upstream's own answer to req. Any status from 400 up is an *Error.
func (c *Client) follow(ctx context.Context, up *upstream, req request) (*answer, error) {
	a, err := c.walk(ctx, up, req)
	if err != nil {
		return nil, err
	}
	if err = c.judge(ctx, up, req, a); err != nil {
		c.noteDownloadError(up, req, a, err)
		discard(a.Response)
		a.cancel()
		return nil, err
	}
	return a, nil
}

// walk sends req to one upstream and returns the last response, whatever it is.
// It follows redirects by hand, so that a token goes to configured upstreams alone.
func (c *Client) walk(ctx context.Context, up *upstream, req request) (_ *answer, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			cancel()
		}
	}()
	next := req.shortcut
	if next == nil {
		if next, err = up.url(req.target); err != nil {
			return nil, err
		}
	}
	a := &answer{up: up, hub: http.Header{}, cancel: cancel}
	for range maxRedirects {
		hop, err := http.NewRequestWithContext(ctx, req.method, next.String(), bytes.NewReader(req.body))
		if err != nil {
			return nil, protocolError("upstream %s redirected to a URL that cannot be requested", up.base.Host)
		}
		if req.header != nil {
			hop.Header = req.header.Clone()
		}
		hop.Header.Set("Accept-Encoding", "identity")
		// The credential that came with an LFS object's location is for that host alone.
		if req.shortcut != nil && !sameOrigin(next, req.shortcut) {
			hop.Header.Del("Authorization")
		}
		owner := c.owner(next, up)
		if owner != nil {
			owner.authorize(hop, req.caller.Token)
		}
		if a.Response, err = c.sendHop(cmp.Or(owner, up), hop, req); err != nil {
			return nil, err
		}
		for _, name := range []string{HeaderCommit, HeaderLinkedETag, HeaderLinkedSize, HeaderXetHash} {
			a.hub.Set(name, cmp.Or(a.hub.Get(name), a.Header.Get(name)))
		}
		if a.StatusCode < http.StatusMultipleChoices || a.StatusCode >= http.StatusBadRequest {
			return a, nil
		}
		next, err = c.nextHop(up, a)
		if err == nil && req.enough != nil && req.enough(a) {
			return a, nil
		}
		discard(a.Response)
		if err != nil {
			return nil, err
		}
	}
	return nil, c.foreign(up, a, "one of redirects that lead in a circle")
}

// nextHop returns where a redirect leads.
func (c *Client) nextHop(up *upstream, a *answer) (*url.URL, error) {
	next, err := a.Location()
	if err != nil {
		return nil, c.foreign(up, a, "without a usable Location")
	}
	if path, ok := cmp.Or(c.owner(next, up), up).relative(next); ok {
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
		return nil, &Error{Status: http.StatusServiceUnavailable, Permanent: true,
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
	if err != nil {
		err = networkError(req.URL.Host, err)
	}
	if req.Context().Err() == nil {
		c.observe(up, req, resp, err)
	}
	if err != nil {
		return nil, err
	}
	caller.heard()
	c.limits.note(quota, resp)
	return resp, nil
}
