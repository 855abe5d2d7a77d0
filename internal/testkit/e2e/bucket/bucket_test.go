//go:build bucket

package bucket

import (
	"bytes"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
	"hfcache/internal/testkit/s3test"
)

func TestPrefetchWaitsForItsUploads(t *testing.T) {
	for _, mode := range []string{"alone", "through-a-server"} {
		t.Run(mode, func(t *testing.T) {
			f := newFleet(t)
			reached, release := make(chan struct{}), make(chan struct{})
			arrive := sync.OnceFunc(func() { close(reached) })
			f.front.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, f.weightsObject()) {
					arrive()
					select {
					case <-release:
					case <-t.Context().Done():
					}
				}
				next.ServeHTTP(w, r)
			})
			cmd := f.join(harness.Command(t, "prefetch", "org/model"))
			if mode != "alone" {
				cmd = harness.Command(t, "prefetch", "--endpoint", f.serve().URL, "org/model")
			}
			prefetch := harness.Start(t, cmd)
			select {
			case <-reached:
			case <-time.After(time.Minute):
				t.Fatalf("no upload began:\n%s", prefetch.Log())
			}
			if time.Sleep(time.Second); prefetch.Exited() {
				t.Fatalf("prefetch left before its upload: %v", prefetch.Wait())
			}
			close(release)
			prefetch.Wait().OK(t)
			f.wantModelFromBucket("")
		})
	}
}

func TestPrefetchFromAWarmDiskFillsTheBucket(t *testing.T) {
	f, dir := newFleet(t), t.TempDir()
	harness.Run(t, "prefetch", "--dir", dir, "--upstream", f.hub.URL, "org/model").OK(t)
	harness.Exec(t, f.join(harness.Command(t, "prefetch", "--dir", dir, "org/model"))).OK(t)
	f.hub.Down()
	f.wantModel(f.serve(), "")
}

func TestPlainDownloadsFillTheBucket(t *testing.T) {
	f := newFleet(t)
	cache := f.serve()
	f.wantModel(cache, "")
	cache.Stop().OK(t) // draining includes the uploads
	f.wantModelFromBucket("")
}

func TestNewCacheServesWithTheHubDown(t *testing.T) {
	f := newFleet(t)
	f.prefetch().OK(t)
	f.hub.Down()
	commit := f.repo.Head("main")

	// Each on an empty disk, since a client may begin with any of them.
	for path, want := range map[string]string{
		f.repo.APIPath():                               commit,
		f.repo.APIPath() + "/revision/main":            commit,
		f.repo.APIPath() + "/tree/main?recursive=true": "sub/empty",
		f.repo.APIPath() + "/tree/" + commit:           f.weights.SHA256(),
		f.repo.ResolvePath(commit, "config.json"):      "model_type",
	} {
		if response, body := f.get(f.serve(), path, ""); response.StatusCode != http.StatusOK || !bytes.Contains(body, []byte(want)) {
			t.Errorf("%s: %s %s", path, response.Status, body)
		}
	}
	cache := f.serve()
	response, _ := f.get(cache, f.repo.ResolvePath("main", "absent.json"), "")
	if response.StatusCode != http.StatusNotFound || response.Header.Get("X-Error-Code") != "EntryNotFound" || response.Header.Get("X-Repo-Commit") != commit {
		t.Errorf("an absent file: %s %v", response.Status, response.Header)
	}
	f.wantModel(cache, "")
	f.prefetch().OK(t)
}

func TestBucketDoesNotHoldABranchBack(t *testing.T) {
	f := newFleet(t)
	f.prefetch().OK(t)
	f.repo.Commit("main", hubtest.Files{"config.json": hubtest.Text("moved")})
	f.wantModel(f.serve(), "")
}

func TestGatedModelGoesToTheSameTokenOnly(t *testing.T) {
	t.Parallel() // it mostly waits for timeouts
	f := newFleet(t)
	f.repo.SetVisibility(hubtest.Gated).Grant(alice)
	f.hub.AddToken("hf_bob")
	f.prefetch("HF_TOKEN=" + alice).OK(t)
	wantRefused := func(cache *harness.Server, token string) {
		t.Helper()
		if response, _ := f.get(cache, f.repo.ResolvePath("main", "model.safetensors"), token); response.StatusCode < http.StatusBadRequest {
			t.Errorf("token %q got %s", token, response.Status)
		}
	}
	wantRefused(f.serve(), "hf_bob")

	f.hub.Down()
	cache := f.serve()
	f.wantModel(cache, alice)
	wantRefused(cache, "hf_bob")
	wantRefused(cache, "")
	wantRefused(f.serve("HFCACHE_SECRET=the secret of some other fleet entirely"), alice)

	names, err := store.List(t.Context(), t.Name()+"/")
	check(t, err)
	for _, name := range names {
		object, err := store.Get(t.Context(), name)
		check(t, err)
		if text := name + string(object); strings.Contains(text, alice) || strings.Contains(text, secret) {
			t.Errorf("%s holds a token or the secret", name)
		}
	}

	// A refusal that one cache saw ends the grant for the caches that come later.
	check(t, f.hub.Up())
	f.repo.Revoke(alice)
	witness := f.serve()
	wantRefused(witness, alice)
	witness.Stop().OK(t)
	f.hub.Down()
	wantRefused(f.serve(), alice)
}

func TestBrokenBucketCostsNoJob(t *testing.T) {
	t.Parallel() // it mostly waits for timeouts
	for name, breakIt := range map[string]func(*s3test.Front){
		"down":   (*s3test.Front).Close,
		"silent": func(front *s3test.Front) { front.Set(s3test.Silent) },
		"silent-for-blobs": func(front *s3test.Front) {
			front.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
					s3test.Silent(w, r, next)
					return
				}
				next.ServeHTTP(w, r)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			f.prefetch().OK(t)
			breakIt(f.front)
			f.wantModel(f.serve(), "")
			if result := f.prefetch().OK(t); !strings.Contains(result.Stderr+result.Stdout, "bucket") {
				t.Errorf("no word about the bucket: %v", result)
			}
		})
	}
}

func TestBadObjectIsBypassedAndRepaired(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"first-byte": func(data []byte) []byte { data[0]++; return data },
		"middle":     func(data []byte) []byte { data[len(data)/2]++; return data },
		"last-byte":  func(data []byte) []byte { data[len(data)-1]++; return data },
		"short":      func(data []byte) []byte { return data[:len(data)/3] },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.prefetch().OK(t)
			check(t, store.Put(t.Context(), f.weightsObject(), damage(bytes.Clone(f.weights.Bytes()))))
			f.wantModel(f.serve(), "")
			harness.Eventually(t, "the object to be repaired", func() bool {
				object, _ := store.Get(t.Context(), f.weightsObject())
				return bytes.Equal(object, f.weights.Bytes())
			})
		})
	}
}

func TestBadRecordsAreIgnoredAndRepaired(t *testing.T) {
	f := newFleet(t)
	f.prefetch().OK(t)
	names, err := store.List(t.Context(), t.Name()+"/v1/records/")
	if err != nil || len(names) == 0 {
		t.Fatalf("records: %v, %v", names, err)
	}
	for _, name := range names {
		check(t, store.Put(t.Context(), name, []byte("{}")))
	}
	f.prefetch().OK(t)
	f.hub.Down()
	f.wantModel(f.serve(), "")
}

func TestPassingFaultCostsARetryAndNotTheFile(t *testing.T) {
	for name, fault := range map[string]func(http.ResponseWriter){
		"cut": func(w http.ResponseWriter) {
			w.Header().Set("Content-Length", "4194304")
			w.Header().Set("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
			w.WriteHeader(http.StatusPartialContent)
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		},
		"slow-down": func(w http.ResponseWriter) {
			http.Error(w, "<Error><Code>SlowDown</Code></Error>", http.StatusServiceUnavailable)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.prefetch().OK(t)
			var met atomic.Bool
			f.front.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if r.Header.Get("Range") == "bytes=4194304-8388607" && !met.Swap(true) {
					fault(w)
					return
				}
				next.ServeHTTP(w, r)
			})
			if f.wantModelFromBucket(""); !met.Load() {
				t.Error("the fault was not met")
			}
		})
	}
}

// A store that a whole fleet asks at once serves some ranges while others wait their turn.
func TestQueuedRangesAreWaitedFor(t *testing.T) {
	t.Parallel()
	const turn = 5 * time.Second // longer than a silent source is given
	for name, queue := range map[string]func(http.ResponseWriter) http.ResponseWriter{
		"before-the-answer": func(w http.ResponseWriter) http.ResponseWriter { time.Sleep(turn); return w },
		"before-the-body": func(w http.ResponseWriter) http.ResponseWriter {
			return lateWriter{w, sync.OnceFunc(func() { time.Sleep(turn) })}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			f.prefetch().OK(t)
			var asked atomic.Int64
			f.front.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if ranged := r.Header.Get("Range"); strings.HasSuffix(ranged, "-4194303") {
					w = lateWriter{w, func() { time.Sleep(turn / 128) }} // for each 32 KiB
				} else if strings.HasPrefix(ranged, "bytes=4194304-") {
					asked.Add(1)
					w = queue(w)
				}
				next.ServeHTTP(w, r)
			})
			if f.wantModelFromBucket(""); asked.Load() != 1 {
				t.Errorf("the range was asked for %d times", asked.Load())
			}
		})
	}
}

// lateWriter sends what it has, and waits, before each write.
type lateWriter struct {
	http.ResponseWriter
	wait func()
}

func (w lateWriter) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	w.wait()
	return w.ResponseWriter.Write(p)
}
