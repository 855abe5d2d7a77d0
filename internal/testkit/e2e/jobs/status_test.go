package jobs

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestStatusGivesThePagesAnswers(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	model := hub.AddRepo("org/model", hubtest.Files{"weights.bin": hubtest.Generated(1, 2<<20), "slow.bin": hubtest.Generated(2, 3<<20)})
	hub.AddRepo("org/later", hubtest.Files{"weights.bin": hubtest.Generated(3, 9<<20)})
	private := hub.AddRepo("org/secret", version("one")).SetVisibility(hubtest.Private).Grant(token)
	cache := harness.Serve(t, "--upstream", hub.URL)
	for range 4 {
		get(t, scope(cache, "nightly")+model.ResolvePath("main", "weights.bin"))
	}
	get(t, cache.URL+model.APIPath()+"/tree/main")
	get(t, cache.URL+private.ResolvePath("main", "config.json"), as(token)...)
	harness.Run(t, "prefetch", "--endpoint", cache.URL, "org/later").OK(t)
	equal(t, "a prefetch of no repo", harness.Run(t, "prefetch", "--endpoint", cache.URL, "org/typo").Code, 1)
	site.Idle(t, cache)
	hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.Throttle(100e3)) // a standstill would count as down
	defer open(t, http.MethodGet, cache.URL+model.ResolvePath("main", "slow.bin")).Body.Close()

	text := words(harness.Run(t, "status", "--endpoint", cache.URL).OK(t).Stdout)
	contains(t, text, "hits 3 misses 3", "saved by hits 6.0 MiB", hub.URL+" ok,", "! Requests have failed", "known to be public - 1",
		"org/model/slow.bin", "B/s", "org/model "+model.Head("main")[:12]+" partial", "Not named: 1 private or gated repo", "nightly 3 1 0")
	lacks(t, text, "secret")
	found := decode[api.Status](t, []byte(runWith(t, []string{"HF_TOKEN=" + token, "HF_ENDPOINT=" + cache.URL}, "status", "--json", "SECRET").OK(t).Stdout))
	equal(t, "repos and jobs found", [2]int{found.ReposFound, found.JobsFound}, [2]int{1, 0})

	refused := runWith(t, []string{"HF_TOKEN=" + token}, "status", "--endpoint", hub.URL)
	equal(t, "the status of what is no cache", refused.Code, 1)
	contains(t, refused.Stderr, "not an hfcache")
}

func TestALookChecksUpstreamOnceAndShowsWhatIsWrong(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.Inject(hubtest.Match{}, hubtest.Status(http.StatusServiceUnavailable))
	cache := harness.Serve(t, "--upstream", hub.URL, "--min-free", "100%")
	equal(t, "requests before a look", hub.Count(hubtest.Match{}), 0)
	var status api.Status
	harness.Eventually(t, "the check", func() bool {
		status = decode[api.Status](t, get(t, cache.URL+api.StatusPath).body)
		return !status.Upstreams[0].At.IsZero()
	})
	if len(status.Alerts) != 2 || !status.Alerts[0].Severe || !strings.Contains(status.Alerts[0].Text, "503") || status.Alerts[1].Title != "The disk is full" {
		t.Errorf("the alerts are %+v", status.Alerts)
	}
	get(t, cache.URL+api.StatusPath)
	equal(t, "requests after two looks", hub.Count(hubtest.Match{}), 1)
}

func TestLsAsksARunningCache(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.AddRepo("org/model", version("one"))
	private := hub.AddRepo("org/secret", version("two")).SetVisibility(hubtest.Private).Grant(token)
	dir := t.TempDir()
	cache := harness.Serve(t, "--upstream", hub.URL, "--dir", dir, "--max-size", "64MiB")
	harness.Run(t, "prefetch", "--endpoint", cache.URL, "org/model").OK(t)
	get(t, cache.URL+private.ResolvePath("main", "config.json"), as(token)...)
	site.Idle(t, cache)
	listing := func(env []string, args ...string) api.Listing {
		return decode[api.Listing](t, []byte(runWith(t, env, append([]string{"ls", "--json"}, args...)...).OK(t).Stdout))
	}

	local, remote := listing(nil, "--dir", dir), listing([]string{"HF_TOKEN=" + token}, "--endpoint", cache.URL)
	if len(local.Commits) != 2 || len(remote.Commits) != 2 || local.Commits[0].Commit != remote.Commits[0].Commit || !remote.Commits[0].Complete {
		t.Errorf("the directory has %+v, the server %+v", local, remote)
	}
	if local.CapacityBytes != remote.CapacityBytes || local.CapacityBytes > 64<<20 {
		t.Errorf("ls has a capacity of %d, the server of %d", local.CapacityBytes, remote.CapacityBytes)
	}
	equal(t, "commits of one name", len(listing(nil, "--endpoint", cache.URL, "org/model@main", "org/model").Commits), 1)
	anonymous := harness.Run(t, "ls", "--endpoint", cache.URL).OK(t).Stdout
	contains(t, anonymous, "org/model", "Not named: 1 repo")
	lacks(t, anonymous, "secret")
	secret, absent := harness.Run(t, "ls", "--endpoint", cache.URL, "org/secret"), harness.Run(t, "ls", "--endpoint", cache.URL, "org/absent")
	equal(t, "a private repo beside an absent one", strings.ReplaceAll(secret.Stdout+secret.Stderr, "secret", "absent"), absent.Stdout+absent.Stderr)
	equal(t, "the exit code for an absent repo", absent.Code, 1)

	home := filepath.Join(t.TempDir(), "home")
	env := []string{"HF_HOME=" + home, "HF_ENDPOINT=" + scope(cache, "job")}
	equal(t, "commits with only HF_ENDPOINT", len(listing(env).Commits), 1)
	equal(t, "commits with a mirror as HF_ENDPOINT", len(listing([]string{env[0], "HF_ENDPOINT=" + hub.URL}).Commits), 0)
	equal(t, "commits of --dir beside HFCACHE_ENDPOINT", len(listing([]string{"HFCACHE_ENDPOINT=" + cache.URL}, "--dir", dir).Commits), 2)
	for _, args := range [][]string{{"ls"}, {"verify"}, {"gc"}, {"gc", "--dry-run"}} {
		contains(t, runWith(t, env[:1], args...).OK(t).Stderr, "warning: there is no cache at "+home)
	}
	for _, args := range [][]string{{"verify"}, {"rm", "org/model"}, {"pin", "org/model"}} {
		result := runWith(t, env, args...)
		equal(t, args[0], result.Code, 1)
		contains(t, result.Stderr, "there is no cache at "+home)
	}
	if _, err := os.Stat(home); err == nil {
		t.Error("a command that only reads has made a directory")
	}
	empty := t.TempDir()
	harness.Run(t, "ls", "--dir", empty).OK(t)
	equal(t, "files that ls has made in an empty directory", len(must(os.ReadDir(empty))), 0)
}
