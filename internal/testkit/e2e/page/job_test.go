//go:build browser

package page

import (
	"fmt"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestAJobsPageSaysWhyItIsWaiting(t *testing.T) {
	hub := hubtest.Start(t)
	model := hub.AddRepo("org/model", hubtest.Files{"weights.bin": hubtest.Generated(1, 3<<20)})
	known := hub.AddRepo("org/silent", hubtest.Files{"README.md": hubtest.Text("public")})
	held := hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(2<<20))
	cache := harness.Serve(t, "--upstream", hub.URL)
	b := newTab(t)

	startDownload(t, cache.URL+"/-/jobs/slow"+model.ResolvePath("main", "weights.bin"), "")
	b.open(cache.URL)
	b.waitText("#jobs", "slow waiting")
	b.follow("#jobs", "slow")
	b.waitText("#waiting", "org/model/weights.bin")
	b.waitText("#waiting", "on upstream · 2 MiB of 3 MiB")
	b.waitText("#waited-note", "summed over requests, in ")
	held.Remove()
	b.waitText("#missed", "Never seen before; from upstream")
	b.waitText("#served", "3 MiB")
	b.want(`document.getElementById("waiting-card").checkVisibility()`, "false")

	download(t, cache.URL+known.ResolvePath("main", "README.md"), "")
	hub.Inject(hubtest.Match{}, hubtest.Silence())
	startDownload(t, cache.URL+"/-/jobs/stuck/org/silent/resolve/dev/config.json", "")
	startDownload(t, cache.URL+"/-/jobs/stuck/org/unseen/resolve/main/config.json", "")
	b.open(cache.URL + "/-/jobs/stuck/")
	b.waitText("#subtitle", "It has been waiting on upstream for ")
	b.waitText("#waiting", "org/silent/config.json")
	b.waitText("#waiting", "no answer yet")
	b.waitText("#waiting", "A repo that is not known to be public")
	b.waitText("#subtitle", "hfcache report --dir")
	b.lacks("Nothing missed")
	b.lacks("unseen")
	b.checkLooks("waiting")
}

func TestAJobsPageListsAllThatHasFailed(t *testing.T) {
	hub := hubtest.Start(t)
	model := hub.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}")})
	cache := harness.Serve(t, "--upstream", hub.URL)
	download(t, cache.URL+model.ResolvePath("main", "config.json"), "")
	hub.Inject(hubtest.Match{}, hubtest.RateLimited(4*time.Minute))
	for i := range 230 {
		attempt(t, fmt.Sprintf("%s/-/jobs/many/org/model/resolve/main/shard-%03d", cache.URL, i), "")
	}
	attempt(t, cache.URL+"/-/jobs/one/org/model/resolve/main/shard-229", "")

	b := newTab(t)
	b.open(cache.URL)
	b.waitText("#failed", "org/model/shard-229 one · 1 request")
	b.waitText("#failed", "org/model/shard-229 many · 1 request")
	b.follow("#failed", "many")
	b.waitText("#job-failed-pages", "1 to 100 of 230")
	b.waitText("#list", `- "shard-000"`)
	const next = "#job-failed-pages button:nth-of-type(3)"
	b.eval(fmt.Sprintf("(e => (e.focus(), e.click()))(document.querySelector(%q))", next))
	b.waitText("#job-failed-pages", "101 to 200 of 230")
	b.eval("document.activeElement.click()")
	b.waitText("#job-failed-pages", "201 to 230 of 230")
	b.waitText("#job-failed", "org/model/shard-000")
	b.checkLooks("failed")
	b.eval("history.back()")
	b.waitText("#job-failed-pages", "101 to 200 of 230")
}

func TestAJobsPageSaysWhyEachFileWasAMiss(t *testing.T) {
	hub := hubtest.Start(t)
	files := hubtest.Files{"a": hubtest.Generated(1, 3<<20), "b": hubtest.Generated(2, 3<<20), "c": hubtest.Generated(3, 3<<20), "config.json": hubtest.Text("old")}
	for i := range 120 {
		files[fmt.Sprint("small-", i)] = hubtest.Text(fmt.Sprint(i))
	}
	model := hub.AddRepo("org/model", files)
	old := model.Head("main")
	cache := harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "0s", "--max-size", "9MiB")
	for _, file := range []string{"a", "b", "c", "config.json"} {
		download(t, cache.URL+model.ResolvePath("main", file), "")
		harness.Eventually(t, "the file to be stored, so that a is the oldest", func() bool {
			return len(must(api.NewClient(cache.URL, "").Status(t.Context(), "")).Downloads) == 0
		})
	}
	model.Commit("main", hubtest.Files{"config.json": hubtest.Text("the new one")})
	job := cache.URL + "/-/jobs/job"
	for _, file := range []string{"config.json", "a"} {
		download(t, job+model.ResolvePath("main", file), "")
	}
	for i := range 120 {
		download(t, job+model.ResolvePath("main", fmt.Sprint("small-", i)), "")
	}

	b := newTab(t)
	b.open(cache.URL)
	b.waitText("#alerts", "The cache is too small")
	b.waitText("#alerts", "MiB would do")
	b.follow("#jobs", "job")
	b.waitText("#missed", "org/model/a 3 MiB Evicted just now, at ")
	b.waitText("#missed", "org/model/config.json 11 B A new commit, changed from "+old[:12])
	b.checkLooks("missed")
	b.open(job + "/?missed=2")
	b.waitText("#missed-pages", "101 to 122 of 122")
	b.waitText("#missed", "org/model/small-9 1 B Never seen before")
}
