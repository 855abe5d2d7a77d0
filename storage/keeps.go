package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

const (
	maxKeeps = 2000
	// What a keep names counts towards the cap before it is cached: for startTime,
	// and up to arrivalTime while one of its files is being downloaded.
	startTime   = time.Minute
	arrivalTime = time.Hour
)

// Plan is the size of a set of blobs.
type Plan struct {
	Bytes  int64
	Cached int64
	Unkept int64 // beyond what Config.MaxKept lets a keep shield

	keep hold // as many as may be kept
	all  []digest.Key
}

// Plan fails with ErrNoSpace unless blobs fit beside what is pinned, kept and linked.
func (s *Store) Plan(blobs []digest.Blob) (Plan, error) {
	var plan Plan
	var need int64
	var costs, sizes []int64
	inPlan := map[digest.Key]bool{}
	for _, b := range blobs {
		if inPlan[b.Key] {
			continue
		}
		inPlan[b.Key], inPlan[s.resolve(b.Key)] = true, true
		cost := dir.RoundUp(b.Size) + dir.BlockSize
		if info, cached := s.stat(b.Key); cached {
			plan.Cached += b.Size
			if dir.IsLinked(info) {
				cost = 0
			}
		}
		plan.Bytes += b.Size
		need += cost
		plan.all, costs, sizes = append(plan.all, b.Key), append(costs, cost), append(sizes, b.Size)
	}
	capacity := s.Space().Capacity
	pinned, kept := s.heldBytes(inPlan)
	if plan.Cached < plan.Bytes {
		_, _ = s.collectViews(false) // Collect reports what cannot be removed
		held := maps.Clone(inPlan)
		maps.Copy(held, s.heldBlobs())
		if linked := s.scanLinked(held).fixed; need+pinned+kept+linked > capacity {
			size := func(n int64) string { return humanize.IBytes(uint64(n)) }
			return plan, fmt.Errorf("%w: the plan needs %s and the cache may use %s, of which %s is pinned, %s is kept for other prefetches and %s is in use by homes and jobs; "+
				"free disk space, raise --max-size, lower --min-free, or see `hfcache ls`, `hfcache release` and `hfcache rm`",
				dir.ErrNoSpace, size(need), size(capacity), size(pinned), size(kept), size(linked))
		}
	}
	allowance := s.cfg.MaxKept.of(capacity) - kept - s.awaitedBytes(inPlan)
	for i, key := range plan.all {
		if costs[i] <= max(0, allowance) {
			allowance -= costs[i]
			plan.keep.Keys, plan.keep.Sizes = append(plan.keep.Keys, key), append(plan.keep.Sizes, costs[i])
		} else {
			plan.Unkept += sizes[i]
		}
	}
	return plan, nil
}

// awaitedBytes sums what running prefetches keep and have not cached yet, except some.
func (s *Store) awaitedBytes(except map[digest.Key]bool) (bytes int64) {
	awaited, arriving := map[digest.Key]int64{}, map[digest.Key]bool{}
	_ = dir.EachEntry(s.Dir.Path("partial"), func(info fs.FileInfo) error { // see heldBlobs
		key, _, _ := strings.Cut(info.Name(), ".")
		arriving[digest.Key(key)] = true
		return nil
	})
	keeps, _ := s.Records(keepFolder)
	for _, entry := range keeps {
		age := time.Since(entry.Modified)
		if age > arrivalTime {
			continue
		}
		h, ok := s.readHold(keepFolder, entry.Name)
		if ok && !h.expired() && len(h.Sizes) == len(h.Keys) &&
			(age < startTime || slices.ContainsFunc(h.Keys, func(key digest.Key) bool { return arriving[key] })) {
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

// KeepOptions describe a keep.
type KeepOptions struct {
	For time.Duration
	// ID gives the keep a record of its own, which EndKeep(KeepName(ID)) ends.
	// Without one, plans of the same blobs share a record.
	ID      string
	Job     string
	Commits []string // as the owners of pins are named
}

// KeepName is the name of the keep that was made with an ID.
func KeepName(id string) string { return holdName("id\x00" + id) }

// Keep shields a plan's blobs for a time, as far as Config.MaxKept allows, and
// marks the cached ones used, so that the plan's own downloads evict them last.
func (s *Store) Keep(plan Plan, opts KeepOptions) error {
	for _, key := range plan.all {
		if key = s.resolve(key); key != "" {
			(&stored{path: blobPath(s.cfg.Dir, key)}).touch()
		}
	}
	h := plan.keep
	if opts.For <= 0 || len(h.Keys) == 0 {
		return nil
	}
	name := KeepName(opts.ID)
	if opts.ID == "" {
		var keys strings.Builder
		for _, key := range slices.Sorted(slices.Values(h.Keys)) {
			keys.WriteString(string(key))
		}
		name = holdName(keys.String())
	}
	h.Until, h.Job, h.Commits = time.Now().Add(opts.For), opts.Job, opts.Commits
	if earlier, ok := s.readHold(keepFolder, name); ok && opts.ID == "" && !earlier.expired() {
		if earlier.Until.After(h.Until) {
			h.Until = earlier.Until
		}
		h.Commits = slices.Concat(h.Commits, earlier.Commits)
	}
	h.Commits = slices.Compact(slices.Sorted(slices.Values(h.Commits)))
	keeps, err := s.Records(keepFolder)
	if len(keeps) >= maxKeeps {
		oldest := slices.MinFunc(keeps, func(a, b RecordEntry) int { return a.Modified.Compare(b.Modified) })
		err = s.EndKeep(oldest.Name)
	}
	return errors.Join(err, s.writeHold(keepFolder+"/"+name, h))
}

// KeepInfo describes a keep that has not ended.
type KeepInfo struct {
	Name    string
	Job     string
	Commits []string
	Until   time.Time

	keys []digest.Key
}

// Keeps lists the keeps, the first to end first.
func (s *Store) Keeps() ([]KeepInfo, error) {
	var keeps []KeepInfo
	entries, err := s.Records(keepFolder)
	for _, entry := range entries {
		if h, ok := s.readHold(keepFolder, entry.Name); ok && !h.expired() {
			keeps = append(keeps, KeepInfo{entry.Name, h.Job, h.Commits, h.Until, h.Keys})
		}
	}
	slices.SortFunc(keeps, func(a, b KeepInfo) int { return cmp.Or(a.Until.Compare(b.Until), cmp.Compare(a.Name, b.Name)) })
	return keeps, err
}

// KeptSize returns how many files a keep names, and how many of them, of what size, are cached.
func (s *Store) KeptSize(k KeepInfo) (total, cached int, bytes int64) {
	for _, key := range k.keys {
		if info, ok := s.stat(key); ok {
			cached, bytes = cached+1, bytes+info.Size()
		}
	}
	return len(k.keys), cached, bytes
}

// EndKeep ends a keep. That there is none of this name is no error.
func (s *Store) EndKeep(name string) error { return s.DeleteRecords(keepFolder + "/" + name) }

// Release takes commits, and keys, out of every keep.
func (s *Store) Release(commits map[string]bool, keys map[digest.Key]bool) error {
	keeps, err := s.Records(keepFolder)
	for _, entry := range keeps {
		h, _ := s.readHold(keepFolder, entry.Name)
		left := hold{Until: h.Until, Job: h.Job, Commits: slices.DeleteFunc(slices.Clone(h.Commits), func(c string) bool { return commits[c] })}
		for i, key := range h.Keys {
			if keys[key] {
				continue
			}
			if left.Keys = append(left.Keys, key); i < len(h.Sizes) {
				left.Sizes = append(left.Sizes, h.Sizes[i])
			}
		}
		if len(left.Keys) == 0 || len(h.Commits) > 0 && len(left.Commits) == 0 {
			err = errors.Join(err, s.EndKeep(entry.Name))
		} else if len(left.Keys) < len(h.Keys) || len(left.Commits) < len(h.Commits) {
			err = errors.Join(err, s.writeHold(keepFolder+"/"+entry.Name, left))
		}
	}
	return err
}
