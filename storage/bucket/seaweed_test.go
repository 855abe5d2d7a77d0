//go:build bucket

package bucket

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"hfcache/internal/testkit/s3test"
)

var server *s3test.Server

func TestMain(m *testing.M) {
	var err error
	if server, err = s3test.Start(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer server.Close()
	m.Run()
}

func newFront(t *testing.T) *s3test.Front {
	front := server.Front()
	t.Cleanup(front.Close)
	return front
}

func TestS3KeepsTheContract(t *testing.T) {
	runContract(t, func(t *testing.T) place {
		root := t.Name() + "/v1/"
		return place{
			open:   func() *Bucket { return openAt(t, server.URL, patient(), "AWS_REGION=") },
			get:    func(path string) ([]byte, error) { return server.Get(t.Context(), root+path) },
			put:    func(path string, data []byte) error { return server.Put(t.Context(), root+path, data) },
			remove: func(path string) error { return server.Delete(t.Context(), root+path) },
		}
	})
}

func TestUploadsOnlyWhatIsNeeded(t *testing.T) {
	front := newFront(t)
	var puts atomic.Int64
	front.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/blobs/") {
			puts.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	b, blob := openAt(t, front.URL, patient()), newBlob(t, 1000)
	uploadThrice := func(why string, want int64) {
		t.Helper()
		b.PutBlob(blob.key, blob.open)
		b.PutBlob(blob.key, blob.open)
		upload(t, b, blob)
		if got := puts.Swap(0); got != want {
			t.Errorf("%s: %d uploads, want %d", why, got, want)
		}
	}
	uploadThrice("new", 1)
	uploadThrice("present", 0)
	b.Distrust(blob.key)
	uploadThrice("distrusted", 1)
	must(t, server.Delete(t.Context(), t.Name()+"/v1/"+blobPath(blob.key)))
	uploadThrice("expired before its checksums", 1)
}

func TestFailedPartIsRetriedAndFailedUploadAborted(t *testing.T) {
	front := newFront(t)
	var failures, aborts atomic.Int64
	front.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Get("partNumber") == "2" && failures.Add(-1) >= 0 {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		if r.Method == http.MethodDelete {
			aborts.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	b, blob := openAt(t, front.URL, Config{partSize: 5 << 20, pause: time.Nanosecond}), newBlob(t, 11<<20)
	reader := openAt(t, server.URL, patient())
	failures.Store(uploadTries)
	b.PutBlob(blob.key, blob.open)
	wantError(t, b.Flush(t.Context(), time.Time{}), blob.key)
	wantAbsent(t, reader, blob)
	if aborts.Load() != 1 {
		t.Errorf("%d aborts, want 1", aborts.Load())
	}
	failures.Store(1)
	upload(t, b, blob)
	wantBlob(t, reader, blob)
}

func TestUploadDoesNotBufferParts(t *testing.T) {
	b, blob := openAt(t, server.URL, Config{patience: 20 * time.Second, partSize: 16 << 20}), newBlob(t, 48<<20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	upload(t, b, blob)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > 8<<20 {
		t.Errorf("allocated %d bytes", used)
	}
}

func TestRecordsOvertakeStuckBlobsAndCloseCancelsThose(t *testing.T) {
	front := newFront(t)
	front.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/blobs/") {
			s3test.Silent(w, r, next)
			return
		}
		next.ServeHTTP(w, r)
	})
	b := openAt(t, front.URL, patient())
	for size := range 2 * minBlobUploads {
		blob := newBlob(t, size+1)
		b.PutBlob(blob.key, blob.open)
	}
	b.PutRecord("a", []byte("x"))
	must(t, flush(t, b.records))
	b.Close()
	wantError(t, b.Flush(t.Context(), time.Time{}), fmt.Sprint(2*minBlobUploads, " failed"))
}

func TestReadOnlyCredentialsStillRead(t *testing.T) {
	blob, other := newBlob(t, 1000), newBlob(t, 2000)
	upload(t, openAt(t, server.URL, patient()), blob)
	b := openAt(t, server.URL, patient(), s3test.ReadOnly)
	b.PutBlob(other.key, other.open)
	wantError(t, b.Flush(t.Context(), time.Time{}), "Access Denied")
	wantBlob(t, b, blob)
}
