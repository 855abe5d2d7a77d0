package space

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
	"hfcache/storage/layout"
	"hfcache/storage/view"
)

// A blob with a second hard link is neither counted nor evicted as a blob, since
// the other link's owner keeps it on the disk. Where that owner is hfcache itself,
// in a job's view or in a home, this file does both: the content counts once
// however many links it has, and goes with the last snapshot that has it.

// linkedUse is what jobs and homes have on the directory's volume.
type linkedUse struct {
	bytes      int64               // that the scan of blobs does not count
	fixed      int64               // that eviction cannot free, beyond pinned and kept blobs
	fixedBlobs []digest.Blob       // whose room is part of fixed
	hardLinked map[digest.Key]bool // blobs that are counted here
	cloned     map[digest.Key]bool // blobs with a reflink, whose removal alone frees nothing
	spare      []candidate         // snapshots whose holds have ended
}

// extent is bytes on the disk that several names may share: a file with its hard
// links, or a blob with its reflinks.
type extent struct {
	key   digest.Key
	bytes int64
	fixed bool
	// blob is the cached one that shares these bytes, if one does.
	blob *digest.Blob
	// last is the most recently used spare snapshot that has it.
	last *spareSnapshot
}

type extentID struct {
	inode uint64
	key   digest.Key // of reflinks
}

// linkedScan gathers a linkedUse.
type linkedScan struct {
	*Space
	linkedUse
	extents map[extentID]*extent
}

// scanLinked measures the holds of jobs and homes, beside the keys that are held otherwise.
func (s *Space) scanLinked(held func(digest.Key) bool) linkedUse {
	l := &linkedScan{Space: s, extents: map[extentID]*extent{}}
	l.hardLinked, l.cloned = map[digest.Key]bool{}, map[digest.Key]bool{}
	jobs, _ := s.jobHolds() // what cannot be read cannot be counted
	var spare []*spareSnapshot
	for _, h := range slices.Concat(jobs, s.homeHolds(held)) {
		l.bytes += h.overhead
		l.fixed += h.overhead
		// The view of a job that has ended is collected whole, before any eviction.
		isSpare := h.Kind == Home && h.Ended(s.now())
		var extents []*extent
		for _, file := range h.files {
			e := l.add(file)
			e.fixed = e.fixed || file.Foreign || !isSpare
			extents = append(extents, e)
		}
		if isSpare {
			spare = append(spare, &spareSnapshot{Space: s, hold: h, extents: extents, used: h.Until})
		}
	}
	l.offer(spare)
	for id, e := range l.extents {
		countedAsHeld := id.key != "" && l.cloned[e.key] && held(e.key)
		if e.fixed && !countedAsHeld {
			l.fixed += e.bytes
		}
		if e.fixed && e.blob != nil && e.bytes > 0 {
			l.fixedBlobs = append(l.fixedBlobs, *e.blob)
		}
	}
	s.holds.noteLinks(l.linkedUse)
	return l.linkedUse
}

func (l *linkedScan) add(file hfhome.Content) *extent {
	key := digest.Key(file.Key)
	id := extentID{inode: file.Inode()}
	if file.Cloned {
		id = extentID{key: key}
	}
	if e := l.extents[id]; e != nil {
		return e
	}
	e := &extent{key: key, bytes: dir.DiskUse(file.Info)}
	l.extents[id] = e
	blob, cached := l.blobs.Stat(key)
	isHardLink := cached && os.SameFile(blob, file.Info)
	if isHardLink {
		l.hardLinked[key] = true
	}
	if isHardLink || cached && file.Cloned {
		e.blob = &digest.Blob{Key: key, Size: blob.Size()}
	}
	switch {
	case cached && file.Cloned:
		l.cloned[key] = true
		if dir.IsLinked(blob) {
			e.bytes = 0 // the hard link's owner counts it
		}
	case cached && l.isImported(key, file.Info):
		e.bytes = 0 // imported, and still its first owner's
	default:
		l.bytes += e.bytes
	}
	return e
}

// isImported reports whether a file is a blob that came by hard link from a client, which makes writable files.
func (s *Space) isImported(key digest.Key, info fs.FileInfo) bool {
	mode := cmp.Or(layout.ReadNote(s.blobs.Path(key)).SealedFrom, info.Mode().Perm())
	return mode != dir.BlobMode && s.blobs.IsHardLink(key, info)
}

// offer makes candidates of the snapshots whose removal helps. What several share
// is credited to the one that will go last.
func (l *linkedScan) offer(spare []*spareSnapshot) {
	slices.SortStableFunc(spare, func(a, b *spareSnapshot) int { return a.used.Compare(b.used) })
	for _, snapshot := range spare {
		snapshot.extents = slices.DeleteFunc(snapshot.extents, func(e *extent) bool { return e.fixed || e.bytes == 0 })
		for _, e := range snapshot.extents {
			if e.last != nil {
				snapshot.used = later(snapshot.used, e.last.used.Add(1))
			} else if blob, ok := l.blobs.Info(e.key); ok {
				snapshot.used = later(snapshot.used, blob.LastUsed)
			}
			e.last = snapshot
		}
	}
	for _, snapshot := range spare {
		c := candidate{evictable: snapshot, room: room{inodes: 1}, used: snapshot.used}
		for _, e := range snapshot.extents {
			if e.last == snapshot {
				c.room.bytes += e.bytes
			}
		}
		if len(snapshot.extents) > 0 {
			l.spare = append(l.spare, c)
		}
	}
}

// spareSnapshot is a snapshot in a home whose hold has ended.
type spareSnapshot struct {
	*Space
	hold    Hold
	extents []*extent // that nothing holds
	used    time.Time
}

func (s *spareSnapshot) lastUse(held *heldSet) (time.Time, bool) {
	return s.used, !slices.ContainsFunc(s.extents, func(e *extent) bool { return held.has(e.key) })
}

// idle is false if a job has begun to use the snapshot since the scan.
func (s *spareSnapshot) idle() bool {
	return !view.Held(s.dir, s.hold.Owner, s.hold.neighbours)(s.hold.snapshot.Snapshot)
}

// remove takes the snapshot out of its home, and then the blobs that nothing
// else needs out of the store.
func (s *spareSnapshot) remove(unusedSince time.Time) bool {
	placed := s.hold.snapshot
	removed, err := hfhome.At(s.hold.Owner).Remove(placed, func() bool { return !s.idle() })
	s.log.Debug("evicted from a home", "home", s.hold.Owner, "repo", placed.ID, "commit", placed.Commit, "err", err)
	last := map[digest.Key]bool{}
	for _, e := range s.extents {
		last[e.key] = last[e.key] || e.last == s
	}
	for _, c := range removed {
		key := digest.Key(c.Key)
		_, cached := s.blobs.Stat(key)
		switch {
		case c.Cloned && !last[key]:
		case c.IsLastLink() && (!c.Cloned || !cached):
			s.Count(-dir.DiskUse(c.Info))
		case cached && last[key]:
			storedBlob{s.Space, key}.remove(unusedSince)
		}
	}
	return err == nil
}
