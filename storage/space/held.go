package space

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// heldSet is the pins and keeps that are in force. It is never changed.
type heldSet struct {
	holds []Hold
	kinds map[digest.Key]Kind // by stored key; Pin if it is also kept
	until time.Time           // when the first keep ends
	// hasAliases is set if a hold names an alias. Where that leads is known only once it is cached.
	hasAliases bool
	err        error
}

func (h *heldSet) has(key digest.Key) bool { return h.kinds[key] != 0 }

// incomplete reports whether holds may be missing for want of descriptors. Nothing is evicted then.
func (h *heldSet) incomplete() bool { return dir.IsExhausted(h.err) }

// holdCache spares a question the reading of every hold, and a look at every held blob.
type holdCache struct {
	mu      sync.Mutex
	files   []recordFile // that set was made from
	decoded map[recordFile]Hold
	set     *heldSet
	balance balance // of the ledger, when the aliases in set were resolved

	// The totals of summed. A held blob is not evicted, so its size is taken once
	// between scans. The others are looked for again after freshUntil.
	summed     *heldSet
	scanned    int64
	sizes      map[digest.Key]int64
	unsized    []digest.Key // not cached, or counted as a link
	totals     map[Kind]int64
	freshUntil time.Time

	// linked is what jobs and homes held when they were last read.
	linked int64
}

// forget drops what is known of a record. A new version may have the same time and size.
func (c *holdCache) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.decoded, func(file recordFile, _ Hold) bool { return file.name == name })
	c.set = nil
}

// held returns the pins and keeps as they are now, with every alias resolved that can be.
func (s *Space) held() *heldSet {
	set := s.heldRecords()
	if !set.hasAliases {
		return set
	}
	b := s.ledger.read() // it changes between the writing of an alias and the arrival of its blob
	c := &s.holds
	c.mu.Lock()
	defer c.mu.Unlock()
	if b == c.balance {
		return set
	}
	resolved := s.newHeldSet(set.holds, set.err)
	if c.set == set && maps.Equal(resolved.kinds, set.kinds) {
		c.balance = b
		return set
	}
	if c.set == set {
		c.set, c.balance = resolved, b
	}
	return resolved
}

// heldRecords is held, but leaves aliases as they were last resolved. While no
// record changes, it only lists their two folders.
func (s *Space) heldRecords() *heldSet {
	pins, pinsErr := s.listRecords(pinFolder)
	keeps, keepsErr := s.listRecords(keepFolder)
	files, err := slices.Concat(pins, keeps), errors.Join(pinsErr, keepsErr)
	c := &s.holds
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.set != nil && err == nil && c.set.err == nil && slices.Equal(c.files, files) && s.now().Before(c.set.until) {
		return c.set
	}
	var holds []Hold
	decoded := map[recordFile]Hold{}
	for _, file := range files {
		h, ok := c.decoded[file]
		if !ok {
			var readErr error
			h, readErr = s.readHold(file)
			if dir.IsExhausted(readErr) {
				err = readErr
			}
			if readErr != nil {
				continue
			}
		}
		decoded[file] = h
		if !h.Ended(s.now()) {
			holds = append(holds, h)
		}
	}
	c.files, c.decoded, c.set = files, decoded, s.newHeldSet(holds, err)
	return c.set
}

func (s *Space) newHeldSet(holds []Hold, err error) *heldSet {
	set := &heldSet{holds: holds, kinds: map[digest.Key]Kind{}, until: s.now().Add(time.Hour), err: err}
	for _, h := range holds {
		if !h.Until.IsZero() && h.Until.Before(set.until) {
			set.until = h.Until
		}
		for _, key := range h.Keys {
			set.hasAliases = set.hasAliases || key.IsAlias()
			if stored := s.blobs.Resolve(key); stored != "" {
				set.kinds[stored] = max(set.kinds[stored], h.Kind)
			}
		}
	}
	return set
}

// sum brings the totals up to date with held. The caller holds the cache's lock.
func (s *Space) sum(held *heldSet, scanned int64) {
	c := &s.holds
	if c.summed == held && c.scanned == scanned && !s.now().After(c.freshUntil) {
		return
	}
	if c.scanned != scanned {
		c.scanned, c.sizes, c.summed = scanned, nil, nil
	}
	if c.summed != held {
		known := c.sizes
		c.summed, c.sizes, c.unsized, c.totals = held, map[digest.Key]int64{}, nil, map[Kind]int64{}
		for key := range held.kinds {
			if size, ok := known[key]; ok {
				c.setSize(key, size)
			} else {
				c.unsized = append(c.unsized, key)
			}
		}
	}
	start := s.now()
	c.unsized = slices.DeleteFunc(c.unsized, func(key digest.Key) bool {
		info, cached := s.blobs.Stat(key)
		if !cached || dir.IsLinked(info) {
			return false
		}
		c.setSize(key, dir.DiskUse(info))
		return true
	})
	c.freshUntil = s.now().Add(reuseFactor * s.since(start))
}

func (c *holdCache) setSize(key digest.Key, size int64) {
	c.sizes[key] = size
	c.totals[c.summed.kinds[key]] += size
}

// noteLinks records what jobs and homes hold. Blobs that have gained a link since
// their size was taken count there from now on.
func (c *holdCache) noteLinks(links linkedUse) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.linked, c.freshUntil = links.fixed, time.Time{}
	for key := range links.hardLinked {
		if size, ok := c.sizes[key]; ok {
			c.totals[c.summed.kinds[key]] -= size
			delete(c.sizes, key)
			c.unsized = append(c.unsized, key)
		}
	}
}
