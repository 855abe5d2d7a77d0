// Package storage owns the cache directory: blobs named by digest, small
// records, and the limits on space. Any number of processes may use one
// directory at once. It knows no HTTP and no Hub; docs/reference/formats.md describes the format.
package storage

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"hfcache/internal/lru"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// Amount is a number of bytes, or a share of some total.
type Amount struct {
	Bytes   int64
	Percent float64
}

func (a Amount) of(total int64) int64 { return a.Bytes + int64(a.Percent/100*float64(total)) }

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
	Evictions    atomic.Int64
	HashFailures atomic.Int64
}

// Store is one process's handle on a cache directory.
type Store struct {
	Counters Counters
	Dir      *dir.Dir

	cfg Config
	log *slog.Logger

	ctx  context.Context // ends scans at Close
	stop context.CancelFunc

	known    *lru.Map[digest.Key, *stored]
	rehashes singleflight.Group
	taints   *lru.Map[digest.Key, time.Time]

	evictor evictor
	holds   holdCache
	touches toucher
	backlog backlog
	// lastUsed is the running total as Space last saw it.
	lastUsed atomic.Int64
}

// Open opens or creates a cache directory. A full disk does not make it fail,
// and it takes the same time however much is cached.
func Open(cfg Config) (s *Store, err error) {
	s = &Store{
		cfg:    cfg,
		log:    cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		known:  lru.New[digest.Key, *stored](knownBytes),
		taints: lru.New[digest.Key, time.Time](1024),
	}
	if s.Dir, err = dir.Open(cfg.Dir, s.log); err != nil {
		return nil, err
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// Close ends running scans and releases the directory.
func (s *Store) Close() {
	s.stop()
	s.awaitWrites()
	s.Dir.Close()
}
