package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

const (
	// Each blob has a companion file. Its content is the blob's fileState, and its
	// modification time the blob's last use: the blob itself is never touched,
	// since it may be someone else's through a hard link.
	useSuffix = ".use"

	// Blobs up to inlineSize are also kept in memory, knownBytes in all.
	inlineSize = 64 << 10
	knownBytes = 8 << 20
	// These spare the hottest small files a stat and a write for each request.
	inlineLookEvery  = time.Millisecond
	inlineTouchEvery = time.Second

	anySize = -1
)

// fileState is a blob's size and modification time. The one at its last hash check is noted.
type fileState struct{ size, modified int64 }

func stateOf(info fs.FileInfo) fileState { return fileState{info.Size(), info.ModTime().UnixNano()} }

func (s fileState) String() string { return fmt.Sprintf("%d %d\n", s.size, s.modified) }

// unchanged reports whether a blob is as it was when its hash was last checked.
func unchanged(path string, info fs.FileInfo) bool { return checkState(path, info) == nil }

// checkState is unchanged, with the reason why not.
func checkState(path string, info fs.FileInfo) error {
	text, err := os.ReadFile(path + useSuffix)
	if err == nil && string(text) != stateOf(info).String() {
		return errors.New("it has changed")
	}
	return err
}

// stored is a published blob that has been found intact.
type stored struct {
	key     digest.Key // never an alias
	path    string
	checked fileState
	content []byte // if it is small and has been read
	// When it was last marked used and last seen on the disk, in Unix nanoseconds.
	touched, seen atomic.Int64
}

func blobPath(root string, k digest.Key) string {
	kind, digits := k.Split()
	return filepath.Join(root, "blobs", kind, digits[:2], digits)
}

// LocalBlob returns the path of an intact blob in the cache directory root. The
// caller may link to it, but must not change it or its metadata.
func LocalBlob(root, key string) (path string, ok bool) {
	if !digest.Key(key).Valid() {
		return "", false
	}
	path = blobPath(root, digest.Key(key))
	info, err := os.Stat(path)
	return path, err == nil && unchanged(path, info)
}

func aliasRecord(k digest.Key) string { return "aliases/" + string(k) }

// resolve returns the key that k's content is or would be stored under, or ""
// if that is not known yet.
func (s *Store) resolve(k digest.Key) digest.Key {
	if !k.Valid() {
		return ""
	}
	if !k.IsAlias() {
		return k
	}
	if target, err := s.Record(aliasRecord(k)); err == nil && digest.Key(target).Valid() {
		return digest.Key(target)
	}
	return k.Guess()
}

// Has reports whether a blob is cached, without reading it or marking it used.
func (s *Store) Has(b digest.Blob) bool {
	info, ok := s.stat(b.Key)
	return ok && info.Size() == b.Size
}

func (s *Store) stat(k digest.Key) (fs.FileInfo, bool) {
	if k = s.resolve(k); k == "" {
		return nil, false
	}
	info, err := os.Stat(blobPath(s.cfg.Dir, k))
	return info, err == nil
}

// find returns a published blob, or fs.ErrNotExist. One that has changed since
// its last check is hashed again, and dropped if it is bad.
func (s *Store) find(b digest.Blob) (*stored, error) {
	st, ok := s.known.Get(b.Key)
	if ok {
		info, err := os.Stat(st.path)
		ok = err == nil && stateOf(info) == st.checked
	}
	if !ok {
		var err error
		if st, err = s.load(b.Key); dir.IsExhausted(err) {
			return nil, err
		} else if err != nil {
			s.known.Delete(b.Key)
			return nil, fs.ErrNotExist
		}
		s.known.Put(b.Key, st, 400+len(st.content))
	}
	if b.Size != anySize && b.Size != st.checked.size {
		return nil, fs.ErrNotExist
	}
	return st, nil
}

// findForReading is find, except that a small blob that was on the disk a moment
// ago is not looked for again. Its bytes are in memory, and right either way.
func (s *Store) findForReading(b digest.Blob) (*stored, error) {
	now := time.Now().UnixNano()
	if st, ok := s.known.Get(b.Key); ok && st.content != nil && st.checked.size == b.Size {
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
	if k = s.resolve(k); k == "" {
		return nil, fs.ErrNotExist
	}
	st := &stored{key: k, path: blobPath(s.cfg.Dir, k)}
	info, err := os.Stat(st.path)
	if err != nil {
		return nil, err
	}
	st.checked = stateOf(info)
	if err := checkState(st.path, info); dir.IsExhausted(err) {
		return nil, err
	} else if err != nil {
		result, err, _ := s.rehashes.Do(string(k), func() (any, error) {
			if !k.Checkable() {
				s.dropFromViews(k, info)
				return nil, errors.Join(digest.ErrCorrupt, s.Remove(k))
			}
			return s.rehash(k)
		})
		if err != nil {
			return nil, err
		}
		st.checked = result.(fileState)
	}
	if st.checked.size <= inlineSize {
		f, err := s.open(st)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		st.content = make([]byte, st.checked.size)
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
	dir.LockSoon(f, syscall.LOCK_SH)
	if info, err := f.Stat(); err != nil || stateOf(info) != st.checked {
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
	s.touches.touch(st.path+useSuffix, now)
}

// touch marks the blob used now, and waits for the disk.
func (st *stored) touch() { _ = dir.SetTime(st.path+useSuffix, time.Now()) } // at worst it is evicted early

// OpenBlob opens a cached blob for reading, or fails with fs.ErrNotExist.
func (s *Store) OpenBlob(b digest.Blob) (*os.File, error) {
	st, err := s.find(b)
	if err != nil {
		return nil, err
	}
	return s.open(st)
}

// rehash checks a stored blob against its key. It notes the state of a good one and removes a bad one.
func (s *Store) rehash(k digest.Key) (fileState, error) {
	path := blobPath(s.cfg.Dir, k)
	f, err := os.Open(path)
	if err != nil {
		return fileState{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return fileState{}, err
	}
	if _, err := digest.Check(digest.Blob{Key: k, Size: info.Size()}, f); errors.Is(err, digest.ErrCorrupt) {
		s.Counters.HashFailures.Add(1)
		s.log.Warn("a cached file has been changed on disk and is dropped", "blob", k)
		s.dropFromViews(k, info)
		return fileState{}, errors.Join(err, s.Remove(k))
	} else if err != nil {
		return fileState{}, err
	}
	if !unchanged(path, info) {
		_ = s.noteChecked(path, info) // without it the blob is only hashed again
	}
	return stateOf(info), nil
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
	f, err := os.Open(blobPath(s.cfg.Dir, k))
	if err != nil {
		return err
	}
	defer f.Close()
	if !s.CheckHead(k, f) {
		return ErrBadHead
	}
	return nil
}

func (s *Store) noteChecked(path string, info fs.FileInfo) error {
	if err := s.Dir.ReplaceFile(path+useSuffix, []byte(stateOf(info).String()), dir.SharedMode); err != nil {
		return err
	}
	now := time.Now()
	return os.Chtimes(path+useSuffix, now, now)
}

// publish moves the verified file at from into the store as key, which name
// leads to. The file's space must have been reserved.
func (s *Store) publish(from string, info fs.FileInfo, name, key digest.Key) error {
	if name != key && s.resolve(name) != key {
		if err := s.PutRecord(aliasRecord(name), []byte(key)); err != nil {
			return err
		}
	}
	if _, err := s.find(digest.Blob{Key: key, Size: info.Size()}); err == nil {
		return s.Dir.RemoveTree(from)
	}
	path := blobPath(s.cfg.Dir, key)
	if err := s.noteChecked(path, info); err != nil {
		return err
	}
	s.Dir.Account(dir.BlockSize)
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
func (s *Store) Remove(k digest.Key) error {
	path := blobPath(s.cfg.Dir, k)
	return errors.Join(s.Dir.RemoveTree(path), s.Dir.RemoveTree(path+useSuffix))
}

// BlobInfo describes a stored blob.
type BlobInfo struct {
	digest.Blob
	LastUsed time.Time
	Linked   bool // it has a hard link elsewhere, so removing it frees no space
}

// Info describes the blob that k leads to, if it is cached.
func (s *Store) Info(k digest.Key) (BlobInfo, bool) {
	k = s.resolve(k)
	info, ok := s.stat(k)
	if !ok {
		return BlobInfo{}, false
	}
	blob := BlobInfo{Blob: digest.Blob{Key: k, Size: info.Size()}, LastUsed: info.ModTime(), Linked: dir.IsLinked(info)}
	usePath := blobPath(s.cfg.Dir, k) + useSuffix
	if at, ok := s.touches.waiting(usePath); ok {
		blob.LastUsed = at
	} else if use, err := os.Stat(usePath); err == nil {
		blob.LastUsed = use.ModTime()
	}
	return blob, true
}

// Find returns the key that a cached blob is stored under, and marks it used.
func (s *Store) Find(b digest.Blob) (key digest.Key, ok bool) {
	st, err := s.find(b)
	if err != nil {
		return "", false
	}
	s.markUsed(st)
	return st.key, true
}
