package space

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/view"
)

// What a keep names counts towards the cap before it is cached: for startTime,
// and up to arrivalTime while one of its files is being downloaded.
const (
	startTime   = time.Minute
	arrivalTime = 6 * time.Hour // 800 GiB at 40 MB/s
)

// budget is the capacity, and the parts of it that eviction cannot free.
type budget struct{ capacity, pinned, kept, linked int64 }

// left is the one measure of how much more can be cached.
func (b budget) left() int64 { return b.capacity - b.pinned - b.kept - b.linked }

func (b budget) fits(bytes int64) bool { return bytes <= b.left() }

// budget leaves out the blobs in except. It works from cached totals.
func (s *Space) budget(held *heldSet, except map[digest.Key]bool) budget {
	capacity := s.Usage().Capacity
	scanned := s.lastScanned.Load()
	c := &s.holds
	c.mu.Lock()
	defer c.mu.Unlock()
	s.sum(held, scanned)
	b := budget{capacity: capacity, pinned: c.totals[Pin], kept: c.totals[Keep], linked: c.linked}
	for key := range except {
		if held.kinds[key] == Pin {
			b.pinned -= c.sizes[key]
		} else {
			b.kept -= c.sizes[key]
		}
	}
	return b
}

// Fits reports whether a blob is cached or could be, by a quick estimate.
func (s *Space) Fits(b digest.Blob) bool {
	if s.blobs.Has(b) {
		return true
	}
	need := RoomFor(b.Size)
	if usage := s.Usage(); usage.Used+need <= usage.Capacity {
		return true
	}
	return s.budget(s.heldRecords(), nil).fits(need)
}

// Plan is the size of a set of blobs.
type Plan struct {
	Bytes  int64
	Cached int64
	Unkept int64 // beyond what Limits.MaxKept lets a keep shield
	// TooManyKeeps says that all is Unkept, since no more keeps may be in force.
	TooManyKeeps bool

	all []digest.Key
	// As many as may be kept, and the room for each.
	keys  []digest.Key
	sizes []int64
}

// Plan fails with dir.ErrNoSpace unless blobs fit beside what others hold.
func (s *Space) Plan(blobs []digest.Blob) (Plan, error) {
	var plan Plan
	var need int64
	var costs, sizes []int64
	inPlan := map[digest.Key]bool{}
	for _, b := range blobs {
		if inPlan[b.Key] {
			continue
		}
		inPlan[b.Key], inPlan[s.blobs.Resolve(b.Key)] = true, true
		cost := blobRoom(b.Size).bytes
		if info, cached := s.blobs.Stat(b.Key); cached {
			plan.Cached += b.Size
			if dir.IsLinked(info) {
				cost = 0
			}
		}
		plan.Bytes += b.Size
		need += cost
		plan.all, costs, sizes = append(plan.all, b.Key), append(costs, cost), append(sizes, b.Size)
	}

	held, missing := s.held(), plan.Cached < plan.Bytes
	if missing {
		_, _ = view.Collect(s.dir, false) // Space.Collect reports what cannot be removed
		s.scanLinked(func(key digest.Key) bool { return inPlan[key] || held.has(key) })
	}
	b := s.budget(held, inPlan)
	if missing && !b.fits(need) {
		return plan, fmt.Errorf("%w: the plan needs %s and the cache may use %s, of which %s is pinned, %s is kept for other prefetches and %s is in use by homes and jobs; "+
			"ask for less, wait for other jobs to end, or have the cache's operator free disk space, raise --max-size or lower --min-free",
			dir.ErrNoSpace, sizeText(need), sizeText(b.capacity), sizeText(b.pinned), sizeText(b.kept), sizeText(b.linked))
	}

	allowance := s.cfg.MaxKept.of(b.capacity) - b.kept - s.awaitedBytes(held, inPlan)
	for i, key := range plan.all {
		if costs[i] <= max(0, allowance) {
			allowance -= costs[i]
			plan.keys, plan.sizes = append(plan.keys, key), append(plan.sizes, costs[i])
		} else {
			plan.Unkept += sizes[i]
		}
	}
	return plan, nil
}

// awaitedBytes sums what running prefetches keep and have not cached yet, except some.
func (s *Space) awaitedBytes(held *heldSet, except map[digest.Key]bool) (bytes int64) {
	arriving := map[digest.Key]bool{}
	_ = dir.EachEntry(s.dir.Path("partial"), func(info fs.FileInfo) error { // what cannot be listed is not counted
		key, _, _ := strings.Cut(info.Name(), ".")
		arriving[digest.Key(key)] = true
		return nil
	})
	awaited := map[digest.Key]int64{}
	for _, h := range held.holds {
		age := s.since(h.written)
		if h.Kind != Keep || age > arrivalTime || len(h.sizes) != len(h.Keys) {
			continue
		}
		if age < startTime || slices.ContainsFunc(h.Keys, func(key digest.Key) bool { return arriving[key] }) {
			for i, key := range h.Keys {
				awaited[key] = h.sizes[i]
			}
		}
	}
	for key, size := range awaited {
		if _, cached := s.blobs.Stat(key); !cached && !except[key] {
			bytes += size
		}
	}
	return bytes
}
