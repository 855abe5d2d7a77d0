package bucket

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"hfcache/internal/testkit/s3test"
)

// useEnv replaces every AWS variable, so that no test finds real credentials or endpoints.
func useEnv(t *testing.T, env ...string) {
	t.Helper()
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

// openAt opens a bucket whose prefix is the test's name.
func openAt(t *testing.T, endpoint string, cfg Config, env ...string) *Bucket {
	t.Helper()
	useEnv(t, append(s3test.Env(endpoint), env...)...)
	cfg.URL = "s3://" + s3test.Bucket + "/" + t.Name()
	b, err := Open(cfg)
	must(t, err)
	t.Cleanup(b.Close)
	return b
}

type testBlob struct {
	key  string
	data []byte
	size int64
	path string
}

func newBlob(t *testing.T, size int) testBlob {
	t.Helper()
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	path := filepath.Join(t.TempDir(), "blob")
	must(t, os.WriteFile(path, data, 0o600))
	return testBlob{key: fmt.Sprintf("sha256-%x", sha256.Sum256(data)), data: data, size: int64(size), path: path}
}

func (b testBlob) open() (*os.File, error) { return os.Open(b.path) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func read(ctx context.Context, b *Bucket, blob testBlob, off, n int64) ([]byte, error) {
	object, err := b.Blob(ctx, blob.key, blob.size)
	if err != nil {
		return nil, err
	}
	r, err := object.Open(ctx, off, n)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func wantBlob(t *testing.T, b *Bucket, blob testBlob) {
	t.Helper()
	if got, err := read(t.Context(), b, blob, 0, blob.size); err != nil || !bytes.Equal(got, blob.data) {
		t.Fatalf("read %d of %d bytes: %v", len(got), blob.size, err)
	}
}

func wantAbsent(t *testing.T, b *Bucket, blob testBlob) {
	t.Helper()
	if _, err := b.Blob(t.Context(), blob.key, blob.size); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v, want the blob absent", err)
	}
}
