package storage

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"hfcache/internal/lru"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/layout"
	"hfcache/storage/space"
	"hfcache/storage/writeback"
)

// Amount is a number of bytes, or a share of some total.
type Amount = space.Amount

// ErrStalled means that the disk is not taking writes.
var ErrStalled = writeback.ErrStalled

// Config configures a Store. Only Dir is required.
type Config struct {
	Dir     string
	MaxSize Amount  // of the volume; zero for no limit
	MinFree *Amount // of the volume; nil for 5%, at most 10 GiB
	MaxKept Amount  // of the capacity
	Log     *slog.Logger
}

// Counters count what a Store has done since it was opened.
type Counters struct {
	HashFailures atomic.Int64
}

// Store is one process's handle on a cache directory.
type Store struct {
	// OnTaint may be set before the store is used. Taint calls it, and waits for it.
	OnTaint func(k digest.Key, at time.Time)

	Counters Counters
	Dir      *dir.Dir
	Blobs    layout.Blobs
	Disk     *space.Space // its limits, holds and eviction
	Writes   *writeback.Writer

	log      *slog.Logger
	known    *lru.Map[digest.Key, *stored]
	rehashes singleflight.Group
	taints   *lru.Map[digest.Key, time.Time]
}

// Open opens or creates a cache directory. A full disk does not make it fail,
// and it takes the same time however much is cached.
func Open(cfg Config) (s *Store, err error) {
	s = &Store{
		log:    cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		known:  lru.New[digest.Key, *stored](knownBytes),
		taints: lru.New[digest.Key, time.Time](1024),
	}
	s.Dir, err = dir.Open(cfg.Dir, s.log)
	if err != nil {
		return nil, err
	}
	s.Writes = writeback.New(s.Dir, s.log)
	s.Blobs = layout.Blobs{Dir: s.Dir, Writes: s.Writes}
	limits := space.Limits{MaxSize: cfg.MaxSize, MinFree: cfg.MinFree, MaxKept: cfg.MaxKept}
	s.Disk = space.Open(space.Config{Blobs: s.Blobs, Limits: limits, Log: s.log, Now: time.Now, Volume: s.Dir.Volume})
	return s, nil
}

// Close ends running scans and releases the directory.
func (s *Store) Close() { s.Disk.Close() }

// Stalled reports whether the disk has taken no write for some seconds. A download
// should then be served without it.
func (s *Store) Stalled() bool { return s.Writes.Stalled() }
