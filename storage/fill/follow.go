package fill

import (
	"context"
	"io"
	"time"

	"hfcache/storage"
	"hfcache/storage/digest"
)

// Filling returns how many bytes of a blob have arrived, if this process has a fill of it.
func (s *Filler) Filling(b digest.Blob) (bytes int64, ok bool) {
	f := s.running(b)
	if f == nil {
		return 0, false
	}
	defer f.leave()
	return f.describe().Bytes, true
}

// Follow reads a range for another cache, which checks the hash itself. So it
// hands on each byte of a running fill as it arrives, the last one too, and taints
// do not concern it. It starts no fill: without one or the blob, it fails with fs.ErrNotExist.
func (s *Filler) Follow(ctx context.Context, b digest.Blob, off, n int64) (storage.Cached, error) {
	if f := s.running(b); f != nil {
		return storage.Cached{Body: &followBody{fill: f, ctx: ctx, off: off, end: off + n}}, nil
	}
	return s.store.ReadCached(storage.Request{Blob: b, Off: off, Len: n, Began: time.Now()})
}

type followBody struct {
	fill     *fill
	ctx      context.Context
	off, end int64
}

func (b *followBody) Next(limit int64) (storage.Piece, error) {
	for f := b.fill; b.off < b.end; {
		f.mu.Lock()
		piece := storage.Piece{File: f.data, Off: b.off, Len: f.frontier(b.off, min(b.end, b.off+limit)) - b.off}
		err, grown := f.err, chan struct{}(nil)
		if piece.Len == 0 && err == nil {
			w := f.waitFor(f.chunkAt(b.off))
			if grown = w.wake; w.urgent.IsZero() {
				w.urgent = time.Now() // a client of the other cache may be waiting for it
			}
		}
		f.mu.Unlock()
		if b.off += piece.Len; piece.Len > 0 {
			return piece, nil
		} else if err != nil {
			return storage.Piece{}, err
		}
		select {
		case <-grown:
		case <-b.ctx.Done():
			return storage.Piece{}, context.Cause(b.ctx)
		}
	}
	return storage.Piece{}, io.EOF
}

func (b *followBody) Close() { b.fill.leave() }
