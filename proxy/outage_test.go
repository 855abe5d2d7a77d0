package proxy_test

import (
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
)

// job makes the requests of a client that loads the small model.
func job(c *cache, repo *hubtest.Repo, token string) (responses []response) {
	c.t.Helper()
	api, auth := "/api/models/org/model", as(token)
	responses = append(responses,
		c.get(api, auth...).is(200), c.get(api+"/revision/main", auth...).is(200), c.get(api+"/refs", auth...).is(200),
		c.get(api+"/tree/main?recursive=true&expand=false", auth...).is(200).says("sub/vocab.txt"),
		c.get(api+"/tree/main/additional_chat_templates", auth...).is(404).has("X-Error-Code", "EntryNotFound"),
		c.head("/org/model/resolve/main/tokenizer.model", auth...).is(404).has("X-Error-Code", "EntryNotFound"))
	for path, f := range repo.Files("main") {
		responses = append(responses, c.head(repo.ResolvePath("main", path), auth...).is(200),
			c.get(repo.ResolvePath(repo.Head("main"), path), auth...).holds(f.Bytes()))
	}
	return responses
}

var outages = map[string]func(*hubtest.Hub){
	"refused": (*hubtest.Hub).Down,
	"500":     func(h *hubtest.Hub) { h.Inject(hubtest.Match{}, hubtest.Status(500)) },
	"429":     func(h *hubtest.Hub) { h.Inject(hubtest.Match{}, hubtest.RateLimited(time.Minute)) },
	"silence": func(h *hubtest.Hub) { h.Inject(hubtest.Match{}, hubtest.Silence()) },
}

func TestWhatIsCachedIsServedThroughAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	for name, begin := range outages {
		for _, token := range []string{"", alice} {
			t.Run(name+" "+token, func(t *testing.T) {
				upstream, repo, c := setup(t, shortTTLs, smallModel())
				if token != "" {
					repo.SetVisibility(hubtest.Private).Grant(token)
				}
				job(c, repo, token)
				c.get("/api/models/org/model/revision/nope", as(token)...).is(404)
				c.settle()
				begin(upstream)
				expire()
				for range 2 {
					for _, r := range job(c, repo, token) {
						r.has("X-Hfcache", "stale")
					}
					if !strings.Contains(c.log.String(), "result=stale") {
						t.Error("the log does not say stale")
					}
					c.stop()
					c = start(t, upstream.URL, options{dir: c.dir, refTTL: brief, authTTL: brief})
				}
			})
		}
	}
}

func TestWhatIsNotCachedGetsARetryableStatus(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]int{"refused": 502, "500": 500, "429": 429} {
		t.Run(name, func(t *testing.T) {
			upstream, _, c := setup(t, options{}, smallModel())
			upstream.AddRepo("org/gated", hubtest.Files{"config.json": hubtest.Text("gated")}).SetVisibility(hubtest.Gated).Grant(alice)
			must(c.prefetch("org/gated", alice))
			c.head("/org/model/resolve/main/README.md").is(200)
			outages[name](upstream)
			var asking sync.WaitGroup
			for _, target := range []string{
				"/org/model/resolve/main/README.md", "/org/model/resolve/main/maybe", "/org/new/resolve/main/x",
				"/api/models/org/new", "/org/gated/resolve/main/config.json",
			} {
				asking.Go(func() {
					r := c.get(target).is(want).has("X-Error-Code", "").says("upstream")
					if after, _ := strconv.Atoi(r.Header.Get("Retry-After")); after < 1 {
						t.Errorf("%s: no Retry-After", target)
					}
				})
			}
			asking.Wait()
		})
	}
}

func TestARateLimitStopsOnlyItsTokenAndQuota(t *testing.T) {
	upstream, repo, c := setup(t, options{}, smallModel())
	upstream.AddToken(alice)
	limited := hubtest.Match{Class: hubtest.API, Token: hubtest.Anonymous}
	upstream.Inject(limited, hubtest.RateLimited(time.Minute))
	for range 5 {
		c.get("/api/models/org/model").is(429)
		c.get("/api/whoami-v2").is(429)
	}
	c.get(config).is(200)
	job(c, repo, alice)
	if n := upstream.Count(limited); n != 1 {
		t.Errorf("%d anonymous API requests in one window, want 1", n)
	}
}

func TestOfflineNeverContactsUpstream(t *testing.T) {
	upstream, repo, c := setup(t, options{}, smallModel())
	must(c.prefetch("org/model", ""))
	c.get("/api/models/org/model/refs").is(200)
	upstream.Reset()
	job(c, repo, "")
	offline := start(t, upstream.URL, options{dir: c.dir, offline: true, refTTL: brief, authTTL: brief})
	expire()
	job(offline, repo, "")
	must(offline.prefetch("org/model", ""))
	offline.get("/org/new/resolve/main/x").is(503).says("--offline")
	offline.get("/api/whoami-v2").is(503)
	quiet(t, upstream)
}

func TestAChainKeepsAccessHashesAndStaleness(t *testing.T) {
	files := smallModel()
	files["w.bin"] = hubtest.Generated(2, 17*mib+1)
	upstream, repo, central := setup(t, shortTTLs, files)
	repo.SetVisibility(hubtest.Gated).Grant(alice)
	upstream.AddToken(bob)
	edges := []*cache{start(t, central.URL, shortTTLs), start(t, central.URL, shortTTLs), start(t, central.URL, shortTTLs)}
	var jobs sync.WaitGroup
	for _, edge := range edges[:2] {
		jobs.Go(func() { job(edge, repo, alice) })
	}
	jobs.Wait()
	if got, size := upstream.FileBytes(), files["w.bin"].Size()+files["model.safetensors"].Size(); got > size+100 {
		t.Errorf("the Hub sent %d bytes for a model of %d", got, size)
	}
	edges[0].head(weights, as(alice)...).has("X-Xet-Hash", files["w.bin"].XetHash()).has("X-Linked-Etag", `"`+files["w.bin"].SHA256()+`"`)
	refused(edges[0], repo, bob)
	refused(edges[0], repo, "")

	central.settle()
	upstream.Down()
	time.Sleep(1100 * time.Millisecond) // ages are in whole seconds
	for _, r := range job(edges[2], repo, alice) {
		r.has("X-Hfcache", "stale")
	}
	// The central cache's grace does not start another one further down.
	edges[2].stop()
	start(t, central.URL, options{dir: edges[2].dir, offline: true, authTTL: brief, authGrace: time.Second}).get(shard, as(alice)...).is(503)
}

func TestBadBytesFailADownloadThroughAChain(t *testing.T) {
	f := hubtest.Generated(1, 13*mib)
	upstream, _, central := setup(t, options{}, one(f))
	edge := start(t, central.URL, options{})
	upstream.Inject(cdnTimes(1), hubtest.CorruptAt(100))
	gate := upstream.Inject(cdn, hubtest.HoldAt(12*mib))
	body := edge.open("GET", weights, "").Body
	_, _ = io.CopyN(io.Discard, body, mib)
	gate.Remove()
	if _, err := io.Copy(io.Discard, body); err == nil {
		t.Error("the download succeeded")
	}
	edge.get(weights).holds(f.Bytes())
}

func TestADeadFirstUpstreamFallsBackToTheSecond(t *testing.T) {
	t.Parallel()
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := hubtest.Start(t), hubtest.Start(t)
			repo := second.AddRepo("org/model", smallModel()).SetVisibility(hubtest.Gated).Grant(alice)
			begin(first)
			job(start(t, first.URL, options{fallback: second.URL}), repo, alice)
		})
	}
}

func TestARefusalIsNotTakenToTheSecondUpstream(t *testing.T) {
	t.Parallel()
	first, second := hubtest.Start(t), hubtest.Start(t)
	first.AddRepo("org/model", smallModel()).SetVisibility(hubtest.Gated)
	second.AddRepo("org/model", smallModel())
	start(t, first.URL, options{fallback: second.URL}).get(shard).is(401)
	quiet(t, second)
}

func TestACentralCacheThatDiesMidDownloadIsReplaced(t *testing.T) {
	f := hubtest.Generated(1, 13*mib)
	upstream, _, central := setup(t, options{}, one(f))
	edge := start(t, central.URL, options{fallback: upstream.URL})
	upstream.Inject(cdnTimes(1), hubtest.StallAt(2*mib))
	body := edge.open("GET", weights, "").Body
	readSome(t, body, f.Range(0, mib))
	central.stop()
	readSome(t, body, f.Range(mib, f.Size()))
}

func TestAnonymousTrafficDoesNotHoldUpATokensDownload(t *testing.T) {
	upstream, repo, c := setup(t, options{}, smallModel())
	upstream.AddToken(alice)
	c.get("/api/models/org/model/tree/main").is(200)
	upstream.Inject(hubtest.Match{Class: hubtest.Resolve, Token: hubtest.Anonymous}, hubtest.RateLimited(5*time.Minute))
	c.get(shard).is(429)
	c.get(shard, as(alice)...).holds(repo.Files("main")["model.safetensors"].Bytes())
}

func TestARateLimitedCentralCacheIsStillAskedForWhatItHas(t *testing.T) {
	upstream, _, central := setup(t, options{}, smallModel())
	must(central.prefetch("org/model", ""))
	outages["429"](upstream)
	edge := start(t, central.URL, options{})
	edge.head("/org/cold/resolve/main/config.json").is(429)
	edge.get(config).is(200)
}

func TestPatienceReturnsAfterAnOutage(t *testing.T) {
	upstream, repo, c := setup(t, shortTTLs, smallModel())
	c.get(config).is(200)
	outages["silence"](upstream)
	expire()
	c.get(config).is(200).has("X-Hfcache", "stale")
	upstream.Down()
	upstream.ClearFaults()
	time.Sleep(time.Second)
	if err := upstream.Up(); err != nil {
		t.Fatal(err)
	}
	upstream.Inject(hubtest.Match{Count: 1}, hubtest.Latency(200*time.Millisecond))
	repo.SetVisibility(hubtest.Gated)
	c.get(config).is(401)
}

func TestAGatewaysBareErrorForgetsNothing(t *testing.T) {
	upstream, _, c := setup(t, shortTTLs, smallModel())
	must(c.prefetch("org/model", ""))
	upstream.Inject(hubtest.Match{}, hubtest.Status(403))
	expire()
	c.get(config).is(200).has("X-Hfcache", "stale")
	c.offline(shortTTLs).get(config).is(200)
}
