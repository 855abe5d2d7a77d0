package fill

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// Miss says what to do about a Request that is not cached.
type Miss struct {
	Source Source
	// Patience is how long Read waits for the first byte of a slow source.
	Patience time.Duration
	// GiveUp is asked, until the first byte, whether a fault of the source
	// should fail the request. The fill goes on either way.
	GiveUp func(trouble error) bool
}

// ReadCached is the store's, but also reads a verified blob that is not published yet.
func (s *Filler) ReadCached(req storage.Request) (storage.Cached, error) {
	cached, err := s.store.ReadCached(req)
	if !errors.Is(err, fs.ErrNotExist) {
		return cached, err
	}
	body := s.verifiedFill(req)
	if body == nil {
		return s.store.ReadCached(req) // its fill may have ended since the first look
	}
	if err := s.store.CheckTaint(req); err != nil {
		body.Close()
		return storage.Cached{}, err
	}
	return storage.Cached{Body: body}, nil
}

// verifiedFill reads from a fill that only has to be published, if there is one.
// That takes a sync, which may last seconds.
func (s *Filler) verifiedFill(req storage.Request) storage.Body {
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

// Read serves a request that ReadCached could not. It joins the blob's one
// fill, except that a probe is fetched by itself, and that a blob that cannot
// be stored is passed through. It returns once the first byte is there.
func (s *Filler) Read(ctx context.Context, req storage.Request, miss Miss) (body storage.Body, err error) {
	deadline := time.Now().Add(miss.Patience)
	for range fetchAttempts {
		if err := s.store.CheckTaint(req); err != nil {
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
	if err := s.store.CheckTaint(req); err != nil {
		body.Close()
		return nil, err
	}
	return body, nil
}

func (s *Filler) read(ctx context.Context, req storage.Request, miss Miss, deadline time.Time) (storage.Body, error) {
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
	return onDisk || dir.IsFull(err)
}

func isBadContent(err error) bool {
	return errors.Is(err, digest.ErrCorrupt) || errors.Is(err, storage.ErrTainted)
}
