package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Records are small files that every process sees, replaced in one step. Their
// names are slash-separated paths. They are not synced, so a reader must treat
// one that it cannot decode as missing.

func (s *Store) recordPath(name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("record name %q: %w", name, fs.ErrInvalid)
	}
	return s.path("records", name), nil
}

// Record returns a record's content, or fs.ErrNotExist.
func (s *Store) Record(name string) ([]byte, error) {
	path, err := s.recordPath(name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// RecordTime returns when a record or a folder of them was last changed, if it exists.
func (s *Store) RecordTime(name string) (time.Time, bool) {
	path, err := s.recordPath(name)
	if err != nil {
		return time.Time{}, false
	}
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}, false
	}
	_, changed := treeUse(path, info, diskUse)
	return changed, true
}

// PutRecord creates or replaces a record.
func (s *Store) PutRecord(name string, data []byte) error {
	return s.writeRecord(name, len(data), func(path string) error { return s.replaceFile(path, data, sharedMode) })
}

// ClaimRecord creates a record unless it exists, and returns what it then holds.
func (s *Store) ClaimRecord(name string, data []byte) (current []byte, err error) {
	err = s.writeRecord(name, len(data), func(path string) error {
		current, err = s.createOnce(path, data, sharedMode)
		return err
	})
	return current, err
}

func (s *Store) writeRecord(name string, size int, write func(path string) error) error {
	path, err := s.recordPath(name)
	if err != nil {
		return err
	}
	growth := roundUp(int64(size))
	if old, err := os.Stat(path); err == nil {
		growth -= diskUse(old)
	}
	if err := s.reserveMetadata(growth); err != nil {
		return err
	}
	if err = write(path); err != nil {
		s.account(-growth)
	}
	return err
}

// DeleteRecords removes a record, or a folder of them. None is no error.
func (s *Store) DeleteRecords(name string) error {
	path, err := s.recordPath(name)
	if err != nil {
		return err
	}
	return s.removeTree(path)
}

// RecordEntry is a record or a folder of records.
type RecordEntry struct {
	Name     string // within its folder
	Modified time.Time
}

// Records lists a folder of records. A missing one is empty.
func (s *Store) Records(folder string) ([]RecordEntry, error) {
	path, err := s.recordPath(folder)
	if err != nil {
		return nil, err
	}
	var entries []RecordEntry
	err = eachEntry(path, func(info fs.FileInfo) error {
		entries = append(entries, RecordEntry{Name: info.Name(), Modified: info.ModTime()})
		return nil
	})
	return entries, err
}

// eachEntry visits a directory that other processes may be changing, a batch at a time.
func eachEntry(dir string, visit func(fs.FileInfo) error) error {
	f, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	for {
		// Readdir skips entries that have vanished, and ends with an empty batch.
		batch, _ := f.Readdir(1024)
		if len(batch) == 0 {
			return nil
		}
		for _, info := range batch {
			if err := visit(info); err != nil {
				return err
			}
		}
	}
}

// treeUse is the disk use of a file or directory, and its latest change.
func treeUse(path string, info fs.FileInfo, measure func(fs.FileInfo) int64) (bytes int64, changed time.Time) {
	bytes, changed = measure(info), info.ModTime()
	if info.IsDir() {
		_ = eachEntry(path, func(child fs.FileInfo) error { // what cannot be read cannot be counted
			childBytes, childChanged := treeUse(filepath.Join(path, child.Name()), child, measure)
			bytes += childBytes
			if childChanged.After(changed) {
				changed = childChanged
			}
			return nil
		})
	}
	return bytes, changed
}

func (s *Store) removeTree(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// Only what this call itself removes is credited, as others may be at it too.
	if info.IsDir() {
		err = eachEntry(path, func(child fs.FileInfo) error { return s.removeTree(filepath.Join(path, child.Name())) })
	}
	if removeErr := os.Remove(path); removeErr == nil {
		s.account(-s.charge(path, info))
	} else if !errors.Is(removeErr, fs.ErrNotExist) {
		err = errors.Join(err, removeErr)
	}
	return err
}
