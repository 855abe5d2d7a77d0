package space

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"hfcache/internal/lru"
	"hfcache/internal/retry"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/layout"
)

const (
	// copyMargin is left beside the copies, for the job's other files.
	copyMargin = 8 << 20
	// copyIdle is how long a copy may pause, as between two ranges, and still count as under way.
	copyIdle = 10 * time.Second
	// copyPoll is how often a copy that waits for room tries again, and gets a byte.
	copyPoll = 500 * time.Millisecond
	// maxCopyingJobs are remembered. A running job says so again every minute.
	maxCopyingJobs = 1024
)

// A Copy is a job's download of one blob into a folder on the cache's own volume. The
// cache takes the bytes that are still to come for used, so that a job which fits on
// the volume without the cache also fits beside it. A nil Copy does nothing.
type Copy struct {
	space *Space
	key   digest.Key
	// fetchable says that the blob can be had again if it is evicted.
	fetchable bool
	waiting   atomic.Bool

	// Guarded by copies.mu.
	size     int64
	left     int64 // to be sent
	requests int
	lastUse  time.Time
}

type copyID struct {
	job string
	key digest.Key
}

// copies are the downloads under way.
type copies struct {
	mu   sync.Mutex
	jobs *lru.Map[string, struct{}] // that write to the volume
	byID map[copyID]*Copy
	// target is what othersUse will be once they are written, if nothing else changes it.
	target       int64
	lastProgress time.Time // of any that is not waiting
}

// unwritten is how many bytes the copies will yet take of a volume. What has been sent may
// still be in a client's memory, so they count until the volume shows them.
func (s *Space) unwritten(volume dir.Volume) int64 {
	all := &s.copies
	all.mu.Lock()
	var unsent, sizes int64
	for id, c := range all.byID {
		if c.requests == 0 && s.since(c.lastUse) > copyIdle {
			c.abandon()
			delete(all.byID, id)
		}
		unsent += c.left
		sizes += c.size
	}
	target := all.target
	all.mu.Unlock()
	if sizes == 0 || s.blobs.Writes.Blocked() {
		return unsent
	}
	return min(max(target-s.othersUse(volume), unsent), sizes)
}

// othersUse is how much of the volume is not the cache's.
func (s *Space) othersUse(volume dir.Volume) int64 {
	return volume.Size - volume.Free - s.ledger.read().Used
}

// abandon stops expecting the rest of a copy. The caller holds copies.mu.
func (c *Copy) abandon() {
	c.space.copies.target -= c.left
	c.size, c.left = 0, 0
}

// ExpectCopies notes that a job downloads to the volume with a dir.DomainOf, if that is the cache's.
func (s *Space) ExpectCopies(job, volume string) {
	if volume == s.dir.Domain {
		s.copies.jobs.Put(job, struct{}{}, 1)
	}
}

// ExpectsCopies reports whether a job's downloads need BeginCopy.
func (s *Space) ExpectsCopies(job string) bool {
	_, ok := s.copies.jobs.Get(job)
	return ok
}

// BeginCopy makes room for a job's copy of a blob, of which it asks for all or a range. If
// there is no other way and the blob is fetchable, the blob itself is evicted, so this
// must be called before it is opened. The caller must call End.
func (s *Space) BeginCopy(job string, b digest.Blob, fetchable bool) *Copy {
	if s.blobs.Writes.Blocked() {
		return nil
	}
	s.Usage() // takes the first measure, and forgets the copies that are over
	others := s.othersUse(s.volume())

	all, id := &s.copies, copyID{job, b.Key}
	all.mu.Lock()
	if len(all.byID) == 0 {
		all.target = others
	}
	c, begun := all.byID[id]
	if !begun {
		c = &Copy{space: s, key: s.blobs.Resolve(b.Key), fetchable: fetchable, size: b.Size, left: b.Size}
		all.byID[id] = c
		all.target += b.Size
	}
	c.requests++
	all.mu.Unlock()
	if !begun {
		c.findRoom()
	}
	return c
}

// findRoom evicts for the copy, or else decides whether it waits.
func (c *Copy) findRoom() {
	s := c.space
	if c.evict() {
		c.waiting.Store(false)
		return
	}
	// Blobs that other copies are reading can go once those have ended.
	shortage := copyMargin - s.limits().free
	b := s.budget(s.heldRecords(), nil)
	evictable := s.Usage().Used - b.pinned - b.linked

	s.copies.mu.Lock()
	defer s.copies.mu.Unlock()
	othersRun := s.since(s.copies.lastProgress) < copyIdle
	for _, other := range s.copies.byID {
		othersRun = othersRun || !c.waiting.Load() && other != c && other.requests > 0 // they may have no byte yet
	}
	if othersRun && !c.waiting.Load() {
		s.copies.lastProgress = s.now()
	}
	c.waiting.Store(othersRun && shortage <= evictable)
	if !c.waiting.Load() {
		c.abandon() // it will fail, or is not written to this volume after all
	}
}

// evict reports whether all the copies fit, after giving up as little as it can: first
// what any download would evict, then the floor and the blob itself, and last the keeps.
func (c *Copy) evict() bool {
	s := c.space
	floor := func(l limits, _ int64) room { return room{bytes: max(l.minFree, copyMargin) - l.free} }
	margin := func(l limits, _ int64) room { return room{bytes: copyMargin - l.free} }
	if !floor(s.limits(), 0).any() || s.blobs.Writes.Blocked() {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	release := c.shieldBlob()
	defer release()
	if (&eviction{Space: s, queue: &s.queue, lack: floor}).run() {
		return true
	}
	if c.fetchable {
		release()
	}
	return (&eviction{Space: s, queue: &s.queue, lack: margin}).run() ||
		(&eviction{Space: s, queue: &queue{}, lack: margin, ignoreKeeps: true}).run()
}

// shieldBlob marks the blob used, and keeps eviction off it as a reader does.
func (c *Copy) shieldBlob() (release func()) {
	if c.key == "" {
		return func() {}
	}
	path := c.space.blobs.Path(c.key)
	f, err := os.Open(path)
	if err != nil {
		return func() {}
	}
	_ = dir.SetTime(path+layout.UseSuffix, c.space.now()) // at worst it is evicted early
	_ = dir.Lock(f, syscall.LOCK_SH, dir.Moment)          // likewise
	return func() { _ = f.Close() }
}

// Allow returns how many of n bytes may be sent next. While the copy waits for others to
// end, that is one byte after a pause, so that its client does not time out.
func (c *Copy) Allow(ctx context.Context, n int64) int64 {
	if c == nil || !c.waiting.Load() {
		return n
	}
	c.findRoom()
	if !c.waiting.Load() {
		return n
	}
	_ = retry.Sleep(ctx, copyPoll) // the sender sees the end of ctx too
	return 1
}

// Sent notes that the job has got n more bytes.
func (c *Copy) Sent(n int64) {
	if c == nil {
		return
	}
	all := &c.space.copies
	all.mu.Lock()
	defer all.mu.Unlock()
	c.left = max(0, c.left-n)
	if !c.waiting.Load() {
		all.lastProgress = c.space.now()
	}
}

// End ends the request for which BeginCopy was called.
func (c *Copy) End() {
	if c == nil {
		return
	}
	all := &c.space.copies
	all.mu.Lock()
	defer all.mu.Unlock()
	c.requests--
	c.lastUse = c.space.now()
}
