package space

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/hfhome"
	"hfcache/storage/layout"
	"hfcache/storage/view"
)

// A home that is not to be found is forgotten only so long after its last
// prefetch, since a process in a container may just not see it.
const absentHomeAfter = 7 * 24 * time.Hour

// homeRecord names an HF_HOME that hfcache has placed files in. Which ones, the
// home itself says.
type homeRecord struct {
	Path string `json:"path"`
	// Apart is set if it is on another volume. Then it does not count, and scans never wait for it.
	Apart bool `json:"apart,omitempty"`
}

func (s *Space) describeHome(hfHome string) (homeRecord, error) {
	path, err := filepath.Abs(hfHome)
	if err == nil {
		path, err = hfhome.RealPath(path)
	}
	if err != nil {
		return homeRecord{}, err
	}
	info, err := os.Stat(hfhome.At(path).Dir())
	if err != nil {
		return homeRecord{}, err
	}
	return homeRecord{Path: path, Apart: !s.onVolume(info)}, nil
}

func (s *Space) onVolume(info fs.FileInfo) bool {
	root, err := os.Stat(s.dir.Path())
	return err == nil && root.Sys().(*syscall.Stat_t).Dev == info.Sys().(*syscall.Stat_t).Dev
}

// AddHome makes the files that hfcache places in an HF_HOME count towards the
// directory's size, and lets eviction take those that no ref needs.
func (s *Space) AddHome(hfHome string) error {
	record, err := s.describeHome(hfHome)
	if err != nil {
		return err
	}
	return s.writeRecord(homeFolder+"/"+recordName(record.Path), record)
}

// CountCopies books files that were copied into a home. A scan would find them too.
func (s *Space) CountCopies(hfHome string, bytes int64) {
	if record, err := s.describeHome(hfHome); err == nil && !record.Apart {
		s.Count(bytes)
	}
}

func (s *Space) readHome(file recordFile) (record homeRecord, ok bool) {
	err := s.readRecord(file.name, &record)
	return record, err == nil && filepath.IsAbs(record.Path)
}

func (s *Space) homes() (homes []homeRecord) {
	files, _ := s.listRecords(homeFolder) // what cannot be listed is neither counted nor evicted
	for _, file := range files {
		if record, ok := s.readHome(file); ok {
			homes = append(homes, record)
		}
	}
	slices.SortFunc(homes, func(a, b homeRecord) int { return strings.Compare(a.Path, b.Path) })
	return homes
}

// collectHomes removes the records of homes that are gone.
func (s *Space) collectHomes() error {
	files, err := s.listRecords(homeFolder)
	for _, file := range files {
		if s.since(file.modified) < absentHomeAfter {
			continue
		}
		record, ok := s.readHome(file)
		_, statErr := os.Stat(hfhome.At(record.Path).Dir())
		if !ok || errors.Is(statErr, fs.ErrNotExist) {
			err = errors.Join(err, s.Remove(s.recordPath(file.name)))
		}
	}
	return err
}

// spareSnapshots returns those of a home that no ref, held key or running job needs.
func (s *Space) spareSnapshots(home string, placed []hfhome.Placed, held func(digest.Key) bool) []hfhome.Placed {
	spare := hfhome.Spare(placed, func(_ hfhome.Placed, c hfhome.Content) bool { return held(digest.Key(c.Key)) })
	inUse := view.Held(s.dir, home, placed)
	return slices.DeleteFunc(spare, func(p hfhome.Placed) bool { return inUse(p.Snapshot) })
}

// HomeInfo is what hfcache has placed in one HF_HOME.
type HomeInfo struct {
	Path      string
	Counted   bool // towards the size limit: it is on the directory's volume
	Snapshots []hfhome.Placed
	Files     int
	Bytes     int64
	Spare     int64 // the bytes that only snapshots without a ref, pin, keep or job have
}

// Homes lists the homes that hold files of hfcache's, as far as this process sees them.
func (s *Space) Homes() (homes []HomeInfo) {
	held := s.Held()
	for _, record := range s.homes() {
		placed, _ := hfhome.At(record.Path).Placed()
		info, seen := HomeInfo{Path: record.Path, Counted: !record.Apart, Snapshots: placed}, map[uint64]bool{}
		for _, p := range placed {
			for _, c := range p.Files {
				if !seen[c.Inode()] {
					seen[c.Inode()] = true
					info.Files++
					info.Bytes += c.Info.Size()
				}
			}
		}
		info.Spare = hfhome.Frees(placed, s.spareSnapshots(record.Path, placed, held))
		if info.Files > 0 {
			homes = append(homes, info)
		}
	}
	return homes
}

// RemoveFromHomes takes the chosen snapshots out of all homes, with their refs. It
// returns the bytes of the files that had no other link.
func (s *Space) RemoveFromHomes(chosen func(hfhome.Snapshot) bool) (freed int64, err error) {
	for _, home := range s.Homes() {
		for _, p := range home.Snapshots {
			if !chosen(p.Snapshot) {
				continue
			}
			removed, removeErr := hfhome.At(home.Path).Remove(p, nil)
			if removeErr != nil {
				err = errors.Join(err, fmt.Errorf("cannot remove %s@%.12s from %s: %w", p.ID, p.Commit, home.Path, removeErr))
			}
			for _, c := range removed {
				if _, cached := s.blobs.Stat(digest.Key(c.Key)); c.IsLastLink() && (!c.Cloned || !cached) {
					freed += c.Info.Size()
				}
			}
		}
	}
	return freed, err
}

// MendHomes checks files that hfcache placed in homes, replaces a bad one from the
// store, and removes it if the store lacks it. With keys, only files of those that
// have been written to are hashed. With nil, all are, but for links to blobs.
func (s *Space) MendHomes(keys map[string]bool) (damage []hfhome.Damage, err error) {
	for _, record := range s.homes() {
		found, mendErr := hfhome.At(record.Path).Mend(func(c hfhome.Content, changed bool) bool {
			return (keys == nil || changed && keys[c.Key]) && !s.blobs.IsHardLink(digest.Key(c.Key), c.Info)
		}, func(key string) (string, bool) { return layout.Intact(s.dir.Path(), key) })
		damage = append(damage, found...)
		if !errors.Is(mendErr, fs.ErrNotExist) {
			err = errors.Join(err, mendErr)
		}
	}
	return damage, err
}
