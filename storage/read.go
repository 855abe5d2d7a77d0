package storage

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/layout"
)

// Request asks for a range of a blob.
type Request struct {
	digest.Blob
	Off, Len int64
	// Resume says that the client may hold the bytes before Off.
	Resume bool
	// Began, if set, is when the download that this range belongs to began. It
	// is then refused after a taint since then, and not after earlier ones.
	Began time.Time
	// Verify makes the last byte wait for the blob's hash, wherever the range ends.
	Verify bool
}

// Piece is the next bytes of a Body: Len bytes of File from Off, or else Bytes.
// It is valid until the next call of the Body. File may be shared, so it is
// read only at explicit offsets.
type Piece struct {
	File     *os.File
	Off, Len int64
	Bytes    []byte
}

// Body delivers a range. If the range ends where the blob does, the last byte
// comes only after the hash has matched.
type Body interface {
	// Next waits for between 1 and limit bytes. After the last it returns io.EOF.
	Next(limit int64) (Piece, error)
	Close()
}

// Cached is a range of a verified blob.
type Cached struct {
	// Bytes is the whole range if the blob is in memory. Otherwise it is nil and Body is set.
	Bytes []byte
	Body  Body
}

// ReadCached serves a request from the disk, or fails with fs.ErrNotExist or ErrTainted.
func (s *Store) ReadCached(req Request) (Cached, error) {
	st, err := s.findForReading(req.Blob)
	if errors.Is(err, fs.ErrNotExist) && req.Off+req.Len < req.Size {
		st, err = s.find(digest.Blob{Key: req.Key.Head(), Size: anySize})
		if err == nil && st.checked.Size < req.Off+req.Len {
			err = fs.ErrNotExist
		}
	}
	if err != nil {
		return Cached{}, err
	}
	if err := s.CheckTaint(req); err != nil {
		return Cached{}, err
	}
	s.markUsed(st)
	if st.content != nil {
		return Cached{Bytes: st.content[req.Off : req.Off+req.Len]}, nil
	}
	f, err := s.open(st)
	if err != nil {
		return Cached{}, err
	}
	return Cached{Body: &fileBody{store: s, name: req.Key, key: st.key, checked: st.checked, file: f, off: req.Off, end: req.Off + req.Len}}, nil
}

type fileBody struct {
	store    *Store
	name     digest.Key // as it was asked for
	key      digest.Key
	checked  layout.State
	file     *os.File
	off, end int64
	started  bool
}

func (b *fileBody) Next(limit int64) (Piece, error) {
	piece := Piece{File: b.file, Off: b.off, Len: min(limit, b.end-b.off)}
	if piece.Len == 0 {
		return piece, io.EOF
	}
	b.off += piece.Len
	if b.off == b.end && b.started && !b.stillGood() {
		return Piece{}, digest.ErrCorrupt
	}
	b.started = true
	return piece, nil
}

// stillGood checks, and taints, a blob that has changed while it was being
// sent. The other owner of a hard link may have written to it, or only touched it.
func (b *fileBody) stillGood() bool {
	info, err := b.file.Stat()
	if err != nil || layout.StateOf(info) == b.checked {
		return err == nil
	}
	_, err = digest.Check(digest.Blob{Key: b.key, Size: b.checked.Size}, b.file)
	b.checked = layout.StateOf(info)
	if err != nil {
		b.store.Taint(b.name)
	}
	return err == nil
}

func (b *fileBody) Close() {
	if b.started {
		b.stillGood() // a client that was cut off will be back for the rest
	}
	_ = b.file.Close()
}
