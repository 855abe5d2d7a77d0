package storage

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

const (
	pinFolder  = "pins"
	keepFolder = "keeps"
	maxKeeps   = 2000
	// For arrivalTime, what a keep names counts towards the cap before it is cached.
	arrivalTime = time.Hour
)

// hold shields blobs from eviction, whether they are cached yet or not.
type hold struct {
	Owner string       `json:"owner,omitempty"` // of a pin
	Until time.Time    `json:"until,omitzero"`  // of a keep
	Keys  []digest.Key `json:"keys"`
	Sizes []int64      `json:"sizes,omitempty"` // of a keep: the space for each key
}

func (h hold) expired() bool { return !h.Until.IsZero() && time.Now().After(h.Until) }

// holdCache spares decoding the holds for every eviction.
type holdCache struct {
	mu      sync.Mutex
	entries []RecordEntry
	until   time.Time
	held    map[digest.Key]bool
}

func holdName(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

func (s *Store) readHold(folder, name string) (h hold, ok bool) {
	data, err := s.Record(folder + "/" + name)
	return h, err == nil && json.Unmarshal(data, &h) == nil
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
	pins, _ := s.Records(pinFolder) // a folder that cannot be read fails writes soon enough
	keeps, _ := s.Records(keepFolder)
	entries := slices.Concat(pins, keeps)
	c := &s.holds
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil && slices.Equal(c.entries, entries) && time.Now().Before(c.until) {
		return c.held
	}
	c.entries, c.held, c.until = entries, map[digest.Key]bool{}, time.Now().Add(time.Hour)
	for i, entry := range entries {
		pinned, folder := i < len(pins), keepFolder
		if pinned {
			folder = pinFolder
		}
		h, ok := s.readHold(folder, entry.Name)
		if !ok || h.expired() {
			continue
		}
		if !pinned && h.Until.Before(c.until) {
			c.until = h.Until
		}
		for _, key := range h.Keys {
			if key.IsAlias() {
				c.until = time.Time{} // where it leads is known only once it is cached
			}
			if key = s.Resolve(key); key != "" {
				c.held[key] = c.held[key] || pinned
			}
		}
	}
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
	return b.Size+pinned+kept <= space.Capacity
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

// awaitedBytes sums what recent keeps name and is not cached yet, except some.
func (s *Store) awaitedBytes(except map[digest.Key]bool) (bytes int64) {
	awaited := map[digest.Key]int64{}
	keeps, _ := s.Records(keepFolder) // see heldBlobs
	for _, entry := range keeps {
		if time.Since(entry.Modified) > arrivalTime {
			continue
		}
		if h, ok := s.readHold(keepFolder, entry.Name); ok && !h.expired() && len(h.Sizes) == len(h.Keys) {
			for i, key := range h.Keys {
				awaited[key] = h.Sizes[i]
			}
		}
	}
	for key, size := range awaited {
		if _, cached := s.stat(key); !cached && !except[key] {
			bytes += size
		}
	}
	return bytes
}

// Release takes keys out of every keep.
func (s *Store) Release(keys map[digest.Key]bool) error {
	keeps, err := s.Records(keepFolder)
	for _, entry := range keeps {
		h, _ := s.readHold(keepFolder, entry.Name)
		left := hold{Until: h.Until}
		for i, key := range h.Keys {
			if keys[key] {
				continue
			}
			if left.Keys = append(left.Keys, key); i < len(h.Sizes) {
				left.Sizes = append(left.Sizes, h.Sizes[i])
			}
		}
		if name := keepFolder + "/" + entry.Name; len(left.Keys) == 0 {
			err = errors.Join(err, s.DeleteRecords(name))
		} else if len(left.Keys) < len(h.Keys) {
			err = errors.Join(err, s.writeHold(name, left))
		}
	}
	return err
}

// Plan is the size of a set of blobs.
type Plan struct {
	Bytes  int64
	Cached int64

	keep hold // as many as may be kept
	all  []digest.Key
}

// Plan fails with ErrNoSpace unless blobs fit beside what is pinned and kept.
func (s *Store) Plan(blobs []digest.Blob) (Plan, error) {
	var plan Plan
	var need int64
	var costs []int64
	inPlan := map[digest.Key]bool{}
	for _, b := range blobs {
		if inPlan[b.Key] {
			continue
		}
		inPlan[b.Key], inPlan[s.Resolve(b.Key)] = true, true
		cost := dir.RoundUp(b.Size) + dir.BlockSize
		if info, cached := s.stat(b.Key); cached {
			plan.Cached += b.Size
			if dir.IsLinked(info) {
				cost = 0
			}
		}
		plan.Bytes += b.Size
		need += cost
		plan.all, costs = append(plan.all, b.Key), append(costs, cost)
	}
	capacity := s.Space().Capacity
	pinned, kept := s.heldBytes(inPlan)
	if plan.Cached < plan.Bytes && need+pinned+kept > capacity {
		size := func(n int64) string { return humanize.IBytes(uint64(n)) }
		return plan, fmt.Errorf("%w: the plan needs %s and the cache may use %s, of which %s is pinned and %s is kept for other prefetches; "+
			"free disk space, raise --max-size, lower --min-free, or release models with `hfcache rm`",
			dir.ErrNoSpace, size(need), size(capacity), size(pinned), size(kept))
	}
	allowance := s.cfg.MaxKept.of(capacity) - kept - s.awaitedBytes(inPlan)
	for i, key := range plan.all {
		if costs[i] <= allowance {
			allowance -= costs[i]
			plan.keep.Keys, plan.keep.Sizes = append(plan.keep.Keys, key), append(plan.keep.Sizes, costs[i])
		}
	}
	return plan, nil
}

// Keep shields a plan's blobs for a time, as far as Config.MaxKept allows, and
// marks the cached ones used, so that the plan's own downloads evict them last.
func (s *Store) Keep(plan Plan, duration time.Duration) error {
	for _, key := range plan.all {
		if key = s.Resolve(key); key != "" {
			(&stored{path: blobPath(s.cfg.Dir, key)}).touch()
		}
	}
	h := plan.keep
	if duration > 0 && len(h.Keys) < len(plan.all) {
		s.log.Warn("a prefetch is kept only in part: see --max-keep-size", "files", len(plan.all), "kept", len(h.Keys))
	}
	if duration <= 0 || len(h.Keys) == 0 {
		return nil
	}
	var id strings.Builder
	for _, key := range slices.Sorted(slices.Values(h.Keys)) {
		id.WriteString(string(key))
	}
	name := holdName(id.String())
	h.Until = time.Now().Add(duration)
	if earlier, ok := s.readHold(keepFolder, name); ok && earlier.Until.After(h.Until) {
		return nil
	}
	keeps, err := s.Records(keepFolder)
	if len(keeps) >= maxKeeps {
		oldest := slices.MinFunc(keeps, func(a, b RecordEntry) int { return a.Modified.Compare(b.Modified) })
		err = s.DeleteRecords(keepFolder + "/" + oldest.Name)
	}
	return errors.Join(err, s.writeHold(keepFolder+"/"+name, h))
}
