package index

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"hfcache/storage/dir"
)

const (
	slotPrefix = "snap-"
	maxSlots   = 256

	// KeptSnapshot and ExpendableSnapshot are the files in an index's folder.
	KeptSnapshot       = "kept"
	ExpendableSnapshot = "expendable"
)

// slot is a folder for snapshots, which a lock keeps to one process at a time.
type slot struct {
	path string
	lock *os.File
}

// isLocked is false once the lock has been deleted, since another process may then take the folder.
func (s *slot) isLocked() bool { return s != nil && dir.IsAt(s.lock, s.path+".lock") }

func (s *slot) release() {
	if s != nil {
		_ = s.lock.Close()
	}
}

// takeSlot locks the first free slot that accept agrees to.
func (x *Index) takeSlot(accept func(path string) bool) error {
	d, prefix := x.store.Dir, slotPrefix
	if !d.LocksWork {
		return errors.New("locks do not work in the cache directory")
	}
	if !d.Local {
		prefix += d.Domain + "-" // a lock may not reach other machines
	}
	for n := range maxSlots {
		path := d.Path("index", fmt.Sprint(prefix, n))
		lock, err := d.LockIndex(path)
		if errors.Is(err, dir.ErrLocked) {
			continue
		} else if err != nil {
			return err
		}
		if accept(path) {
			x.slot.Swap(&slot{path, lock}).release()
			return nil
		}
		_ = lock.Close()
	}
	return fmt.Errorf("all %d folders for indexes are in use", maxSlots)
}

// inherit takes a slot and returns what it holds. A new index also gets the
// expendable entries of the latest other one, which spare it the same lookups.
func (x *Index) inherit() (entries []Entry) {
	if x.takeSlot(func(string) bool { return true }) == nil { // if not, a save tries again and warns
		path := x.slot.Load().path
		entries = slices.Concat(read(path, ""), read(path, Expendable))
		if exists(filepath.Join(path, ExpendableSnapshot)) {
			return entries
		}
	}
	var latest string
	var latestChange time.Time
	x.eachOther(func(path string, info fs.FileInfo) {
		if _, changed := x.store.Dir.Use(path, info); changed.After(latestChange) {
			latest, latestChange = path, changed
		}
	})
	if latest == "" {
		return entries
	}
	return append(entries, read(latest, Expendable)...)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Others returns what the directory's other indexes hold under prefix, whether their processes
// are running or not. A key comes once for each index that has it. Expendable keys are copied
// between indexes; any other value is in just one, so those can be added up.
func (x *Index) Others(prefix string) (entries []Entry) {
	x.eachOther(func(path string, _ fs.FileInfo) { entries = append(entries, read(path, prefix)...) })
	return entries
}

func (x *Index) eachOther(visit func(path string, info fs.FileInfo)) {
	own := x.slot.Load()
	_ = dir.EachEntry(x.store.Dir.Path("index"), func(info fs.FileInfo) error { // what cannot be read is empty
		if path := x.store.Dir.Path("index", info.Name()); info.IsDir() && (own == nil || path != own.path || !own.isLocked()) {
			visit(path, info)
		}
		return nil
	})
}

// read returns what the index at path holds under prefix, in the part that prefix belongs to.
func read(path, prefix string) []Entry {
	if strings.HasPrefix(prefix, Expendable) {
		return ReadSnapshot(filepath.Join(path, ExpendableSnapshot), prefix)
	}
	return ReadSnapshot(filepath.Join(path, KeptSnapshot), prefix)
}

// save writes a part's snapshot if one is due. One that fails is tried again at
// the next change, or at Close.
func (x *Index) save(p *part) {
	x.saveMu.Lock()
	defer x.saveMu.Unlock()
	x.mu.Lock()
	due := x.db != nil && (p.timer != nil || p.unsaved)
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
	x.mu.Unlock()
	if !due {
		return
	}
	var err error
	parts := []*part{p}
	if !x.slot.Load().isLocked() {
		// What is in a used slot would be overwritten.
		err = x.takeSlot(func(path string) bool { return !exists(path) })
	}
	if err == nil && !exists(x.slot.Load().path) {
		parts = []*part{&x.kept, &x.expendable}
	}
	for _, p := range parts {
		if err == nil {
			err = x.writeSnapshot(p)
		}
		p.unsaved = err != nil
	}
	if err != nil && !x.warned {
		x.log.Warn("the index cannot be saved, so job reports last only as long as this process", "err", err)
	}
	x.warned = err != nil
}

// writeSnapshot saves as many of a part's newest entries as the cache's size allows.
func (x *Index) writeSnapshot(p *part) error {
	x.mu.RLock()
	entries := x.list(p, "", true)
	x.mu.RUnlock()
	first, size, limit := len(entries), 0, x.store.Disk.MetadataMargin()/4
	for ; first > 0 && int64(size+entries[first-1].snapshotSize()) <= limit; first-- {
		size += entries[first-1].snapshotSize()
	}
	snapshot := make([]byte, 0, size)
	for _, e := range entries[first:] {
		snapshot = e.AppendTo(snapshot)
	}
	path := filepath.Join(x.slot.Load().path, p.name)
	if size == 0 && !exists(path) {
		return nil
	}
	return x.store.Disk.WriteFile(path, snapshot)
}
