package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// maxCandidates bounds the memory of a scan; maxSurveys, the scans of one reservation.
	maxCandidates = 20000
	maxSurveys    = 100

	// An unfinished fill stays this long after its last change, so that it can
	// be resumed. Neither is below TaintWindow: no client is still resuming then.
	abandonedAfter         = 24 * time.Hour
	abandonedUnderPressure = TaintWindow
	// strayAfter applies to temporary files and to companions without a blob.
	strayAfter = time.Hour
	// unusedIndexAfter applies to index directories that no process holds.
	unusedIndexAfter = 7 * 24 * time.Hour
)

// candidate is something that eviction may remove: a blob, or else the tree at path.
type candidate struct {
	key   Key
	path  string
	bytes int64
	used  time.Time
}

// charge is what a file counts towards the size limit. A hard-linked one is its
// other owner's, and the index's files are sparse by design.
func (s *Store) charge(path string, info fs.FileInfo) int64 {
	switch {
	case info.IsDir():
		return max(blockSize, sysStat(info).Blocks*512)
	case isLinked(info):
		return 0
	case strings.HasPrefix(path, s.path("index")):
		return sysStat(info).Blocks * 512
	}
	return diskUse(info)
}

func (s *Store) use(path string, info fs.FileInfo) (bytes int64, changed time.Time) {
	return treeUse(path, info, func(info fs.FileInfo) int64 { return s.charge(path, info) })
}

func (s *Store) isLive(path string, within time.Duration) bool {
	info, err := os.Lstat(path)
	if err != nil {
		return false
	}
	_, changed := s.use(path, info)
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
	for _, kind := range []string{kindSHA256, kindGit, kindHead} {
		used += blockSize
		err := eachEntry(s.path("blobs", kind), func(shard fs.FileInfo) error {
			dir := s.path("blobs", kind, shard.Name())
			used += s.charge(dir, shard)
			var blobs []BlobInfo
			uses := map[Key]time.Time{}
			err := eachEntry(dir, func(info fs.FileInfo) error {
				if !isLinked(info) {
					used += diskUse(info)
				}
				name, companion := strings.CutSuffix(info.Name(), useSuffix)
				if key := Key(kind + "-" + name); key.valid() && companion {
					uses[key] = info.ModTime()
				} else if key.valid() {
					blobs = append(blobs, BlobInfo{Blob: Blob{key, info.Size()}, LastUsed: info.ModTime(), Linked: isLinked(info)})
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

// survey measures the whole directory, corrects the ledger, finds what
// eviction may take, and returns the paths of garbage. The caller holds the
// evictor's lock.
func (s *Store) survey() (garbage []string) {
	start, before, held := time.Now(), s.account(0), s.heldBlobs()
	e := &s.evictor
	e.candidates, e.evictable = nil, 0
	trim := func() {
		slices.SortFunc(e.candidates, func(a, b candidate) int { return a.used.Compare(b.used) })
		e.candidates = e.candidates[:min(len(e.candidates), maxCandidates)]
	}
	offer := func(c candidate) {
		e.evictable += c.bytes
		if e.candidates = append(e.candidates, c); len(e.candidates) >= 2*maxCandidates {
			trim()
		}
	}

	// Files move from these folders into blobs, so in this order none is missed.
	used := int64(8 * blockSize) // the root with its small files
	for _, folder := range []string{"tmp", "partial", "index", "records"} {
		_ = eachEntry(s.path(folder), func(info fs.FileInfo) error { // see treeUse
			path := s.path(folder, info.Name())
			bytes, changed := s.use(path, info)
			used += bytes
			idle := time.Since(changed)
			if folder == "tmp" && isLinked(info) {
				idle = time.Since(changeTime(info)) // an import's link has its source's age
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
	blobs, err := s.scanBlobs(func(b BlobInfo) error {
		if _, kept := held[b.Key]; !kept && !b.Linked {
			offer(candidate{key: b.Key, bytes: roundUp(b.Size) + blockSize, used: b.LastUsed})
		}
		return s.ctx.Err()
	}, func(path string) { garbage = append(garbage, path) })
	trim()
	if err != nil {
		s.log.Debug("the scan of the cache directory is incomplete", "err", err)
		return garbage
	}
	s.updateLedger(func(b *balance) {
		b.Used = used + blobs + b.Added - before.Added
		b.Scanned = time.Now().UnixNano()
	})
	e.freshUntil = time.Now().Add(scanReuse * time.Since(start))
	return garbage
}

// Collected is what Collect removed, or would remove.
type Collected struct {
	Blobs        int
	BlobBytes    int64
	Leftovers    int // abandoned fills, temporary files and unused indexes
	LeftoverSize int64
	Over         int64 // by how much the limits are still exceeded
}

// Collect removes garbage and evicts down to the limits. A dry run only counts.
func (s *Store) Collect(dryRun bool) (Collected, error) {
	e := &s.evictor
	e.mu.Lock()
	defer e.mu.Unlock()
	var done Collected
	var errs []error
	garbage := s.survey()
	need := s.limits().excess(s.account(0).Used, 0)
	for _, path := range garbage {
		if bytes, err := s.discard(path, dryRun); err == nil {
			done.Leftovers++
			done.LeftoverSize += bytes
			need -= bytes
		} else if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	for surveys := 0; need > 0; surveys++ {
		more := len(e.candidates) == maxCandidates
		for _, c := range e.candidates {
			if need <= 0 || slices.Contains(garbage, c.path) || !dryRun && !s.evict(c) {
				continue
			}
			if need -= c.bytes; c.key == "" {
				done.Leftovers++
				done.LeftoverSize += c.bytes
			} else {
				done.Blobs++
				done.BlobBytes += c.bytes
			}
		}
		if !more || need <= 0 || dryRun || surveys == maxSurveys {
			break
		}
		s.survey()
	}
	e.candidates, e.evictable, e.freshUntil = nil, 0, time.Time{}
	done.Over = max(0, need)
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
	if filepath.Dir(path) == s.path("index") {
		lock, err := s.lockIndex(path)
		if err != nil {
			return 0, err
		}
		defer lock.Close()
	}
	bytes, _ := s.use(path, info)
	if dryRun {
		return bytes, nil
	}
	return bytes, s.removeTree(path)
}

// collectRecords removes the store's own records that have served their purpose.
func (s *Store) collectRecords() error {
	var errs []error
	for folder, obsolete := range map[string]func(RecordEntry) bool{
		"taints": func(r RecordEntry) bool { return time.Since(r.Modified) > TaintMemory },
		"aliases": func(r RecordEntry) bool {
			_, cached := s.stat(Key(r.Name))
			return !cached && time.Since(r.Modified) > strayAfter
		},
		keepFolder: func(r RecordEntry) bool {
			h, ok := s.readHold(keepFolder, r.Name)
			return !ok || h.expired()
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
