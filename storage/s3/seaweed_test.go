//go:build bucket

package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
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

// patient keeps a busy machine from passing for a dead bucket.
func patient() Config { return Config{patience: 20 * time.Second, partSize: 5 << 20} }

func newFront(t *testing.T) *s3test.Front {
	front := server.Front()
	t.Cleanup(front.Close)
	return front
}

func upload(t *testing.T, b *Bucket, blob testBlob) {
	t.Helper()
	b.PutBlob(blob.key, blob.open)
	must(t, b.Flush(t.Context(), time.Time{}))
}

func TestAnyRangeOfAnySize(t *testing.T) {
	writer, reader := openAt(t, server.URL, patient()), openAt(t, server.URL, patient(), "AWS_REGION=")
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{0, 1, blockSize - 1, blockSize, blockSize + 1, 5 << 20, 11<<20 + 3} {
		blob := newBlob(t, size)
		wantAbsent(t, reader, blob)
		upload(t, writer, blob)
		wantBlob(t, reader, blob)
		var wg sync.WaitGroup
		for range 12 {
			off := random.Int64N(blob.size + 1)
			n := random.Int64N(blob.size - off + 1)
			wg.Go(func() {
				if got, err := read(t.Context(), reader, blob, off, n); err != nil || !bytes.Equal(got, blob.data[off:off+n]) {
					t.Errorf("size %d, %d bytes at %d: got %d, %v", size, n, off, len(got), err)
				}
			})
		}
		wg.Wait()
		if _, err := read(t.Context(), reader, blob, 1, blob.size); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("size %d, past the end: %v", size, err)
		}
		blob.size++
		wantAbsent(t, reader, blob)
	}
}

func TestDamageIsNeverReturnedAndIsRepaired(t *testing.T) {
	blob := newBlob(t, 4*blockSize+9)
	flipped := bytes.Clone(blob.data)
	flipped[2*blockSize+5] ^= 1
	for name, damage := range map[string]struct {
		path string
		data []byte // nil deletes
	}{
		"flipped":  {blobPath(blob.key), flipped},
		"short":    {blobPath(blob.key), blob.data[:blockSize]},
		"empty":    {blobPath(blob.key), []byte{}},
		"expired":  {blobPath(blob.key), nil},
		"no-sums":  {sumsPath(blob.key), nil},
		"bad-sums": {sumsPath(blob.key), []byte("something else entirely")},
	} {
		t.Run(name, func(t *testing.T) {
			b := openAt(t, server.URL, patient())
			upload(t, b, blob)
			if damage.data == nil {
				must(t, server.Delete(t.Context(), b.root+damage.path))
			} else {
				must(t, server.Put(t.Context(), b.root+damage.path, damage.data))
			}
			if got, err := read(t.Context(), b, blob, 0, blob.size); err == nil || !bytes.HasPrefix(blob.data, got) {
				t.Fatalf("got %d bytes and error %v, want only right bytes and an error", len(got), err)
			}
			wantAbsent(t, b, blob)
			upload(t, b, blob)
			wantBlob(t, b, blob)
		})
	}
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
	must(t, server.Delete(t.Context(), b.root+blobPath(blob.key)))
	uploadThrice("expired before its checksums", 1)
}

func TestRottenLocalCopyIsNotShared(t *testing.T) {
	b, blob := openAt(t, server.URL, patient()), newBlob(t, 1000)
	must(t, os.WriteFile(blob.path, make([]byte, 1000), 0o600))
	b.PutBlob(blob.key, blob.open)
	wantError(t, b.Flush(t.Context(), time.Time{}), "does not match its hash")
	wantAbsent(t, b, blob)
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

func TestCancelledReadBlamesNobody(t *testing.T) {
	b, blob := openAt(t, server.URL, patient()), newBlob(t, 8<<20)
	upload(t, b, blob)
	object, err := b.Blob(t.Context(), blob.key, blob.size)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	r, err := object.Open(ctx, 0, blob.size)
	cancel()
	must(t, err)
	defer r.Close()
	if _, err := io.Copy(io.Discard, r); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	wantBlob(t, b, blob)
}

func TestRecords(t *testing.T) {
	writer, reader := openAt(t, server.URL, patient()), openAt(t, server.URL, patient())
	const name = "models/Org--name/refs/refs%2Fpr%2F1+a=b@c"
	for _, want := range [][]byte{[]byte("new"), {}, nil, nil, []byte("back")} {
		writer.PutRecord(name, []byte("old"))
		writer.PutRecord(name, want)
		must(t, writer.Flush(t.Context(), time.Time{}))
		got, err := reader.Record(t.Context(), name)
		if !bytes.Equal(got, want) || (want == nil) != errors.Is(err, fs.ErrNotExist) || (want != nil && err != nil) {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
	object, err := server.Get(t.Context(), writer.root+recordPath(name))
	must(t, err)
	must(t, server.Put(t.Context(), writer.root+recordPath(name), bytes.Replace(object, []byte("back"), []byte("buck"), 1)))
	if got, err := reader.Record(t.Context(), name); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("damaged record: got %q, %v", got, err)
	}
	writer.PutRecord("never/written", nil)
	must(t, writer.Flush(t.Context(), time.Time{}))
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
	for size := range 2 * blobUploads {
		blob := newBlob(t, size+1)
		b.PutBlob(blob.key, blob.open)
	}
	b.PutRecord("a", []byte("x"))
	must(t, flush(t, b.records))
	b.Close()
	wantError(t, b.Flush(t.Context(), time.Time{}), fmt.Sprint(2*blobUploads, " failed"))
}

func TestReadOnlyCredentialsStillRead(t *testing.T) {
	blob, other := newBlob(t, 1000), newBlob(t, 2000)
	upload(t, openAt(t, server.URL, patient()), blob)
	b := openAt(t, server.URL, patient(), s3test.ReadOnly)
	b.PutBlob(other.key, other.open)
	wantError(t, b.Flush(t.Context(), time.Time{}), "Access Denied")
	wantBlob(t, b, blob)
}
