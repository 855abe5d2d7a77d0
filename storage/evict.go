package storage

import (
	"os"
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

// evictor is what a process remembers between evictions. Its lock also orders
// the process's reservations, and the callers of makeRoom and choose hold it.
type evictor struct {
	mu sync.Mutex
	findings
}

// findings are what a survey leaves for eviction.
type findings struct {
	candidates []candidate // least recently used first
	beyond     int64       // the bytes of those that candidates had no place for
	added      int64       // the ledger's Added at the scan
	freshUntil time.Time
}

// offer saves the evictor a survey of its own, unless it is at work.
func (e *evictor) offer(found findings) {
	if e.mu.TryLock() {
		e.findings = found
		e.mu.Unlock()
	}
}

// candidate is something that eviction may remove: a blob, or else the tree at path.
type candidate struct {
	key   digest.Key
	path  string
	bytes int64
	used  time.Time
}

// makeRoom evicts until bytes more would fit. It evicts nothing if that cannot be reached.
func (s *Store) makeRoom(bytes int64) bool {
	e := &s.evictor
	// Some file systems report freed space late. Waiting for it would evict everything.
	free := s.limits().free
	excess := func() int64 {
		l := s.limits()
		l.free = max(l.free, free)
		return l.excess(s.Dir.Account(0).Used+bytes, bytes)
	}
	if excess() <= 0 {
		return true
	}
	rescan := s.collectViews(false) > 0 || time.Now().After(e.freshUntil)
	for scans, round := 0, 0; round < maxSurveys; round++ {
		if rescan {
			e.findings, _ = s.survey()
			scans++
		}
		need := excess()
		victims, covered := s.choose(need)
		if covered+e.beyond < need {
			// What has come since the scan may make the difference.
			if rescan = scans < 2 && covered+e.beyond+s.Dir.Account(0).Added-e.added >= need; !rescan {
				return excess() <= 0
			}
			continue
		}
		for range victims {
			if excess() <= 0 {
				break
			}
			if c := e.candidates[0]; s.evict(c) {
				free += c.bytes
			}
			e.candidates = e.candidates[1:]
		}
		if excess() <= 0 {
			return true
		}
		rescan = len(e.candidates) == 0
	}
	return false
}

// choose brings the candidates up to date until the first few, the victims,
// cover need. Those that have been used since the scan, or are busy, go last.
func (s *Store) choose(need int64) (victims int, covered int64) {
	e, held := &s.evictor, s.heldBlobs()
	var chosen, recent, busy []candidate
	rest := e.candidates
	for ; covered < need && len(rest) > 0; rest = rest[1:] {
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
			chosen, covered = append(chosen, c), covered+c.bytes
		}
	}
	sortByUse(recent)
	for ; covered < need && e.beyond == 0 && len(recent) > 0; recent = recent[1:] {
		chosen, covered = append(chosen, recent[0]), covered+recent[0].bytes
	}
	if e.beyond > 0 {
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
	return s.whileIdle(c, func() bool {
		if c.key == "" {
			return s.Dir.RemoveTree(c.path) == nil
		}
		if used, ok := s.lastUse(c); !ok || used.After(c.used) || s.Remove(c.key) != nil {
			return false
		}
		s.Counters.Evictions.Add(1)
		s.log.Debug("evicted", "blob", c.key, "bytes", c.bytes)
		return true
	})
}
