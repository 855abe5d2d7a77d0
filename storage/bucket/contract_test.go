package bucket

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"
)

// A place is an empty bucket of some kind, with a way to its objects that bypasses the backend.
type place struct {
	open   func() *Bucket
	get    func(path string) ([]byte, error)
	put    func(path string, data []byte) error
	remove func(path string) error
}

type newPlace func(*testing.T) place

// runContract holds a backend to what all must do.
func runContract(t *testing.T, create newPlace) {
	for name, test := range map[string]func(*testing.T, newPlace){
		"ranges": anyRangeOfAnySize, "damage": damageIsNeverReturnedAndIsRepaired, "rotten": rottenLocalCopyIsNotShared,
		"cancel": cancelledReadBlamesNobody, "records": recordsAreReplacedAndDeleted, "together": writersNeedNoLock,
	} {
		t.Run(name, func(t *testing.T) { test(t, create) })
	}
}

// patient keeps a busy machine from passing for a dead bucket.
func patient() Config { return Config{patience: 20 * time.Second, partSize: 5 << 20} }

func upload(t *testing.T, b *Bucket, blob testBlob) {
	t.Helper()
	b.PutBlob(blob.key, blob.open)
	must(t, b.Flush(t.Context(), time.Time{}))
}

func anyRangeOfAnySize(t *testing.T, create newPlace) {
	p := create(t)
	writer, reader := p.open(), p.open()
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

func damageIsNeverReturnedAndIsRepaired(t *testing.T, create newPlace) {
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
			p := create(t)
			b := p.open()
			upload(t, b, blob)
			if damage.data == nil {
				must(t, p.remove(damage.path))
			} else {
				must(t, p.put(damage.path, damage.data))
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

func rottenLocalCopyIsNotShared(t *testing.T, create newPlace) {
	p := create(t)
	b, blob := p.open(), newBlob(t, 1000)
	must(t, os.WriteFile(blob.path, make([]byte, 1000), 0o600))
	b.PutBlob(blob.key, blob.open)
	wantError(t, b.Flush(t.Context(), time.Time{}), "does not match its hash")
	wantAbsent(t, b, blob)
}

func cancelledReadBlamesNobody(t *testing.T, create newPlace) {
	p := create(t)
	b, blob := p.open(), newBlob(t, 8<<20)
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

func recordsAreReplacedAndDeleted(t *testing.T, create newPlace) {
	p := create(t)
	writer, reader := p.open(), p.open()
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
	object, err := p.get(recordPath(name))
	must(t, err)
	must(t, p.put(recordPath(name), bytes.Replace(object, []byte("back"), []byte("buck"), 1)))
	if got, err := reader.Record(t.Context(), name); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("damaged record: got %q, %v", got, err)
	}
	writer.PutRecord("never/written", nil)
	must(t, writer.Flush(t.Context(), time.Time{}))
}

func writersNeedNoLock(t *testing.T, create newPlace) {
	p, blob := create(t), newBlob(t, 3*blockSize+1)
	var hosts []*Bucket
	for range 8 {
		hosts = append(hosts, p.open())
	}
	for i, b := range hosts {
		b.PutBlob(blob.key, blob.open)
		b.PutRecord("a/b/c", bytes.Repeat([]byte{byte(i)}, 100_000))
	}
	for _, b := range hosts {
		must(t, b.Flush(t.Context(), time.Time{}))
		wantBlob(t, b, blob)
		got, err := b.Record(t.Context(), "a/b/c")
		if err != nil || bytes.Count(got, got[:1]) != 100_000 {
			t.Fatalf("got %d bytes and %v, want one writer's record", len(got), err)
		}
	}
}
