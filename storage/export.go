package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/layout"
	"hfcache/storage/space"
)

// exportBase is the room for an export's top folders and its format file.
const exportBase = 16 * dir.BlockSize

// ErrExportFull means that an Export's limit leaves no room for something.
var ErrExportFull = errors.New("the export has reached its size")

// Export is a new cache directory that gets chosen blobs and records of a Store, and
// nothing else. It stays within the Store's MaxSize, on the disk and in a tar file.
// It is not safe for concurrent use.
type Export struct {
	from *Store
	to   *dir.Dir
	room int64
	has  map[string]bool // paths below the root
}

// Export begins an export at dest, which must be absent or empty. The caller must call Finish.
func (s *Store) Export(dest string) (*Export, error) {
	empty, err := dir.IsEmpty(dest)
	if err != nil {
		return nil, fmt.Errorf("an export needs a new or empty directory: %w", err)
	}
	if !empty {
		return nil, fmt.Errorf("%s is not empty: delete it, or export to a new directory", dest)
	}
	to, err := dir.Open(dest, s.log)
	return &Export{from: s, to: to, room: s.Disk.MaxSize() - exportBase, has: map[string]bool{}}, err
}

// exportCost leaves room for a file's folders, and for their headers in a tar file.
func exportCost(size int64) int64 { return dir.RoundUp(size) + 2*dir.BlockSize }

func (e *Export) reserve(bytes int64) error {
	if bytes > e.room {
		return ErrExportFull
	}
	e.room -= bytes
	return nil
}

// AddRecords copies all the named records and folders of records that exist, or
// none if they do not fit together.
func (e *Export) AddRecords(names ...string) error {
	var cost int64
	files := map[string]time.Time{}
	for _, name := range names {
		err := e.from.WalkRecords(name, func(name string, info fs.FileInfo) {
			if path := filepath.Join("records", name); !e.has[path] && files[path].IsZero() {
				files[path], cost = info.ModTime(), cost+exportCost(info.Size())
			}
		})
		if err != nil {
			return err
		}
	}
	if err := e.reserve(cost); err != nil {
		return err
	}
	for path, modified := range files {
		if err := e.copy(path, dir.SharedMode, modified); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// WalkRecords visits a record, or each one below a folder. None is no error.
func (s *Store) WalkRecords(name string, visit func(name string, info fs.FileInfo)) error {
	top, err := s.recordPath(name)
	if err != nil {
		return err
	}
	return filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err == nil && info.Mode().IsRegular() {
			visit(name+path[len(top):], info)
		}
		return err
	})
}

// RecordsFor names the store's own records of a commit: its pin, and the aliases among its keys.
func RecordsFor(pinOwner string, keys []digest.Key) []string {
	names := []string{space.PinRecord(pinOwner)}
	for _, key := range keys {
		if key.IsAlias() {
			names = append(names, layout.AliasRecord(key))
		}
	}
	return names
}

// AddBlob adds a stored blob, by link if it can. It fails with fs.ErrNotExist if the
// blob has gone or is bad.
func (e *Export) AddBlob(b digest.Blob, lastUsed time.Time) error {
	path := layout.BlobPath("", b.Key)
	if e.has[path] {
		return nil
	}
	cost := exportCost(b.Size) + dir.BlockSize
	if err := e.reserve(cost); err != nil {
		return err
	}
	blob, err := e.from.OpenBlob(b) // keeps eviction away
	if err != nil {
		e.room += cost
		return err
	}
	defer blob.Close()
	dest := e.to.Path(path)
	if err := e.to.MkdirAll(filepath.Dir(dest)); err != nil {
		return err
	}
	// What cannot be hashed is lost with its modification time, and tar may keep only
	// whole seconds of that. So it gets a copy, whose time can be set.
	linked := false
	if b.Key.Checkable() {
		linked, err = dir.Link(blob.Name(), dest)
	}
	if err == nil && !linked {
		err = e.copy(path, dir.BlobMode, time.Now().Truncate(time.Second))
	}
	if err != nil {
		return err
	}
	info, err := os.Stat(dest)
	if err != nil {
		return err
	}
	// A hard link may have been written to since the blob was opened.
	if source, err := blob.Stat(); err != nil || layout.CheckState(blob.Name(), source) != nil {
		delete(e.has, path)
		return cmp.Or(os.Remove(dest), fs.ErrNotExist)
	}
	e.has[path] = true
	return cmp.Or(e.to.ReplaceFile(dest+layout.UseSuffix, []byte(layout.Note{State: layout.StateOf(info)}.String()), dir.SharedMode), os.Chtimes(dest+layout.UseSuffix, lastUsed, lastUsed))
}

func (e *Export) copy(path string, mode fs.FileMode, modified time.Time) error {
	from, err := os.Open(e.from.Dir.Path(path))
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := e.to.Create(e.to.Path(path), mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Close()); err != nil {
		return errors.Join(err, os.Remove(to.Name()))
	}
	e.has[path] = true
	return os.Chtimes(to.Name(), modified, modified)
}

// Paths lists the export's blobs and records, sorted.
func (e *Export) Paths() []string { return slices.Sorted(maps.Keys(e.has)) }

// Finish ends the export. Without the Store's secret, whoever opens it makes a new
// one, and no grant or signed URL of this cache holds there.
func (e *Export) Finish(withSecret bool) error {
	if withSecret {
		return os.WriteFile(e.to.Path("secret"), e.from.Dir.Secret(), 0o600) // it exists, and keeps its mode
	}
	return os.Remove(e.to.Path("secret"))
}
