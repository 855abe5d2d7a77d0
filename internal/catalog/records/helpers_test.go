package records

import (
	"context"
	"io/fs"
	"sync"
	"testing"

	"hfcache/internal/hub"
	"hfcache/storage"
)

var (
	repo   = hub.Repo{Kind: hub.Model, ID: "org/model"}
	commit = RevisionKey{Repo: repo, Revision: "0123456789012345678901234567890123456789"}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T, maxSize int64) *storage.Store {
	t.Helper()
	store, err := storage.Open(storage.Config{Dir: t.TempDir(), MinFree: &storage.Amount{}, MaxSize: storage.Amount{Bytes: maxSize}})
	must(t, err)
	t.Cleanup(store.Close)
	return store
}

// process is what one more process on a store would have.
func process(t *testing.T, store *storage.Store, bucket Bucket) *Tables {
	return Open(t.Context(), Config{Store: store, Bucket: bucket, Secret: []byte("secret")})
}

type mapBucket struct{ sync.Map }

func (b *mapBucket) Record(_ context.Context, name string) ([]byte, error) {
	if data, _ := b.Load(name); data != nil && data.([]byte) != nil {
		return data.([]byte), nil
	}
	return nil, fs.ErrNotExist
}

func (b *mapBucket) PutRecord(name string, data []byte) { b.Store(name, data) }
