package prefetch_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestBareRepoIsAllItsFilesFetchedOnce(t *testing.T) {
	w := newWorld(t)
	files := model("m")
	files["odd/a b+#%é.txt"], files["empty"] = hubtest.Text("odd"), hubtest.Text("")
	w.hub.AddRepo("org/m", files)
	var total int64
	for _, file := range files {
		total += file.Size()
	}
	if r := w.report(0, "org/m"); !r.OK || len(r.Repos[0].Paths) != len(files) || r.FetchedBytes != total || w.hub.FileBytes() != total {
		t.Errorf("%+v; the Hub sent %d of %d bytes", r, w.hub.FileBytes(), total)
	}
	w.hub.Reset()
	if r := w.report(0, "https://huggingface.co/org/m/tree/main"); r.CachedBytes != total || r.FetchedBytes != 0 || w.hub.FileBytes() != 0 {
		t.Errorf("again: %+v; the Hub sent %d bytes", r, w.hub.FileBytes())
	}
	w.contains(w.prefetch(0, "hf://org/m", "--include", "*.json", "--exclude", "original/").Stdout, "org/m", "1 repo, 3 files")
}

func TestOneBadRepoStopsNoOther(t *testing.T) {
	w := newWorld(t)
	w.hub.AddRepo("org/good", model("good"))
	w.hub.AddRepo("org/corrupt", hubtest.Files{"bad.bin": hubtest.Generated(1, 1000)})
	w.hub.AddRepo("org/gated", model("gated")).SetVisibility(hubtest.Gated).Grant("hf_alice")
	w.hub.Inject(hubtest.Match{Path: "bad.bin"}, hubtest.CorruptAt(5))
	r := w.report(1, "org/typo", "org/gated", "org/good@nope", "org/corrupt", "not an id", "org/good")
	w.contains(strings.Join(r.Errors, "\n"), "org/typo: repo not found", "org/gated: the repo is gated", "org/good@nope: revision not found",
		"org/corrupt: bad.bin is not cached", `"not an id" is not a repo id`)
	var statuses []string
	for _, repo := range r.Repos {
		statuses = append(statuses, repo.Status)
	}
	if got := strings.Join(statuses, " "); got != "failed failed failed cached failed" || r.OK {
		t.Errorf("%s: %+v", got, r)
	}
	w.env = []string{"HF_TOKEN=hf_alice"}
	w.prefetch(0, "org/gated")
}

func TestJobAsksUpstreamNothingAfterPrefetch(t *testing.T) {
	w := newWorld(t)
	full, dummy := w.hub.AddRepo("org/full", model("full")), w.hub.AddRepo("org/dummy", model("dummy"))
	implausible := hubtest.Generated(7, shardSize).WithPrefix([]byte("\xff\xff\xff\xff\xff\xff\xff\x7f"))
	dummy.Commit("main", hubtest.Files{shard2: implausible})
	w.stdin = "- {repo: org/full, load_format: auto}\n- {repo: org/dummy, load_format: dummy}\n"
	w.prefetch(0, "--from", "-")
	if sent := w.weightBytes(); sent >= 3*shardSize {
		t.Errorf("the Hub sent %d bytes of weights: more than two shards and two headers", sent)
	}

	// The job's cache is another process, which knows only what is in the directory.
	endpoint := w.serve("--ref-ttl", "1h", "--auth-ttl", "1h")
	job := func(endpoint string) {
		for repo, loaded := range map[*hubtest.Repo]string{full: allLoaded, dummy: smallFiles} {
			api, files := endpoint+repo.APIPath(), repo.Files("main")
			w.request(http.MethodGet, api, "", http.StatusOK)
			for _, revision := range []string{"main", repo.Head("main")} {
				for _, route := range []string{"/revision/%s", "/tree/%s", "/tree/%s?recursive=true&expand=false", "/tree/%s/original"} {
					w.request(http.MethodGet, api+fmt.Sprintf(route, revision), "", http.StatusOK)
				}
				w.request(http.MethodGet, api+"/tree/"+revision+"/additional_chat_templates", "", http.StatusNotFound)
				w.request(http.MethodHead, endpoint+repo.ResolvePath(revision, "added_tokens.json"), "", http.StatusNotFound)
				for name := range files {
					w.request(http.MethodHead, endpoint+repo.ResolvePath(revision, name), "", http.StatusOK)
				}
			}
			for name := range strings.FieldsSeq(loaded) {
				if _, body := w.request(http.MethodGet, endpoint+repo.ResolvePath("main", name), "", http.StatusOK); body != string(files[name].Bytes()) {
					t.Errorf("%s of %s differs", name, repo.ID())
				}
			}
			for _, name := range []string{shard1, shard2} {
				if _, body := w.request(http.MethodGet, endpoint+repo.ResolvePath("main", name), "0-100000", http.StatusPartialContent); body != string(files[name].Range(0, 100001)) {
					t.Errorf("the header of %s of %s differs", name, repo.ID())
				}
			}
		}
	}
	w.hub.Reset()
	job(endpoint)
	if asked := w.hub.Requests(hubtest.Match{}); len(asked) > 0 {
		t.Errorf("the job caused %v", asked)
	}
	w.hub.Down()
	job(w.serve("--ref-ttl", "1ms", "--auth-ttl", "1ms"))
}

func TestEndpointDoesTheFetching(t *testing.T) {
	w := newWorld(t)
	w.hub.AddRepo("org/m", model("m"))
	home := t.TempDir()
	w.env, w.target = []string{"HF_ENDPOINT=" + w.serve(), "HF_HOME=" + home}, nil
	w.prefetch(0, "org/m")
	if left, err := os.ReadDir(home); err != nil || len(left) > 0 || w.weightBytes() < 2*shardSize {
		t.Errorf("the command wrote %v (%v), and the Hub sent %d bytes", left, err, w.weightBytes())
	}

	w.env = []string{"HF_ENDPOINT=" + w.hub.URL}
	w.prefetch(0, "org/m", "--include", "config.json", "--min-free", "0") // a plain mirror serves as upstream
	w.hub.Down()
	w.contains(w.prefetch(1, "org/m").Stderr, w.hub.URL)
}

func TestRateLimitIsWaitedOut(t *testing.T) {
	w := newWorld(t)
	w.hub.AddRepo("org/m", hubtest.Files{"a": hubtest.Text("a")})
	w.hub.Inject(hubtest.Match{Count: 1}, hubtest.RateLimited(9*time.Second)) // longer than the cache waits itself
	w.contains(w.prefetch(0, "org/m").Stderr, "rate limit is reached, waiting")
}

func TestPlanThatCannotFitIsRefused(t *testing.T) {
	w := newWorld(t)
	w.hub.AddRepo("org/a", model("a"))
	w.hub.AddRepo("org/b", model("b"))
	for _, dryRun := range []string{"--dry-run=true", "--dry-run=false"} {
		w.contains(w.prefetch(1, "org/a", "org/b", "--max-size", "6MB", dryRun).Stderr, "does not fit", "needs 8.")
	}
	if w.hub.FileBytes() > 0 {
		t.Errorf("the Hub sent %d bytes", w.hub.FileBytes())
	}
}

func TestDryRunOnAnyMachineOnlyWarnsOfRoom(t *testing.T) {
	w := newWorld(t)
	w.hub.AddRepo("org/huge", hubtest.Files{"w.bin": hubtest.Stated(1, 1<<50, strings.Repeat("a", 64))})
	w.prefetch(1, "org/huge", "--dry-run")
	w.target = []string{"--upstream", w.hub.URL}
	w.contains(w.prefetch(0, "org/huge", "--dry-run").Stderr, "warning: the plan would not fit on this machine")
	w.prefetch(1, "org/huge")
}

func TestInterruptIsAFailure(t *testing.T) {
	w := newWorld(t)
	w.hub.AddRepo("org/m", model("m"))
	gate := w.hub.Inject(hubtest.Match{Path: shard1}, hubtest.HoldAt(1000))
	process := harness.Start(t, harness.Command(t, append([]string{"prefetch", "org/m", "--lock", w.dir + "/lock"}, w.target...)...))
	harness.Eventually(t, "the shard has started", func() bool { return gate.Hits() > 0 })
	if result := process.Stop(); result.Code != 1 || !strings.Contains(result.Stderr, "interrupted") || w.exists("lock") {
		t.Errorf("%s", result)
	}
	gate.Remove()
	w.prefetch(0, "org/m")
}

func TestWrongCalls(t *testing.T) {
	w := newWorld(t)
	for _, args := range []string{
		"", "a/b/c", "a/b --update", "a/b --json --markdown", "a/b --models a/b", "--matrix m",
		"--from - --from -", "--benchmark-configs-dir . --include x",
	} {
		w.prefetch(2, strings.Fields(args)...)
	}
	if result := w.run("matrix"); result.Code != 2 {
		t.Errorf("%s", result)
	}
}
