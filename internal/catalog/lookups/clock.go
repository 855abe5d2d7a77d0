package lookups

import (
	"path"
	"sync/atomic"
	"time"

	"hfcache/internal/hub"
	"hfcache/internal/lru"
)

// maxSkew is how far the clocks of caches that share records may differ.
const maxSkew = 10 * time.Second

// Reach is how old an answer may be, and how far to look for it.
type Reach int

const (
	// Current accepts what is within its TTL, from memory or the disk.
	Current Reach = iota
	// LastKnown accepts what is older and also looks in the bucket, for upstream is down.
	LastKnown
)

// Clock says whether what upstream has said still holds. It is safe for concurrent use.
type Clock struct {
	Now func() time.Time

	// writes is keyed by a repo's name without its owner, because some write requests name no owner.
	writes    *lru.Map[string, time.Time]
	lastWrite atomic.Int64 // the latest of those, in Unix nanoseconds
}

// NewClock returns a Clock that takes the time from now, or from the system if that is nil.
func NewClock(now func() time.Time) *Clock {
	if now == nil {
		now = time.Now
	}
	return &Clock{Now: now, writes: lru.New[string, time.Time](1024)}
}

// Within reports whether a time was less than limit before start. One that is
// still in the future is not: the clock has been set back, so its age is unknown.
func (c *Clock) Within(start, at time.Time, limit time.Duration) bool {
	age := start.Sub(at)
	return age < limit && (age >= 0 || at.Sub(c.Now()) < maxSkew)
}

// Fresh is Within for an answer about a repo, which a write to that repo also ends.
func (c *Clock) Fresh(key hub.Repo, start, at time.Time, ttl time.Duration) bool {
	return c.Within(start, at, ttl) && !c.WrittenSince(key, at)
}

// WrittenSince reports whether a write to a repo has passed through at or after a time.
func (c *Clock) WrittenSince(key hub.Repo, at time.Time) bool {
	if at.UnixNano() > c.lastWrite.Load() {
		return false
	}
	written, _ := c.writes.Get(path.Base(key.ID))
	return !at.After(written)
}

// Wrote notes that a write to a repo has passed through.
func (c *Clock) Wrote(repo hub.Repo) {
	now := c.Now()
	c.writes.Put(path.Base(repo.Key().ID), now, 1)
	c.lastWrite.Store(max(now.UnixNano(), c.lastWrite.Load()))
}
