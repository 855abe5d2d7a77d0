//go:build browser

package page

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// attempt sends a request that may fail.
func attempt(t *testing.T, url, token string) {
	resp := must(http.DefaultClient.Do(request(t, url, token)))
	_, _ = io.Copy(io.Discard, resp.Body)
	_ = resp.Body.Close()
}

func (b *tab) lacks(text string) {
	b.t.Helper()
	b.want(fmt.Sprintf("document.body.outerHTML.split('<script')[0].includes(%q)", text), "false")
}

func TestOneClickLeadsFromASlowJobToItsCause(t *testing.T) {
	hub := hubtest.Start(t)
	hostile := "<b>" + strings.Repeat("w", 90) + "\u202e.bin"
	model := hub.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}"), "model.safetensors": hubtest.Generated(1, 6<<20), hostile: hubtest.Generated(2, 2<<20)})
	listed := hub.AddRepo("datasets/org/listed", hubtest.Files{"rows.csv": hubtest.Text("1")})
	private := hub.AddRepo("org/secret", hubtest.Files{"secret.txt": hubtest.Text("x")}).SetVisibility(hubtest.Private).Grant(token)
	cache := harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "0s")
	root := front(t, cache, "/tools/hf", nil)
	for range 9 {
		download(t, cache.URL+"/-/jobs/quick"+model.ResolvePath("main", "config.json"), "")
	}
	slow := cache.URL + "/-/jobs/slow"
	download(t, slow+listed.APIPath(), "")
	download(t, slow+private.ResolvePath("main", "secret.txt"), token)
	attempt(t, slow+"/org/secret-typo/resolve/main/config.json", token)
	attempt(t, slow+"/org/model/resolve/typo/config.json", "")
	for _, file := range []string{"config.json", "model.safetensors", hostile} {
		download(t, slow+model.ResolvePath("main", file), "")
	}

	b := newTab(t)
	b.open(root)
	b.waitText("#jobs", "slow 2 failed")
	b.waitText("#failed", "org/model/config.json slow · 1 request")
	b.waitText("#connection", "Requests have failed")
	b.lacks("secret")
	b.checkLooks("failures")
	b.follow("#jobs", "slow")
	b.waitText("#subtitle", "2 requests failed. 3 downloads missed the cache.")
	b.want("location.href", root+"/-/jobs/slow/")
	b.waitText("#rate-note", "1 hit, 3 misses")
	b.waitText("#waited", " s")
	b.waitText("#missed", "org/model/model.safetensors 6 MiB Never seen before; from upstream org/model/<b>www")
	b.waitText("#job-failed", "404 RevisionNotFound")
	b.waitText("#job-failed", "A repo that is not known to be public")
	b.waitText("#used", "datasets/org/listed main "+listed.Head("main")[:7]+" metadata only")
	b.waitText("#list", `- "model.safetensors"`)
	b.want(`fetch(document.getElementById("list-link").href).then(r => r.text()).then(text => text.includes('repo: "org/model"'))`, "true")
	b.want(`document.getElementById("disk").checkVisibility()`, "false")
	b.lacks("secret")
	b.checkLooks("job")

	b.follow("#used", "org/model")
	b.waitText("#commits", "main unknown 3 files")
	download(t, cache.URL+model.APIPath()+"/tree/main", "")
	b.waitText("#commits", "main complete 3 of 3 files")
	b.want("location.href", root+"/?repo=org/model")
	b.open(root + "/-/jobs/unknown")
	b.waitText("#subtitle", "no report of this job")
	b.want(`document.getElementById("figures").checkVisibility()`, "false")
}

func TestAnOutageAFullDiskAndABrokenDownloadLeaveTheirMarks(t *testing.T) {
	hub := hubtest.Start(t)
	model := hub.AddRepo("org/model", hubtest.Files{"weights.bin": hubtest.Generated(1, 2<<20), "corrupt.bin": hubtest.Generated(2, 3<<20)})
	hub.AddRepo("org/later", hubtest.Files{"weights.bin": hubtest.Generated(3, 9<<20)})
	hub.Inject(hubtest.Match{Class: hubtest.CDN, Path: "corrupt.bin"}, hubtest.CorruptAt(2<<20))
	dir := t.TempDir()
	cache := harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "0s", "--dir", dir)
	for range 4 {
		download(t, cache.URL+model.ResolvePath("main", "weights.bin"), "")
	}
	harness.Run(t, "prefetch", "--endpoint", cache.URL, "org/later").OK(t)
	attempt(t, cache.URL+model.ResolvePath("main", "corrupt.bin"), "")
	b := newTab(t)
	b.open(cache.URL)
	b.waitText("#served-note", "6 MiB saved by hits")
	b.waitText("#failed", "org/model/corrupt.bin")
	b.waitText("#failed", "hash")

	hub.Down()
	download(t, cache.URL+"/-/jobs/late"+model.ResolvePath("main", "weights.bin"), "")
	attempt(t, cache.URL+"/org/secret/resolve/main/config.json", token)
	b.waitText("#alerts", "Upstream is down")
	b.waitText("#failed", "A repo that is not known to be public")
	b.lacks("secret")
	b.waitText("#jobs", "late stale")
	b.follow("#jobs", "late")
	b.waitText("#subtitle", "1 answer could not be confirmed by upstream")
	b.waitText("#used", "org/model main "+model.Head("main")[:7]+" stale")

	b.open(harness.Serve(t, "--offline", "--upstream", hub.URL, "--dir", dir, "--min-free", "100%").URL)
	b.waitText("#connection", "The disk is full")
	b.waitText("#alerts", "Raise --max-size, free the volume")
}

func TestAnyRepoOrJobIsFoundByName(t *testing.T) {
	hub := hubtest.Start(t)
	cache := harness.Serve(t, "--upstream", hub.URL)
	for i := range 80 {
		repo := hub.AddRepo(fmt.Sprint("org/m", i), hubtest.Files{"file": hubtest.Text(strings.Repeat("x", 100+i))})
		download(t, fmt.Sprint(cache.URL, "/-/jobs/j", i, repo.ResolvePath("main", "file")), "")
	}
	b := newTab(t)
	b.open(cache.URL)
	b.waitText("#repos-note", "50 of 80 are listed")
	b.waitText("#jobs-note", "50 of 80 are listed")
	b.lacks("org/m0")
	b.search("ORG/M0")
	b.waitText("#subtitle", "1 repo and 0 jobs")
	b.waitText("#repos", "org/m0")
	b.search("j1")
	b.waitText("#subtitle", "0 repos and 11 jobs")
	b.want(`document.querySelector("#jobs a").textContent`, "j1")
	b.checkLooks("search")

	address := b.eval("location.href")
	b.open("about:blank")
	b.open(address)
	b.waitText("#subtitle", "0 repos and 11 jobs")
	b.search("")
	b.waitText("#repos-note", "50 of 80 are listed")
	b.waitText("#readout", "Hit rate 0%")
}

func TestARepoShowsItsCommitsAndWhatHoldsThem(t *testing.T) {
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}"), "weights.bin": hubtest.Generated(1, 2<<20)}).Tag("v1", "main")
	repo.Commit("main", hubtest.Files{"config.json": hubtest.Text("{ }"), "weights.bin": hubtest.Generated(2, 2<<20)})
	private := hub.AddRepo("org/secret", hubtest.Files{"a": hubtest.Text("x")}).SetVisibility(hubtest.Private).Grant(token)
	hub.AddRepo("org/imported", hubtest.Files{"b": hubtest.Text("y")})
	dir, home := t.TempDir(), t.TempDir()
	cache := harness.Serve(t, "--upstream", hub.URL, "--dir", dir)
	download(t, cache.URL+private.ResolvePath("main", "a"), token)
	harness.Run(t, "prefetch", "--endpoint", cache.URL, "--keep", "0s", "--include", "*.json", "org/model@v1").OK(t)
	harness.Run(t, "prefetch", "--endpoint", cache.URL, "--dir", dir, "--hf-home", t.TempDir(), "--keep", "1h", "org/model").OK(t)
	harness.Run(t, "pin", "--dir", dir, "org/model@v1").OK(t)
	harness.Run(t, "prefetch", "--upstream", hub.URL, "--dir", t.TempDir(), "--hf-home", home, "org/imported").OK(t)
	harness.Run(t, "import", "--offline", "--dir", dir, home).OK(t)

	b := newTab(t)
	b.open(cache.URL)
	b.waitText("#repos-note", "Not named: 1 private or gated repo and 1 repo that upstream has not yet said to be public")
	b.follow("#repos", "org/model")
	b.waitText("#commits", repo.Head("v1")[:12]+" v1 partial pinned 1 of 2 files")
	b.waitText("#commits", repo.Head("main")[:12]+" main complete kept for")
	b.waitText("#commits", " 1 linked 2 of 2 files") // a home links the weights and copies the small file
	b.checkLooks("repo")
	for _, name := range []string{"org/secret", "org/absent", "<not a name>"} {
		b.open(cache.URL + "/?repo=" + name)
		b.waitText("#title", name)
		b.waitText("#subtitle", "The cache holds nothing of this repo that anyone may see")
	}
}

func TestARepoShowsThePeersThatHoldIt(t *testing.T) {
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}"), "weights.bin": hubtest.Generated(1, 2<<20)})
	serve := func(peers string) *harness.Server {
		cmd := harness.ServeCommand(t, "--upstream", hub.URL, "--peers", peers)
		cmd.Env = append(cmd.Env, "HFCACHE_SECRET=the secret of this fleet")
		return harness.StartServer(t, cmd)
	}
	stranger := harness.Serve(t, "--upstream", hub.URL) // a member needs some peer to name
	holder := serve(strings.TrimPrefix(stranger.URL, "http://"))
	address := strings.TrimPrefix(holder.URL, "http://")
	cache := serve(address)
	harness.Run(t, "prefetch", "--endpoint", holder.URL, "org/model").OK(t)
	download(t, cache.URL+repo.ResolvePath("main", "config.json"), "")

	b := newTab(t)
	b.open(cache.URL + "/?repo=org/model")
	b.waitText("#commits", "Also on "+address+" (complete)")
	holder.Kill()
	b.waitText("#commits-note", "No answer from "+address)
}

func TestUpstreamIsCheckedWhileSomeoneLooks(t *testing.T) {
	t.Parallel() // it mostly waits
	hub := hubtest.Start(t)
	cache := harness.Serve(t, "--upstream", hub.URL)
	b := newTab(t)
	if asked := hub.Count(hubtest.Match{}); asked != 0 {
		t.Errorf("%d requests before anyone looked", asked)
	}
	b.open(cache.URL)
	b.waitText("#upstreams", "s ago Healthy")
	hub.Down()
	b.waitText("#alerts", "Upstream is down")
	b.want(`document.getElementById("connection").className`, "pill bad")
	b.checkLooks("outage")
	if err := hub.Up(); err != nil {
		t.Fatal(err)
	}
	b.waitText("#connection", "Live")
	b.want(`document.getElementById("alerts").textContent`, "")

	b.open("about:blank")
	time.Sleep(time.Second) // a poll may have been on its way
	hub.Reset()
	time.Sleep(20 * time.Second) // longer than between two checks
	if asked := hub.Count(hubtest.Match{}); asked != 0 {
		t.Errorf("%d requests while nobody looked", asked)
	}
}

func TestDownloadsShowTheirPaceAlsoWhenTheyDoNotFit(t *testing.T) {
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{"fits.bin": hubtest.Generated(1, 8<<20), "huge.bin": hubtest.Generated(2, 256<<20)})
	hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.Throttle(100e3))
	cache := harness.Serve(t, "--upstream", hub.URL, "--max-size", "32MiB")
	b := newTab(t)
	b.open(cache.URL)
	startDownload(t, cache.URL+repo.ResolvePath("main", "huge.bin"), "")
	b.waitText("#downloads", "org/model/huge.bin not cached")
	startDownload(t, cache.URL+repo.ResolvePath("main", "fits.bin"), "")
	b.waitText("#downloads li:nth-child(2)", "left")
	b.waitText("#downloads li:nth-child(2)", "iB/s")
	b.waitText("#alerts", "Files do not fit. A file of 256 MiB passed through uncached")
	b.checkLooks("downloads")
}
