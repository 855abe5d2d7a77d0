package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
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
func (s *Store) Adopt(src string, b Blob, link func(src, dst string) (bool, error)) (Adoption, error) {
	if !b.Key.valid() || !b.Key.Checkable() {
		return 0, fmt.Errorf("%q is not a digest: %w", b.Key, fs.ErrInvalid)
	}
	if _, err := s.find(b); err == nil {
		return AlreadyCached, nil
	}
	temp := s.tempName()
	if err := s.mkdirAll(filepath.Dir(temp)); err != nil {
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

func (s *Store) adoptLink(temp string, b Blob) error {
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
	if isLinked(info) && info.Mode()&blobMode != blobMode {
		return errPrivate
	}
	key, err := digest(b, f)
	if err != nil || info.Size() != b.Size {
		return errors.Join(ErrCorrupt, err)
	}
	if isLinked(info) {
		return s.publish(temp, info, b.Key, key)
	}
	// A reflink is a file of our own, and counts in full.
	if err := s.reserve(b.Size, nil); err != nil {
		return err
	}
	return s.publishOwn(f, b.Key, key)
}

// PutHead keeps the first bytes of k's content, so that ranges within them are
// served without the rest. They cannot be verified.
func (s *Store) PutHead(k Key, head io.Reader, size int64) error {
	if err := s.Remove(k.Head()); err != nil {
		return err
	}
	return s.put(Blob{k.Head(), size}, head)
}

// HeadSize is how many first bytes of k's content are kept.
func (s *Store) HeadSize(k Key) int64 {
	st, err := s.find(Blob{k.Head(), anySize})
	if err != nil {
		return 0
	}
	st.touch()
	return st.seal.size
}

// put stores content that is at hand.
func (s *Store) put(b Blob, content io.Reader) error {
	f, err := s.createSized(s.tempName(), b.Size)
	if err != nil {
		return err
	}
	defer f.Close()
	defer func() { _ = s.removeTree(f.Name()) }() // gone already if all went well
	d := newDigester(b)
	if _, err := io.CopyN(io.MultiWriter(f, d), content, b.Size); err != nil {
		return err
	}
	key := b.Key
	if key.Checkable() {
		if key, err = d.verdict(); err != nil {
			return err
		}
	}
	return s.publishOwn(f, b.Key, key)
}
