//go:build browser

package page

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// wantInStatus checks the text of the status command, with white space collapsed, and returns its JSON.
func wantInStatus(t *testing.T, cache *harness.Server, text string, search ...string) (status api.Status) {
	t.Helper()
	args := append([]string{"status", "--endpoint", cache.URL}, search...)
	if got := strings.Join(strings.Fields(harness.Run(t, args...).OK(t).Stdout), " "); !strings.Contains(got, text) {
		t.Errorf("status says %q, want %q in it", got, text)
	}
	if err := json.Unmarshal([]byte(harness.Run(t, append(args, "--json")...).OK(t).Stdout), &status); err != nil {
		t.Fatal(err)
	}
	return status
}

func TestIsTheHubUp(t *testing.T) {
	for name, fault := range map[string]struct {
		match  hubtest.Match
		effect hubtest.Effect
		cause  string
	}{
		"silent Hub":  {hubtest.Match{}, hubtest.Silence(), "it does not answer"},
		"failing CDN": {hubtest.Match{Class: hubtest.CDN}, hubtest.Status(http.StatusServiceUnavailable), "answers 503 Service Unavailable in place of a file"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // it mostly waits
			hub := hubtest.Start(t)
			repo := hub.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}"), "weights.bin": hubtest.Generated(1, 2<<20)})
			cache := harness.Serve(t, "--upstream", hub.URL)
			download(t, cache.URL+repo.ResolvePath("main", "config.json"), "")
			b := newTab(t)
			b.open(cache.URL)
			b.waitText("#upstreams", "Healthy")

			injected, began := hub.Inject(fault.match, fault.effect), time.Now()
			startDownload(t, cache.URL+repo.ResolvePath("main", "weights.bin"), "")
			b.waitText("#alerts", fault.cause)
			t.Logf("the page changed after %s", time.Since(began).Round(time.Second))
			b.waitText("#upstreams", "Down")
			b.keep(strings.ReplaceAll(name, " ", "-"))
			status := wantInStatus(t, cache, hub.URL+" down")
			if up := cache.Metric("hfcache_upstream_up"); up != 0 || status.Upstreams[0].State != "down" {
				t.Errorf("the metric is %v, and the JSON has %+v", up, status.Upstreams)
			}

			injected.Remove()
			began = time.Now()
			b.waitText("#upstreams", "Healthy")
			t.Logf("the page changed back after %s", time.Since(began).Round(time.Second))
			wantInStatus(t, cache, hub.URL+" ok")
			if up := cache.Metric("hfcache_upstream_up"); up != 1 {
				t.Errorf("the metric is %v", up)
			}
		})
	}
}

func TestAHubThatHasNotAnsweredIsNotCalledHealthy(t *testing.T) {
	t.Parallel() // it mostly waits
	hub := hubtest.Start(t)
	hub.Inject(hubtest.Match{}, hubtest.Silence())
	cache := harness.Serve(t, "--upstream", hub.URL)
	b := newTab(t)
	b.open(cache.URL + "/metrics")
	b.waitText("body", "hfcache_build_info")
	b.lacks("hfcache_upstream_up")
	b.open(cache.URL)
	b.waitText("#upstreams", hub.URL)
	b.lacks("Healthy")
	b.waitText("#upstreams", "Down")
}

func TestIsThisModelReady(t *testing.T) {
	hub := hubtest.Start(t)
	repo := hub.AddRepo("openai-community/gpt2", hubtest.Files{"config.json": hubtest.Text("{}"), "weights.bin": hubtest.Generated(1, 2<<20)}).Alias("gpt2")
	cache := harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "0s")
	harness.Run(t, "prefetch", "--endpoint", cache.URL, "--keep", "0s", "gpt2").OK(t)
	b := newTab(t)
	b.open(cache.URL + "/?repo=openai-community/gpt2")
	b.waitText("#subtitle", "Complete at its current commit")

	commit := repo.Commit("main", hubtest.Files{"config.json": hubtest.Text("{ }"), "weights.bin": hubtest.Generated(2, 3<<20)})
	download(t, cache.URL+repo.ResolvePath("main", "config.json"), "")
	b.waitText("#subtitle", "Unknown at its current commit, "+commit[:7])
	download(t, cache.URL+repo.APIPath(), "")
	b.waitText("#subtitle", fmt.Sprintf("Partial at its current commit, %.7s: the cache has 1 of 2 files. Also named gpt2.", commit))
	b.checkLooks("partial")

	b.open(cache.URL + "/?q=gpt2")
	b.waitText("#repos", fmt.Sprintf("openai-community/gpt2 %.7s partial 1 of 2 files · just now · 3 B Also named gpt2. 2 MiB with its other commits.", commit))
	b.waitText("#subtitle", "1 repo and")
	b.checkLooks("renamed")
	status := wantInStatus(t, cache, fmt.Sprintf("openai-community/gpt2 (gpt2) %.12s partial 1/2 3 B 2.0 MiB", commit), "gpt2")
	if row := status.Repos[0]; len(status.Repos) != 1 || row.State != "partial" || row.Bytes != 3 {
		t.Errorf("the JSON has %+v", status.Repos)
	}

	harness.Run(t, "prefetch", "--endpoint", cache.URL, "--keep", "0s", "gpt2").OK(t)
	b.open(cache.URL + "/?repo=gpt2")
	b.waitText("#title", "openai-community/gpt2")
	b.waitText("#subtitle", "Complete at its current commit, "+commit[:7])
}
