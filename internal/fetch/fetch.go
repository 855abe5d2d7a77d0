// Package fetch knows where a file's bytes come from, in which order and with
// whose token. It also fetches what no client is waiting for: a prefetch's
// files, the headers of weights, and runs of small files.
package fetch

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/lru"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
	"hfcache/storage/s3"
)

// Config configures a Fetcher.
type Config struct {
	Store   *storage.Store
	Filler  *fill.Filler
	Catalog *catalog.Catalog
	Hub     *hub.Client
	Bucket  *s3.Bucket // optional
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

	takers       *lru.Map[digest.Blob, hub.File] // who last asked for a blob that is not cached
	runs         *lru.Map[catalog.Name, *run]    // by commit
	fetches      atomic.Int64
	warmSlots    chan struct{}
	unverifiable sync.Once

	ctx  context.Context // ends lookups in the bucket at Close
	stop context.CancelFunc
}

// New returns a Fetcher. The caller closes it before the store.
func New(cfg Config) *Fetcher {
	c := &Fetcher{
		cfg: cfg, store: cfg.Store, catalog: cfg.Catalog, hub: cfg.Hub,
		log:       cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		takers:    lru.New[digest.Blob, hub.File](1024),
		runs:      lru.New[catalog.Name, *run](256),
		warmSlots: make(chan struct{}, warmFiles),
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Close ends the lookups that are still running.
func (c *Fetcher) Close() { c.stop() }
