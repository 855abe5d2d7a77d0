package storage

import (
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

// A blob with a second hard link is neither counted nor evicted as a blob, since
// the other link's owner keeps it on the disk. Where that owner is hfcache itself,
// in a job's view or in a home, this file does both: the content counts once
// however many links it has, and goes with the last snapshot that has it.

// linkedUse is what views and homes hold on the directory's volume.
type linkedUse struct {
	bytes  int64               // that the scan of blobs does not count
	fixed  int64               // that eviction cannot free, beyond what heldBytes sums
	cloned map[digest.Key]bool // blobs with a reflink, whose removal alone frees nothing
	spare  []candidate         // snapshots that no ref needs
}

// extent is bytes on the disk that several names may share: a file with its hard
// links, or a blob with its reflinks.
type extent struct {
	key   digest.Key
	bytes int64
	fixed bool
	// last is the most recently used spare snapshot that has it.
	last *spareSnapshot
}

type extentID struct {
	inode uint64
	key   digest.Key // of reflinks
}

type spareSnapshot struct {
	hfhome.Placed
	home    *hfhome.Home
	extents []*extent
	used    time.Time
}

// linkedScan gathers a linkedUse.
type linkedScan struct {
	*Store
	linkedUse
	held    map[digest.Key]bool
	extents map[extentID]*extent
}

// scanLinked measures views and homes. The keys in held stay, whatever their values.
func (s *Store) scanLinked(held map[digest.Key]bool) linkedUse {
	l := &linkedScan{Store: s, held: held, extents: map[extentID]*extent{}, linkedUse: linkedUse{cloned: map[digest.Key]bool{}}}
	l.addViews()
	var spare []*spareSnapshot
	for _, record := range s.homes() {
		if !record.Apart {
			spare = append(spare, l.addHome(hfhome.At(record.Path))...)
		}
	}
	l.offer(spare)
	for id, e := range l.extents {
		if _, isHeld := held[e.key]; e.fixed && (id.key == "" || !isHeld || !l.cloned[e.key]) {
			l.fixed += e.bytes
		}
	}
	s.holds.linked.Store(l.fixed)
	return l.linkedUse
}

func (l *linkedScan) add(key digest.Key, info fs.FileInfo, cloned bool) *extent {
	id := extentID{inode: info.Sys().(*syscall.Stat_t).Ino}
	if cloned {
		id = extentID{key: key}
	}
	if e := l.extents[id]; e != nil {
		return e
	}
	e := &extent{key: key, bytes: dir.DiskUse(info)}
	l.extents[id] = e
	blob, cached := l.stat(key)
	switch {
	case cached && cloned:
		if l.cloned[key] = true; dir.IsLinked(blob) {
			e.bytes = 0 // the hard link's owner counts it
		}
	case cached && info.Mode().Perm() != dir.BlobMode && l.isBlob(key, info):
		e.bytes = 0 // imported, and still its first owner's
	default:
		l.bytes += e.bytes
	}
	return e
}

// addViews counts views/NAME/files, which has links to blobs, and whatever else a
// job has written beside that.
func (l *linkedScan) addViews() {
	allocated := func(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }
	_ = dir.EachEntry(l.Dir.Path(viewsFolder), func(view fs.FileInfo) error { // what cannot be read cannot be counted
		own := allocated(view)
		_ = dir.EachEntry(l.Dir.Path(viewsFolder, view.Name()), func(part fs.FileInfo) error {
			path := l.Dir.Path(viewsFolder, view.Name(), part.Name())
			if part.Name() != viewFiles || !part.IsDir() {
				bytes, _ := dir.TreeUse(path, part, allocated)
				own += bytes
				return nil
			}
			own += allocated(part)
			return dir.EachEntry(path, func(file fs.FileInfo) error {
				key, cloned := strings.CutSuffix(file.Name(), cloneSuffix)
				l.add(digest.Key(key), file, cloned).fixed = true
				return nil
			})
		})
		l.bytes, l.fixed = l.bytes+own, l.fixed+own
		return nil
	})
}

func (l *linkedScan) addHome(home *hfhome.Home) (spare []*spareSnapshot) {
	placed, _ := home.Placed() // a process in a container may not see it
	isSpare := map[hfhome.Snapshot]bool{}
	for _, p := range hfhome.Spare(placed, func(_ hfhome.Placed, c hfhome.Content) bool {
		_, held := l.held[digest.Key(c.Key)]
		return held
	}) {
		isSpare[p.Snapshot] = true
	}
	for _, p := range placed {
		if !l.onVolume(p.Files[0].Info) {
			continue // its repo's folder is a link to another disk
		}
		snapshot := &spareSnapshot{Placed: p, home: home, used: p.Used}
		for _, c := range p.Files {
			e := l.add(digest.Key(c.Key), c.Info, c.Cloned)
			e.fixed = e.fixed || c.Foreign || !isSpare[p.Snapshot]
			snapshot.extents = append(snapshot.extents, e)
		}
		if isSpare[p.Snapshot] {
			spare = append(spare, snapshot)
		}
	}
	return spare
}

// offer makes candidates of the snapshots whose removal helps. What several share
// is credited to the one that will go last.
func (l *linkedScan) offer(spare []*spareSnapshot) {
	slices.SortStableFunc(spare, func(a, b *spareSnapshot) int { return a.Used.Compare(b.Used) })
	later := func(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
	for _, snapshot := range spare {
		snapshot.extents = slices.DeleteFunc(snapshot.extents, func(e *extent) bool { return e.fixed || e.bytes == 0 })
		for _, e := range snapshot.extents {
			if e.last != nil {
				snapshot.used = later(snapshot.used, e.last.used.Add(1))
			} else if blob, ok := l.Info(e.key); ok {
				snapshot.used = later(snapshot.used, blob.LastUsed)
			}
			e.last = snapshot
		}
	}
	for _, snapshot := range spare {
		c := candidate{used: snapshot.used, snapshot: snapshot}
		for _, e := range snapshot.extents {
			if e.last == snapshot {
				c.key, c.bytes = e.key, c.bytes+e.bytes
			}
		}
		if len(snapshot.extents) > 0 {
			l.spare = append(l.spare, c)
		}
	}
}

// isWanted reports whether any of a spare snapshot's own content has been pinned
// or kept since the scan.
func (s *Store) isWanted(snapshot *spareSnapshot) bool {
	held := s.Held()
	return slices.ContainsFunc(snapshot.extents, func(e *extent) bool { return held(e.key) })
}

// evictSnapshot takes a snapshot out of its home, and then the blobs that nothing
// else needs out of the store.
func (s *Store) evictSnapshot(snapshot *spareSnapshot) bool {
	if s.isWanted(snapshot) {
		return false
	}
	removed, err := snapshot.home.Remove(snapshot.Placed)
	s.log.Debug("evicted from a home", "home", snapshot.home.Dir(), "repo", snapshot.ID, "commit", snapshot.Commit, "err", err)
	last := map[digest.Key]bool{}
	for _, e := range snapshot.extents {
		last[e.key] = last[e.key] || e.last == snapshot
	}
	for _, c := range removed {
		key := digest.Key(c.Key)
		_, cached := s.stat(key)
		switch {
		case c.Cloned && !last[key]:
		case c.IsLastLink() && (!c.Cloned || !cached):
			s.Dir.Account(-dir.DiskUse(c.Info))
		case cached && last[key]:
			s.evict(candidate{key: key, bytes: dir.DiskUse(c.Info), used: snapshot.used})
		}
	}
	return err == nil
}
