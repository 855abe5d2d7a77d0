package space

import (
	"slices"
	"time"

	"hfcache/storage/dir"
	"hfcache/storage/view"
)

const (
	// A measurement is reused for reuseFactor times as long as it took, so that a large
	// cache spends little time on them and a small one is always exact.
	reuseFactor = 30
	// maxRounds bounds the scans of one eviction.
	maxRounds = 100
	// shrinkAgainAfter is how long a Shrink that fell short is not repeated, unless the volume changes.
	shrinkAgainAfter = 5 * time.Minute
)

// room is an amount of a volume.
type room struct{ bytes, inodes int64 }

func (r room) plus(o room) room { return room{r.bytes + o.bytes, r.inodes + o.inodes} }

func (r room) covers(need room) bool { return r.bytes >= need.bytes && r.inodes >= need.inodes }

// any reports whether anything is left of a need.
func (r room) any() bool { return r.bytes > 0 || r.inodes > 0 }

// queue is what a scan leaves for eviction.
type queue struct {
	candidates []candidate // least recently used first
	beyond     room        // of those that candidates had no place for
	added      int64       // the ledger's Added at the scan
	holders    holders     // before the scan
	freshUntil time.Time
	// Until the ledger's Added passes scopesFitUntil, new scopes cannot have exceeded their share.
	scopesFitUntil int64
}

func sortByUse(candidates []candidate) {
	slices.SortStableFunc(candidates, func(a, b candidate) int { return a.used.Compare(b.used) })
}

// shareScan saves reservations a scan of their own, unless one is at work.
func (s *Space) shareScan(found queue) {
	if s.mu.TryLock() {
		s.queue = found
		s.mu.Unlock()
	}
}

// makeRoom evicts until bytes more would fit. It evicts nothing if that cannot be
// reached. The caller holds s.mu.
func (s *Space) makeRoom(bytes int64) bool {
	e := eviction{Space: s, queue: &s.queue, lack: func(l limits, used int64) room { return l.lack(used, bytes) }}
	return e.run()
}

// Shrink evicts as much as other data has taken of the volume's free floor, or
// all that it can. While the floor holds it only asks the volume for its figures.
func (s *Space) Shrink() {
	lack := func(l limits, _ int64) room { return room{l.minFree - l.free, -l.spareInodes} }
	l := s.limits()
	if !lack(l, 0).any() || s.blobs.Writes.Blocked() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if l == s.givenUpAt && s.since(s.givenUp) < shrinkAgainAfter {
		return
	}
	e := eviction{Space: s, queue: &s.queue, lack: lack, partly: true}
	if !e.run() {
		s.givenUp, s.givenUpAt = s.now(), s.limits()
	}
}

// eviction is one run of the evictor.
type eviction struct {
	*Space
	queue *queue
	// lack is how much must go from a directory of used bytes.
	lack func(l limits, used int64) room
	// Unless partly is set, nothing is evicted if the lack cannot be made up.
	partly bool
	// dryRun only counts, and needs a fresh queue.
	dryRun bool
	// ignoreKeeps needs a queue of its own.
	ignoreKeeps bool

	start   limits
	freed   room
	removed Collected
}

// shielded is the pins and keeps that this eviction respects.
func (e *eviction) shielded() *heldSet {
	held := e.held()
	if !e.ignoreKeeps {
		return held
	}
	pins := slices.DeleteFunc(slices.Clone(held.holds), func(h Hold) bool { return h.Kind != Pin })
	return e.newHeldSet(pins, held.err)
}

// need is what is still lacking.
func (e *eviction) need() room {
	l, used := e.limits(), e.ledger.read().Used
	// Some file systems report freed room late. Waiting for it would evict everything.
	l.free = max(l.free, e.start.free+e.freed.bytes)
	l.spareInodes = max(l.spareInodes, e.start.spareInodes+e.freed.inodes)
	if e.dryRun {
		used -= e.freed.bytes
	}
	return e.lack(l, used)
}

// run evicts until nothing is lacking, and reports whether it got there.
func (e *eviction) run() bool {
	e.start = e.limits()
	if !e.need().any() {
		return true
	}
	if e.dryRun {
		victims, _ := e.choose(e.need())
		return e.evict(victims)
	}
	q := e.queue
	dead, _ := view.Collect(e.dir, false) // Space.Collect reports what cannot be removed
	rescan := dead > 0 || !e.now().Before(q.freshUntil)
	var freedAtScan room
	for scans, round := 0, 0; round < maxRounds; round++ {
		if rescan {
			*q, _ = e.scan(e.shielded())
			freedAtScan = e.freed
			scans++
		} else if e.ledger.read().Added > q.scopesFitUntil {
			e.offerScopes(q)
		}
		// Others change the need meanwhile. If it grows, the next round meets the rest.
		need := e.need()
		victims, covered := e.choose(need)
		reachable := covered.plus(q.beyond)
		if !reachable.covers(need) && !reachable.covers(e.need()) {
			rescan = scans < 2 && e.isOutdated(reachable, e.freed != freedAtScan)
			if rescan {
				continue
			}
			if !e.partly || victims == 0 {
				return !e.need().any()
			}
		}
		if e.evict(victims) {
			return true
		}
		rescan = len(q.candidates) == 0
	}
	return false
}

// isOutdated reports whether a new scan may find more room than is reachable in the queue. It may
// if enough has come since the last, if a hold has ended, or if the total has missed an eviction.
func (e *eviction) isOutdated(reachable room, hasEvicted bool) bool {
	added := e.ledger.read().Added - e.queue.added
	if added > 0 && reachable.plus(room{added, added / dir.BlockSize}).covers(e.need()) {
		return true
	}
	return hasEvicted || e.queue.holders.anyGoneFrom(e.holders(e.shielded()))
}

// choose brings the queue up to date until its first few candidates, the victims,
// cover need. Those that have been used since the scan, or are busy, go last.
func (e *eviction) choose(need room) (victims int, covered room) {
	q, held := e.queue, e.shielded()
	if held.incomplete() {
		return 0, room{}
	}
	var chosen, recent, busy []candidate
	rest := q.candidates
	for ; !covered.covers(need) && len(rest) > 0; rest = rest[1:] {
		c := rest[0]
		switch used, ok := c.lastUse(held); {
		case !ok:
		case !c.idle():
			busy = append(busy, c)
		case used.After(c.used):
			c.used = used
			recent = append(recent, c)
		default:
			chosen, covered = append(chosen, c), covered.plus(c.room)
		}
	}
	if q.beyond.any() {
		recent, busy = nil, nil // older ones wait for the next scan
	}
	sortByUse(recent)
	for ; !covered.covers(need) && len(recent) > 0; recent = recent[1:] {
		chosen, covered = append(chosen, recent[0]), covered.plus(recent[0].room)
	}
	q.candidates = slices.Concat(chosen, rest, recent, busy)
	return len(chosen), covered
}

// evict takes up to so many victims, counts them, and reports whether nothing is lacking then.
func (e *eviction) evict(victims int) bool {
	return evictFrom(&e.queue.candidates, victims, e.need, func(c candidate) {
		if e.dryRun || c.remove(c.used) {
			e.freed = e.freed.plus(c.room)
			e.removed.add(c)
		}
	})
}

// evictFrom passes what is at the front of a queue to take, until nothing is needed or it has passed so many victims.
func evictFrom[T any](queue *[]T, victims int, need func() room, take func(T)) bool {
	for ; victims > 0 && need().any(); victims-- {
		first := (*queue)[0]
		*queue = (*queue)[1:]
		take(first)
	}
	return !need().any()
}
