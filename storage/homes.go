package storage

import (
	"encoding/json"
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
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

const (
	homeFolder = "homes"
	// A home that is not to be found is forgotten only so long after its last
	// prefetch, since a process in a container may just not see it.
	absentHomeAfter = 7 * 24 * time.Hour
)

// homeRecord names an HF_HOME that hfcache has placed files in. Which ones, the
// home itself says.
type homeRecord struct {
	Path string `json:"path"`
	// Apart is set if it is on another volume. Then it does not count, and scans never wait for it.
	Apart bool `json:"apart,omitempty"`
}

func (s *Store) describeHome(hfHome string) (homeRecord, error) {
	path, err := filepath.Abs(hfHome)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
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

func (s *Store) onVolume(info fs.FileInfo) bool {
	root, err := os.Stat(s.cfg.Dir)
	return err == nil && root.Sys().(*syscall.Stat_t).Dev == info.Sys().(*syscall.Stat_t).Dev
}

// AddHome makes the files that hfcache places in an HF_HOME count towards the
// directory's size, and lets eviction take those that no ref needs.
func (s *Store) AddHome(hfHome string) error {
	record, err := s.describeHome(hfHome)
	if err != nil {
		return err
	}
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return s.PutRecord(homeFolder+"/"+holdName(record.Path), data)
}

// CountCopies books files that were copied into a home. A scan would find them too.
func (s *Store) CountCopies(hfHome string, bytes int64) {
	if record, err := s.describeHome(hfHome); err == nil && !record.Apart {
		s.Dir.Account(bytes)
	}
}

func (s *Store) readHome(name string) (record homeRecord, ok bool) {
	data, err := s.Record(homeFolder + "/" + name)
	return record, err == nil && json.Unmarshal(data, &record) == nil && filepath.IsAbs(record.Path)
}

func (s *Store) homes() (homes []homeRecord) {
	entries, _ := s.Records(homeFolder) // see heldBlobs
	for _, entry := range entries {
		if record, ok := s.readHome(entry.Name); ok {
			homes = append(homes, record)
		}
	}
	slices.SortFunc(homes, func(a, b homeRecord) int { return strings.Compare(a.Path, b.Path) })
	return homes
}

func (s *Store) isObsoleteHome(entry RecordEntry) bool {
	if time.Since(entry.Modified) < absentHomeAfter {
		return false
	}
	record, ok := s.readHome(entry.Name)
	_, err := os.Stat(hfhome.At(record.Path).Dir())
	return !ok || errors.Is(err, fs.ErrNotExist)
}

// HomeInfo is what hfcache has placed in one HF_HOME.
type HomeInfo struct {
	Path      string
	Counted   bool // towards the size limit: it is on the directory's volume
	Snapshots []hfhome.Placed
	Files     int
	Bytes     int64
	Spare     int64 // the bytes that only snapshots without a ref, pin or keep have
}

// Homes lists the homes that hold files of hfcache's, as far as this process sees them.
func (s *Store) Homes() (homes []HomeInfo) {
	held := s.Held()
	for _, record := range s.homes() {
		placed, _ := hfhome.At(record.Path).Placed()
		info, seen := HomeInfo{Path: record.Path, Counted: !record.Apart, Snapshots: placed}, map[uint64]bool{}
		for _, p := range placed {
			for _, c := range p.Files {
				if !seen[c.Inode()] {
					seen[c.Inode()], info.Files, info.Bytes = true, info.Files+1, info.Bytes+c.Info.Size()
				}
			}
		}
		info.Spare = hfhome.Frees(placed, hfhome.Spare(placed, func(_ hfhome.Placed, c hfhome.Content) bool { return held(digest.Key(c.Key)) }))
		if info.Files > 0 {
			homes = append(homes, info)
		}
	}
	return homes
}

// RemoveFromHomes takes the chosen snapshots out of all homes, with their refs. It
// returns the bytes of the files that had no other link.
func (s *Store) RemoveFromHomes(chosen func(hfhome.Snapshot) bool) (freed int64, err error) {
	for _, home := range s.Homes() {
		for _, p := range home.Snapshots {
			if !chosen(p.Snapshot) {
				continue
			}
			removed, removeErr := hfhome.At(home.Path).Remove(p)
			if removeErr != nil {
				err = errors.Join(err, fmt.Errorf("cannot remove %s@%.12s from %s: %w", p.ID, p.Commit, home.Path, removeErr))
			}
			for _, c := range removed {
				if _, cached := s.stat(digest.Key(c.Key)); c.IsLastLink() && (!c.Cloned || !cached) {
					freed += c.Info.Size()
				}
			}
		}
	}
	return freed, err
}

// ClaimHome is AddHome, and also takes the files that an older hfcache linked into
// the home for its own. It returns how many those were.
func (s *Store) ClaimHome(hfHome string) (files int, err error) {
	if err := s.AddHome(hfHome); err != nil {
		return 0, err
	}
	return hfhome.At(hfHome).Claim(func(etag string, info fs.FileInfo) string {
		for _, key := range []digest.Key{digest.SHA256(etag), digest.GitBlob(etag)} {
			if s.isBlob(key, info) {
				return string(key)
			}
		}
		return ""
	})
}

// isBlob reports whether a file is a hard link of the intact blob with a key.
func (s *Store) isBlob(key digest.Key, info fs.FileInfo) bool {
	path, ok := LocalBlob(s.cfg.Dir, string(key))
	blob, err := os.Stat(path)
	return ok && err == nil && dir.IsLinked(blob) && os.SameFile(blob, info)
}

// MendHomes checks files that hfcache placed in homes, replaces a bad one from the
// store, and removes it if the store lacks it. With keys, only files of those that
// have been written to are hashed. With nil, all are, but for links to blobs.
func (s *Store) MendHomes(keys map[string]bool) (damage []hfhome.Damage, err error) {
	for _, record := range s.homes() {
		found, mendErr := hfhome.At(record.Path).Mend(func(c hfhome.Content, changed bool) bool {
			return (keys == nil || changed && keys[c.Key]) && !s.isBlob(digest.Key(c.Key), c.Info)
		}, func(key string) (string, bool) { return LocalBlob(s.cfg.Dir, key) })
		if damage = append(damage, found...); !errors.Is(mendErr, fs.ErrNotExist) {
			err = errors.Join(err, mendErr)
		}
	}
	return damage, err
}
