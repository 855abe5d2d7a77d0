package storage

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/dustin/go-humanize"

	"hfcache/storage/dir"
)

const (
	defaultFreePercent = 5
	maxDefaultFree     = 10 << 30
	// The same share of the volume's inodes stays free as of its space.
	leastFreeInodes      = 32
	maxDefaultFreeInodes = 100_000
)

// Space is the directory's use of its volume, in bytes.
type Space struct {
	Used     int64
	Capacity int64 // the most that blobs may bring Used to now
	Free     int64 // on the volume
}

// limits are the configured amounts in bytes.
type limits struct {
	maxSize int64
	// blobLimit is below maxSize by a margin for records and the index.
	blobLimit int64
	minFree   int64
	free      int64
	// spareInodes is negative if fewer are free than should be.
	spareInodes int64
}

func (s *Store) limits() limits {
	volume := s.Dir.Volume()
	total, free := volume.Size, volume.Free
	l := limits{maxSize: dir.Unlimited, blobLimit: dir.Unlimited, free: free, minFree: min(total/100*defaultFreePercent, maxDefaultFree)}
	if size := s.cfg.MaxSize.of(total); size > 0 {
		l.maxSize, l.blobLimit = size, size-min(max(size/50, 32*dir.BlockSize), 1<<30)
	}
	if s.cfg.MinFree != nil {
		l.minFree = s.cfg.MinFree.of(total)
	}
	l.spareInodes = volume.FreeInodes - minFreeInodes(volume, l.minFree, s.cfg.MinFree == nil)
	return l
}

func minFreeInodes(volume dir.Volume, minFree int64, isDefault bool) int64 {
	if volume.Inodes == dir.Unlimited {
		return 0
	}
	n := max(int64(min(1, float64(minFree)/float64(volume.Size))*float64(volume.Inodes)), leastFreeInodes)
	if isDefault {
		return min(n, maxDefaultFreeInodes)
	}
	return n
}

// excess is how much must go, if used is to hold unallocated bytes more on disk.
func (l limits) excess(used, unallocated int64) int64 {
	return max(used-l.blobLimit, l.minFree+unallocated-l.free)
}

func (l limits) capacity(used int64) int64 { return max(0, min(l.blobLimit, used+l.free-l.minFree)) }

// Space measures the directory by its running total.
func (s *Store) Space() Space {
	if !s.blocked() {
		s.lastUsed.Store(s.measured().Used)
	}
	used, l := s.lastUsed.Load(), s.limits()
	return Space{Used: used, Capacity: l.capacity(used), Free: l.free}
}

// ShortOfInodes reports whether the volume has fewer free inodes than it should.
func (s *Store) ShortOfInodes() bool { return s.limits().spareInodes < 0 }

// MetadataMargin is the room that blobs leave for records and indexes.
func (s *Store) MetadataMargin() int64 {
	if l := s.limits(); l.blobLimit < l.maxSize {
		return l.maxSize - l.blobLimit
	}
	return dir.Unlimited
}

// Measure is Space after a scan. Only a scan notices that a hard link elsewhere has come or gone.
func (s *Store) Measure() Space {
	found, _ := s.scan()
	s.evictor.offer(found)
	return s.Space()
}

// measured returns the balance, scanning first if the total was lost or never taken.
func (s *Store) measured() dir.Balance {
	if b := s.Dir.Account(0); b.Scanned != 0 {
		return b
	}
	s.evictor.mu.Lock()
	defer s.evictor.mu.Unlock()
	if b := s.Dir.Account(0); b.Scanned == 0 {
		s.evictor.scanResult, _ = s.scan()
	}
	return s.Dir.Account(0)
}

// CreateSized creates a file and reserves its space.
func (s *Store) CreateSized(path string, size int64) (*os.File, error) {
	f, err := s.Dir.Create(path, dir.PartialMode)
	if err != nil {
		return nil, err
	}
	if err := s.reserve(size, f); err != nil {
		return nil, errors.Join(err, f.Close(), os.Remove(path))
	}
	return f, nil
}

// reserve makes room for size bytes more and books them. If f is not nil, it
// is given that size and the disk blocks for it.
func (s *Store) reserve(size int64, f *os.File) error {
	bytes := dir.RoundUp(size)
	if bytes > s.Space().Capacity {
		return s.NoRoom(size)
	}
	s.evictor.mu.Lock()
	defer s.evictor.mu.Unlock()
	// Another process may take the room between making it and booking it.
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
		if s.Dir.Account(-bytes); err != nil && !dir.IsFull(err) {
			return err
		}
		time.Sleep(rand.N(10 * time.Millisecond))
	}
	return s.NoRoom(size)
}

// book adds size bytes to the total and gives f that size, if the limit allows.
func (s *Store) book(size int64, f *os.File) (booked bool, err error) {
	bytes, limit := dir.RoundUp(size), s.limits().blobLimit
	s.Dir.UpdateLedger(func(b *dir.Balance) {
		if booked = b.Used+bytes <= limit; !booked {
			return
		}
		b.Used += bytes
		b.Added += bytes
		// Under the ledger's lock, a scan sees either the booking or the size.
		if f != nil {
			err = f.Truncate(size)
		}
	})
	return booked, err
}

// NoRoom is the error for something of that size that does not fit.
func (s *Store) NoRoom(bytes int64) error {
	if s.ShortOfInodes() {
		return fmt.Errorf("%w: its volume is short of inodes (see `df -i` and --min-free)", dir.ErrNoSpace)
	}
	return fmt.Errorf("%w for %s: it may use %s, and what is pinned, kept or in use stays (see --max-size and --min-free)",
		dir.ErrNoSpace, humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(s.limits().capacity(s.Dir.Account(0).Used))))
}

// reserveMetadata books bytes for records or the index. They may use the margin
// that blobs leave, and the floor of free space.
func (s *Store) reserveMetadata(bytes int64) error {
	if bytes == 0 {
		return nil
	}
	l := s.limits()
	if b := s.Dir.Account(bytes); bytes < 0 || b.Used <= l.blobLimit {
		return nil
	}
	s.Dir.Account(-bytes) // making room may scan, which would not find them
	s.evictor.mu.Lock()
	defer s.evictor.mu.Unlock()
	if !s.makeRoom(bytes) && s.Dir.Account(0).Used+bytes > l.maxSize-4*dir.BlockSize {
		return dir.ErrNoSpace
	}
	s.Dir.Account(bytes)
	return nil
}

// MaxBlob is the size above which no blob is stored, whatever is evicted.
func (s *Store) MaxBlob() int64 { return s.limits().blobLimit }
