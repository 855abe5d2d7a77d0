package storage

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// A scan is reused for scanReuse times as long as it took, so that a large
// cache spends little time scanning and a small one is always exact.
const scanReuse = 30

// shrinkAgainAfter is how long a Shrink that fell short is not repeated, unless the volume changes.
const shrinkAgainAfter = 5 * time.Minute

// evictor is what a process remembers between evictions. Its lock also orders
// the process's reservations, and the callers of makeRoom and choose hold it.
type evictor struct {
	mu sync.Mutex
	scanResult
	// givenUp is when Shrink last fell short, and with what limits.
	givenUp   time.Time
	givenUpAt limits
}

// scanResult is what a scan leaves for eviction.
type scanResult struct {
	candidates []candidate // least recently used first
	beyond     room        // of those that candidates had no place for
	added      int64       // the ledger's Added at the scan
	freshUntil time.Time
}

// room is an amount of a volume.
type room struct{ bytes, inodes int64 }

func (r room) plus(o room) room { return room{r.bytes + o.bytes, r.inodes + o.inodes} }

func (r room) covers(need room) bool { return r.bytes >= need.bytes && r.inodes >= need.inodes }

func (r room) minus(o room) room { return room{r.bytes - o.bytes, r.inodes - o.inodes} }

// wanted reports whether anything is left of a need.
func (r room) wanted() bool { return r.bytes > 0 || r.inodes > 0 }

// offer saves the evictor a scan of its own, unless it is at work.
func (e *evictor) offer(found scanResult) {
	if e.mu.TryLock() {
		e.scanResult = found
		e.mu.Unlock()
	}
}

// candidate is something that eviction may remove: a snapshot of a home, else a
// blob, else the tree at path.
type candidate struct {
	snapshot *spareSnapshot

	key   digest.Key
	path  string
	bytes int64
	used  time.Time
}

// room is what removing a candidate frees at least. A blob has a companion.
func (c candidate) room() room {
	if c.key == "" {
		return room{c.bytes, 1}
	}
	return room{c.bytes, 2}
}

// makeRoom evicts until bytes more would fit. It evicts nothing if that cannot be reached.
func (s *Store) makeRoom(bytes int64) bool {
	return s.evictFor(func(l limits) room { return room{l.excess(s.Dir.Account(0).Used+bytes, bytes), -l.spareInodes} }, false)
}

// Shrink evicts as much as other data has taken of the volume's free floor, or
// all that it can. While the floor holds it only asks the volume for its figures.
func (s *Store) Shrink() {
	lack := func(l limits) room { return room{l.minFree - l.free, -l.spareInodes} }
	l, e := s.limits(), &s.evictor
	if !lack(l).wanted() || s.blocked() {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if l == e.givenUpAt && time.Since(e.givenUp) < shrinkAgainAfter {
		return
	}
	if !s.evictFor(lack, true) {
		e.givenUp, e.givenUpAt = time.Now(), s.limits()
	}
}

// evictFor evicts until nothing is lacking, and reports whether it got there.
// Unless partly is set, it evicts nothing if it cannot.
func (s *Store) evictFor(lack func(limits) room, partly bool) bool {
	e := &s.evictor
	// Some file systems report freed room late. Waiting for it would evict everything.
	expected := s.limits()
	need := func() room {
		l := s.limits()
		l.free, l.spareInodes = max(l.free, expected.free), max(l.spareInodes, expected.spareInodes)
		return lack(l)
	}
	if !need().wanted() {
		return true
	}
	dead, _ := s.collectViews(false) // Collect reports what cannot be removed
	rescan := dead > 0 || time.Now().After(e.freshUntil)
	for scans, round := 0, 0; round < maxScans; round++ {
		if rescan {
			e.scanResult, _ = s.scan()
			scans++
		}
		victims, covered := s.choose(need())
		reachable := covered.plus(e.beyond)
		if !reachable.covers(need()) {
			// What has come since the scan may make the difference.
			added := s.Dir.Account(0).Added - e.added
			if rescan = scans < 2 && added > 0 && reachable.plus(room{added, added / dir.BlockSize}).covers(need()); rescan {
				continue
			}
			if !partly || victims == 0 {
				return !need().wanted()
			}
		}
		for range victims {
			if !need().wanted() {
				break
			}
			if c := e.candidates[0]; s.evict(c) {
				expected.free += c.bytes
				expected.spareInodes += c.room().inodes
			}
			e.candidates = e.candidates[1:]
		}
		if !need().wanted() {
			return true
		}
		rescan = len(e.candidates) == 0
	}
	return false
}

// choose brings the candidates up to date until the first few, the victims,
// cover need. Those that have been used since the scan, or are busy, go last.
func (s *Store) choose(need room) (victims int, covered room) {
	e, held := &s.evictor, s.heldBlobs()
	var chosen, recent, busy []candidate
	rest := e.candidates
	for ; !covered.covers(need) && len(rest) > 0; rest = rest[1:] {
		c := rest[0]
		_, kept := held[c.key]
		switch used, ok := s.lastUse(c); {
		case !ok || kept:
		case !s.isIdle(c):
			busy = append(busy, c)
		case used.After(c.used):
			c.used = used
			recent = append(recent, c)
		default:
			chosen, covered = append(chosen, c), covered.plus(c.room())
		}
	}
	sortByUse(recent)
	for ; !covered.covers(need) && !e.beyond.wanted() && len(recent) > 0; recent = recent[1:] {
		chosen, covered = append(chosen, recent[0]), covered.plus(recent[0].room())
	}
	if e.beyond.wanted() {
		recent, busy = nil, nil // older ones wait for the next scan
	}
	e.candidates = slices.Concat(chosen, rest, recent, busy)
	return len(chosen), covered
}

func sortByUse(candidates []candidate) {
	slices.SortFunc(candidates, func(a, b candidate) int { return a.used.Compare(b.used) })
}

// lastUse is false if removing a candidate would no longer free space.
func (s *Store) lastUse(c candidate) (time.Time, bool) {
	if c.snapshot != nil {
		return c.used, !s.isWanted(c.snapshot)
	}
	if c.key == "" {
		_, err := os.Lstat(c.path)
		return c.used, err == nil
	}
	info, ok := s.Info(c.key)
	return info.LastUsed, ok && !info.Linked
}

func (s *Store) isIdle(c candidate) bool { return s.whileIdle(c, func() bool { return true }) }

// whileIdle calls do unless a candidate is being read or filled.
func (s *Store) whileIdle(c candidate, do func() bool) bool {
	if c.snapshot != nil {
		return do() // its removal takes the home's lock
	}
	if c.key == "" {
		return !s.isLive(c.path, abandonedUnderPressure) && do()
	}
	f, err := os.Open(blobPath(s.cfg.Dir, c.key))
	if err != nil {
		return false
	}
	defer f.Close()
	return dir.TryLock(f, syscall.LOCK_EX) && do()
}

// evict removes a candidate unless it is busy or has been used meanwhile.
func (s *Store) evict(c candidate) bool {
	if s.holds.incomplete.Load() {
		return false
	}
	if c.snapshot != nil {
		return s.evictSnapshot(c.snapshot)
	}
	return s.whileIdle(c, func() bool {
		if c.key == "" {
			return s.Dir.RemoveTree(c.path) == nil
		}
		if used, ok := s.lastUse(c); !ok || used.After(c.used) || s.Remove(c.key) != nil {
			return false
		}
		// An empty folder would keep its inode. Removing one that is not empty fails.
		if syscall.Rmdir(filepath.Dir(blobPath(s.cfg.Dir, c.key))) == nil {
			s.Dir.Account(-dir.BlockSize)
		}
		s.Counters.Evictions.Add(1)
		s.log.Debug("evicted", "blob", c.key, "bytes", c.bytes)
		return true
	})
}
