package storage

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

// Request asks for a range of a blob.
type Request struct {
	Blob
	Off, Len int64
	// Resume says that the client may hold the bytes before Off.
	Resume bool
	// Began, if set, is when the download that this range belongs to began. It
	// is then refused after a taint since then, and not after earlier ones.
	Began time.Time
}

// Miss says what to do about a Request that is not cached.
type Miss struct {
	Source Source
	// Patience is how long Read waits for the first byte of a slow source.
	Patience time.Duration
	// GiveUp is asked, until the first byte, whether a fault of the source
	// should fail the request. The fill goes on either way.
	GiveUp func(trouble error) bool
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
	if err != nil {
		if body := s.verifiedFill(req); body != nil {
			if err := s.checkTaint(req); err != nil {
				body.Close()
				return Cached{}, err
			}
			return Cached{Body: body}, nil
		}
		st, err = s.find(req.Blob) // its fill may have ended since the first look
	}
	if err != nil && req.Off+req.Len < req.Size {
		if st, err = s.find(Blob{req.Key.Head(), anySize}); err == nil && st.seal.size < req.Off+req.Len {
			err = fs.ErrNotExist
		}
	}
	if err != nil {
		return Cached{}, err
	}
	if err := s.checkTaint(req); err != nil {
		return Cached{}, err
	}
	st.touch()
	if st.content != nil {
		return Cached{Bytes: st.content[req.Off : req.Off+req.Len]}, nil
	}
	f, err := s.open(st)
	if err != nil {
		return Cached{}, err
	}
	return Cached{Body: &fileBody{store: s, name: req.Key, key: st.key, seal: st.seal, file: f, off: req.Off, end: req.Off + req.Len}}, nil
}

// verifiedFill reads from a fill that only has to be published, if there is one.
// That takes a sync, which may last seconds.
func (s *Store) verifiedFill(req Request) Body {
	f, err := s.join(req.Blob, nil)
	if err != nil {
		return nil
	}
	f.mu.Lock()
	ready := f.verified && !f.spoiled
	f.mu.Unlock()
	if !ready {
		f.leave()
		return nil
	}
	return &fillBody{fill: f, ctx: s.ctx, req: req, off: req.Off, end: req.Off + req.Len}
}

type fileBody struct {
	store    *Store
	name     Key // as it was asked for
	key      Key
	seal     seal
	file     *os.File
	off, end int64
	started  bool
}

func (b *fileBody) Next(limit int64) (Piece, error) {
	piece := Piece{File: b.file, Off: b.off, Len: min(limit, b.end-b.off)}
	if piece.Len == 0 {
		return piece, io.EOF
	}
	if b.off += piece.Len; b.off == b.end && b.started && !b.stillGood() {
		return Piece{}, ErrCorrupt
	}
	b.started = true
	return piece, nil
}

// stillGood checks, and taints, a blob that has changed while it was being
// sent. The other owner of a hard link may have written to it, or only touched it.
func (b *fileBody) stillGood() bool {
	info, err := b.file.Stat()
	if err != nil || sealOf(info) == b.seal {
		return err == nil
	}
	_, err = digest(Blob{b.key, b.seal.size}, b.file)
	if b.seal = sealOf(info); err != nil {
		b.store.taint(b.name)
	}
	return err == nil
}

func (b *fileBody) Close() {
	if b.started {
		b.stillGood() // a client that was cut off will be back for the rest
	}
	_ = b.file.Close()
}

// Read serves a request that ReadCached could not. It joins the blob's one
// fill, except that a probe is fetched by itself, and that a blob that cannot
// be stored is passed through. It returns once the first byte is there.
func (s *Store) Read(ctx context.Context, req Request, miss Miss) (body Body, err error) {
	deadline := time.Now().Add(miss.Patience)
	for range fetchAttempts {
		if err := s.checkTaint(req); err != nil {
			return nil, err
		}
		// Content that failed before a byte went out can be fetched again unseen.
		if body, err = s.read(ctx, req, miss, deadline); !isBadContent(err) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if err := s.checkTaint(req); err != nil {
		body.Close()
		return nil, err
	}
	return body, nil
}

func (s *Store) read(ctx context.Context, req Request, miss Miss, deadline time.Time) (Body, error) {
	if s.isProbe(req) {
		if body, err := s.probe(ctx, req, miss); !errors.Is(err, errWhole) {
			return body, err
		}
	}
	f, err := s.join(req.Blob, &miss.Source)
	if err == nil {
		body := &fillBody{fill: f, ctx: ctx, req: req, source: miss.Source, off: req.Off, end: req.Off + req.Len}
		if err = body.awaitStart(miss.GiveUp, deadline); err == nil {
			return body, nil
		}
		body.Close()
	}
	if !cannotStore(err) {
		return nil, err
	}
	if _, warned := s.unstored.Get(req.Key); !warned {
		s.unstored.Put(req.Key, true, 1)
		s.log.Warn("a file is passed through uncached", "file", miss.Source.Name, "err", err)
	}
	return s.passThrough(ctx, req, miss)
}

// cannotStore reports whether the disk, rather than the source, made a fill fail.
func cannotStore(err error) bool {
	_, onDisk := errors.AsType[*fs.PathError](err)
	return onDisk || isFull(err)
}
