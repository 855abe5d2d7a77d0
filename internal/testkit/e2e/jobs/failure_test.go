package jobs

import (
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// outage makes every request fail at once, since the cache does not wait for so long a limit.
func outage(hub *hubtest.Hub) *hubtest.Fault {
	return hub.Inject(hubtest.Match{}, hubtest.RateLimited(4*time.Minute))
}

func TestFailOnMissFailsForWhatCouldNotBeSupplied(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		path, token string
		down        bool
		named       string // "" if the request is no failure
	}{
		"absent-file":      {path: "/org/model/resolve/main/absent.json"},
		"absent-folder":    {path: "/api/models/org/model/tree/main/absent"},
		"telemetry":        {path: "/api/telemetry/transformers", down: true},
		"file-in-outage":   {"/org/model/resolve/main/config.json", token, true, "failed org/model/config.json (2 requests): 429"},
		"info-in-outage":   {"/api/models/org/model", token, true, "failed org/model (2 requests): 429"},
		"search-in-outage": {"/api/models", "", true, "failed /api/models (2 requests): 429"},
		"absent-repo":      {"/org/typo/resolve/main/config.json", token, false, "failed org/typo/config.json (2 requests): 404 RepoNotFound"},
		"absent-revision":  {"/org/model/resolve/v9/config.json", "", false, "404 RevisionNotFound"},
		"gated":            {"/org/gated/resolve/main/config.json", token, false, "failed org/gated/config.json (2 requests): 403 GatedRepo"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub := hubtest.Start(t)
			hub.AddToken(token)
			hub.AddRepo("org/model", version("one"))
			hub.AddRepo("org/gated", version("two")).SetVisibility(hubtest.Gated)
			cache := harness.Serve(t, "--upstream", hub.URL)
			if c.down {
				outage(hub)
			}
			for range 2 {
				if r := send(t, http.MethodGet, scope(cache, name)+c.path, as(c.token)...); r.status < 400 {
					t.Fatalf("status %d", r.status)
				}
			}
			result := runWith(t, []string{"HF_TOKEN=" + c.token}, "report", "--endpoint", scope(cache, name), "--fail-on-miss")
			if c.named == "" {
				lacks(t, result.OK(t).Stdout, "failed")
				return
			}
			equal(t, "exit code", result.Code, 1)
			contains(t, result.Stdout+result.Stderr, c.named, "2 requests failed")
			equal(t, "the metric", cache.Metric("hfcache_failures_total"), 2)
		})
	}
}

func TestAFailedNameGoesBackOnlyToItsToken(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.AddRepo("org/secret", version("one")).SetVisibility(hubtest.Private).Grant(token)
	endpoint := scope(harness.Serve(t, "--upstream", hub.URL), "down")
	outage(hub)
	send(t, http.MethodGet, endpoint+"/org/secret/resolve/main/config.json", as(token)...)
	send(t, http.MethodGet, endpoint+"/api/collections/org/secret", as(token)...)
	for _, other := range []string{"", "hf_bob"} {
		lacks(t, string(get(t, endpoint+api.ReportPath, as(other)...).body), "secret")
		contains(t, runWith(t, []string{"HF_TOKEN=" + other}, "report", "--endpoint", endpoint, "--markdown").OK(t).Stdout,
			"| a repo that is not known to be public | 429 Too Many Requests | 2 |", "set HF_TOKEN")
	}
	equal(t, "failures for their own token", len(reportOf(t, endpoint, as(token)...).Failed), 2)
}

func TestAskingWithoutATokenShowsNoNameToOthers(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	gated := hub.AddRepo("org/secret-gated", version("one")).SetVisibility(hubtest.Gated).Grant(token)
	private := hub.AddRepo("org/secret-private", version("one")).SetVisibility(hubtest.Private).Grant(token)
	unseen := hub.AddRepo("org/secret-unseen", version("one")).SetVisibility(hubtest.Private)
	cache := harness.Serve(t, "--upstream", hub.URL)
	paths := []string{gated.ResolvePath("main", "weights.bin"), private.ResolvePath("main", "weights.bin"), private.APIPath()}
	for _, path := range paths {
		send(t, http.MethodGet, scope(cache, "job")+path)
	}
	harness.Run(t, "prefetch", "--endpoint", scope(cache, "job"), gated.Name(), private.Name())
	own := harness.Run(t, append([]string{"run", "--endpoint", cache.URL, "--job", "job", must(os.Executable()), fetchArgument}, paths...)...).OK(t)
	contains(t, own.Stderr, "failed org/secret-gated/weights.bin", "failed org/secret-private")
	lock := t.TempDir() + "/lock"
	for range 2 { // the second is locked
		runWith(t, []string{"HF_TOKEN=" + token}, "prefetch", "--endpoint", scope(cache, "job"), "--lock", lock, private.Name()).OK(t)
	}
	outage(hub)
	send(t, http.MethodGet, scope(cache, "job")+unseen.ResolvePath("main", "weights.bin"))

	for _, viewer := range []string{"", "hf_bob"} {
		for _, path := range []string{api.ReportPath, api.ListPath, api.StatusPath, api.StatusPath + "?q=sec", api.ReposPath, "/metrics"} {
			lacks(t, string(get(t, scope(cache, "job")+path, as(viewer)...).body), "org/secret", "weights.bin", `"token"`)
		}
	}
	equal(t, "locks for one who may read the repo", len(reportOf(t, scope(cache, "job"), as(token)...).Locked), 1)
}

func TestABrokenDownloadIsAFailureUnlessTheClientLeft(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{"corrupt": hubtest.Generated(1, 3<<20), "left": hubtest.Generated(2, 24<<20)})
	hub.Inject(hubtest.Match{Class: hubtest.CDN, Path: "corrupt"}, hubtest.CorruptAt(2<<20))
	cache := harness.Serve(t, "--upstream", hub.URL)
	_ = open(t, http.MethodGet, scope(cache, "left")+repo.ResolvePath("main", "left")).Body.Close()
	resp := open(t, http.MethodGet, scope(cache, "broken")+repo.ResolvePath("main", "corrupt"))
	_, _ = io.Copy(io.Discard, resp.Body)
	_ = resp.Body.Close()
	harness.Eventually(t, "both transfers to end", func() bool {
		return cache.Metric(`hfcache_time_to_first_byte_seconds_count{result="miss"}`) == 2
	})
	harness.Eventually(t, "the failure", func() bool { return reportOf(t, scope(cache, "broken")).Failures == 1 })
	failed := reportOf(t, scope(cache, "broken")).Failed[0]
	contains(t, failed.Name()+" "+failed.Cause(), "org/model/corrupt 502", "hash")
	equal(t, "failures of the client that left", reportOf(t, scope(cache, "left")).Failures, 0)
}

func TestAReportNamesStaleCommitsAndReposUsedForMetadata(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	model, listed := hub.AddRepo("org/model", version("one")), hub.AddRepo("org/listed", version("two"))
	cache := harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "0s")
	harness.Run(t, "prefetch", "--endpoint", cache.URL, "org/model").OK(t)
	get(t, scope(cache, "fresh")+listed.APIPath())
	get(t, scope(cache, "fresh")+model.ResolvePath("main", "config.json"))
	fresh := harness.Run(t, "report", "--endpoint", scope(cache, "fresh")).OK(t).Stdout
	contains(t, fresh, "metadata only: org/listed ("+listed.Head("main")[:12])
	lacks(t, fresh, "stale", "only: org/model")

	outage(hub)
	// A prefetch binds the stale commit for the job, whose own requests then need no confirmation.
	harness.Run(t, "prefetch", "--endpoint", scope(cache, "bound"), "org/model").OK(t)
	for _, job := range []string{"direct", "bound"} {
		get(t, scope(cache, job)+model.ResolvePath("main", "config.json"))
		contains(t, harness.Run(t, "report", "--endpoint", scope(cache, job), "--fail-on-miss").OK(t).Stdout, "stale: org/model ("+model.Head("main")[:12])
	}
}

func TestNoPartOfAReportNamesAPrivateRepoToOthers(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/secret", version("one")).SetVisibility(hubtest.Private).Grant(token)
	cache := harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "0s")
	job := scope(cache, "job")
	get(t, cache.URL+repo.ResolvePath("main", "config.json"), as(token)...)
	get(t, cache.URL+repo.APIPath()+"/refs", as(token)...)
	outage(hub)
	get(t, job+repo.ResolvePath("main", "config.json"), as(token)...)
	get(t, job+repo.APIPath()+"/refs", as(token)...)
	if r := reportOf(t, job, as(token)...); len(r.Queries) == 0 || len(r.Stale) == 0 || len(r.Repos) == 0 || len(r.Used) == 0 {
		t.Errorf("its own token gets %+v", r)
	}
	for _, path := range []string{api.ReportPath, api.ListPath, api.StatusPath, api.ReposPath} {
		lacks(t, string(get(t, job+path).body), "secret")
	}
}
