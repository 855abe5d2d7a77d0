package proxy_test

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
)

var resolver = hubtest.Match{Class: hubtest.Resolve}

func span(off, n int64) []string {
	return []string{"Range", fmt.Sprintf("bytes=%d-%d", off, off+n-1)}
}

func TestAFileIsResolvedOnceForEachLifeOfItsURL(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]func(*cache){
		"from a listing": func(c *cache) { c.get("/api/models/org/model/tree/main?recursive=true").is(200) },
		"from a HEAD":    func(c *cache) { c.head(weights).is(200) },
	} {
		t.Run(name, func(t *testing.T) {
			f := hubtest.Generated(1, 40*mib)
			upstream, _, c := setup(t, options{connections: 4}, one(f))
			upstream.AddToken(alice)
			first(c)
			c.get(weights, span(30*mib, 100)...).holds(f.Range(30*mib, 100))
			gate := upstream.Inject(cdn, hubtest.HoldAfter(mib))
			var readers sync.WaitGroup
			for _, token := range []string{"", alice} {
				readers.Go(func() { c.get(weights, as(token)...).holds(f.Bytes()) })
			}
			eventually(t, "four ranges are running", func() bool { return gate.Hits() >= 4 })
			if n := upstream.Count(resolver); n != 1 {
				t.Errorf("%d resolver requests so far, want 1", n)
			}
			upstream.ExpireURLs()
			gate.Remove()
			readers.Wait()
			if requests := upstream.Requests(resolver); len(requests) != 2 {
				t.Errorf("want one more after the URL has expired: %v", requests)
			}
		})
	}
}

func TestAURLForOneRangeIsNotUsedForAnother(t *testing.T) {
	f := hubtest.Generated(1, 24*mib)
	upstream, _, c := setup(t, options{}, one(f))
	// Without HEAD, the file's size is learnt from a range.
	upstream.Inject(hubtest.Match{Class: hubtest.Resolve, Method: "HEAD"}, hubtest.Status(405, "X-Error-Message", "no HEAD"))
	c.get(weights).holds(f.Bytes())
	for _, r := range upstream.Requests(cdn) {
		if r.Status == 403 {
			t.Errorf("the CDN refused %v", r)
		}
	}
	if requests := upstream.Requests(resolver); len(requests) > 3 {
		t.Errorf("resolver requests: %v", requests)
	}
}

func TestACrawlingRangeIsReplaced(t *testing.T) {
	f := hubtest.Generated(1, 24*mib)
	upstream, _, c := setup(t, options{}, one(f))
	crawl := upstream.Inject(hubtest.Match{Class: hubtest.CDN, Skip: 2, Count: 1}, hubtest.Throttle(1024))
	// That range alone would take over an hour.
	if c.get(weights).holds(f.Bytes()); crawl.Hits() != 1 {
		t.Error("the fault was not met")
	}
}

// Whether it keeps them depends on measured speeds: package fill tests that with a clock of its own.
func TestAFileTriesMoreConnections(t *testing.T) {
	f := hubtest.Stated(1, 1024*mib, strings.Repeat("0", 64))
	upstream, _, c := setup(t, options{}, one(f))
	upstream.Inject(cdn, hubtest.Throttle(20_000))
	_ = c.open("GET", weights, "").Body.Close()
	eventually(t, "twice the first 16 ranges are running", func() bool { return upstream.Active() >= 32 })
}

func TestOnlyTheRevokedCallerIsRefused(t *testing.T) {
	const bob = "hf_bob"
	f := hubtest.Generated(1, 12*mib)
	upstream, repo, c := setup(t, options{connections: 1}, one(f))
	repo.SetVisibility(hubtest.Gated).Grant(alice).Grant(bob)
	for _, token := range []string{alice, bob} {
		c.get("/api/models/org/model/tree/main?recursive=true", as(token)...).is(200)
		c.head(weights, as(token)...).is(200)
	}
	gate := upstream.Inject(cdn, hubtest.HoldAt(mib))
	body := c.open("GET", weights, "", as(alice)...).Body
	upstream.ExpireURLs()
	limit := upstream.Inject(hubtest.Match{Class: hubtest.Resolve, Token: alice, Count: 1}, hubtest.RateLimited(6*time.Second))
	repo.Revoke(bob)
	gate.Remove()
	<-limit.Reached()
	if c.get(weights, as(bob)...).succeeded() {
		t.Error("a revoked token got the file")
	}
	readSome(t, body, f.Bytes())
	c.settle()
	upstream.Down()
	c.get(weights, as(alice)...).holds(f.Bytes())
	if c.get(weights, as(bob)...).succeeded() {
		t.Error("the refused token has kept its grant")
	}
}

func TestSmallWorkDoesNotWaitForLargeWork(t *testing.T) {
	shards := hubtest.Files{"tiny": hubtest.Text("hi")}
	for i := range 80 {
		shards[fmt.Sprint("shard", i)] = hubtest.Stated(uint64(i), 8*mib, fmt.Sprintf("%064x", i))
	}
	upstream, _, c := setup(t, options{}, shards)
	other := hubtest.Files{"tiny": hubtest.Text("ho"), "large": hubtest.Generated(100, 9*mib)}
	upstream.AddRepo("org/other", other)
	upstream.AddRepo("org/third", one(hubtest.Text("hu")))
	upstream.Inject(hubtest.Match{Class: hubtest.CDN, Path: "/shard"}, hubtest.Throttle(1000))
	var large sync.WaitGroup
	large.Go(func() { _, _ = c.prefetch("org/model", "") })
	t.Cleanup(large.Wait) // its context ends first
	for i := range 40 {
		_ = c.open("GET", fmt.Sprint("/org/model/resolve/main/shard", 79-i), "").Body.Close()
	}
	eventually(t, "the shared connections are taken", func() bool { return upstream.Active() >= 64+33 })
	// Each shard would take hours.
	c.get("/org/third/resolve/main/w.bin").holds([]byte("hu"))
	must(c.prefetch("org/other", ""))
	eventually(t, "the large prefetch has its small file", func() bool {
		return upstream.Count(hubtest.Match{Path: "/tiny", Method: "GET"}) >= 2 && c.node.Store.Has(blobOf(shards["tiny"]))
	})
}

func TestNothingIsEvictedForAFileThatCannotCome(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*hubtest.Hub, *cache, options) *cache{
		"down": func(h *hubtest.Hub, c *cache, _ options) *cache { h.Down(); return c },
		"limited": func(h *hubtest.Hub, c *cache, _ options) *cache {
			h.Inject(hubtest.Match{}, hubtest.RateLimited(time.Minute))
			return c
		},
		"offline": func(_ *hubtest.Hub, c *cache, o options) *cache { return c.offline(o) },
	} {
		t.Run(name, func(t *testing.T) {
			o, cached := options{maxSize: 8 * mib}, hubtest.Generated(1, 5*mib)
			upstream, _, c := setup(t, o, hubtest.Files{"w.bin": cached, "cold": hubtest.Generated(2, 5*mib)})
			c.get(weights).holds(cached.Bytes())
			c.head("/org/model/resolve/main/cold").is(200)
			c.settle()
			c = fail(upstream, c, o)
			if r := c.get("/org/model/resolve/main/cold"); r.StatusCode < 429 {
				t.Errorf("status %d for a file that cannot be had", r.StatusCode)
			}
			c.settle() // with nobody waiting, the fill does not go on retrying
			c.get(weights).holds(cached.Bytes())
		})
	}
}

func TestASilentConnectionIsNotWaitedFor(t *testing.T) {
	f := hubtest.Generated(1, 100)
	upstream, _, c := setup(t, options{}, one(f))
	upstream.Inject(cdnTimes(1), hubtest.Silence())
	// The headers would go out at 8 s without it, and the client would then see only silence.
	resp := c.open("GET", weights, "")
	if got, _ := io.ReadAll(resp.Body); len(got) != 100 {
		t.Errorf("got %d bytes", len(got))
	}
	if requests := upstream.Requests(cdn); len(requests) != 2 {
		t.Errorf("CDN requests: %v", requests)
	}
}
