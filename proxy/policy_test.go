package proxy_test

import (
	"strings"
	"testing"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/testkit/hubtest"
)

func patterns(list ...string) hub.Patterns { return must(hub.CompilePatterns(list...)) }

func TestAllowAndDenyHoldOnEveryRouteAndUnderAnyAlias(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]catalog.Policy{"deny": {Deny: patterns("org/model")}, "allow": {Allow: patterns("good/*")}} {
		t.Run(name, func(t *testing.T) {
			upstream, repo, open := setup(t, options{}, smallModel())
			repo.Alias("bare").Alias("good/former")
			upstream.AddRepo("good/one", smallModel()).Alias("one")
			must(open.prefetch("org/model", ""))
			open.get("/bare/resolve/main/config.json").is(200)
			open.stop()
			c := start(t, upstream.URL, options{dir: open.dir, policy: policy})
			for _, id := range []string{"org/model", "ORG/Model", "bare", "good/former", "%6frg/model"} {
				for _, target := range []string{
					"/ID/resolve/main/config.json", "/-/jobs/j/ID/resolve/main/config.json", "/ID/raw/main/config.json", "/ID.git/info/refs", "/ID/info/refs",
					"/api/models/ID", "/api/models/ID/tree/main", "/api/models/ID/commits/main", "/api/models/ID/xet-read-token/main", "/v2/ID/manifests/latest",
					"/api/resolve-cache/models/ID/" + repo.Head("main") + "/config.json",
				} {
					c.get(strings.Replace(target, "ID", id, 1)).is(403).has("X-Error-Code", "RepoNotServed")
				}
				c.do("POST", "/"+id+".git/info/lfs/objects/batch", `{"operation":"download","objects":[]}`).is(403)
			}
			if _, err := c.prefetch("bare", ""); err == nil {
				t.Error("prefetch got round the policy")
			}
			c.get("/good/one/resolve/main/config.json").is(200)
			c.get("/one/resolve/main/config.json").is(200)
			c.get("/good/one/raw/main/nothing").has("X-Hfcache", "pass-through").is(404)
			upstream.AddToken(alice)
			c.get("/api/whoami-v2", as(alice)...).is(200)
		})
	}
}

func TestALentTokenServesOnlyDownloadsOfNamedRepos(t *testing.T) {
	upstream, repo, c := setup(t, options{policy: catalog.Policy{Lend: patterns("org/model", "org/alias"), LendToken: alice}}, smallModel())
	repo.SetVisibility(hubtest.Gated).Grant(alice)
	upstream.AddRepo("org/other", smallModel()).SetVisibility(hubtest.Gated).Grant(alice).Alias("org/alias")
	for _, token := range []string{"", "hf_placeholder"} {
		c.get(shard, as(token)...).is(200)
		must(c.prefetch("org/model", token))
	}
	c.get("/org/other/resolve/main/config.json").is(401)
	c.get("/org/alias/resolve/main/config.json").is(401)
	upstream.Reset()
	c.get("/api/whoami-v2").is(401)
	c.do("POST", "/api/models/org/model/commit/main", "{}").is(401)
	if used := upstream.Requests(hubtest.Match{Token: alice}); len(used) > 0 {
		t.Errorf("the lent token passed through: %v", used)
	}
}

func lending(token string, names ...string) options {
	return options{authTTL: brief, refTTL: brief, policy: catalog.Policy{Lend: patterns(names...), LendToken: token}}
}

func TestNothingIsLentUntilUpstreamHasNamedTheRepo(t *testing.T) {
	upstream, _, c := setup(t, lending(alice, "org/*"), nil)
	upstream.AddRepo("vault/other", smallModel()).SetVisibility(hubtest.Private).Grant(alice).Alias("org/alias")
	upstream.Inject(hubtest.Match{Class: hubtest.API}, hubtest.RateLimited(time.Minute))
	c.get("/org/alias/resolve/main/config.json").is(429)
}

func TestAPatternForModelsLendsNoDataset(t *testing.T) {
	upstream, repo, c := setup(t, lending(alice, "models/*"), smallModel())
	repo.SetVisibility(hubtest.Gated).Grant(alice)
	data := upstream.AddRepo("datasets/org/data", smallModel()).SetVisibility(hubtest.Gated).Grant(alice)
	c.get(config).is(200)
	c.get(data.ResolvePath("main", "config.json")).is(401)
}

func TestPolicyHoldsUpNothingCachedInAnOutage(t *testing.T) {
	o := lending(bob, "org/model") // a token without access
	o.policy.Deny = patterns("x/y")
	upstream, repo, c := setup(t, o, smallModel())
	upstream.AddToken(bob)
	repo.SetVisibility(hubtest.Gated).Grant(alice)
	upstream.AddRepo("org/gated", smallModel()).SetVisibility(hubtest.Gated)
	must(c.prefetch("org/model", alice))
	c.get("/api/models/org/gated").is(200)
	outages["silence"](upstream)
	expire()
	c.get(config, as(alice)...).is(200)
	c.get("/api/models/org/gated").is(200)
}

func TestLendingHoldsThroughAChain(t *testing.T) {
	_, repo, central := setup(t, lending(alice, "org/model"), smallModel())
	repo.SetVisibility(hubtest.Gated).Grant(alice)
	edge := start(t, central.URL, options{})
	tokenFor(edge, repo, "")
	must(edge.prefetch("org/model", ""))
}
