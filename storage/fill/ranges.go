package fill

import (
	"context"
	"errors"
	"io"
	"time"

	"hfcache/internal/stall"
)

var (
	// errNoRanges ends a read that will not skip through the entire blob.
	errNoRanges = errors.New("the source ignores ranges")
	// errFaulted ends a read that does not retry. The fault has been recorded.
	errFaulted = errors.New("the source is in trouble")
)

// rangeReader reads a range from a sourceList, on one connection at a time. It
// reopens at its offset after a fault, a stall or a crawl.
type rangeReader struct {
	ctx      context.Context
	list     *sourceList
	off, end int64 // what is left to deliver
	// onlyRanges makes it fail with errNoRanges, and once with errFaulted.
	onlyRanges, once bool

	from   *source // nil unless part is open
	part   Part    // what is left of it
	ranged bool    // it is no more than was asked for
	meter  *meter
}

// extraReader is for a connection beyond a download's first. It stops at any
// trouble, so that a failing source is retried on one connection alone.
func extraReader(ctx context.Context, list *sourceList) *rangeReader {
	return &rangeReader{ctx: ctx, list: list, onlyRanges: true, once: true}
}

// seek turns to another range. It keeps a connection that still has that to come.
func (r *rangeReader) seek(off, end int64) {
	if off < r.part.Off || off >= r.part.Off+r.part.Len {
		r.close()
	}
	r.off, r.end = off, end
}

func (r *rangeReader) close() {
	if r.from != nil {
		_ = r.part.Close()
		r.meter.stop()
		r.from = nil
	}
}

// open returns once some source has answered.
func (r *rangeReader) open() error {
	for r.from == nil {
		if r.ctx.Err() != nil {
			return context.Cause(r.ctx)
		}
		var err error
		switch t := r.list.pick(); {
		case t.source == nil:
			err = errNoSource
		case t.wait <= 0:
			err = r.ask(t)
		case r.once:
			err = errFaulted
		default:
			select {
			case <-time.After(t.wait):
			case <-t.added:
			case <-r.ctx.Done():
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ask makes one attempt. It returns only the errors that end the read.
func (r *rangeReader) ask(t turn) error {
	ctx, timer := stall.Start(r.ctx, t.silence)
	timer.Pause()
	began := time.Now()
	part, err := t.source.Open(ctx, r.off, r.end-r.off)
	if err != nil {
		timer.Stop()
		return r.failed(t.source, began, err)
	}
	timer.Among(part.Pulse)
	part.ReadCloser = timer.Receiving(part.ReadCloser)
	r.from, r.part, r.meter = t.source, part, t.source.pace.start(began)
	r.ranged = part.Off == r.off && part.Len <= r.end-r.off
	r.list.opened(t.source, r.ranged)
	if !r.ranged && r.onlyRanges {
		r.close()
		return errNoRanges
	}
	return nil
}

// failed records a fault of a source, and returns an error if the read ends with it.
func (r *rangeReader) failed(s *source, began time.Time, err error) error {
	r.close()
	if r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	r.list.recordFault(s, began, err)
	if r.once {
		return errFaulted
	}
	return nil
}

func (r *rangeReader) Read(p []byte) (int, error) {
	for r.off < r.end {
		if err := r.open(); err != nil {
			return 0, err
		}
		skipping, want := r.part.Off < r.off, min(r.end-r.off, r.part.Len)
		if skipping {
			want = r.off - r.part.Off
		}
		began := time.Now()
		n, err := r.part.Read(p[:min(int64(len(p)), want)])
		r.part.Off, r.part.Len = r.part.Off+int64(n), r.part.Len-int64(n)
		if n > 0 && r.meter.total.Load() == 0 && !skipping {
			r.list.delivered(r.from)
		}
		// A source that ignores ranges would have to send again all that has come.
		crawls := n > 0 && r.meter.crawls(n, time.Since(began), r.end-r.part.Off, !r.ranged)
		if skipping {
			n = 0
		} else if n > 0 {
			r.off += int64(n)
			r.from.flowed.Store(true)
		}
		switch {
		case r.part.Len == 0 && (err == nil || err == io.EOF): //nolint:errorlint // a wrapped EOF is a cut
			r.close()
		case err != nil:
			if err := r.failed(r.from, r.meter.began, unexpectedEOF(err)); err != nil {
				return n, err
			}
		case crawls:
			r.list.log.Debug("replacing a slow connection", "file", r.list.name, "at", r.off)
			r.close()
		}
		if n > 0 {
			return n, nil
		}
	}
	return 0, io.EOF
}

// ReadRange returns a range of a blob without storing or checking it.
func (s *Filler) ReadRange(ctx context.Context, from Sources, off, n int64) ([]byte, error) {
	c := s.newSourceList(from.Name).add(from)
	r := rangeReader{ctx: ctx, list: c.list, off: off, end: off + n}
	defer r.close()
	data := make([]byte, n)
	_, err := io.ReadFull(&r, data)
	return data, c.explain(err)
}

func unexpectedEOF(err error) error {
	if err == io.EOF { //nolint:errorlint // a wrapped one has its own cause
		return io.ErrUnexpectedEOF
	}
	return err
}
