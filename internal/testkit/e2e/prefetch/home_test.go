package prefetch_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

// offline reads a file as a client with HF_HUB_OFFLINE=1 does.
func (w *world) offline(folder, name string) string {
	w.Helper()
	repo := "home/hub/" + folder
	return w.read(repo + "/snapshots/" + w.read(repo+"/refs/main") + "/" + name)
}

func TestHomeSharesTheCachesBytes(t *testing.T) {
	w := newWorld(t)
	files := model("m")
	repo := w.hub.AddRepo("org/Model", files)
	w.write("home/flashinfer/kernel", "theirs")
	w.prefetch(0, "org/Model", "ORG/model", "--load-format", "auto", "--hf-home", "home")
	for _, folder := range []string{"models--org--Model", "models--ORG--model"} {
		for name := range strings.FieldsSeq(allLoaded) {
			if w.offline(folder, name) != string(files[name].Bytes()) {
				t.Errorf("%s/%s differs", folder, name)
			}
		}
	}
	if w.read("home/flashinfer/kernel") != "theirs" || w.weightBytes() != 2*shardSize {
		t.Errorf("the Hub sent %d bytes of weights", w.weightBytes())
	}
	blob, err := os.Stat(filepath.Join(w.dir, "home/hub/models--org--Model/blobs", files[shard1].ETag()))
	w.must(err)
	linked := false
	w.must(filepath.Walk(w.cache, func(_ string, info fs.FileInfo, err error) error {
		linked = linked || err == nil && os.SameFile(info, blob)
		return err
	}))
	w.prefetch(0, "org/Model", "--exclude", "*.bin", "--hf-home", "home")
	w.contains(w.read("home/hub/models--org--Model/trees/"+repo.Head("main")+".json"), `"pytorch_model.bin"`, files[shard1].SHA256(), files[shard1].OID())
	// A reflink is another file, but has the blob's read-only mode, which a copy lacks.
	if !linked && blob.Mode()&0o200 != 0 || blob.Mode()&0o004 == 0 {
		t.Errorf("linked: %v, mode %v", linked, blob.Mode())
	}
}

func TestHomeFromARemoteCacheDownloadsOnce(t *testing.T) {
	w := newWorld(t)
	files := model("m")
	w.hub.AddRepo("org/new", files).Alias("org/old")
	cache, err := url.Parse(w.serve())
	w.must(err)
	var downloads atomic.Int64
	forward := httputil.NewSingleHostReverseProxy(cache)
	wire := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, shard1) {
			downloads.Add(1)
		}
		forward.ServeHTTP(out, r)
	}))
	defer wire.Close()
	w.target = []string{"--endpoint", wire.URL}
	if w.prefetch(0, "org/new"); downloads.Load() != 0 {
		t.Error("weights crossed the wire without --hf-home")
	}
	for range 2 {
		w.prefetch(0, "org/new", "org/old", "--hf-home", "home")
	}
	if want := string(files[shard1].Bytes()); downloads.Load() != 1 || w.offline("models--org--new", shard1) != want || w.offline("models--org--old", shard1) != want {
		t.Errorf("%d downloads", downloads.Load())
	}
}

func TestLockHoldsCommitsWithoutMovingMain(t *testing.T) {
	w := newWorld(t)
	repo := w.hub.AddRepo("org/m", hubtest.Files{"w": hubtest.Text("first")})
	repo.Tag("old", "main")
	endpoint := w.serve("--ref-ttl", "1ms")
	w.prefetch(0, "org/m", "--lock", "lock", "--dry-run", "--hf-home", "home")
	if w.exists("lock") || w.exists("home") {
		t.Error("a dry run wrote files")
	}
	w.contains(w.prefetch(0, "org/m", "--lock", "lock").Stderr, "only through --hf-home or --job")
	first, second := repo.Head("main"), repo.Commit("main", hubtest.Files{"w": hubtest.Text("second")})

	r := w.report(0, "org/m", "--lock", "lock", "--hf-home", "home", "--job", "night")
	_, scoped := w.request(http.MethodGet, endpoint+"/-/jobs/night"+repo.ResolvePath("main", "w"), "", http.StatusOK)
	_, shared := w.request(http.MethodGet, endpoint+repo.ResolvePath("main", "w"), "", http.StatusOK)
	if got := fmt.Sprint(w.offline("models--org--m", "w"), " ", scoped, " ", shared); got != "first first second" || r.Repos[0].Commit != first || !r.Repos[0].Locked || len(r.Warnings) > 0 {
		t.Errorf("home, job and shared have %s: %+v", got, r)
	}

	w.prefetch(0, "org/m", "--lock", "lock", "--hf-home", "home", "--update")
	w.contains(w.read("lock"), second)
	repo.Commit("main", hubtest.Files{"w": hubtest.Generated(1, 100)})
	w.hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.CorruptAt(1))
	w.prefetch(1, "org/m", "--lock", "lock", "--hf-home", "home", "--update")
	if w.contains(w.read("lock"), second); w.offline("models--org--m", "w") != "second" {
		t.Error("a failed update moved the ref")
	}

	w.contains(w.prefetch(0, "org/m@old", "--lock", "lock").Stderr, "org/m@old: lock does not have it yet")

	w.write("lock", "{\n<<<<<<< HEAD\n")
	w.contains(w.prefetch(1, "org/m", "--lock", "lock", "--update").Stderr, "lock:2: not valid JSON")
	w.contains(w.read("lock"), "<<<<<<<")
}

func TestShareGPTExample(t *testing.T) {
	w := newWorld(t)
	const name = "ShareGPT_V3_unfiltered_cleaned_split.json"
	data := hubtest.Generated(1, 5000)
	w.hub.AddRepo("datasets/anon8231489123/ShareGPT_Vicuna_unfiltered", hubtest.Files{name: data, "other.json": hubtest.Generated(2, 5000)})
	// The second round repairs an edit, which must not have reached the cache.
	for range 2 {
		w.prefetch(0, "--from", w.abs(examples+"sharegpt.yaml"))
		if w.read("benchmarks/"+name) != string(data.Bytes()) || w.hub.FileBytes() != data.Size() {
			t.Errorf("the file differs, or the Hub sent %d bytes", w.hub.FileBytes())
		}
		w.write("benchmarks/"+name, strings.Repeat("x", 5000))
	}
	w.stdin = "repo: datasets/anon8231489123/ShareGPT_Vicuna_unfiltered\ndest: out/"
	w.contains(w.prefetch(1, "--from", "-").Stderr, "dest takes a single file, but 2 are selected")
}

func TestListOfWhatAJobUsedWarmsAnotherCache(t *testing.T) {
	w := newWorld(t)
	repo := w.hub.AddRepo("org/m", model("m"))
	endpoint := w.serve()
	w.request(http.MethodGet, endpoint+"/-/jobs/j"+repo.ResolvePath("main", "config.json"), "", http.StatusOK)
	w.request(http.MethodGet, endpoint+"/-/jobs/j"+repo.ResolvePath("main", shard1), "0-100000", http.StatusPartialContent)
	w.run("report", "--endpoint", endpoint, "--job", "j", "--write-list", "used.yaml").OK(t)
	w.cache = t.TempDir()
	w.serve()
	if got := w.report(0, "--from", "used.yaml").Repos[0]; fmt.Sprint(got.Paths, got.Headers) != "[config.json] ["+shard1+"]" {
		t.Errorf("%+v", got)
	}
}
