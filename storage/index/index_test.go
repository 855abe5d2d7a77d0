package index

import (
	"cmp"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"hfcache/storage"
)

func open(t *testing.T, cfg storage.Config) *Index {
	cfg.Dir = cmp.Or(cfg.Dir, t.TempDir())
	store, err := storage.Open(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	x := Open(store, slog.New(slog.DiscardHandler))
	t.Cleanup(x.Close)
	return x
}

func TestIndexSurvivesARestart(t *testing.T) {
	s := open(t, storage.Config{})
	if s.db.path == "" {
		t.Skip("this file system gets no index on disk")
	}
	s.Put("a/kept", []byte("1"), time.Hour)
	s.Put("a/deleted", []byte("2"), time.Hour)
	s.flush()
	s.Delete("a/deleted")
	s.Put("a/expired", []byte("3"), -time.Minute)
	for _, s := range []func() *Index{func() *Index { return s }, func() *Index { s.Close(); return open(t, storage.Config{Dir: s.store.Dir.Path()}) }} {
		if values := s().Values("a/"); fmt.Sprintf("%s", values) != "[1]" {
			t.Errorf("the index holds %s", values)
		}
	}
}

func TestIndexIsBounded(t *testing.T) {
	for name, maxSize := range map[string]int64{"on disk": 0, "in memory": 1 << 20} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			x := open(t, storage.Config{MaxSize: storage.Amount{Bytes: maxSize}})
			x.Put("job", []byte("usage"), time.Hour)
			value := make([]byte, 64<<10)
			const flood = 4 * maxDiskIndex / (64 << 10)
			for i := range flood {
				if x.Put(fmt.Sprint(Expendable, i), value, time.Hour); i%16 == 0 {
					x.flush()
				}
			}
			if _, kept := x.Get("job"); !kept || len(x.Values(Expendable)) > flood/2 {
				t.Errorf("the other key is kept: %v; of the flood: %d", kept, len(x.Values(Expendable)))
			}
		})
	}
}
