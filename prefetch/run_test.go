package prefetch

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"hfcache/internal/api"
)

const (
	stubCommit  = "0123456789abcdef0123456789abcdef01234567"
	stubContent = "content"
)

// stubCache misbehaves in ways that a real cache cannot be made to. The tests
// against the real one are in internal/testkit/e2e/prefetch.
type stubCache struct {
	files []api.File
	// faults answer a route's first requests, in turn. "file" is any download.
	faults map[string][]http.HandlerFunc

	mu     sync.Mutex
	warmed [][]string
	// renews makes each request to warm outlast its token.
	renews bool
}

func (s *stubCache) token() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.renews {
		return ""
	}
	return fmt.Sprint("token-", len(s.warmed))
}

func stubFiles(paths ...string) []api.File {
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(stubContent)))
	var files []api.File
	for _, path := range paths {
		files = append(files, api.File{Path: path, Size: int64(len(stubContent)), ETag: hash, SHA256: hash})
	}
	return files
}

func answer(values ...any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, value := range values {
			_ = json.NewEncoder(w).Encode(value)
		}
	}
}

func refuse(status int, retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(status)
	}
}

func (s *stubCache) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	route := r.URL.Path
	if r.Method == http.MethodGet {
		route = "file"
	}
	var sel api.Selection
	if route == api.WarmPath {
		_ = json.NewDecoder(r.Body).Decode(&sel)
		s.warmed = append(s.warmed, sel.Files)
	}
	if faults := s.faults[route]; len(faults) > 0 {
		s.faults[route] = faults[1:]
		faults[0](w, r)
		return
	}
	switch route {
	case api.SnapshotPath:
		answer(api.Snapshot{Commit: stubCommit, Files: s.files})(w, r)
	case api.WarmPath:
		for _, path := range sel.Files {
			answer(api.WarmEvent{Path: path, Done: true})(w, r)
		}
	case "file":
		_, _ = io.WriteString(w, stubContent)
	default:
		answer(api.Plan{Fits: true})(w, r)
	}
}

func (s *stubCache) run(t testing.TB, listText string, opts Options) (result *Result, log string) {
	t.Helper()
	server := httptest.NewServer(s)
	defer server.Close()
	var logged strings.Builder
	opts.Client, opts.Log = api.NewClient(server.URL, "").As(s.token), slog.New(slog.NewTextHandler(&logged, nil))
	defer opts.Client.Close()
	in, _ := list(listText, Defaults{})
	return Run(t.Context(), in, opts), logged.String()
}

func TestAFileThatOutlastsItsTokenIsAskedForWithTheNext(t *testing.T) {
	t.Parallel()
	expired := answer(api.WarmEvent{Path: "a", Done: true, Error: &api.Error{Status: http.StatusUnauthorized}})
	for _, renews := range []bool{true, false} {
		stub := &stubCache{files: stubFiles("a"), renews: renews, faults: map[string][]http.HandlerFunc{api.WarmPath: {expired}}}
		if result, _ := stub.run(t, "org/m", Options{}); result.OK != renews {
			t.Errorf("with renewal %t: %+v", renews, result)
		}
	}
}

func TestRateLimitsAndBrokenStreamsAreRiddenOut(t *testing.T) {
	t.Parallel()
	limited := &api.Error{Status: http.StatusTooManyRequests, RetryAfter: 1}
	stub := &stubCache{files: stubFiles("a", "b", "c"), faults: map[string][]http.HandlerFunc{
		api.SnapshotPath: {refuse(http.StatusTooManyRequests, "1"), refuse(http.StatusBadGateway, "")},
		api.WarmPath: {
			answer(api.WarmEvent{Path: "a", Done: true}),
			answer(api.WarmEvent{Path: "b", Done: true, Error: limited}, api.WarmEvent{Path: "c", Done: true, Error: limited}),
		},
		api.FlushPath: {refuse(http.StatusBadGateway, "")},
	}}
	result, log := stub.run(t, "a/b", Options{})
	if !result.OK || fmt.Sprint(stub.warmed) != "[[a b c] [b c] [b c]]" || strings.Count(log, "rate limit is reached, waiting 1s") != 2 {
		t.Errorf("%+v\nwarmed %v\n%s", result, stub.warmed, log)
	}
	if !strings.Contains(fmt.Sprint(result.Warnings), "bucket") {
		t.Errorf("warnings: %q", result.Warnings)
	}
}

func TestRetriesEnd(t *testing.T) {
	for want, err := range map[time.Duration]error{
		5 * time.Minute:         &api.Error{Status: http.StatusTooManyRequests, RetryAfter: 100},
		1500 * time.Millisecond: io.ErrUnexpectedEOF,
		0:                       &api.Error{Status: http.StatusInsufficientStorage},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			r := &run{Options: Options{Log: slog.New(slog.DiscardHandler)}}
			_ = r.retry(t.Context(), "a/b", func() error { return err })
			if total := time.Since(start); total < want*3/4 || total > want*5/4 {
				t.Errorf("%#v: waited %s, want about %s", err, total, want)
			}
		})
	}
}

func TestBadDownloadsAndNamesNeverLand(t *testing.T) {
	t.Parallel()
	wrong := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "CONTENT") }
	for want, stub := range map[string]*stubCache{
		"does not match its hash":      {files: stubFiles("a"), faults: map[string][]http.HandlerFunc{"file": slices.Repeat([]http.HandlerFunc{wrong}, 3)}},
		"would lead out of its folder": {files: stubFiles("../../../../../escaped")},
	} {
		dir := t.TempDir()
		result, _ := stub.run(t, "a/b", Options{HFHome: filepath.Join(dir, "home"), Lock: filepath.Join(dir, "lock")})
		if result.OK || !strings.Contains(fmt.Sprint(result.Errors), want) {
			t.Errorf("got %q, want %q", result.Errors, want)
		}
		_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				t.Errorf("left %s, %v", path, err)
			}
			return nil
		})
	}
}

func TestCopiesThatCannotFitAreRefused(t *testing.T) {
	stub := &stubCache{files: []api.File{{Path: "huge", Size: 1e18, ETag: "e"}}}
	result, _ := stub.run(t, "a/b", Options{HFHome: t.TempDir()})
	if !strings.Contains(fmt.Sprint(result.Errors), "copies need 888 PiB") || stub.warmed != nil {
		t.Errorf("%q, warmed %v", result.Errors, stub.warmed)
	}
}

// BenchmarkPlan's time and memory per file should be the same at both sizes.
func BenchmarkPlan(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(count, " files"), func(b *testing.B) {
			stub := &stubCache{files: make([]api.File, count)}
			for i := range stub.files {
				hash := fmt.Sprintf("%064x", i)
				stub.files[i] = api.File{Path: fmt.Sprintf("data/%07d.parquet", i), Size: 1e6, ETag: hash, SHA256: hash}
			}
			b.ReportAllocs()
			for b.Loop() {
				if result, _ := stub.run(b, "- {repo: datasets/a/b, include: '*.parquet'}", Options{DryRun: true}); result.Files != count {
					b.Fatal(result.Errors)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/file")
		})
	}
}

func TestInterruptedFlushSaysNothingOfTheBucket(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cache := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		cancel()
		<-req.Context().Done()
	}))
	defer cache.Close()
	r := newRun(Input{}, Options{Client: api.NewClient(cache.URL, "")})
	r.flush(ctx)
	if len(r.warnings) > 0 {
		t.Errorf("warnings: %q", r.warnings)
	}
}
