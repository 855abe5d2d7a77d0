package hub

import (
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"hfcache/internal/lru"
)

// quota is one of the Hub's rate limits: it counts each token, and each class
// of route, apart.
type quota struct {
	host       string
	class      string // api, resolvers, pages, or files for a CDN
	credential [sha256.Size]byte
}

func quotaOf(up *upstream, req *http.Request) quota {
	q := quota{host: req.URL.Host, class: "files", credential: sha256.Sum256([]byte(req.Header.Get("Authorization")))}
	if path, own := up.relative(req.URL); own {
		q.class = quotaClass(path)
	}
	return q
}

func quotaClass(path string) string {
	if route, _ := ParseRoute(path); route.Op == OpResolve {
		return "resolvers"
	} else if strings.HasPrefix(path, "/api/") {
		return "api"
	}
	return "pages"
}

// RateLimitSpent is the Hub's RateLimit header for a path whose quota is used up for so many seconds.
func RateLimitSpent(path string, seconds int) string {
	return fmt.Sprintf("%q;r=0;t=%d", quotaClass(path), seconds)
}

// limits remembers which quotas are used up.
type limits struct {
	closedUntil *lru.Map[quota, time.Time]
	remaining   *lru.Map[string, Remaining]
}

// Remaining is how many requests upstream last said were left in a class of routes.
type Remaining struct {
	Class    string
	Requests int64
}

func newLimits() limits {
	return limits{closedUntil: lru.New[quota, time.Time](4096), remaining: lru.New[string, Remaining](8)}
}

// check fails while q's window is closed.
func (l limits) check(q quota) error {
	until, ok := l.closedUntil.Get(q)
	if !ok || !time.Now().Before(until) {
		return nil
	}
	e := Errorf(http.StatusTooManyRequests, "upstream %s is rate-limiting this caller's %s requests for another %.0f s",
		q.host, q.class, math.Ceil(time.Until(until).Seconds()))
	e.RetryAt = until
	return e
}

func (l limits) note(q quota, resp *http.Response) {
	if resp.Header.Get(HeaderResult) != "" {
		return // a cache keeps the Hub's windows itself, and still serves what it has
	}
	left, reset := parseRateLimit(resp.Header)
	if left >= 0 {
		l.remaining.Put(q.class, Remaining{q.class, left}, 1)
	}
	if resp.StatusCode == http.StatusTooManyRequests {
		reset = retryAfter(resp.Header)
	} else if left != 0 {
		return
	}
	l.closedUntil.Put(q, time.Now().Add(reset), 1)
}

// Remaining lists the classes of routes for which upstream has stated a limit.
func (c *Client) Remaining() []Remaining { return c.limits.remaining.Values() }
