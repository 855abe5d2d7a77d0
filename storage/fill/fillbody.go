package fill

import (
	"context"
	"io"
	"time"

	"hfcache/storage"
)

// renewTaintAfter keeps the many clients that are cut off together from each telling the fleet.
const renewTaintAfter = 5 * time.Second

// fillBody reads from a running fill.
type fillBody struct {
	fill      *fill
	caller    *caller
	sources   Sources
	ctx       context.Context
	req       storage.Request
	off, end  int64
	completes bool // its last byte waits for the hash; see mayComplete
	// forPeer is set if the reader is another cache, which checks the hash itself. It
	// gets each byte as it arrives, the last one too, and has no caller or sources.
	forPeer  bool
	lastSent time.Time
	// keepAlive is set once the reader has had to wait for an untrusted source.
	keepAlive *keepAlive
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
	case b.forPeer:
	case (end == f.size || end == b.end && b.completes) && !f.verified:
		return max(b.off, end-1), false, f.waitFor(outcomeSlot).wake
	}
	return end, true, nil
}

// failure is why the reader cannot finish. The caller holds the fill's lock.
func (b *fillBody) failure() error {
	switch f := b.fill; {
	case b.forPeer && !f.verified:
		return f.err
	case f.sentOther && !b.forPeer && (b.req.Len < f.size || b.keepAlive != nil):
		return storage.ErrTainted
	case f.verified:
		return nil
	case f.err != nil:
		return b.caller.explain(f.err)
	}
	return b.caller.failure()
}

// started reports whether a byte can be sent. A small blob is waited for in
// full, so that its failure is an error status rather than a broken body.
func (b *fillBody) started() (bool, error) {
	f := b.fill
	limit := min(b.end, b.off+1)
	if f.size <= ProbeSize {
		limit = f.size
	}
	for until := time.Now().Add(startPoll); ; {
		f.mu.Lock()
		f.ranged = f.ranged || b.req.Len < f.size
		_, complete, change := b.look(limit)
		err := b.failure()
		f.mu.Unlock()
		switch {
		case complete || err != nil:
			return complete, err
		case time.Now().Before(until):
		case f.filler.store.Stalled():
			return false, storage.ErrStalled
		default:
			return false, nil
		}
		if err := b.wait(change, time.Until(until)); err != nil {
			return false, err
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
	store := b.fill.filler.store
	for b.rest == nil {
		if b.off == b.end {
			return storage.Piece{}, io.EOF
		}
		piece, change, err := b.take(limit)
		if piece.Len == 0 && err == nil && b.fill.copying.Load() && !b.forPeer {
			piece, err = b.trickle()
		}
		switch {
		case piece.Len > 0 && b.off == b.end && b.completes:
			// The fill that has been verified may not be the one that gave this client its earlier bytes.
			return piece, store.CheckTaint(b.req)
		case piece.Len > 0:
			return piece, nil
		case err == nil:
			err = b.wait(change, trickleEvery/4)
		case cannotStore(err) && !b.forPeer:
			rest := b.req
			rest.Off, rest.Len = b.off, b.end-b.off
			b.rest, err = b.fill.filler.pass(b.ctx, rest, b.sources, false), nil
		case isBadContent(err) && b.off > b.req.Off && time.Since(store.TaintedAt(b.req.Key)) > renewTaintAfter:
			store.Taint(b.req.Key) // this client learns of the failure late, and its resume must still be refused
		}
		if err != nil {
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
	if !complete && !b.forPeer {
		n = sendable(n, b.lastSent)
	}
	if n == 0 {
		return storage.Piece{}, change, nil
	}
	if !f.exposed && !f.verified && f.journal != nil {
		ok, err := f.journal.expose()
		if ok && err == nil {
			err = f.filler.store.MarkUnverified(f.blob.Key)
		}
		if !ok || err != nil {
			return storage.Piece{}, f.waitFor(outcomeSlot).wake, err
		}
		f.exposed = true
	}
	piece := storage.Piece{File: f.data, Off: b.off, Len: min(n, limit)}
	b.off, b.lastSent = b.off+piece.Len, time.Now()
	return piece, nil, nil
}

// trickle returns a byte from elsewhere, if one is due. The fill compares it when
// it closes the audit, so the range's last byte must wait for that.
func (b *fillBody) trickle() (storage.Piece, error) {
	f := b.fill
	if b.keepAlive == nil {
		b.keepAlive = &keepAlive{filler: f.filler, blob: f.blob, from: b.sources}
	}
	data, err := b.keepAlive.next(b.ctx, b.off, b.end, b.lastSent)
	f.mu.Lock()
	defer f.mu.Unlock()
	if data == nil || err != nil || f.accepted != nil {
		return storage.Piece{}, err
	}
	b.off, b.lastSent, b.completes = b.off+1, time.Now(), true
	return storage.Piece{Bytes: data, Len: 1}, nil
}

func (b *fillBody) Close() {
	if b.keepAlive != nil {
		b.keepAlive.close()
	}
	if b.rest != nil {
		b.rest.Close()
	}
	b.fill.leave()
}
