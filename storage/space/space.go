// Package space keeps a cache directory within its limits. It owns the running total
// of disk use, the holds that shield files from eviction, the test of what fits, and
// the evictor. It works on the directory's files, and never calls the store.
package space

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"hfcache/internal/lru"
	"hfcache/internal/retry"
	"hfcache/storage/dir"
	"hfcache/storage/layout"
)

// Config configures a Space. All but Limits is required.
type Config struct {
	Blobs  layout.Blobs
	Limits Limits
	Log    *slog.Logger
	Now    func() time.Time
	Volume func() dir.Volume
}

// Space is one process's view of a cache directory's disk use. It is safe for
// concurrent use, and beside other processes.
type Space struct {
	// Evictions counts the blobs that this process has evicted.
	Evictions atomic.Int64

	cfg    Limits
	dir    *dir.Dir
	blobs  layout.Blobs
	log    *slog.Logger
	now    func() time.Time
	volume func() dir.Volume

	ctx  context.Context // ends scans at Close
	stop context.CancelFunc

	ledger     ledger
	holds      holdCache
	copies     copies
	departures departures
	// The running total and the time of its last scan, as Usage last saw them.
	lastUsed, lastScanned atomic.Int64
	lastEviction          atomic.Int64 // in Unix seconds

	// mu orders the process's reservations, and guards the fields below.
	mu    sync.Mutex
	queue queue
	// givenUp is when Shrink last fell short, and with what limits.
	givenUp   time.Time
	givenUpAt limits
}

// Open takes the same time however much is cached. The caller must call Close.
func Open(cfg Config) *Space {
	s := &Space{cfg: cfg.Limits, dir: cfg.Blobs.Dir, blobs: cfg.Blobs, log: cfg.Log, now: cfg.Now, volume: cfg.Volume}
	s.ledger.dir, s.ledger.now = s.dir, s.now
	s.copies.jobs = lru.New[string, struct{}](maxCopyingJobs)
	s.copies.byID = map[copyID]*Copy{}
	s.dir.FolderMade = func() { s.Count(dir.BlockSize) }
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Close ends running scans, waits for the writes in the background, and releases the ledger.
func (s *Space) Close() {
	s.stop()
	s.blobs.Writes.Close()
	s.ledger.close()
	s.departures.close()
}

func (s *Space) since(t time.Time) time.Duration { return s.now().Sub(t) }

// Usage is the directory's use of its volume, in bytes.
type Usage struct {
	Used     int64
	Capacity int64 // the most that blobs may bring Used to now
	Free     int64 // on the volume
}

// Usage measures the directory by its running total.
func (s *Space) Usage() Usage {
	if !s.blobs.Writes.Blocked() { // a write that hangs may be holding the ledger
		b := s.measured()
		s.lastUsed.Store(b.Used)
		s.lastScanned.Store(b.Scanned)
	}
	used, l := s.lastUsed.Load(), s.limits()
	return Usage{Used: used, Capacity: l.capacity(used), Free: s.volume().Free}
}

// Measure is Usage after a scan. Only a scan notices that a hard link elsewhere has come or gone.
func (s *Space) Measure() Usage {
	found, _ := s.scan(s.held())
	s.shareScan(found)
	return s.Usage()
}

// measured returns the balance, scanning first if the total was lost or never taken.
func (s *Space) measured() balance {
	if b := s.ledger.read(); b.Scanned != 0 {
		return b
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledger.read().Scanned == 0 {
		s.queue, _ = s.scan(s.held())
	}
	return s.ledger.read()
}

// Count adds bytes to the running total without making room, or takes them off if
// they are negative. It is for files that have been written or replaced already.
func (s *Space) Count(bytes int64) {
	s.ledger.update(func(b *balance) { b.add(bytes) })
}

// Remove removes a file or folder, and takes it off the total. None is no error.
func (s *Space) Remove(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = dir.EachEntry(path, func(child fs.FileInfo) error { return s.Remove(filepath.Join(path, child.Name())) })
	}
	// Only what this call itself removes is credited, as others may be at it too.
	began := time.Now()
	if removeErr := s.dir.Remove(path); removeErr == nil {
		bytes := s.dir.Charge(path, info)
		s.ledger.update(func(b *balance) { b.remove(bytes, began) })
	} else if !errors.Is(removeErr, fs.ErrNotExist) {
		err = errors.Join(err, removeErr)
	}
	return err
}

// Create creates a file of a size, after making room for it.
func (s *Space) Create(path string, size int64) (*os.File, error) {
	f, err := s.dir.Create(path, dir.PartialMode)
	if err != nil {
		return nil, err
	}
	if err := s.reserve(size, f); err != nil {
		return nil, errors.Join(err, f.Close(), os.Remove(path))
	}
	return f, nil
}

// Reserve makes room for size bytes that the caller writes, and counts them.
func (s *Space) Reserve(size int64) error { return s.reserve(size, nil) }

// reserve also gives f, if it is not nil, that size and the disk blocks for it.
func (s *Space) reserve(size int64, f *os.File) error {
	bytes := dir.RoundUp(size)
	if bytes > s.Usage().Capacity {
		return s.NoRoom(size)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Another process may take the room between making it and booking it.
	pauses := retry.Delays(2*time.Millisecond, 10*time.Millisecond)
	for try := 0; try < 8 && s.makeRoom(bytes); try++ {
		booked, err := s.book(size, f)
		if !booked {
			continue
		}
		if f != nil && err == nil {
			err = dir.Allocate(f, size)
		}
		// Free space is not booked, so others may have counted on the same.
		if l := s.limits(); err == nil && (l.free >= l.minFree || s.makeRoom(0)) {
			return nil
		}
		if f != nil {
			_ = f.Truncate(0) // the caller removes it if this was the last try
		}
		s.Count(-bytes)
		if err != nil && !dir.IsFull(err) {
			return err
		}
		time.Sleep(pauses.NextBackOff())
	}
	return s.NoRoom(size)
}

// book adds size bytes to the total and gives f that size, if the limit allows.
func (s *Space) book(size int64, f *os.File) (booked bool, err error) {
	bytes, limit := dir.RoundUp(size), s.limits().blobLimit
	s.ledger.update(func(b *balance) {
		booked = b.Used+bytes <= limit
		if !booked {
			return
		}
		b.add(bytes)
		// Under the ledger's lock, a scan sees either the booking or the size.
		if f != nil {
			err = f.Truncate(size)
		}
	})
	return booked, err
}

// NoRoom is the error for something of that size that does not fit.
func (s *Space) NoRoom(bytes int64) error {
	if s.ShortOfInodes() {
		return fmt.Errorf("%w: its volume is short of inodes (see `df -i` and --min-free)", dir.ErrNoSpace)
	}
	return fmt.Errorf("%w for %s: it may use %s, and what is pinned, kept or in use stays (see --max-size and --min-free)",
		dir.ErrNoSpace, sizeText(bytes), sizeText(s.limits().capacity(s.ledger.read().Used)))
}

func sizeText(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// WriteFile creates or replaces a file of the directory that is not a blob.
func (s *Space) WriteFile(path string, data []byte) error {
	return s.WriteWith(path, len(data), func() error { return s.dir.ReplaceFile(path, data, dir.SharedMode) })
}

// WriteWith is WriteFile for a caller that writes the size bytes in its own way.
func (s *Space) WriteWith(path string, size int, write func() error) error {
	growth := dir.RoundUp(int64(size))
	if old, err := os.Stat(path); err == nil {
		growth -= dir.DiskUse(old)
	}
	if err := s.reserveMetadata(growth); err != nil {
		return err
	}
	err := write()
	if err != nil {
		s.Count(-growth)
	}
	return err
}

// reserveMetadata books bytes for records or the index. They may use the margin
// that blobs leave, and the floor of free space.
func (s *Space) reserveMetadata(bytes int64) error {
	if bytes == 0 {
		return nil
	}
	l := s.limits()
	var booked bool
	s.ledger.update(func(b *balance) {
		booked = bytes < 0 || b.Used+bytes <= l.blobLimit
		if booked {
			b.add(bytes)
		}
	})
	if booked {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.makeRoom(bytes) && s.ledger.read().Used+bytes > l.maxSize-4*dir.BlockSize {
		return dir.ErrNoSpace
	}
	s.Count(bytes)
	return nil
}
