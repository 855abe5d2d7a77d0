// Package fetch knows where a file's bytes come from, in which order and with
// whose token. It also fetches what no client is waiting for: a prefetch's
// files, the headers of weights, and runs of small files.
package fetch

import (
	"cmp"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/lru"
	"hfcache/internal/mount"
	"hfcache/internal/peers"
	"hfcache/storage"
	"hfcache/storage/bucket"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
)

// Config configures a Fetcher.
type Config struct {
	Store   *storage.Store
	Filler  *fill.Filler
	Catalog *catalog.Catalog
	Hub     *hub.Client
	Mounts  []*mount.Mount // of --source
	Bucket  *bucket.Bucket // optional
	Peers   *peers.Fleet   // optional
	MaxKeep time.Duration
	Log     *slog.Logger
}

// Fetcher is safe for concurrent use.
type Fetcher struct {
	cfg     Config
	store   *storage.Store
	catalog *catalog.Catalog
	hub     *hub.Client
	log     *slog.Logger

	runs         *lru.Map[catalog.Name, *run] // by commit
	usualCaches  *lru.Map[catalog.LinkedJob, *mount.Mount]
	arrivals     *lru.Map[digest.Key, *arrival]
	fetches      atomic.Int64
	small, large chan struct{} // places for prefetches' files; see warmFiles
	unverifiable sync.Once
}

// New returns a Fetcher.
func New(cfg Config) *Fetcher {
	return &Fetcher{
		cfg: cfg, store: cfg.Store, catalog: cfg.Catalog, hub: cfg.Hub,
		log:   cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		runs:  lru.New[catalog.Name, *run](256),
		small: make(chan struct{}, warmFiles),
		large: make(chan struct{}, warmFiles),

		usualCaches: lru.New[catalog.LinkedJob, *mount.Mount](maxUsualCaches),
		arrivals:    lru.New[digest.Key, *arrival](maxArrivals),
	}
}
