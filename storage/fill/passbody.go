package fill

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"hfcache/storage"
	"hfcache/storage/digest"
)

// passBody streams a range to the client without storing it. The blob's audit checks the bytes.
type passBody struct {
	audit  *audit
	caller *caller
	req    storage.Request
	probe  bool
	ctx    context.Context
	cancel context.CancelFunc

	untrusted []Source
	verifying atomic.Bool // one of them is being hashed
	keepAlive keepAlive
	trickled  int64 // bytes that keepAlive has given, and that have yet to be dropped from unsent

	arrived chan block // closed when all is there and may be sent, or err is set
	err     error

	unsent   []byte // has arrived
	backing  []byte // the array behind unsent
	complete bool
	lastSent time.Time
}

// pass starts to read a range. Unless it is a probe, a range that may complete the
// client's file ends only after the hash has matched, whatever must be fetched for that.
func (s *Filler) pass(ctx context.Context, req storage.Request, from Sources, probe bool) *passBody {
	ctx, cancel := context.WithCancel(ctx)
	if probe || !req.Key.Checkable() {
		from.Untrusted = nil
	}
	a := s.auditOf(req.Blob)
	b := &passBody{
		audit: a, caller: s.newSourceList(from.Name).add(a.withUntrusted(from)),
		req: req, probe: probe, ctx: ctx, cancel: cancel, arrived: make(chan block, 1),
		untrusted: from.Untrusted, keepAlive: keepAlive{filler: s, blob: req.Blob, from: from},
	}
	go func() {
		defer close(b.arrived)
		// To skip through a whole blob for each probe would cost more than its fill.
		own := &rangeReader{ctx: ctx, list: b.caller.list, onlyRanges: probe && req.Off >= blockSize}
		err := b.fetch(own)
		if err == nil && !probe && req.Key.Checkable() && (req.Size <= ProbeSize || s.mayComplete(req)) {
			err = b.finishAudit(own)
		}
		if err == nil {
			err = b.audit.settle(req.Off, req.Off+req.Len)
		}
		if errors.Is(err, digest.ErrCorrupt) {
			own.list.reject()
		}
		b.err = b.caller.explain(err)
	}()
	return b
}

// fetch brings the blocks that hold the range.
func (b *passBody) fetch(own *rangeReader) error {
	off, end := b.req.Off, b.req.Off+b.req.Len
	if !b.probe {
		if err := b.audit.beginPassing(); err != nil {
			return err
		}
	}
	if off == end {
		return nil
	}
	if err := b.verifyUntrusted(); err != nil {
		return err
	}
	for block, err := range b.audit.filler.blocks(own, off/blockSize*blockSize, min((end+blockSize-1)/blockSize*blockSize, b.req.Size)) {
		if err == nil {
			err = b.audit.note(block.off, block.data)
		}
		for try := 1; errors.Is(err, errBadBlock) && try < fetchAttempts; try++ {
			for _, source := range b.untrusted {
				source.Reject() // its file may have changed since it was hashed
			}
			again := &rangeReader{ctx: own.ctx, list: own.list, off: block.off, end: block.off + int64(len(block.data))}
			if _, err = io.ReadFull(again, block.data); err == nil {
				err = b.audit.note(block.off, block.data)
			}
			again.close()
		}
		if err != nil {
			return err
		}
		block.data = block.data[max(0, off-block.off):min(int64(len(block.data)), end-block.off)]
		select {
		case b.arrived <- block:
		case <-own.ctx.Done():
			return context.Cause(own.ctx)
		}
	}
	return nil
}

func (b *passBody) verifyUntrusted() error {
	if len(b.untrusted) == 0 || b.audit.isVerified() {
		return nil
	}
	b.verifying.Store(true)
	defer b.verifying.Store(false)
	return b.audit.verifyUntrusted(b.ctx, b.keepAlive.from)
}

// beginPassing notes that more than a probe passes through. The first time, the
// audit also takes on the header that a prefetch has kept, which clients are served.
func (a *audit) beginPassing() error {
	if a.notePassing() {
		return nil
	}
	a.mark()
	store := a.filler.store
	head := digest.Blob{Key: a.blob.Key.Head(), Size: store.HeadSize(a.blob.Key)}
	file, err := store.OpenBlob(head)
	if err != nil {
		return nil // none is kept
	}
	defer file.Close()
	return a.absorb(file, 0, head.Size)
}

// mark notes on the disk that unverified bytes are going out, since the audit is lost if the process
// dies. If a note is there already and no fill can check its bytes, the blob is tainted.
func (a *audit) mark() {
	s := a.filler
	if a.blob.Size <= ProbeSize || !a.blob.Key.Checkable() || s.store.Stalled() || a.marked.Swap(true) {
		return
	}
	if _, filling := s.Filling(a.blob); !filling {
		s.store.TaintIfUnverified(a.blob.Key)
	}
	_ = s.store.MarkUnverified(a.blob.Key) // a disk that takes nothing must not stop the download
}

// notePassing records that more than a probe is passing through just now.
func (a *audit) notePassing() (passedBefore bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	passedBefore, a.passed = !a.passed.IsZero(), time.Now()
	return passedBefore
}

// finishAudit fetches what the hash lacks: the blocks that no client has asked
// for, and again those that passed out of order.
func (b *passBody) finishAudit(own *rangeReader) error {
	a := b.audit
	if a.finishing.Acquire(own.ctx, 1) != nil {
		return context.Cause(own.ctx)
	}
	defer a.finishing.Release(1)
	if b.req.Len < b.req.Size {
		// The client's other ranges may have come from a fill that is stuck on its disk.
		if f := a.filler.running(a.blob); f != nil {
			f.handOver()
			f.leave()
		}
	}
	from, err := a.unchecked()
	if err != nil {
		return err
	}
	for block, err := range a.filler.blocks(own, from, a.blob.Size) {
		if err == nil {
			err = a.note(block.off, block.data)
		}
		putBuffer(block.buf)
		if err != nil {
			return err
		}
		if left, _ := a.unchecked(); left == a.blob.Size {
			break
		}
	}
	return a.filler.store.CheckTaint(b.req) // earlier ranges may have had another audit
}

// receive waits briefly for more.
func (b *passBody) receive(limit time.Duration) error {
	select {
	case block, ok := <-b.arrived:
		if !ok {
			b.complete = b.err == nil
			return b.err
		}
		b.backing = append(append(b.backing[:0], b.unsent...), block.data...)
		sent := min(b.trickled, int64(len(b.backing)))
		b.unsent, b.trickled = b.backing[sent:], b.trickled-sent
		putBuffer(block.buf)
	case <-time.After(limit):
	}
	return nil
}

func (b *passBody) started() (bool, error) {
	err := b.receive(startPoll)
	return b.complete || len(b.unsent) > 1 && b.req.Size > ProbeSize, err
}

func (b *passBody) Next(limit int64) (storage.Piece, error) {
	for {
		n := int64(len(b.unsent))
		if !b.complete {
			n = sendable(n-1, b.lastSent)
		}
		n = min(n, limit)
		if n > 0 {
			piece := storage.Piece{Bytes: b.unsent[:n], Len: n}
			b.unsent, b.lastSent = b.unsent[n:], time.Now()
			return piece, b.audit.expose()
		}
		if b.complete {
			return storage.Piece{}, io.EOF
		}
		if piece, err := b.trickle(); piece.Len > 0 || err != nil {
			return piece, err
		}
		if err := b.receive(trickleEvery / 4); err != nil {
			return storage.Piece{}, err
		}
	}
}

// trickle returns a byte from elsewhere, if one is due. The audit compares it when its block arrives.
func (b *passBody) trickle() (storage.Piece, error) {
	if !b.verifying.Load() {
		return storage.Piece{}, nil
	}
	data, err := b.keepAlive.next(b.ctx, b.req.Off+b.trickled, b.req.Off+b.req.Len, b.lastSent)
	if data == nil || err != nil || !b.verifying.Load() {
		return storage.Piece{}, err
	}
	b.trickled, b.lastSent = b.trickled+1, time.Now()
	return storage.Piece{Bytes: data, Len: 1}, nil
}

func (b *passBody) Close() {
	b.cancel()
	b.keepAlive.close()
	for block := range b.arrived {
		putBuffer(block.buf)
	}
	if !b.probe {
		b.audit.notePassing()
	}
}
