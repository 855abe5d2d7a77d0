package proxy_test

import (
	"bytes"
	"strings"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

// once marks a request as another cache's, which is not retried for seconds in an outage.
func once(token string) []string { return append(as(token), "X-Hfcache-Via", "test") }

var upstreamKinds = map[string]hubtest.Mirror{"Hub": {}, "plain mirror": hubtest.PlainMirror()}

func (r response) failed() {
	r.t.Helper()
	if r.StatusCode < 400 || r.StatusCode == 500 {
		r.t.Errorf("%s: status %d with %.60q, want upstream's error or an outage", r.what, r.StatusCode, r.body)
	}
}

// untilAsked waits for the end of the pause in which an outage answers for upstream.
func (c *cache) untilAsked(target string, headers ...string) {
	c.t.Helper()
	eventually(c.t, "upstream is asked again", func() bool {
		r := c.get(target, headers...)
		return r.StatusCode < 500 && r.Header.Get("X-Hfcache") != "stale"
	})
}

func TestAForeignAnswerGrantsKeepsAndReplacesNothing(t *testing.T) {
	t.Parallel()
	for kind, mirror := range upstreamKinds {
		for name, effect := range hubtest.Foreign() {
			t.Run(kind+", "+name, func(t *testing.T) {
				t.Parallel()
				upstream := hubtest.StartMirror(t, mirror)
				files := hubtest.Files{"config.json": hubtest.Text("{}"), "cold.txt": hubtest.Text("cold")}
				public, cold := upstream.AddRepo("org/model", files), upstream.AddRepo("org/cold", files)
				private := upstream.AddRepo("org/private", one(hubtest.Generated(1, 100))).SetVisibility(hubtest.Private).Grant(alice)
				c := start(t, upstream.URL, shortTTLs)
				must(c.prefetch("org/model", ""))
				must(c.prefetch("org/private", alice))
				c.get(cold.ResolvePath("main", "config.json")).is(200)
				blobs := c.blobs()

				fault := upstream.Inject(hubtest.Match{}, effect)
				expire()
				tree := cold.APIPath() + "/tree/" + cold.Head("main") + "?expand=true"
				for _, revision := range []string{"main", private.Head("main")} {
					for _, token := range []string{"", bob} {
						c.get(private.ResolvePath(revision, "w.bin"), once(token)...).failed()
						c.get(private.APIPath()+"/tree/"+revision, once(token)...).failed()
					}
				}
				c.get(config).holds([]byte("{}")).has("X-Hfcache", "stale")
				c.get(cold.ResolvePath(cold.Head("main"), "config.json")).holds([]byte("{}"))
				for _, target := range []string{cold.ResolvePath(cold.Head("main"), "absent"), cold.ResolvePath("other", "absent"), tree} {
					c.get(target, once("")...).failed()
				}
				if c.blobs() != blobs {
					t.Error("something was stored")
				}
				if !strings.Contains(c.log.String(), "in upstream's place") {
					t.Error("the log does not tell")
				}

				fault.Remove()
				c = c.offline(shortTTLs)
				c.get(public.ResolvePath("main", "cold.txt")).holds([]byte("cold"))
				c.get(private.ResolvePath("main", "w.bin"), as(alice)...).is(200)
				c.get(private.ResolvePath("main", "w.bin")).is(503)
				c.stop()
				c = start(t, upstream.URL, options{dir: c.dir})
				c.get(cold.ResolvePath(cold.Head("main"), "cold.txt")).holds([]byte("cold"))
				c.get(cold.ResolvePath(cold.Head("main"), "absent")).is(404)
				c.get(tree).is(200).says("cold.txt")
			})
		}
	}
}

func TestAForeignAnswerLeadsToTheSecondUpstream(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"page", "403"} {
		first, second := hubtest.Start(t), hubtest.Start(t)
		first.AddRepo("org/model", smallModel())
		repo := second.AddRepo("org/model", smallModel())
		c := start(t, first.URL, options{fallback: second.URL, refTTL: brief, authTTL: brief})
		c.get(config).is(200)
		first.Inject(hubtest.Match{}, hubtest.Foreign()[name])
		repo.Commit("main", hubtest.Files{"config.json": hubtest.Text("new")})
		expire()
		c.get(config).holds([]byte("new"))
		job(c, repo, "")
	}
}

func TestAnErrorThatOneCacheDoubtsIsNoRefusalToTheNext(t *testing.T) {
	upstream, _, central := setup(t, options{}, smallModel())
	address := strings.TrimPrefix(central.URL, "http://")
	edge := start(t, central.URL, shortTTLs)
	edge.get(config).is(200)
	// The central cache starts anew, behind a login that it has never seen through.
	central.stop()
	upstream.Inject(hubtest.Match{}, hubtest.Foreign()["401"])
	start(t, upstream.URL, options{listener: listenOn(t, address)})
	expire()
	edge.untilAsked("/org/other/resolve/main/x", once("")...)
	edge.get(config).is(200).has("X-Hfcache", "stale")
	edge.offline(shortTTLs).get(config).is(200)
}

func TestAReplyThatIsCutShortIsNotKept(t *testing.T) {
	upstream, repo, c := setup(t, options{}, smallModel())
	c.get(config).is(200)
	tree := repo.APIPath() + "/tree/" + repo.Head("main")
	half := hubtest.Answer(200, "application/json", `[{"type":"file","path":"README.md"},{"ty`, "RateLimit", `"api";r=9;t=9`)
	for _, effect := range []hubtest.Effect{hubtest.CutAfter(20), half} {
		fault := upstream.Inject(hubtest.Match{Class: hubtest.API}, effect)
		for _, target := range []string{tree, tree + "?expand=true", repo.APIPath() + "/refs", repo.APIPath()} {
			c.get(target, once("")...).is(502)
		}
		fault.Remove()
	}
	c.stop()
	c = start(t, upstream.URL, options{dir: c.dir})
	for _, target := range []string{tree, tree + "?expand=true", repo.APIPath()} {
		c.get(target).has("X-Hfcache", "miss").says("model.safetensors")
	}
}

func TestARefusalWithOnlyAMessageIsARefusal(t *testing.T) {
	t.Parallel()
	for _, token := range []string{"", alice} {
		upstream := hubtest.Start(t)
		if repo := upstream.AddRepo("org/model", smallModel()); token != "" {
			repo.SetVisibility(hubtest.Private).Grant(token)
		}
		c := start(t, upstream.URL, shortTTLs)
		must(c.prefetch("org/model", token))
		const message = "Access to this resource is disabled."
		match := hubtest.Match{Token: token}
		fault := upstream.Inject(match, hubtest.Status(403, "X-Error-Message", message, "RateLimit", `"api";r=9;t=9`))
		expire()
		c.get("/api/models/org/model/auth-check", as(token)...).is(403).has("X-Error-Message", message)
		fault.Remove()
		outages["429"](upstream)
		expire()
		if r := c.get(config, once(token)...).is(429); bytes.Contains(r.body, []byte("layers")) {
			t.Error("the file was served")
		}
	}
}
