package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// Adoption says how a file came into the store.
type Adoption int

// The ways of adopting a file.
const (
	AlreadyCached Adoption = iota
	Linked
	Copied
)

// Adopt verifies the file at src as b and stores it, leaving src as it is.
// link makes dst share the content of src if it can, and says whether it did.
func (s *Store) Adopt(src string, b digest.Blob, link func(src, dst string) (bool, error)) (Adoption, error) {
	if !b.Key.Valid() || !b.Key.Checkable() {
		return 0, fmt.Errorf("%q is not a digest: %w", b.Key, fs.ErrInvalid)
	}
	if _, err := s.find(b); err == nil {
		return AlreadyCached, nil
	}
	temp := s.Dir.TempName()
	if err := s.Dir.MkdirAll(filepath.Dir(temp)); err != nil {
		return 0, err
	}
	if linked, err := link(src, temp); err != nil {
		return 0, err
	} else if linked {
		if err := s.adoptLink(temp, b); !errors.Is(err, errPrivate) {
			return Linked, err
		}
	}
	from, err := os.Open(src)
	if err != nil {
		return 0, err
	}
	defer from.Close()
	return Copied, s.put(b, from)
}

var errPrivate = errors.New("other users could not read the file")

func (s *Store) adoptLink(temp string, b digest.Blob) error {
	defer os.Remove(temp)
	f, err := os.Open(temp)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if dir.IsLinked(info) && info.Mode()&dir.BlobMode != dir.BlobMode {
		return errPrivate
	}
	key, err := digest.Check(b, f)
	if err != nil {
		return err
	}
	if info.Size() != b.Size {
		return digest.ErrCorrupt
	}
	s.CheckHead(b.Key, f)
	if dir.IsLinked(info) {
		return s.publish(temp, info, b.Key, key)
	}
	// A reflink is a file of our own, and counts in full.
	if err := s.Disk.Reserve(b.Size); err != nil {
		return err
	}
	return s.Publish(f, b.Key, key)
}

// PutHead keeps the first bytes of k's content, so that ranges within them are
// served without the rest. They can be verified only once the rest is there.
func (s *Store) PutHead(k digest.Key, head io.Reader, size int64) error {
	if err := s.Remove(k.Head()); err != nil {
		return err
	}
	return s.put(digest.Blob{Key: k.Head(), Size: size}, head)
}

// CheckHead compares the kept first bytes of k, if any, with its verified content.
// A head that differs is removed, and k is tainted, since a client may have had it.
func (s *Store) CheckHead(k digest.Key, content io.ReaderAt) (agrees bool) {
	head, err := s.OpenBlob(digest.Blob{Key: k.Head(), Size: anySize})
	if err != nil {
		return true
	}
	defer head.Close()
	if info, err := head.Stat(); err == nil && dir.SameBytes(head, content, 0, info.Size()) {
		return true
	}
	s.Counters.HashFailures.Add(1)
	s.log.Warn("a kept header differs from its file and is dropped", "blob", k)
	s.Taint(k)
	_ = s.Remove(k.Head()) // the file is served in its place anyway
	return false
}

// HeadSize is how many first bytes of k's content are kept.
func (s *Store) HeadSize(k digest.Key) int64 {
	st, err := s.find(digest.Blob{Key: k.Head(), Size: anySize})
	if err != nil {
		return 0
	}
	s.markUsed(st)
	return st.checked.Size
}

// put stores content that is at hand.
func (s *Store) put(b digest.Blob, content io.Reader) error {
	f, err := s.Disk.Create(s.Dir.TempName(), b.Size)
	if err != nil {
		return err
	}
	defer f.Close()
	defer func() { _ = s.Disk.Remove(f.Name()) }() // gone already if all went well
	d := digest.NewHasher(b)
	if _, err := io.CopyN(io.MultiWriter(f, d), content, b.Size); err != nil {
		return err
	}
	key := b.Key
	if key.Checkable() {
		if key, err = d.Verdict(); err != nil {
			return err
		}
		s.CheckHead(b.Key, f)
	}
	return s.Publish(f, b.Key, key)
}
