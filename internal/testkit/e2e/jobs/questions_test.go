package jobs

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/job"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// leaveRunning sends a request that goes on until it ends or stop is called.
func leaveRunning(t *testing.T, method, url string) (stop func()) {
	ctx, stop := context.WithCancel(t.Context())
	req := must(http.NewRequestWithContext(ctx, method, url, nil))
	go func() {
		if resp, err := http.DefaultTransport.RoundTrip(req); err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			_ = resp.Body.Close()
		}
	}()
	return stop
}

// awaitReport returns the job's report once it holds. The job may not have begun yet.
func awaitReport(t *testing.T, endpoint, what string, holds func(api.Report) bool) (r api.Report) {
	t.Helper()
	harness.Eventually(t, what, func() bool {
		r = decode[api.Report](t, send(t, http.MethodGet, endpoint+api.ReportPath).body)
		return holds(r)
	})
	return r
}

// inRun is a job's endpoint as `run` gives it, whose key shows the job its own requests.
func inRun(cache *harness.Server, id string) string {
	return cache.URL + api.RunPrefix + job.NewRunKey() + api.JobPrefix + id
}

func TestAReportShowsWhatWaitsOnASilentHub(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/unseen", version("one"))
	hub.Inject(hubtest.Match{}, hubtest.Silence())
	cache := harness.Serve(t, "--upstream", hub.URL)
	job := inRun(cache, "job")
	stops := []func(){
		leaveRunning(t, http.MethodHead, job+repo.ResolvePath("main", "config.json")),
		leaveRunning(t, http.MethodHead, job+repo.ResolvePath("main", "config.json")),
		leaveRunning(t, http.MethodGet, job+repo.APIPath()),
		leaveRunning(t, http.MethodGet, job+"/api/whoami-v2"),
	}
	all := awaitReport(t, job, "four requests in three waits", func(r api.Report) bool {
		return len(r.Waiting) == 3 && r.Waiting[0].Requests+r.Waiting[1].Requests+r.Waiting[2].Requests == 4
	})
	r := awaitReport(t, job, "a second more", func(r api.Report) bool { return len(r.Waiting) == 3 && r.Waiting[2].Seconds > all.Waiting[2].Seconds+1 })
	if clock := r.LastUsed.Sub(r.Started).Seconds(); r.UpstreamWaitSeconds < 3.5 || r.UpstreamWaitSeconds > 4.1*clock+1 {
		t.Errorf("four requests have waited %.1f s in %.1f s", r.UpstreamWaitSeconds, clock)
	}
	text := harness.Run(t, "report", "--endpoint", job).OK(t).Stdout
	contains(t, text, "waiting for org/unseen/config.json: ", "waiting for org/unseen: ", "waiting for /api/whoami-v2: ",
		"s on upstream, no answer yet", "s, summed over requests", "time on the clock")
	equal(t, "waits in the status", decode[api.Status](t, get(t, cache.URL+api.StatusPath).body).Jobs[0].Waiting, 3)
	stranger := string(get(t, scope(cache, "job")+api.ReportPath).body)
	contains(t, stranger, `"source":"upstream"`)
	lacks(t, stranger, "unseen", "config.json", `"token"`)
	for _, stop := range stops {
		stop()
	}
	awaitReport(t, job, "the waits to end with their clients", func(r api.Report) bool { return len(r.Waiting) == 0 })
}

func TestEveryProcessShowsASlowDownloadsProgress(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{"weights": hubtest.Generated(1, 3<<20)})
	held := hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(2<<20))
	dir := t.TempDir()
	first, second := harness.Serve(t, "--upstream", hub.URL, "--dir", dir), harness.Serve(t, "--upstream", hub.URL, "--dir", dir)
	leaveRunning(t, http.MethodGet, scope(first, "job")+repo.ResolvePath("main", "weights"))
	harness.Start(t, harness.Command(t, "prefetch", "--endpoint", scope(first, "warm"), "org/model"))
	for _, job := range []string{scope(first, "job"), scope(second, "job"), scope(first, "warm")} {
		r := awaitReport(t, job, "the progress", func(r api.Report) bool {
			return len(r.Waiting) == 1 && r.Waiting[0].Bytes >= 1<<20 && r.Waiting[0].Seconds > 1
		})
		w, byPrefetch := r.Waiting[0], r.Job == "warm"
		if w.Name() != "org/model/weights" || w.Source != "upstream" || w.Size != 3<<20 || w.Bytes > 2<<20 || w.Prefetch != byPrefetch || r.UpstreamWaitSeconds < 1 != byPrefetch {
			t.Errorf("%s has waited %.1f s: %+v", job, r.UpstreamWaitSeconds, w)
		}
	}
	contains(t, harness.Run(t, "report", "--dir", dir, "--job", "job", "--markdown").OK(t).Stdout, "| org/model/weights | ", " of 3.0 MiB |")
	held.Remove()
	awaitReport(t, scope(second, "job"), "the end", func(r api.Report) bool { return len(r.Waiting) == 0 && r.BytesServed == 3<<20 })
}

func TestEveryFailedFileIsListedUnderItsJob(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	cache := harness.Serve(t, "--upstream", hub.URL)
	outage(hub)
	const files = 600
	many := inRun(cache, "many")
	for i := range files {
		send(t, http.MethodHead, fmt.Sprint(many, "/org/unseen/resolve/main/file-", i))
	}
	for _, job := range []string{"first", "second"} {
		send(t, http.MethodHead, scope(cache, job)+"/org/unseen/resolve/main/shared", as(token)...)
	}
	equal(t, "failures in the JSON", len(reportOf(t, many).Failed), files)
	list := filepath.Join(t.TempDir(), "list.yaml")
	short := harness.Run(t, "report", "--endpoint", many, "--write-list", list).OK(t).Stdout
	contains(t, short, "And 550 more: see `hfcache report --all`")
	equal(t, "files in the list", strings.Count(string(must(os.ReadFile(list))), `      - "file-`), files)
	all := harness.Run(t, "report", "--endpoint", many, "--all").OK(t).Stdout
	equal(t, "failures with --all", strings.Count(all, "failed org/unseen/file-"), files)
	lacks(t, all, "more")

	failed := decode[api.Status](t, get(t, cache.URL+api.StatusPath, as(token)...).body).Failed
	for i, want := range []string{"second org/unseen/shared 1", "first org/unseen/shared 1", "many a repo that is not known to be public 498"} {
		equal(t, "a failure in the overview", fmt.Sprint(failed[i].Job, " ", failed[i].Name(), " ", failed[i].Requests), want)
	}
}

func TestATokenlessJobsFailuresAreNamedInTheDirectory(t *testing.T) {
	t.Parallel()
	hub, dir := hubtest.Start(t), t.TempDir()
	cache := harness.Serve(t, "--upstream", hub.URL, "--dir", dir)
	job := scope(cache, "job")
	outage(hub)
	send(t, http.MethodHead, job+"/org/unseen/resolve/main/config.json")
	remote := harness.Run(t, "report", "--endpoint", job).OK(t).Stdout
	contains(t, remote, "a repo that is not known to be public", "hfcache report --dir")
	lacks(t, remote, "unseen")
	harness.Eventually(t, "the name in the directory's report", func() bool {
		return strings.Contains(harness.Run(t, "report", "--dir", dir, "--job", "job").Stdout, "failed org/unseen/config.json")
	})
}

func TestEachMissHasItsReason(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{
		"a": hubtest.Generated(1, 3<<20), "b": hubtest.Generated(2, 3<<20), "c": hubtest.Generated(3, 3<<20),
		"huge": hubtest.Generated(4, 9<<20), "config.json": hubtest.Text("old"),
	})
	dir, old := t.TempDir(), repo.Head("main")
	flags := []string{"--upstream", hub.URL, "--dir", dir, "--ref-ttl", "0s", "--max-size"}
	cache := harness.Serve(t, append(flags, "8MiB")...)
	use := func(job string, files ...string) string {
		for _, file := range files {
			get(t, scope(cache, job)+repo.ResolvePath("main", file))
			harness.Eventually(t, "the fill to end", func() bool {
				return len(decode[api.Status](t, get(t, cache.URL+api.StatusPath).body).Downloads) == 0
			})
		}
		return harness.Run(t, "report", "--endpoint", scope(cache, job)).OK(t).Stdout
	}
	before := time.Now().Truncate(time.Millisecond)
	contains(t, use("cold", "a", "b", "c", "config.json", "huge"), "org/model/a (3.0 MiB): never seen before; from upstream", "huge (9.0 MiB): it does not fit")
	lacks(t, harness.Run(t, "status", "--endpoint", cache.URL).OK(t).Stdout, "too small")
	contains(t, cache.Stop().Stderr, "level=INFO msg=evicted")
	after := time.Now()

	cache = harness.Serve(t, append(flags, "8MiB")...)
	repo.Commit("main", hubtest.Files{"config.json": hubtest.Text("new"), "added": hubtest.Text("added")})
	contains(t, use("later", "config.json", "added", "a"), "config.json (3 B): a new commit, changed from "+old[:12], "added (5 B): never seen", "a (3.0 MiB): evicted at ")
	if miss := reportOf(t, scope(cache, "later")).Missed[0].Miss; miss.Reason != api.MissEvicted || miss.At.Before(before) || miss.At.After(after) {
		t.Errorf("the miss is %+v", miss)
	}

	status := harness.Run(t, "status", "--endpoint", cache.URL).OK(t).Stdout
	advice := regexp.MustCompile(`The cache is too small.* About (1[01](\.\d)? MiB) would do`).FindStringSubmatch(status)
	if advice == nil {
		t.Fatalf("no size is advised:\n%s", status)
	}
	cache.Stop()
	contains(t, harness.Run(t, "status", "--dir", dir).OK(t).Stdout, advice[0])
	cache = harness.Serve(t, append(flags, strings.ReplaceAll(advice[1], " ", ""))...)
	use("refill", "a", "b", "c")
	lacks(t, use("enough", "a", "b", "c"), "missed")
	lacks(t, harness.Run(t, "status", "--endpoint", cache.URL).OK(t).Stdout, "too small")

	harness.Run(t, "rm", "--dir", dir, "org/model").OK(t)
	contains(t, use("removed", "a"), "a (3.0 MiB): removed at ")
}

func TestReportReadsTheDirectoryAfterARun(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", version("one"))
	dir, list := t.TempDir(), filepath.Join(t.TempDir(), "list.yaml")
	run := harness.Run(t, "run", "--upstream", hub.URL, "--dir", dir, "--job", "job", must(os.Executable()), fetchArgument,
		repo.ResolvePath("main", "config.json"), "/org/typo/resolve/main/config.json").OK(t)
	read := harness.Run(t, "report", "--dir", dir, "--job", "job", "--write-list", list).OK(t).Stdout
	contains(t, read, "missed org/model/config.json", "failed org/typo/config.json")
	contains(t, run.Stderr, read[strings.Index(read, "  failed org"):])
	contains(t, string(must(os.ReadFile(list))), `- "config.json"`, "# Left out, since a prefetch cannot get it either: org/typo/config.json: 401")
	contains(t, harness.Run(t, "report", "--dir", dir, "--job", "other").Stderr, `has no report of the job "other"`, "hfcache status --dir")

	stopped := harness.Serve(t, "--upstream", hub.URL)
	stopped.Stop()
	refused := harness.Run(t, "report", "--endpoint", stopped.URL, "--job", "job")
	equal(t, "exit code", refused.Code, 1)
	contains(t, refused.Stderr, "hfcache report --dir")
	lacks(t, refused.Stderr, "dial tcp", `Get "`)
}

func TestAJobThatAsksForNothingGetsAnEmptyList(t *testing.T) {
	t.Parallel()
	list := filepath.Join(t.TempDir(), "list.yaml")
	harness.Run(t, "run", "--upstream", hubtest.Start(t).URL, "--dir", t.TempDir(), "--write-list", list, "--", "true").OK(t)
	contains(t, string(must(os.ReadFile(list))), "repos: []")
}

func TestAReportNamesAGatedRepoBehindAMirrorToItsTokenAlone(t *testing.T) {
	t.Parallel()
	for name, mirror := range map[string]hubtest.Mirror{"hub": {}, "bare": {Bare: true}, "plain": hubtest.PlainMirror(), "bare-200": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub := hubtest.StartMirror(t, mirror)
			if name == "bare-200" {
				hub.Inject(hubtest.Match{Path: "/auth-check"}, hubtest.Answer(200, "text/plain", "OK"))
			}
			files := version("one")
			files["README.md"] = hubtest.Text("for all")
			repo := hub.AddRepo("org/secret", files).SetVisibility(hubtest.Gated).Grant(token)
			hub.AddToken("hf_bob")
			cache := harness.Serve(t, "--upstream", hub.URL)
			job := scope(cache, "job")
			for _, path := range []string{repo.APIPath(), repo.ResolvePath("main", "README.md"), repo.ResolvePath("main", "weights.bin")} {
				get(t, job+path, as(token)...)
				send(t, http.MethodGet, cache.URL+path, as("hf_bob")...)
				send(t, http.MethodGet, cache.URL+path)
			}
			list := filepath.Join(t.TempDir(), "list.yaml")
			own := runWith(t, []string{"HF_TOKEN=" + token}, "report", "--endpoint", job, "--write-list", list).OK(t)
			contains(t, own.Stdout, "missed org/secret/weights.bin")
			lacks(t, own.Stdout+own.Stderr, "HF_TOKEN")
			contains(t, string(must(os.ReadFile(list))), `repo: "org/secret"`, `- "weights.bin"`)
			for _, other := range []string{"", "hf_bob"} {
				lacks(t, string(get(t, job+api.ReportPath, as(other)...).body)+string(get(t, job+api.ListPath, as(other)...).body), "secret", "weights.bin")
			}
		})
	}
}

func TestAGatedReposReadmeDoesNotOpenAReport(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/secret", hubtest.Files{"README.md": hubtest.Text("for all")}).SetVisibility(hubtest.Gated).Grant(token)
	hub.AddToken("hf_bob")
	cache := harness.Serve(t, "--upstream", hub.URL)
	get(t, scope(cache, "job")+repo.ResolvePath("main", "README.md"), as(token)...)
	for _, other := range []string{"", "hf_bob"} {
		get(t, cache.URL+repo.ResolvePath("main", "README.md"), as(other)...)
		lacks(t, string(get(t, scope(cache, "job")+api.ReportPath, as(other)...).body), "secret")
	}
}

func TestNotLinkedNamesTheRepoToThoseWhoMayReadIt(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	public, private := hub.AddRepo("org/model", version("one")), hub.AddRepo("org/secret", version("two")).SetVisibility(hubtest.Private).Grant(token)
	cache := harness.Serve(t, "--upstream", hub.URL)
	// The cache has no such view.
	linked := cache.URL + api.ViewPrefix + strings.Repeat("A", 26) + api.JobPrefix + "job"
	for _, repo := range []*hubtest.Repo{public, private} {
		equal(t, "status", send(t, http.MethodHead, linked+repo.ResolvePath("main", "weights.bin"), as(token)...).status, http.StatusOK)
	}
	contains(t, runWith(t, []string{"HF_TOKEN=" + token}, "report", "--endpoint", scope(cache, "job")).OK(t).Stdout, "not linked: org/model, org/secret: the cache")
	contains(t, harness.Run(t, "report", "--endpoint", scope(cache, "job")).OK(t).Stdout, "not linked: org/model: the cache")
}

func TestAPlanThatDoesNotFitAdvisesNoCommandOfTheCachesHost(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub.AddRepo("org/model", hubtest.Files{"weights": hubtest.Generated(1, 9<<20)})
	result := harness.Run(t, "prefetch", "--endpoint", harness.Serve(t, "--upstream", hub.URL, "--max-size", "4MiB").URL, "org/model")
	contains(t, result.Stderr, "does not fit", "ask for less", "the cache's operator")
	lacks(t, result.Stderr, "hfcache rm", "hfcache release")
}
