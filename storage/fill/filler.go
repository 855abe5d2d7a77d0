// Package fill turns a blob that is not cached into one verified download, which
// any number of readers, in any number of processes, share while it runs.
//
// That download is a fill. One process, its leader, takes the bytes from a list of
// sources and notes them in a journal, which the other processes follow. What is
// sent without being stored, a probe or a blob that does not fit, is checked by an audit.
package fill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/capacity"
	"hfcache/internal/lru"
	"hfcache/internal/retry"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// SmallSize divides blobs into two classes, so that small ones never queue behind large ones.
const SmallSize = 2 * minChunk

const (
	// A fill starts with firstWidth connections, and may get maxWidth. One is its own, and the others
	// come from a pool that all fills share, which starts with firstPool.
	firstWidth, maxWidth = 16, 64
	firstPool            = 64
	// A core can decrypt, write and hash what poolPerCore slow connections bring.
	poolPerCore, maxPool = 128, 1024
	// Segments are in memory ahead of the reads that pass through.
	segmentsPerCore, minSegments, maxSegments = 4, 15, 60

	// fetchAttempts bounds how often content that fails its hash is fetched again.
	fetchAttempts = 3
	// maxBlob is far above the Hub's limit. It keeps an absurd size from exhausting memory.
	maxBlob = 16 << 40
)

var (
	// ErrClosed ends the fills that are running at Close.
	ErrClosed = errors.New("hfcache is shutting down")
	errBusy   = errors.New("too many other files are being stored")
)

// Config configures a Filler. Only Store is required.
type Config struct {
	Store *storage.Store
	// Connections is for each fill. If it is 0, a fill gets more while that helps.
	Connections int
	Log         *slog.Logger
}

// Filler runs the fills of one process.
type Filler struct {
	store *storage.Store
	dir   *dir.Dir
	width width // that each fill starts with
	log   *slog.Logger
	// maxFills of each class run at a time. Beyond that a read passes through, and Fetch waits.
	maxFills int

	ctx   context.Context // ends fills at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup

	pool     *pool
	link     link
	segments chan struct{}
	streams  atomic.Int64 // that share the segments
	audits   *lru.Map[digest.Blob, *audit]
	failures *lru.Map[digest.Blob, *atomic.Int64] // how often each has failed its hash

	yieldUntil atomic.Int64 // Unix nanoseconds; see Yielding

	fillsMu sync.Mutex
	fills   map[digest.Blob]*fill
	counts  map[bool]int // of fills, by whether they are small
}

// New returns a Filler. The caller closes it before the store.
func New(cfg Config) *Filler {
	limits, cores := capacity.OfProcess(), runtime.GOMAXPROCS(0)
	s := &Filler{
		store: cfg.Store, dir: cfg.Store.Dir,
		width:    width{n: cmp.Or(cfg.Connections, firstWidth), most: cmp.Or(cfg.Connections, maxWidth)},
		log:      cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		maxFills: limits.Fills,
		pool:     newPool(max(firstPool, cfg.Connections), min(poolPerCore*cores, maxPool, limits.Descriptors/16)),
		segments: make(chan struct{}, min(max(segmentsPerCore*cores, minSegments), maxSegments)),
		audits:   lru.New[digest.Blob, *audit](auditBytes),
		failures: lru.New[digest.Blob, *atomic.Int64](1024),
		fills:    map[digest.Blob]*fill{},
		counts:   map[bool]int{},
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

func (s *Filler) countFailure(b digest.Blob) {
	s.failures.Ensure(b, func() *atomic.Int64 { return new(atomic.Int64) }).Add(1)
}

// KeepsFailing reports whether a blob has failed its hash several times, the last time just now.
func (s *Filler) KeepsFailing(b digest.Blob) bool {
	failures, ok := s.failures.Get(b)
	if !ok || failures.Load() < fetchAttempts || s.store.Has(b) {
		return false
	}
	return time.Since(s.store.TaintedAt(b.Key)) < storage.TaintWindow
}

// running returns a blob's fill, or nil. The caller must leave it.
func (s *Filler) running(b digest.Blob) *fill {
	s.fillsMu.Lock()
	defer s.fillsMu.Unlock()
	f := s.fills[b]
	if f != nil {
		f.enter()
	}
	return f
}

// join adds sources to a blob's fill, starting one if there is none. The caller must leave it.
func (s *Filler) join(b digest.Blob, from Sources) (*fill, *caller, error) {
	s.fillsMu.Lock()
	defer s.fillsMu.Unlock()
	switch f := s.fills[b]; {
	case f != nil:
		f.enter()
		return f, f.sources.add(from), nil
	case s.ctx.Err() != nil:
		return nil, nil, ErrClosed
	case !b.Key.Valid() || b.Size < 0:
		return nil, nil, fmt.Errorf("blob %q of %d bytes: %w", b.Key, b.Size, fs.ErrInvalid)
	case b.Size > min(s.store.Disk.MaxBlob(), maxBlob):
		return nil, nil, s.store.Disk.NoRoom(b.Size)
	case s.counts[b.Size < SmallSize] == s.maxFills:
		return nil, nil, errBusy
	}
	f := newFill(s, b, from.Name)
	f.startedAs = from.Urgency
	c := f.sources.add(from)
	s.fills[b] = f
	s.counts[b.Size < SmallSize]++
	s.tasks.Go(func() {
		err := f.drive(s.ctx)
		if err != nil && s.ctx.Err() != nil {
			err = ErrClosed
		} else if err != nil && !dir.IsFull(err) {
			s.log.Warn("a download failed", "file", from.Name, "err", cmp.Or(c.fault(), c.explain(err)))
		}
		if cannotStore(err) {
			f.handOver()
		}
		s.fillsMu.Lock()
		delete(s.fills, b)
		s.counts[b.Size < SmallSize]--
		if len(s.fills) == 0 {
			s.pool.reset()
		}
		s.fillsMu.Unlock()
		f.end(err)
	})
	return f, c, nil
}

// Start begins a blob's fill and does not wait for it. If it cannot begin, a
// later Read reports why.
func (s *Filler) Start(b digest.Blob, from Sources) {
	if f, _, err := s.join(b, from); err == nil {
		f.leave()
	}
}

// Fetch makes sure that a blob is cached and returns the key that it is stored
// under. The download goes on if ctx ends. While it waits, Fetch calls progress
// now and then with the bytes present.
func (s *Filler) Fetch(ctx context.Context, b digest.Blob, from Sources, progress func(int64)) (key digest.Key, hit bool, err error) {
	tick := time.NewTicker(250 * time.Millisecond)
	defer tick.Stop()
	for attempt := 0; ; attempt++ {
		if key, ok := s.store.Find(b); ok {
			return key, attempt == 0, nil
		}
		if attempt == fetchAttempts && err == nil {
			err = s.store.Disk.NoRoom(b.Size) // it was evicted as soon as it arrived
		}
		if attempt == fetchAttempts || err != nil && !worthAnotherTry(err) {
			return "", false, err
		}
		var f *fill
		var c *caller
		for f, c, err = s.join(b, from); errors.Is(err, errBusy); f, c, err = s.join(b, from) {
			if err := retry.Sleep(ctx, startPoll); err != nil {
				return "", false, err
			}
			progress(0)
		}
		if err == nil {
			err = f.await(ctx, c, from.Urgency, tick.C, progress)
		}
	}
}

func (f *fill) await(ctx context.Context, c *caller, u Urgency, tick <-chan time.Time, progress func(int64)) error {
	defer f.leave()
	defer f.waitAs(u)()
	for {
		select {
		case <-f.done:
			return c.explain(f.err)
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick:
			if err := c.failure(); err != nil {
				return err
			}
			progress(f.describe().Bytes)
		}
	}
}

// FillInfo describes a running fill.
type FillInfo struct {
	Key         digest.Key
	Name        fmt.Stringer // of its first Sources
	Size, Bytes int64
}

// Fills describes the fills that this process leads or follows.
func (s *Filler) Fills() []FillInfo {
	s.fillsMu.Lock()
	defer s.fillsMu.Unlock()
	infos := make([]FillInfo, 0, len(s.fills))
	for _, f := range s.fills {
		infos = append(infos, f.describe())
	}
	return infos
}

// Idle reports whether no fill is running.
func (s *Filler) Idle() bool {
	s.fillsMu.Lock()
	defer s.fillsMu.Unlock()
	return len(s.fills) == 0
}

// Filling returns how many bytes of a blob have arrived, if this process has a fill of it.
func (s *Filler) Filling(b digest.Blob) (bytes int64, ok bool) {
	f := s.running(b)
	if f == nil {
		return 0, false
	}
	defer f.leave()
	return f.describe().Bytes, true
}

// Settle waits, until ctx ends, for the fills that only have to be published.
func (s *Filler) Settle(ctx context.Context) {
	arrived := func(f FillInfo) bool { return f.Bytes == f.Size }
	for slices.ContainsFunc(s.Fills(), arrived) {
		if retry.Sleep(ctx, 5*time.Millisecond) != nil {
			return
		}
	}
}
