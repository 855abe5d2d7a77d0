package jobs

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

func TestEachDownloadCountsOnce(t *testing.T) {
	t.Parallel()
	type way struct {
		file   *hubtest.File
		probed int64 // bytes that are sent twice
		fetch  func(t *testing.T, url string, file *hubtest.File)
	}
	whole := func(t *testing.T, url string, _ *hubtest.File) {
		send(t, http.MethodHead, url)
		get(t, url)
	}
	probing := func(t *testing.T, url string, _ *hubtest.File) {
		get(t, url, span(0, 0)...)
		reportOf(t, url[:strings.Index(url, "/org/")]) // waits for the probe to be counted
		get(t, url)
	}
	for name, way := range map[string]way{
		"small":       {hubtest.Text(`{"layers": 2}`), 0, whole},
		"whole":       {hubtest.Generated(1, 3<<20), 0, whole},
		"probe":       {hubtest.Generated(2, 3<<20), 1, probing},
		"small-probe": {hubtest.Text(`{"layers": 3}`), 1, probing},
		"parallel": {hubtest.Generated(3, 8<<20), 0, func(t *testing.T, url string, file *hubtest.File) {
			var parts sync.WaitGroup
			for off := file.Size() - 2<<20; off >= 0; off -= 2 << 20 {
				parts.Go(func() { get(t, url, span(off, off+2<<20-1)...) })
			}
			parts.Wait()
		}},
		"resume": {hubtest.Generated(4, 5<<20), 0, func(t *testing.T, url string, _ *hubtest.File) {
			get(t, url, span(0, 2<<20-1)...)
			get(t, url, "Range", fmt.Sprintf("bytes=%d-", 2<<20))
		}},
		"xet": {hubtest.Generated(5, 33<<20), 0, func(t *testing.T, url string, file *hubtest.File) { getByXet(t, url, file) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub := hubtest.Start(t)
			path := hub.AddRepo("org/model", hubtest.Files{"file": way.file}).ResolvePath("main", "file")
			const latency = 20 * time.Millisecond
			hub.Inject(hubtest.Match{}, hubtest.Latency(latency))
			cache := harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "1h")
			served := way.file.Size() + way.probed

			way.fetch(t, scope(cache, "cold")+path, way.file)
			cold := reportOf(t, scope(cache, "cold"))
			if cold.UpstreamWaitSeconds < latency.Seconds() {
				t.Errorf("the cold job waited %v s on upstream", cold.UpstreamWaitSeconds)
			}
			equal(t, "cold", untimed(cold.Usage), api.Usage{
				Sources: api.Sources{Upstream: api.Flow{Bytes: hub.FileBytes()}},
				Misses:  1, BytesServed: served, BytesFetched: hub.FileBytes(),
				UpstreamRequests: int64(hub.Count(hubtest.Match{})), UpstreamWaitSeconds: cold.UpstreamWaitSeconds,
			})
			equal(t, "missed files", len(cold.Missed), 1)

			way.fetch(t, scope(cache, "warm")+path, way.file)
			warm := reportOf(t, scope(cache, "warm"))
			equal(t, "warm", warm.Usage, api.Usage{Hits: 1, BytesServed: served, BytesSaved: way.file.Size()})
			equal(t, "missed and used files", [2]int{len(warm.Missed), len(warm.Used)}, [2]int{0, 1})
			equal(t, "hits in the metrics", cache.Metric(`hfcache_downloads_total{result="hit"}`), 1)
			equal(t, "misses in the metrics", cache.Metric(`hfcache_downloads_total{result="miss"}`), 1)
		})
	}
}

func TestBrokenDownloadAndItsResumeAreOneMiss(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	path := hub.AddRepo("org/model", hubtest.Files{"file": hubtest.Generated(1, 6<<20)}).ResolvePath("main", "file")
	endpoint := scope(harness.Serve(t, "--upstream", hub.URL), "flaky")
	gate := hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(3<<20))
	first := open(t, http.MethodGet, endpoint+path)
	must(io.CopyN(io.Discard, first.Body, 1000))
	_ = first.Body.Close()
	resumed := open(t, http.MethodGet, endpoint+path, "Range", "bytes=1000-")
	defer resumed.Body.Close()
	gate.Remove()
	must(io.Copy(io.Discard, resumed.Body))
	report := reportOf(t, endpoint)
	equal(t, "hits, misses, fetched", [3]int64{report.Hits, report.Misses, report.BytesFetched}, [3]int64{0, 1, 6 << 20})
}

func TestReportFormatsKeepNamesAsTextAndOutliveARestart(t *testing.T) {
	t.Parallel()
	const hostile = "a|b <img src=x> [link](y) `c` ##[error] \u202e\u009b31m.txt"
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{hostile: hubtest.Text(strings.Repeat("x", 2000))})
	flags := []string{"--upstream", hub.URL, "--dir", t.TempDir()}
	cache := harness.Serve(t, flags...)
	get(t, scope(cache, "night_1")+repo.ResolvePath("main", hostile))
	site.Idle(t, cache)
	report := func(args ...string) harness.Result {
		return harness.Run(t, append([]string{"report", "--endpoint", cache.URL, "--job", "night_1"}, args...)...)
	}

	text := report().OK(t).Stdout
	contains(t, strings.Join(strings.Fields(text), " "), "job night_1 hits 0 misses 1 served 2.0 KiB fetched 2.0 KiB", "missed org/model/a|b <img")
	lacks(t, text, "\u202e", "\u009b", "##[")
	markdown := report("--markdown").OK(t).Stdout
	contains(t, markdown, "| 0 | 1 | 2.0 KiB | 2.0 KiB |", `| org/model | a\|b &lt;img src=x&gt; \[link\](y) `)
	lacks(t, markdown, "<img", " `c", "\u202e")
	before := report("--json").OK(t).Stdout
	keys := decode[map[string]any](t, []byte(before))
	for _, key := range strings.Fields("job started last_used hits misses bytes_served bytes_fetched upstream_requests upstream_wait_seconds missed used hidden_files truncated") {
		if keys[key] == nil {
			t.Errorf("no %s in %s", key, before)
		}
	}
	equal(t, "the missed file", decode[api.Report](t, []byte(before)).Missed[0].Path, hostile)

	cold := report("--fail-on-miss")
	equal(t, "--fail-on-miss", cold.Code, 1)
	equal(t, "the report with --fail-on-miss", cold.Stdout, text)
	contains(t, cold.Stderr, "1 download was not cached")
	unknown := report("--job", "typo")
	equal(t, "an unknown job", unknown.Code, 1)
	contains(t, unknown.Stderr, `no job "typo"`)
	equal(t, "no job", harness.Run(t, "report", "--endpoint", cache.URL).Code, 2)

	cache.Stop()
	cache = harness.Serve(t, flags...)
	equal(t, "after a restart", runWith(t, []string{"HF_ENDPOINT=" + scope(cache, "night_1")}, "report", "--json").OK(t).Stdout, before)
	status := decode[api.Status](t, get(t, cache.URL+api.StatusPath).body)
	if len(status.Jobs) != 1 || status.Jobs[0].Misses != 1 || len(status.History) == 0 {
		t.Errorf("after a restart the page has the jobs %+v and the history %+v", status.Jobs, status.History)
	}
}

func TestWrittenListWarmsTheSameJob(t *testing.T) {
	t.Parallel()
	const odd = `data/[a]*: "b" #é.txt`
	header := `{"w":{"dtype":"U8","shape":[8],"data_offsets":[0,8]}}`
	safetensors := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	hub := hubtest.Start(t)
	model := hub.AddRepo("org/model", hubtest.Files{
		"config.json": hubtest.Text("{}"), "unused.bin": hubtest.Generated(1, 8<<20), "own-copy.bin": hubtest.Generated(2, 1000),
		"probed.safetensors": hubtest.Generated(3, 8<<20).WithPrefix(safetensors),
	}).Alias("model")
	data := hub.AddRepo("datasets/org/data", hubtest.Files{odd: hubtest.Text("rows")}).Tag("v1", "main")
	data.Commit("main", hubtest.Files{odd: hubtest.Text("other rows")})
	job := func(endpoint string) {
		get(t, endpoint+model.APIPath()+"/revision/main")
		get(t, endpoint+model.ResolvePath(model.Head("main"), "config.json"))
		get(t, endpoint+"/model/resolve/main/config.json")
		get(t, endpoint+model.ResolvePath("main", "probed.safetensors"), span(0, 100_000)...)
		send(t, http.MethodHead, endpoint+model.ResolvePath("main", "own-copy.bin"))
		send(t, http.MethodHead, endpoint+model.ResolvePath("main", "absent.json"))
		get(t, endpoint+data.ResolvePath("v1", odd))
	}
	list := filepath.Join(t.TempDir(), "list.yaml")
	first := scope(harness.Serve(t, "--upstream", hub.URL), "first")
	job(first)
	harness.Run(t, "report", "--endpoint", first, "--write-list", list).OK(t)
	written := string(must(os.ReadFile(list)))
	contains(t, written, `revision: "v1"`, "own-copy.bin")
	lacks(t, written, `revision: "`+model.Head("main"), "unused.bin")

	hub.Reset()
	second := scope(harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "0s"), "second")
	harness.Run(t, "prefetch", "--endpoint", second, "--from", list).OK(t)
	if fetched := hub.FileBytes(); fetched >= 8<<20 {
		t.Errorf("the list fetched %d bytes:\n%s", fetched, written)
	}
	job(second)
	report := decode[api.Report](t, []byte(harness.Run(t, "report", "--endpoint", second, "--json", "--fail-on-miss").OK(t).Stdout))
	equal(t, "hits, misses, fetched", [3]int64{report.Hits, report.Misses, report.BytesFetched}, [3]int64{3, 0, 0})
}

func TestPrivateNamesAreShownOnlyWithAccess(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.AddToken("hf_bob")
	public := hub.AddRepo("org/open", version("open"))
	private := hub.AddRepo("org/secret-repo", hubtest.Files{"secret-done": hubtest.Text("x"), "secret-running": hubtest.Generated(1, 3<<20)})
	private.SetVisibility(hubtest.Private).Grant(token)
	cache := harness.Serve(t, "--upstream", hub.URL)
	endpoint := scope(cache, "mixed")
	get(t, endpoint+public.ResolvePath("main", "config.json"), as(token)...)
	get(t, endpoint+private.ResolvePath("main", "secret-done"), as(token)...)
	site.Idle(t, cache)
	hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(2<<20))
	running := open(t, http.MethodGet, cache.URL+private.ResolvePath("main", "secret-running"), as(token)...)
	defer running.Body.Close()

	// Asking for a repo, and being refused, must not make it visible.
	for _, caller := range [][]string{nil, as("hf_bob")} {
		send(t, http.MethodGet, endpoint+private.ResolvePath("main", "guess"), caller...)
	}
	own := string(get(t, endpoint+api.ReportPath, as("hf_bob")...).body)
	contains(t, own, `"guess"`)
	lacks(t, own, "secret-done", private.Head("main"))
	for _, caller := range [][]string{nil, as("hf_carol")} {
		for _, path := range []string{"/", api.StatusPath, api.ReportPath, "/metrics"} {
			lacks(t, string(get(t, endpoint+path, caller...).body), "secret", private.Head("main"))
		}
		status := decode[api.Status](t, get(t, cache.URL+api.StatusPath, caller...).body)
		equal(t, "repos, hidden repos, downloads", [3]int{len(status.Repos), status.HiddenRepos, len(status.Downloads)}, [3]int{1, 1, 1})
	}
	contains(t, string(get(t, cache.URL+api.StatusPath, as(token)...).body), `"org/secret-repo"`, "org/secret-repo/secret-running")

	list := filepath.Join(t.TempDir(), "list.yaml")
	hidden := harness.Run(t, "report", "--endpoint", endpoint, "--write-list", list).OK(t)
	contains(t, hidden.Stdout, "org/open/config.json", "1 file of private or gated repos not shown")
	contains(t, hidden.Stderr, "is incomplete")
	lacks(t, hidden.Stdout+hidden.Stderr+string(must(os.ReadFile(list))), "secret")
	contains(t, runWith(t, []string{"HF_TOKEN=" + token}, "report", "--endpoint", endpoint).OK(t).Stdout, "org/secret-repo/secret-done")
}
