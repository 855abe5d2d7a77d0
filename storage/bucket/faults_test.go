package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"hfcache/internal/retry"
	"hfcache/internal/testkit/s3test"
)

// openFaulty opens a store that holds one blob, and lets fault see each request.
func openFaulty(t *testing.T, cfg Config, fault s3test.Fault) (*Bucket, testBlob) {
	blob := newBlob(t, 4*blockSize)
	sums, err := sumBlob(t.Context(), blob.key, bytes.NewReader(blob.data), blob.size)
	must(t, err)
	store := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		object := blob.data
		if !forBlob(r) {
			object = withChecksum(sumsPath(blob.key), sums.encode(blob.key, blob.size))
		}
		http.ServeContent(w, r, "", time.Now(), bytes.NewReader(object))
	})
	return openAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) { fault(w, r, store) }), cfg), blob
}

func forBlob(r *http.Request) bool { return strings.Contains(r.URL.Path, "/blobs/") }

func slowDown(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	http.Error(w, "<Error><Code>SlowDown</Code></Error>", http.StatusServiceUnavailable)
}

// cutWriter drops the connection after left bytes of the body.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, _ := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	if w.left -= n; n < len(p) {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, nil
}

// readOn reads a blob as a fill does: again from its offset after each fault that needs no wait.
func readOn(ctx context.Context, b *Bucket, blob testBlob) (got []byte, err error) {
	var object *Object
	attempt := func() (err error) {
		if object == nil {
			if object, err = b.Blob(ctx, blob.key, blob.size); err != nil {
				return err
			}
		}
		r, err := object.Open(ctx, int64(len(got)), blob.size-int64(len(got)))
		if err != nil {
			return err
		}
		defer r.Close()
		more, err := io.ReadAll(r)
		got = append(got, more...)
		return err
	}
	for range 20 {
		err = attempt()
		if after, ok := retry.Transient(err); !ok || after > 0 {
			break
		}
	}
	return got, err
}

func TestPassingFaultCostsOneRetry(t *testing.T) {
	for name, fault := range map[string]s3test.Fault{
		"slow-down": slowDown,
		"too-many": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.WriteHeader(http.StatusTooManyRequests)
		},
		"cut": func(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(&cutWriter{w, 9}, r) },
	} {
		for _, failing := range []int64{1, 2} { // the lookup, the range
			t.Run(fmt.Sprint(name, failing), func(t *testing.T) {
				var requests atomic.Int64
				b, blob := openFaulty(t, Config{patience: time.Minute, pause: time.Hour}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
					if requests.Add(1) == failing {
						fault(w, r, next)
					} else {
						next.ServeHTTP(w, r)
					}
				})
				if got, err := readOn(t.Context(), b, blob); err != nil || !bytes.Equal(got, blob.data) || requests.Load() != 3 {
					t.Fatalf("%d bytes in %d requests: %v", len(got), requests.Load(), err)
				}
				wantBlob(t, b, blob)
			})
		}
	}
}

func TestCutsAtOnePlaceAreDamageAndAtManyAreNot(t *testing.T) {
	var lost atomic.Bool
	b, blob := openFaulty(t, Config{patience: time.Minute, pause: time.Hour}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		left := blockSize + 9
		if lost.Load() && forBlob(r) && !strings.HasPrefix(r.Header.Get("Range"), "bytes=0-") {
			left = 9
		}
		next.ServeHTTP(&cutWriter{w, left}, r)
	})
	if got, err := readOn(t.Context(), b, blob); err != nil || !bytes.Equal(got, blob.data) {
		t.Fatalf("a cut in every block: %d bytes, %v", len(got), err)
	}
	lost.Store(true)
	if got, err := readOn(t.Context(), b, blob); !errors.Is(err, errDamaged) || !bytes.Equal(got, blob.data[:blockSize]) {
		t.Fatalf("an object that ends early: %d bytes, %v", len(got), err)
	}
	wantAbsent(t, b, blob)
	must(t, b.reads.check())
}

func TestLastingFaultPausesTheBucket(t *testing.T) {
	var requests atomic.Int64
	b, blob := openFaulty(t, Config{patience: time.Minute, pause: time.Hour}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		requests.Add(1)
		slowDown(w, r, next)
	})
	_, err := readOn(t.Context(), b, blob)
	if after, ok := retry.Transient(err); !ok || after < time.Minute || requests.Load() != maxFaults {
		t.Errorf("after %d requests: retry %v in %s: %v", requests.Load(), ok, after, err)
	}
}

func TestFaultsOfParallelRangesCountOnce(t *testing.T) {
	const ranges = 2 * maxFaults
	var arrived, readers sync.WaitGroup
	arrived.Add(ranges)
	b, blob := openFaulty(t, Config{patience: time.Minute, pause: time.Hour}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !forBlob(r) {
			next.ServeHTTP(w, r)
			return
		}
		arrived.Done()
		arrived.Wait()
		slowDown(w, r, next)
	})
	for range ranges {
		readers.Go(func() { _, _ = read(t.Context(), b, blob, 0, 1) })
	}
	readers.Wait()
	must(t, b.reads.check())
}

func TestRefusalIsNotRetried(t *testing.T) {
	b, blob := openFaulty(t, Config{patience: time.Minute, pause: time.Hour}, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusForbidden)
	})
	for range 2 { // the bucket's answer, then the pause
		_, err := b.Blob(t.Context(), blob.key, blob.size)
		if _, ok := retry.Transient(err); ok || err == nil || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("retry %v: %v", ok, err)
		}
	}
}

func TestSilentRangeLastsUntilItsCallerLeavesAndPausesTheBucket(t *testing.T) {
	b, blob := openFaulty(t, Config{patience: time.Minute, pause: time.Hour}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if forBlob(r) {
			next = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s3test.Silent(w, r, nil) })
		}
		next.ServeHTTP(w, r)
	})
	object, err := b.Blob(t.Context(), blob.key, blob.size)
	must(t, err)
	b.patience = 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(t.Context(), 10*b.patience)
	defer cancel()
	if _, err := object.Open(ctx, 0, 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want the caller's reason", err)
	}
	wantError(t, b.reads.check(), "skipped")
}

func TestThrottledRecordStopsNoOtherUpload(t *testing.T) {
	var mu sync.Mutex
	puts := map[string]int{}
	b := openAt(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_, name, _ := strings.Cut(r.URL.Path, "/v1/")
		if r.Method != http.MethodPut {
			w.WriteHeader(http.StatusNotFound)
		} else if puts[name]++; strings.HasPrefix(name, "records/hot") || name == "records/warm" && puts[name] < throttledTries {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}), Config{patience: time.Minute, pause: time.Hour})
	b.retryDelay = time.Microsecond
	write := func(name string) error {
		since := time.Now()
		b.PutRecord(name, []byte("x"))
		return b.Flush(t.Context(), since)
	}
	wantError(t, write("hot"), "hot")
	must(t, write("warm"))
	for i := range maxFaults {
		wantError(t, write(fmt.Sprint("hot", i)), "hot")
	}
	wantError(t, write("cold"), "skipped")

	since, blob := time.Now(), newBlob(t, 10)
	b.PutBlob(blob.key, blob.open)
	must(t, b.Flush(t.Context(), since))
	mu.Lock()
	defer mu.Unlock()
	if puts[blobPath(blob.key)] != 1 || puts[sumsPath(blob.key)] != 1 {
		t.Errorf("writes: %v", puts)
	}
}
