package space

import (
	"io/fs"
	"regexp"
	"time"

	"hfcache/storage/dir"
	"hfcache/storage/layout"
)

const (
	// maxCandidates bounds the memory of a scan.
	maxCandidates = 20000
	// rootBytes is what the root takes, with its folders and small files.
	rootBytes = 9 * dir.BlockSize

	// An unfinished fill stays this long after its last change, so that it can
	// be resumed: at least for as long as a client that was cut off keeps trying.
	abandonedAfter         = 24 * time.Hour
	abandonedUnderPressure = time.Minute
	// strayAfter applies to temporary files, and to companions and aliases without a blob.
	strayAfter = time.Hour
	// unusedIndexAfter applies to index directories that no process holds.
	unusedIndexAfter = 7 * 24 * time.Hour
)

// ownNames match what hfcache puts into each of these folders. Nothing else there is
// ever removed, in case the directory is not hfcache's alone.
var ownNames = map[string]*regexp.Regexp{
	"tmp":     regexp.MustCompile(`^[A-Z2-7]{26,}$`),
	"partial": regexp.MustCompile(`^[a-z0-9]+-[0-9a-f]+\.\d+\.\w{8}$`),
	"index":   regexp.MustCompile(`^snap-[\w-]+$`),
}

// offer adds a candidate. Only the least recently used ones keep their places.
func (q *queue) offer(c candidate) {
	q.candidates = append(q.candidates, c)
	if len(q.candidates) >= 2*maxCandidates {
		q.trim()
	}
}

func (q *queue) trim() {
	sortByUse(q.candidates)
	kept := min(len(q.candidates), maxCandidates)
	for _, c := range q.candidates[kept:] {
		q.beyond = q.beyond.plus(c.room)
	}
	q.candidates = q.candidates[:kept]
}

// scan measures the whole directory, corrects the ledger, finds what
// eviction may take beside held, and returns the paths of garbage.
func (s *Space) scan(held *heldSet) (found queue, garbage []string) {
	start, before := s.now(), s.ledger.read()
	found.added, found.holders = before.Added, s.holders(held)

	// Files move from these folders into the others. Measured first, one may count twice; measured last, not at all.
	arriving := []string{"tmp", "partial"}
	first, garbage := s.scanFolders(&found, arriving...)
	used, unusedIndexes := s.scanFolders(&found, "index", "records")
	garbage = append(garbage, unusedIndexes...)
	s.offerScopes(&found)
	linkedAt := time.Now()
	linked := s.scanLinked(held.has)
	for _, c := range linked.spare {
		found.offer(c)
	}
	// A blob that loses its links meanwhile counts twice. One that gains a link may not count at all.
	var twice, missed int64
	blobBytes, err := s.blobs.Scan(func(b layout.BlobInfo) error {
		switch counted := linked.hardLinked[b.Key]; {
		case counted && !b.Linked:
			twice += dir.RoundUp(b.Size)
		case !counted && b.Linked && b.Changed.After(linkedAt):
			missed += dir.RoundUp(b.Size)
		}
		if !held.has(b.Key) && !b.Linked && !linked.cloned[b.Key] {
			found.offer(candidate{storedBlob{s, b.Key}, blobRoom(b.Size), b.LastUsed})
		}
		return s.ctx.Err()
	}, func(path string, modified time.Time) {
		if s.since(modified) > strayAfter {
			garbage = append(garbage, path)
		}
	})
	found.trim()
	if err != nil {
		s.log.Debug("the scan of the cache directory is incomplete", "err", err)
		return found, garbage
	}
	last, _ := s.scanFolders(&queue{}, arriving...)
	used += rootBytes + linked.bytes + blobBytes
	s.ledger.update(func(b *balance) { b.correct(used+last-twice, used+first+missed, before) })
	found.freshUntil = s.now().Add(reuseFactor * s.since(start))
	return found, garbage
}

// scanFolders measures some folders of the root, and offers the leftovers there.
func (s *Space) scanFolders(found *queue, folders ...string) (used int64, garbage []string) {
	for _, folder := range folders {
		_ = dir.EachEntry(s.dir.Path(folder), func(info fs.FileInfo) error { // a folder that cannot be read counts as empty
			path := s.dir.Path(folder, info.Name())
			bytes, changed := s.dir.Use(path, info)
			used += bytes
			if own := ownNames[folder]; own == nil || !own.MatchString(info.Name()) {
				return nil
			}
			if folder == "tmp" && dir.IsLinked(info) {
				changed = dir.ChangeTime(info) // an import's link has its source's age
			}
			switch idle := s.since(changed); {
			case folder == "partial" && idle > abandonedAfter, folder == "tmp" && idle > strayAfter:
				garbage = append(garbage, path)
				fallthrough
			case folder == "partial" && idle > abandonedUnderPressure:
				found.offer(candidate{evictable: leftover{s, path}, room: room{bytes, 1}})
			case folder == "index" && info.IsDir() && idle > unusedIndexAfter:
				garbage = append(garbage, path)
			}
			return nil
		})
	}
	return used, garbage
}
