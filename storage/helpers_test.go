package storage

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"testing"

	"go.uber.org/goleak"

	"hfcache/storage/digest"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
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

func open(t *testing.T, cfg Config) *Store {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	cfg.MinFree = &Amount{}
	s, err := Open(cfg)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

// content is a blob with its bytes.
type content struct {
	digest.Blob
	bytes []byte
}

func newContent(seed byte, size int) *content {
	c := &content{bytes: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(c.bytes)
	c.Blob = digest.Blob{Key: digest.SHA256(fmt.Sprintf("%x", sha256.Sum256(c.bytes))), Size: int64(size)}
	return c
}

func (c *content) put(t *testing.T, s *Store) {
	t.Helper()
	if _, ok := s.Find(c.Blob); !ok {
		must(t, s.put(c.Blob, bytes.NewReader(c.bytes)))
	}
}
