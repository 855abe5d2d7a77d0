package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

const (
	// maxCandidates bounds the memory of a scan; maxScans, the scans of one reservation.
	maxCandidates = 20000
	maxScans      = 100

	// An unfinished fill stays this long after its last change, so that it can
	// be resumed: at least for as long as a client that was cut off keeps trying.
	abandonedAfter         = 24 * time.Hour
	abandonedUnderPressure = time.Minute
	// strayAfter applies to temporary files and to companions without a blob.
	strayAfter = time.Hour
	// unusedIndexAfter applies to index directories that no process holds.
	unusedIndexAfter = 7 * 24 * time.Hour
)

// ownName matches what hfcache puts into tmp, partial and index. Nothing else
// there is ever removed, in case the directory is not hfcache's alone.
var ownName = regexp.MustCompile(`^([A-Z2-7]{26,}|[a-z0-9]+-[0-9a-f]+\.\d+\.\w{8}|\d+-\d+|snap-[\w-]+)$`)

func (s *Store) isLive(path string, within time.Duration) bool {
	info, err := os.Lstat(path)
	if err != nil {
		return false
	}
	_, changed := s.Dir.Use(path, info)
	return time.Since(changed) < within
}

// EachBlob visits every stored blob.
func (s *Store) EachBlob(visit func(BlobInfo) error) error {
	_, err := s.scanBlobs(visit, func(string) {})
	return err
}

// scanBlobs also returns the disk use of the blobs' tree, and reports old
// companions without a blob to stray.
func (s *Store) scanBlobs(visit func(BlobInfo) error, stray func(path string)) (used int64, err error) {
	for _, kind := range digest.StoredKinds() {
		used += dir.BlockSize
		err := dir.EachEntry(s.Dir.Path("blobs", kind), func(shard fs.FileInfo) error {
			folder := s.Dir.Path("blobs", kind, shard.Name())
			used += s.Dir.Charge(folder, shard)
			var blobs []BlobInfo
			uses := map[digest.Key]time.Time{}
			err := dir.EachEntry(folder, func(info fs.FileInfo) error {
				if !dir.IsLinked(info) {
					used += dir.DiskUse(info)
				}
				name, companion := strings.CutSuffix(info.Name(), useSuffix)
				if key := digest.Key(kind + "-" + name); key.Valid() && companion {
					uses[key] = info.ModTime()
				} else if key.Valid() {
					blobs = append(blobs, BlobInfo{Blob: digest.Blob{Key: key, Size: info.Size()}, LastUsed: info.ModTime(), Linked: dir.IsLinked(info)})
				}
				return nil
			})
			for _, blob := range blobs {
				if at, ok := uses[blob.Key]; ok {
					blob.LastUsed = at
					delete(uses, blob.Key)
				}
				if err := visit(blob); err != nil {
					return err
				}
			}
			for key, at := range uses {
				if time.Since(at) > strayAfter {
					stray(blobPath(s.cfg.Dir, key) + useSuffix)
				}
			}
			return err
		})
		if err != nil {
			return used, err
		}
	}
	return used, nil
}

// scan measures the whole directory, corrects the ledger, finds what
// eviction may take, and returns the paths of garbage.
func (s *Store) scan() (found scanResult, garbage []string) {
	start, before, held := time.Now(), s.Dir.Account(0), s.heldBlobs()
	found.added = before.Added
	trim := func() {
		sortByUse(found.candidates)
		kept := min(len(found.candidates), maxCandidates)
		for _, c := range found.candidates[kept:] {
			found.beyond = found.beyond.plus(c.room())
		}
		found.candidates = found.candidates[:kept]
	}
	offer := func(c candidate) {
		if found.candidates = append(found.candidates, c); len(found.candidates) >= 2*maxCandidates {
			trim()
		}
	}

	// Files move from these folders into blobs, so in this order none is missed.
	used := int64(9 * dir.BlockSize) // the root with its folders and small files
	for _, folder := range []string{"tmp", "partial", "index", "records"} {
		_ = dir.EachEntry(s.Dir.Path(folder), func(info fs.FileInfo) error { // a folder that cannot be read counts as empty
			path := s.Dir.Path(folder, info.Name())
			bytes, changed := s.Dir.Use(path, info)
			if used += bytes; !ownName.MatchString(info.Name()) {
				return nil
			}
			idle := time.Since(changed)
			if folder == "tmp" && dir.IsLinked(info) {
				idle = time.Since(dir.ChangeTime(info)) // an import's link has its source's age
			}
			if folder == "partial" && idle > abandonedUnderPressure || folder == "tmp" && idle > strayAfter {
				offer(candidate{path: path, bytes: bytes})
			}
			if folder == "partial" && idle > abandonedAfter || folder == "tmp" && idle > strayAfter ||
				folder == "index" && info.IsDir() && idle > unusedIndexAfter {
				garbage = append(garbage, path)
			}
			return nil
		})
	}
	linked := s.scanLinked(held)
	used += linked.bytes
	for _, c := range linked.spare {
		offer(c)
	}
	blobs, err := s.scanBlobs(func(b BlobInfo) error {
		if _, kept := held[b.Key]; !kept && !b.Linked && !linked.cloned[b.Key] {
			offer(candidate{key: b.Key, bytes: dir.RoundUp(b.Size) + dir.BlockSize, used: b.LastUsed})
		}
		return s.ctx.Err()
	}, func(path string) { garbage = append(garbage, path) })
	trim()
	if err != nil {
		s.log.Debug("the scan of the cache directory is incomplete", "err", err)
		return found, garbage
	}
	s.Dir.UpdateLedger(func(b *dir.Balance) {
		// The scan may or may not have met what was added meanwhile. The running total decides between the two.
		least, most := used+blobs, used+blobs+b.Added-before.Added
		if b.Used = min(max(b.Used, least), most); b.Scanned == 0 {
			b.Used = most
		}
		b.Scanned = time.Now().UnixNano()
	})
	found.freshUntil = time.Now().Add(scanReuse * time.Since(start))
	return found, garbage
}

// Collected is what Collect removed, or would remove.
type Collected struct {
	Blobs        int
	BlobBytes    int64
	Leftovers    int // abandoned fills, temporary files, unused indexes and the views of dead jobs
	LeftoverSize int64
	Over         int64 // by how much the limits are still exceeded
}

// Collect removes garbage and evicts down to the limits. A dry run only counts.
// Reservations go on meanwhile, since a large directory takes long.
func (s *Store) Collect(dryRun bool) (Collected, error) {
	var done Collected
	var errs []error
	var left error
	if done.Leftovers, left = s.collectViews(dryRun); left != nil {
		s.log.Warn("cannot remove all that a job has left: run `hfcache gc` as root", "err", left)
	}
	found, garbage := s.scan()
	l := s.limits()
	need := room{l.excess(s.Dir.Account(0).Used, 0), -l.spareInodes}
	for _, path := range garbage {
		if bytes, err := s.discard(path, dryRun); err == nil {
			done.Leftovers++
			done.LeftoverSize += bytes
			need = need.minus(room{bytes, 1})
		} else if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	evict := s.evict
	if dryRun {
		evict = s.isIdle
	}
	for scans := 0; need.wanted(); scans++ {
		for _, c := range found.candidates {
			if !need.wanted() || slices.Contains(garbage, c.path) || !evict(c) {
				continue
			}
			if need = need.minus(c.room()); c.key == "" {
				done.Leftovers++
				done.LeftoverSize += c.bytes
			} else {
				done.Blobs++
				done.BlobBytes += c.bytes
			}
		}
		if !found.beyond.wanted() || !need.wanted() || dryRun || scans == maxScans {
			break
		}
		found, _ = s.scan()
	}
	s.evictor.offer(found)
	done.Over = max(0, need.bytes)
	if !dryRun {
		errs = append(errs, s.collectRecords())
	}
	return done, errors.Join(errs...)
}

// discard removes garbage, unless it is an index that a process holds.
func (s *Store) discard(path string, dryRun bool) (int64, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return 0, err
	}
	if filepath.Dir(path) == s.Dir.Path("index") {
		lock, err := s.Dir.LockIndex(path)
		if err != nil {
			return 0, err
		}
		defer lock.Close()
		if !dryRun && strings.HasPrefix(info.Name(), "snap-") {
			defer os.Remove(lock.Name()) // whoever has it open finds that out, and takes another
		}
	}
	bytes, _ := s.Dir.Use(path, info)
	if dryRun {
		return bytes, nil
	}
	return bytes, s.Dir.RemoveTree(path)
}

// collectRecords removes the store's own records that have served their purpose.
func (s *Store) collectRecords() error {
	var errs []error
	for folder, obsolete := range map[string]func(RecordEntry) bool{
		taintFolder: func(r RecordEntry) bool { return time.Since(r.Modified) > TaintMemory },
		"aliases": func(r RecordEntry) bool {
			_, cached := s.stat(digest.Key(r.Name))
			return !cached && time.Since(r.Modified) > strayAfter
		},
		homeFolder: s.isObsoleteHome,
		keepFolder: func(r RecordEntry) bool {
			h, err := s.loadHold(keepFolder, r.Name)
			return err != nil && !dir.IsExhausted(err) || h.expired()
		},
	} {
		entries, err := s.Records(folder)
		errs = append(errs, err)
		for _, entry := range entries {
			if obsolete(entry) {
				errs = append(errs, s.DeleteRecords(folder+"/"+entry.Name))
			}
		}
	}
	return errors.Join(errs...)
}
