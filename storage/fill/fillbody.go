package fill

import (
	"context"
	"io"
	"time"

	"hfcache/storage"
	"hfcache/storage/digest"
)

// Clients give up after 10 s of silence. So a reader of a fill stays a few
// bytes behind it, and when it has to wait, for a stalled source or for the
// hash, it lets one of them go now and then.
const (
	reserveBytes = 4096
	trickleEvery = 2 * time.Second
)

// fillBody reads from a running fill.
type fillBody struct {
	fill     *fill
	ctx      context.Context
	req      storage.Request
	source   Source
	off, end int64
	lastSent time.Time
	// rest takes over if the disk fails in the middle.
	rest storage.Body
}

// look returns where the bytes that may be sent end, whether more is to come,
// and what to wait on for it. The caller holds the fill's lock.
func (b *fillBody) look(limit int64) (end int64, complete bool, change <-chan struct{}) {
	f := b.fill
	end = f.frontier(b.off, limit)
	switch {
	case end < limit:
		w := f.waitFor(f.chunkAt(end))
		if w.urgent.IsZero() {
			w.urgent = time.Now()
		}
		return end, false, w.wake
	case end == f.size && !f.verified:
		return max(b.off, end-1), false, f.waitFor(verdictSlot).wake
	}
	return end, true, nil
}

// failure is why the reader cannot finish. The caller holds the fill's lock.
func (b *fillBody) failure() error {
	if b.fill.spoiled && b.req.Off > 0 {
		return storage.ErrTainted
	}
	if b.fill.verified {
		return nil
	}
	return b.fill.err
}

// awaitStart waits until a byte can be sent. A small blob is waited for in
// full, so that its failure is an error status rather than a broken body.
func (b *fillBody) awaitStart(giveUp func(error) bool, deadline time.Time) error {
	f := b.fill
	small := f.size <= ProbeSize
	for {
		f.mu.Lock()
		f.ranged = f.ranged || b.req.Len < f.size
		limit := min(b.end, b.off+1)
		if small {
			limit = f.size
		}
		end, complete, change := b.look(limit)
		err, trouble := b.failure(), f.trouble
		f.mu.Unlock()
		switch late := time.Now().After(deadline); {
		case err != nil:
			return err
		case complete, late && end > b.off:
			return nil
		case trouble != nil && giveUp(trouble):
			return trouble
		case late && b.end > b.off:
			return nil
		}
		if err := b.wait(change, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

func (b *fillBody) wait(change <-chan struct{}, limit time.Duration) error {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-change:
	case <-timer.C:
	case <-b.ctx.Done():
		return context.Cause(b.ctx)
	}
	return nil
}

func (b *fillBody) Next(limit int64) (storage.Piece, error) {
	for b.rest == nil {
		if b.off == b.end {
			return storage.Piece{}, io.EOF
		}
		piece, change, err := b.take(limit)
		if cannotStore(err) {
			b.rest, err = b.passRest()
		} else if err == nil && piece.Len > 0 {
			// The fill that has been verified may not be the one that gave this
			// client its earlier bytes.
			if b.off == b.fill.size && b.req.Off > 0 {
				return piece, b.fill.filler.store.CheckTaint(b.req)
			}
			return piece, nil
		} else if err == nil {
			err = b.wait(change, trickleEvery/4)
		}
		if err != nil {
			// The client may be slow to notice, so its minute starts now.
			if b.off > b.req.Off && isBadContent(err) {
				b.fill.filler.store.Taint(b.req.Key)
			}
			return storage.Piece{}, err
		}
	}
	return b.rest.Next(limit)
}

// take returns what may be sent now, which may be nothing.
func (b *fillBody) take(limit int64) (storage.Piece, <-chan struct{}, error) {
	f := b.fill
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := b.failure(); err != nil {
		return storage.Piece{}, nil, err
	}
	end, complete, change := b.look(min(b.end, b.off+limit+reserveBytes))
	n := end - b.off
	if !complete {
		n = max(0, n-reserveBytes)
	}
	if n == 0 && end > b.off && time.Since(b.lastSent) >= trickleEvery {
		n = 1
	}
	if n == 0 {
		return storage.Piece{}, change, nil
	}
	if !f.exposed && !f.verified && f.journal != nil {
		if ok, err := f.journal.expose(); err != nil || !ok {
			return storage.Piece{}, f.waitFor(verdictSlot).wake, err
		}
		f.exposed = true
	}
	piece := storage.Piece{File: f.data, Off: b.off, Len: min(n, limit)}
	b.off, b.lastSent = b.off+piece.Len, time.Now()
	return piece, nil, nil
}

// passRest goes on without the disk. What the client has so far is hashed from
// the abandoned data file, so that the whole is still verified.
func (b *fillBody) passRest() (storage.Body, error) {
	f, rest := b.fill, b.req
	rest.Off, rest.Len = b.off, b.end-b.off
	body, err := f.filler.openDirect(b.ctx, rest, Miss{Source: b.source, GiveUp: func(error) bool { return false }}, true)
	if err != nil {
		return nil, err
	}
	if b.req.Len == f.size {
		body.digester = digest.NewHasher(f.blob)
		if _, err := io.Copy(body.digester, io.NewSectionReader(f.data, 0, b.off)); err != nil {
			body.Close()
			return nil, err
		}
	}
	return body, nil
}

func (b *fillBody) Close() {
	if b.rest != nil {
		b.rest.Close()
	}
	b.fill.leave()
}
