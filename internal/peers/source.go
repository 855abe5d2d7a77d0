package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"sync"
	"time"

	"hfcache/internal/retry"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
)

// Source gives a fill the ranges of a blob from whichever member is its parent.
// A child asks for the same ranges, in the same order, as its parent does, so
// it is only moments behind on each.
type Source struct {
	fleet *Fleet
	blob  digest.Blob

	mu      sync.Mutex
	parents []*parent // that it has opened
}

// Source returns the fleet as a source of a blob. It asks nobody until it is opened.
func (f *Fleet) Source(blob digest.Blob) *Source { return &Source{fleet: f, blob: blob} }

// Supplied reports whether a blob has lately come from a peer.
func (f *Fleet) Supplied(blob digest.Blob) bool {
	p, _ := f.parentOf(blob)
	return p != nil || pending(f.supplied, blob)
}

// Open reads n bytes from off. It fails with fs.ErrNotExist when the fill should
// go on to the bucket or upstream, which may be in the middle of the blob.
func (s *Source) Open(ctx context.Context, off, n int64) (fill.Part, error) {
	d := s.fleet.downloadOf(s.blob)
	if d == nil && s.fleet.cfg.Taints.HasUnverified(s.blob.Key) {
		s.fleet.askToWatch(s.blob.Key) // it passes through
	}
	if d == nil || n == 0 {
		return fill.Part{}, fs.ErrNotExist
	}
	for {
		p, err := d.current(ctx)
		if err != nil {
			return fill.Part{}, err
		}
		if p == nil {
			return fill.Part{}, fs.ErrNotExist
		}
		body, err := s.openAt(ctx, p, off, n)
		if err == nil || ctx.Err() != nil {
			return fill.Part{ReadCloser: body, Off: off, Len: n, Pulse: &p.pulse}, err
		}
	}
}

// openAt gives p up if it fails.
func (s *Source) openAt(ctx context.Context, p *parent, off, n int64) (io.ReadCloser, error) {
	request, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(p.ctx, cancel)
	r := &rangeBody{fleet: s.fleet, parent: p, ctx: ctx, body: http.NoBody, cancel: func() { detach(); cancel() }}
	req, err := http.NewRequestWithContext(request, http.MethodGet, fmt.Sprintf("http://%s%s?key=%s&size=%d", p.addr, BlobPath, s.blob.Key, s.blob.Size), nil)
	var resp *http.Response
	if err == nil {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", off, off+n-1))
		p.waiting.Add(1)
		resp, err = s.fleet.transport.RoundTrip(req)
		p.waiting.Add(-1)
	}
	if err != nil && request.Err() == nil {
		s.fleet.markDown(p.addr, err)
	} else if err == nil {
		r.body = resp.Body
		if resp.StatusCode >= http.StatusMultipleChoices || resp.ContentLength != n {
			err = fmt.Errorf("it answered %d with %d bytes", resp.StatusCode, resp.ContentLength)
		}
	}
	if err != nil {
		_ = r.Close()
		return nil, r.failed(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.parents, p) {
		s.parents = append(s.parents, p)
	}
	return r, nil
}

// Reject says that content with bytes from this source has failed its hash. The
// next try of this blob takes nothing from any peer.
func (s *Source) Reject() {
	s.mu.Lock()
	parents := s.parents
	s.parents = nil
	s.mu.Unlock()
	r := rejection{at: time.Now()}
	for _, p := range parents {
		if p.bytes.Load() > 0 {
			r.parents = append(r.parents, p.addr)
			s.fleet.avoid(p.addr, avoidCorrupt, errRejected)
		}
	}
	if len(r.parents) > 0 {
		s.fleet.rejected.Put(s.blob, r, 1)
	}
	for _, p := range parents {
		p.leave(errRejected)
	}
}

type rangeBody struct {
	fleet  *Fleet
	parent *parent
	ctx    context.Context // the fill's
	body   io.ReadCloser
	cancel func()
}

func (r *rangeBody) Read(p []byte) (int, error) {
	r.parent.waiting.Add(1)
	n, err := r.body.Read(p)
	r.parent.waiting.Add(-1)
	r.parent.bytes.Add(int64(n))
	r.fleet.Received.Add(int64(n))
	if err != nil && !errors.Is(err, io.EOF) {
		err = r.failed(err)
	}
	return n, err
}

// failed gives the parent up, unless the fill has ended the range itself.
func (r *rangeBody) failed(err error) error {
	if r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	r.parent.leave(err)
	// The fill opens the source again, which then has another parent or none.
	return retry.After(0, fmt.Errorf("peer %s: %s", r.parent.addr, err.Error()))
}

func (r *rangeBody) Close() error {
	defer r.cancel()
	return r.body.Close()
}
