package storage

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"hfcache/storage/dir"
)

// Records are small files that every process sees, replaced in one step. Their
// names are slash-separated paths. They are not synced, so a reader must treat
// one that it cannot decode as missing.

func (s *Store) recordPath(name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("record name %q: %w", name, fs.ErrInvalid)
	}
	return s.Dir.Path("records", name), nil
}

// Record returns a record's content, or fs.ErrNotExist.
func (s *Store) Record(name string) ([]byte, error) {
	path, err := s.recordPath(name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

// OpenRecord opens a record for reading, or fails with fs.ErrNotExist.
func (s *Store) OpenRecord(name string) (*os.File, error) {
	path, err := s.recordPath(name)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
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
	_, changed := dir.TreeUse(path, info, dir.DiskUse)
	return changed, true
}

// PutRecord creates or replaces a record.
func (s *Store) PutRecord(name string, data []byte) error {
	path, err := s.recordPath(name)
	if err != nil {
		return err
	}
	return s.PutMetadata(path, data)
}

// PutMetadata creates or replaces a file of the directory that is not a blob.
func (s *Store) PutMetadata(path string, data []byte) error {
	return s.writeMetadata(path, len(data), func() error { return s.Dir.ReplaceFile(path, data, dir.SharedMode) })
}

// ClaimRecord creates a record unless it exists, and returns what it then holds.
func (s *Store) ClaimRecord(name string, data []byte) (current []byte, err error) {
	path, err := s.recordPath(name)
	if err != nil {
		return nil, err
	}
	err = s.writeMetadata(path, len(data), func() error {
		current, err = s.Dir.CreateOnce(path, data, dir.SharedMode)
		return err
	})
	return current, err
}

func (s *Store) writeMetadata(path string, size int, write func() error) error {
	growth := dir.RoundUp(int64(size))
	if old, err := os.Stat(path); err == nil {
		growth -= dir.DiskUse(old)
	}
	if err := s.reserveMetadata(growth); err != nil {
		return err
	}
	err := write()
	if err != nil {
		s.Dir.Account(-growth)
	}
	return err
}

// DeleteRecords removes a record, or a folder of them. None is no error.
func (s *Store) DeleteRecords(name string) error {
	path, err := s.recordPath(name)
	if err != nil {
		return err
	}
	return s.Dir.RemoveTree(path)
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
	err = dir.EachEntry(path, func(info fs.FileInfo) error {
		entries = append(entries, RecordEntry{Name: info.Name(), Modified: info.ModTime()})
		return nil
	})
	return entries, err
}
