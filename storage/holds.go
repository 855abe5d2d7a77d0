package storage

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

const (
	pinFolder  = "pins"
	keepFolder = "keeps"
)

// hold shields blobs from eviction, whether they are cached yet or not.
type hold struct {
	Owner string       `json:"owner,omitempty"` // of a pin
	Until time.Time    `json:"until,omitzero"`  // of a keep
	Keys  []digest.Key `json:"keys"`
	Sizes []int64      `json:"sizes,omitempty"` // of a keep: the space for each key
	// Of a keep, to show whose it is.
	Job     string   `json:"job,omitempty"`
	Commits []string `json:"commits,omitempty"`
}

func (h hold) expired() bool { return !h.Until.IsZero() && time.Now().After(h.Until) }

// holdCache spares decoding the holds for every eviction.
type holdCache struct {
	mu      sync.Mutex
	entries []RecordEntry
	until   time.Time
	held    map[digest.Key]bool
	// incomplete is set while held may lack keys, for want of descriptors. Nothing is evicted then.
	incomplete atomic.Bool

	linked atomic.Int64 // what views and homes held fast at the last scan
}

func holdName(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

func (s *Store) readHold(folder, name string) (h hold, ok bool) {
	h, err := s.loadHold(folder, name)
	return h, err == nil
}

func (s *Store) loadHold(folder, name string) (h hold, err error) {
	data, err := s.Record(folder + "/" + name)
	if err == nil {
		err = json.Unmarshal(data, &h)
	}
	return h, err
}

func (s *Store) writeHold(name string, h hold) error {
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	defer s.holds.forget()
	return s.PutRecord(name, data)
}

func (c *holdCache) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = nil
}

// heldBlobs maps each shielded key to whether it is pinned. It must not be changed.
func (s *Store) heldBlobs() map[digest.Key]bool {
	pins, pinsErr := s.Records(pinFolder) // a folder that can never be read fails writes soon enough
	keeps, keepsErr := s.Records(keepFolder)
	incomplete := dir.IsExhausted(errors.Join(pinsErr, keepsErr))
	entries := slices.Concat(pins, keeps)
	c := &s.holds
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil && !incomplete && !c.incomplete.Load() && slices.Equal(c.entries, entries) && time.Now().Before(c.until) {
		return c.held
	}
	c.entries, c.held, c.until = entries, map[digest.Key]bool{}, time.Now().Add(time.Hour)
	for i, entry := range entries {
		pinned, folder := i < len(pins), keepFolder
		if pinned {
			folder = pinFolder
		}
		h, err := s.loadHold(folder, entry.Name)
		if incomplete = incomplete || dir.IsExhausted(err); err != nil || h.expired() {
			continue
		}
		if !pinned && h.Until.Before(c.until) {
			c.until = h.Until
		}
		for _, key := range h.Keys {
			if key.IsAlias() {
				c.until = time.Time{} // where it leads is known only once it is cached
			}
			if key = s.resolve(key); key != "" {
				c.held[key] = c.held[key] || pinned
			}
		}
	}
	c.incomplete.Store(incomplete)
	return c.held
}

// Pin shields keys from eviction until the same owner unpins them.
func (s *Store) Pin(owner string, keys []digest.Key) error {
	name := pinFolder + "/" + holdName(owner)
	if err := s.writeHold(name, hold{Owner: owner, Keys: keys}); err != nil {
		return err
	}
	path := s.Dir.Path("records", name)
	if err := dir.SyncPath(path); err != nil {
		return err
	}
	_ = dir.SyncPath(filepath.Dir(path)) // not every file system syncs directories
	return nil
}

// Unpin ends an owner's pin.
func (s *Store) Unpin(owner string) error { return s.DeleteRecords(pinFolder + "/" + holdName(owner)) }

// Pinned reports whether owner has a pin.
func (s *Store) Pinned(owner string) bool {
	_, err := s.Record(pinFolder + "/" + holdName(owner))
	return err == nil
}

// Fits reports whether a blob is cached or could be, by a quick estimate.
func (s *Store) Fits(b digest.Blob) bool {
	if s.Has(b) {
		return true
	}
	space := s.Space()
	if space.Used+b.Size <= space.Capacity {
		return true
	}
	pinned, kept := s.heldBytes(nil)
	return b.Size+pinned+kept+s.holds.linked.Load() <= space.Capacity
}

// heldBytes sums the cached blobs that eviction must spare, except some.
func (s *Store) heldBytes(except map[digest.Key]bool) (pinned, kept int64) {
	for key, isPinned := range s.heldBlobs() {
		if except[key] {
			continue
		}
		if info, ok := s.stat(key); ok && !dir.IsLinked(info) && isPinned {
			pinned += dir.DiskUse(info)
		} else if ok && !dir.IsLinked(info) {
			kept += dir.DiskUse(info)
		}
	}
	return pinned, kept
}

// Held returns a test of whether a stored key is pinned or kept now.
func (s *Store) Held() func(digest.Key) bool {
	held := s.heldBlobs()
	return func(key digest.Key) bool { _, ok := held[key]; return ok }
}
