package fill

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"hfcache/storage"
	"hfcache/storage/digest"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line still wins
	_ = flag.Set("rapid.nofailfile", "true")
	goleak.VerifyTestMain(m)
}

func must(t interface {
	Helper()
	Fatal(...any)
}, err error,
) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, cfg storage.Config) *Filler {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	cfg.MinFree = &storage.Amount{}
	store, err := storage.Open(cfg)
	must(t, err)
	t.Cleanup(store.Close)
	s := New(Config{Store: store})
	t.Cleanup(s.Close)
	return s
}

// content is a blob with its bytes, and a source of them.
type content struct {
	digest.Blob
	bytes             []byte
	fetched, rejected atomic.Int64
}

func newContent(seed byte, size int) *content {
	c := &content{bytes: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(c.bytes)
	c.Blob = digest.Blob{Key: digest.SHA256(fmt.Sprintf("%x", sha256.Sum256(c.bytes))), Size: int64(size)}
	return c
}

func (c *content) Open(_ context.Context, off, n int64) (Part, error) {
	c.fetched.Add(n)
	return Part{ReadCloser: io.NopCloser(bytes.NewReader(c.bytes[off : off+n])), Off: off, Len: n}, nil
}

func (c *content) Reject() { c.rejected.Add(1) }

func (c *content) source() Sources { return sourcesOf("", c) }

func sourcesOf(caller string, list ...Source) Sources {
	return Sources{Name: &url.URL{Path: "test"}, Caller: caller, List: list}
}

// opener is a Source made of a function.
type opener func(ctx context.Context, off, n int64) (Part, error)

func (o opener) Open(ctx context.Context, off, n int64) (Part, error) { return o(ctx, off, n) }

func (opener) Reject() {}

func failing(err error) opener {
	return func(context.Context, int64, int64) (Part, error) { return Part{}, err }
}

// passing is a fault that asks for a wait.
type passing time.Duration

func (passing) Error() string { return "a passing fault" }

func (p passing) Retry() (time.Duration, bool) { return time.Duration(p), true }

func missOf(src Sources) Miss {
	return Miss{Sources: src, Deadline: time.Now().Add(8 * time.Second), Grace: 8 * time.Second}
}

func (c *content) fetch(t *testing.T, s *Filler) {
	t.Helper()
	_, _, err := s.Fetch(t.Context(), c.Blob, c.source(), func(int64) {})
	must(t, err)
}

var errWrongBytes = errors.New("a read succeeded with wrong bytes")

// read gets a range as the proxy does, and compares it.
func (c *content) read(ctx context.Context, s *Filler, src Sources, off, n int64) error {
	req := storage.Request{Blob: c.Blob, Off: off, Len: n, Resume: true}
	cached, err := s.ReadCached(req)
	if err != nil {
		cached.Body, err = s.Read(ctx, req, missOf(src))
	}
	if err == nil && cached.Body != nil {
		cached.Bytes, err = drain(cached.Body)
	}
	if err == nil && !bytes.Equal(cached.Bytes, c.bytes[off:off+n]) {
		return errWrongBytes
	}
	return err
}

func drain(body storage.Body) (all []byte, err error) {
	defer body.Close()
	for {
		piece, err := body.Next(mib)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err == nil && piece.File != nil {
			piece.Bytes = make([]byte, piece.Len)
			_, err = piece.File.ReadAt(piece.Bytes, piece.Off)
		}
		if err != nil {
			return all, err
		}
		all = append(all, piece.Bytes...)
	}
}
