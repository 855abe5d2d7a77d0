// Package fill turns a blob that is not cached into one verified download, which
// any number of readers, in any number of processes, share while it runs.
package fill

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"hfcache/internal/lru"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

const (
	defaultConnections = 16
	// poolSize connections are shared by all fills, and as many again are set
	// aside so that each new fill starts at once.
	poolSize = 64
)

// Config configures a Filler. Only Store is required.
type Config struct {
	Store       *storage.Store
	Connections int // per fill
	Log         *slog.Logger
}

// Filler runs the fills of one process.
type Filler struct {
	store       *storage.Store
	dir         *dir.Dir
	connections int
	log         *slog.Logger

	ctx   context.Context // ends fills at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup

	walks    *lru.Map[digest.Key, *walk]
	unstored *lru.Map[digest.Key, bool] // passed through, and warned about

	fillsMu    sync.Mutex
	fills      map[digest.Blob]*fill
	sharedPool chan struct{}
	firstPool  chan struct{}
}

// New returns a Filler. The caller closes it before the store.
func New(cfg Config) *Filler {
	s := &Filler{
		store: cfg.Store, dir: cfg.Store.Dir,
		connections: cmp.Or(cfg.Connections, defaultConnections),
		log:         cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		walks:       lru.New[digest.Key, *walk](1024),
		unstored:    lru.New[digest.Key, bool](1024),
		fills:       map[digest.Blob]*fill{},
		sharedPool:  make(chan struct{}, max(poolSize, cfg.Connections)),
		firstPool:   make(chan struct{}, poolSize),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Close stops running fills, leaving them to be resumed.
func (s *Filler) Close() {
	s.fillsMu.Lock()
	s.stop()
	s.fillsMu.Unlock()
	s.tasks.Wait()
}
