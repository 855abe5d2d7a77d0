package proxy_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/testkit/hubtest"
)

func answering(body string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
}

func TestARouteThatOnlyLooksLikeARepoPassesThrough(t *testing.T) {
	upstream, _, c := setup(t, options{}, nil)
	const reply = `[{"name":"cpu-basic"}]`
	for _, target := range []string{"/api/spaces/hardware", "/api/spaces/zero-gpu/quota", "/api/models/trending", "/api/widgets/org/name/tree/main"} {
		fault := upstream.Inject(hubtest.Match{Path: target + "/"}, hubtest.Status(404, "X-Error-Message", "Sorry, we can't find the page you are looking for."))
		route := upstream.Inject(hubtest.Match{Path: target}, hubtest.Answer(200, "application/json", reply, "RateLimit", `"api";r=9;t=9`))
		c.get(target).is(200).holds([]byte(reply)).has("X-Hfcache", "pass-through")
		fault.Remove()
		route.Remove()
	}
}

func TestThePolicyHoldsForKindsThatAreNotCached(t *testing.T) {
	upstream, _, c := setup(t, options{policy: catalog.Policy{Allow: patterns("org/*", "buckets/org/*")}}, nil)
	for _, prefix := range []string{"/api/buckets/", "/buckets/", "/api/widgets/"} {
		upstream.Mount(prefix, answering("content"))
	}
	for _, target := range []string{"/api/buckets/OWNER/data/tree", "/api/buckets/OWNER/data", "/api/buckets/OWNER/data/xet-read-token"} {
		c.get(strings.Replace(target, "OWNER", "other", 1)).is(403).has("X-Error-Code", "RepoNotServed")
		c.get(strings.Replace(target, "OWNER", "org", 1)).holds([]byte("content"))
	}
	c.get("/buckets/other/data/resolve/a/b").is(403).has("X-Error-Code", "RepoNotServed")
	c.get("/api/widgets/other/data/tree/main").is(403).has("X-Error-Code", "RepoNotServed")
}

func TestARepoWithSHA256IdsIsAsAnyOther(t *testing.T) {
	t.Parallel()
	upstream := hubtest.Start(t)
	repo := upstream.AddSHA256Repo("org/model", smallModel())
	central := start(t, upstream.URL, options{})
	want := repo.Files("main")["config.json"]
	fault := upstream.Inject(hubtest.Match{Path: "config.json"}, hubtest.CorruptAt(3))
	if central.get(config).succeeded() {
		t.Error("a corrupt file was served")
	}
	fault.Remove()
	edge := start(t, central.URL, options{})
	for _, c := range []*cache{central, edge} {
		c.get(config).holds(want.Bytes()).has("X-Linked-Etag", `"`+want.OID()+`"`)
		must(c.prefetch("org/model", ""))
		c.get(repo.APIPath() + "/refs").is(200)
	}
	job(edge.offline(shortTTLs), repo, "")
	job(central.offline(shortTTLs), repo, "")
}

func TestAnEntryOfAnUnknownTypeSpoilsNoListing(t *testing.T) {
	files := smallModel()
	files["vendor"] = hubtest.OddEntry("submodule")
	_, _, c := setup(t, options{}, files)
	if snapshot := must(c.prefetch("org/model", "")); len(snapshot.Files) != len(smallModel()) {
		t.Errorf("the files are %v", snapshot.Files)
	}
	c = c.offline(shortTTLs)
	c.get("/api/models/org/model/tree/main?recursive=true").is(200).says(`"submodule"`)
	c.get(config).is(200)
}

func TestAPrefetchKeepsWhatKernelsAndLlamaCppAskFirst(t *testing.T) {
	upstream, _, c := setup(t, shortTTLs, hubtest.Files{"m.Q4_K_M.gguf": hubtest.Generated(1, 100)})
	upstream.AddRepo("kernels/makers/attention", hubtest.Files{"build/torch-cuda/__init__.py": hubtest.Text("")})
	const overview = "/api/organizations/makers/overview"
	c.get(overview).is(200).has("X-Hfcache", "pass-through")
	must(c.prefetch("org/model", ""))
	must(c.prefetch("kernels/makers/attention", ""))
	outages["429"](upstream)
	expire()
	c.get(overview, as(alice)...).is(200).says("trustedKernelPublisher").has("X-Hfcache", "stale")
	c.get("/api/kernels/makers/attention/refs").is(200).says("targetCommit")
	c.get("/api/models/org/model/refs").is(200).says("targetCommit")
	c.get("/api/organizations/others/overview").is(429)
}

func TestAPrefetchOfAPublicRepoCostsTwoAPIRequestsAndThenOne(t *testing.T) {
	t.Parallel()
	for kind, mirror := range upstreamKinds {
		for _, token := range []string{"", alice} {
			upstream := hubtest.StartMirror(t, mirror)
			upstream.AddToken(alice)
			repo := upstream.AddRepo("org/model", smallModel())
			c := start(t, upstream.URL, shortTTLs)
			client := api.NewClient(c.URL, token)
			defer client.Close()
			plan := func(when string, want int) {
				t.Helper()
				expire()
				upstream.Reset()
				must(client.Snapshot(t.Context(), api.SnapshotRequest{Repo: model}))
				if asked := upstream.Requests(hubtest.Match{}); len(asked) != want {
					t.Errorf("%s, token %q, %s: %v", kind, token, when, asked)
				}
			}
			plan("new", 2)
			plan("unmoved", 1)
			repo.Commit("main", hubtest.Files{"new.txt": hubtest.Text("new")})
			plan("moved", 2)
		}
	}
}

func TestANameInAnotherCaseIsRedirectedOnlyOnce(t *testing.T) {
	upstream, _, c := setup(t, shortTTLs, smallModel())
	client := api.NewClient(c.URL, "")
	defer client.Close()
	for range 2 {
		must(client.Snapshot(t.Context(), api.SnapshotRequest{Repo: hub.Repo{Kind: hub.Model, ID: "ORG/Model"}}))
		expire()
	}
	if asked := upstream.Requests(hubtest.Match{Path: "ORG/Model"}); len(asked) != 1 {
		t.Errorf("upstream was asked: %v", asked)
	}
}

func TestAPlainMirrorServesAJobAlsoInAnOutage(t *testing.T) {
	t.Parallel()
	upstream := hubtest.StartMirror(t, hubtest.PlainMirror())
	files := smallModel()
	repo := upstream.AddRepo("org/model", files)
	c := start(t, upstream.URL, shortTTLs)
	c.get(repo.APIPath() + "/refs").is(403)
	c.get("/org/none/resolve/main/config.json").is(401)
	for range 2 {
		c.get(repo.APIPath() + "/auth-check").is(200)
		c.get(shard).holds(files["model.safetensors"].Bytes()).has("X-Linked-Etag", `"`+files["model.safetensors"].SHA256()+`"`)
		c.head("/org/model/resolve/main/absent").is(404).has("X-Error-Code", "EntryNotFound")
		c.do("POST", repo.APIPath()+"/paths-info/main", "paths=config.json", "Content-Type", "application/x-www-form-urlencoded").is(200).says("config.json")
		must(c.prefetch("org/model", ""))
		c = c.offline(shortTTLs)
	}
}
