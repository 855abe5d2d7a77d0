package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/layout"
	"hfcache/storage/view"
)

const (
	// Blobs up to inlineSize are also kept in memory, knownBytes in all.
	inlineSize = 64 << 10
	knownBytes = 8 << 20
	// These spare the hottest small files a stat and a write for each request.
	inlineLookEvery  = time.Millisecond
	inlineTouchEvery = time.Second

	anySize = -1
)

// stored is a published blob that has been found intact.
type stored struct {
	key     digest.Key // never an alias
	path    string
	checked layout.State
	mode    fs.FileMode
	content []byte // if it is small and has been read
	// When it was last marked used and last seen on the disk, in Unix nanoseconds.
	touched, seen atomic.Int64
}

// Has reports whether a blob is cached, without reading it or marking it used.
func (s *Store) Has(b digest.Blob) bool { return s.Blobs.Has(b) }

// find returns a published blob, or fs.ErrNotExist. One that has changed since
// its last check is hashed again, and dropped if it is bad.
func (s *Store) find(b digest.Blob) (*stored, error) {
	st, ok := s.known.Get(b.Key)
	if ok {
		info, err := os.Stat(st.path)
		ok = err == nil && layout.StateOf(info) == st.checked && info.Mode() == st.mode
	}
	if !ok {
		var err error
		st, err = s.load(b.Key)
		if dir.IsExhausted(err) {
			return nil, err
		} else if err != nil {
			s.known.Delete(b.Key)
			return nil, fs.ErrNotExist
		}
		s.known.Put(b.Key, st, 400+len(st.content))
	}
	if b.Size != anySize && b.Size != st.checked.Size {
		return nil, fs.ErrNotExist
	}
	return st, nil
}

// findForReading is find, except that a small blob that was on the disk a moment
// ago is not looked for again. Its bytes are in memory, and right either way.
func (s *Store) findForReading(b digest.Blob) (*stored, error) {
	now := time.Now().UnixNano()
	if st, ok := s.known.Get(b.Key); ok && st.content != nil && st.checked.Size == b.Size {
		if since := now - st.seen.Load(); since >= 0 && since < int64(inlineLookEvery) {
			return st, nil
		}
	}
	st, err := s.find(b)
	if err == nil {
		st.seen.Store(now)
	}
	return st, err
}

func (s *Store) load(k digest.Key) (*stored, error) {
	k = s.Blobs.Resolve(k)
	if k == "" {
		return nil, fs.ErrNotExist
	}
	st := &stored{key: k, path: s.Blobs.Path(k)}
	info, err := os.Stat(st.path)
	if err != nil {
		return nil, err
	}
	st.checked, st.mode = layout.StateOf(info), info.Mode()
	if err := layout.CheckState(st.path, info); dir.IsExhausted(err) {
		return nil, err
	} else if err != nil {
		result, err, _ := s.rehashes.Do(string(k), func() (any, error) {
			if !k.Checkable() {
				return nil, s.drop(k, info)
			}
			return s.rehash(k)
		})
		if err != nil {
			return nil, err
		}
		st.checked = result.(layout.State)
	}
	if st.checked.Size <= inlineSize {
		f, err := s.open(st)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		st.content = make([]byte, st.checked.Size)
		if _, err := f.ReadAt(st.content, 0); err != nil {
			return nil, err
		}
	}
	return st, nil
}

// open opens a blob and shields it from eviction until it is closed.
func (s *Store) open(st *stored) (*os.File, error) {
	f, err := os.Open(st.path)
	if errors.Is(err, fs.ErrPermission) && s.Remove(st.key) == nil {
		err = fs.ErrNotExist // the other owner of a hard link has made it private
	}
	if err != nil {
		return nil, err
	}
	_ = dir.Lock(f, syscall.LOCK_SH, dir.Moment) // an evicted file can still be read to its end
	if info, err := f.Stat(); err != nil || layout.StateOf(info) != st.checked {
		return nil, errors.Join(fs.ErrNotExist, f.Close())
	}
	return f, nil
}

// markUsed marks a blob used now, without waiting for the disk.
func (s *Store) markUsed(st *stored) {
	now := time.Now()
	if st.content != nil && now.UnixNano()-st.touched.Load() < int64(inlineTouchEvery) {
		return
	}
	st.touched.Store(now.UnixNano())
	s.Writes.Touch(st.path+layout.UseSuffix, now)
}

// OpenBlob opens a cached blob for reading, or fails with fs.ErrNotExist.
func (s *Store) OpenBlob(b digest.Blob) (*os.File, error) {
	st, err := s.find(b)
	if err != nil {
		return nil, err
	}
	return s.open(st)
}

// rehash checks a stored blob against its key. It notes the state of a good one and removes a bad one.
func (s *Store) rehash(k digest.Key) (layout.State, error) {
	path := s.Blobs.Path(k)
	f, err := os.Open(path)
	if err != nil {
		return layout.State{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return layout.State{}, err
	}
	changed := layout.CheckState(path, info)
	if errors.Is(changed, layout.ErrModeChanged) {
		return layout.State{}, s.drop(k, info)
	}
	if _, err := digest.Check(digest.Blob{Key: k, Size: info.Size()}, f); errors.Is(err, digest.ErrCorrupt) {
		return layout.State{}, s.drop(k, info)
	} else if err != nil {
		return layout.State{}, err
	}
	if changed != nil {
		note := layout.ReadNote(path)
		note.State = layout.StateOf(info)
		_ = s.writeNote(path, note) // without it the blob is only hashed again
	}
	return layout.StateOf(info), nil
}

// drop removes a blob that has been changed, and tells the jobs that have it. It returns digest.ErrCorrupt.
func (s *Store) drop(k digest.Key, bad fs.FileInfo) error {
	s.Counters.HashFailures.Add(1)
	s.log.Warn("a cached file has been changed on disk and is dropped", "blob", k)
	view.Drop(s.Dir, k, bad)
	return errors.Join(digest.ErrCorrupt, s.Remove(k))
}

// DropWritten drops a blob if it is the given file, which a job has written to.
// Hashing it would not do: the job may have put the right bytes back after others read wrong ones.
func (s *Store) DropWritten(k digest.Key, file fs.FileInfo) {
	k = s.Blobs.Resolve(k)
	blob, err := os.Stat(s.Blobs.Path(k))
	if err == nil && os.SameFile(blob, file) {
		_ = s.drop(k, file) // the jobs have been told, even if the blob cannot be removed
	}
}

// ErrBadHead is digest.ErrCorrupt for the kept header of a blob that is itself good.
var ErrBadHead = fmt.Errorf("its kept header: %w", digest.ErrCorrupt)

// Verify hashes a stored blob again, and compares its kept header. What is bad is
// removed, and reported as digest.ErrCorrupt or ErrBadHead.
func (s *Store) Verify(k digest.Key) error {
	if !k.Checkable() {
		_, err := s.load(k)
		return err
	}
	if _, err := s.rehash(k); err != nil {
		return err
	}
	f, err := os.Open(s.Blobs.Path(k))
	if err != nil {
		return err
	}
	defer f.Close()
	if !s.CheckHead(k, f) {
		return ErrBadHead
	}
	return nil
}

func (s *Store) writeNote(path string, note layout.Note) error {
	if err := s.Dir.ReplaceFile(path+layout.UseSuffix, []byte(note.String()), dir.SharedMode); err != nil {
		return err
	}
	now := time.Now()
	return os.Chtimes(path+layout.UseSuffix, now, now)
}

// publish moves the verified file at from into the store as key, which name
// leads to. The file's space must have been reserved.
func (s *Store) publish(from string, info fs.FileInfo, name, key digest.Key) error {
	if name != key && s.Blobs.Resolve(name) != key {
		if err := s.PutRecord(layout.AliasRecord(name), []byte(key)); err != nil {
			return err
		}
	}
	if _, err := s.find(digest.Blob{Key: key, Size: info.Size()}); err == nil {
		return s.Disk.Remove(from)
	}
	path := s.Blobs.Path(key)
	if err := s.writeNote(path, layout.Note{State: layout.StateOf(info)}); err != nil {
		return err
	}
	s.Disk.Count(dir.BlockSize)
	return s.Dir.Rename(from, path)
}

// Publish is publish for a file that this process wrote.
func (s *Store) Publish(f *os.File, name, key digest.Key) error {
	_ = f.Chmod(dir.BlobMode) // not every file system has modes
	if err := f.Sync(); err != nil {
		return err
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return s.publish(f.Name(), info, name, key)
}

// Remove deletes a stored blob. Those who are reading it can finish.
func (s *Store) Remove(k digest.Key) error { return s.Disk.RemoveBlob(k) }

// Find returns the key that a cached blob is stored under, and marks it used.
func (s *Store) Find(b digest.Blob) (key digest.Key, ok bool) {
	st, err := s.find(b)
	if err != nil {
		return "", false
	}
	s.markUsed(st)
	return st.key, true
}
