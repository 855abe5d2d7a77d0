package fill

import (
	"context"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/storage"
	"hfcache/storage/digest"
)

// ProbeSize is the largest range that is fetched by itself, without the rest of its blob.
const ProbeSize = 1 << 20

const (
	// maxProbes of one blob are remembered; more than that start its fill.
	maxProbes = 64
	// tailDelay lets the other ranges of a parallel download arrive first.
	tailDelay = 25 * time.Millisecond
)

// walk is the probes that a blob has had.
type walk struct {
	mu     sync.Mutex
	probes []*probe
}

type probe struct {
	off, len int64
	sum      uint32 // of what was sent, once sent is set
	sent     bool
}

// isProbe reports whether a request should leave the rest of its blob alone.
func (s *Filler) isProbe(req storage.Request) bool {
	if req.Len > ProbeSize || req.Size <= ProbeSize || !req.Began.IsZero() {
		return false
	}
	// The tail may be the last part of a download in ranges, or of a broken one.
	// That must wait for the hash, or the client would succeed unchecked.
	end := req.Off + req.Len
	tail := end == req.Size
	if tail {
		time.Sleep(tailDelay)
	}
	if f, err := s.join(req.Blob, nil); err == nil {
		defer f.leave()
		f.mu.Lock()
		partOfFill := f.frontier(req.Off, end) == end
		if tail && !f.verified {
			partOfFill = req.Resume || f.ranged
		}
		f.mu.Unlock()
		if partOfFill {
			return false
		}
	} else if _, err := os.Stat(s.fillFolder(req.Blob)); err == nil && tail {
		return false
	}
	return !s.walks.Ensure(req.Key, func() *walk { return &walk{} }).add(req)
}

// add notes a probe, and reports whether the probes amount to reading the blob.
func (w *walk) add(req storage.Request) (walking bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.find(req) != nil {
		return false
	}
	total, run, steps := req.Len, req.Len, 1
	for _, p := range w.probes {
		total += p.len
	}
	for off := req.Off; ; steps++ {
		i := slices.IndexFunc(w.probes, func(p *probe) bool { return p.off+p.len == off })
		if i < 0 {
			break
		}
		off, run = w.probes[i].off, run+w.probes[i].len
	}
	if len(w.probes) == maxProbes || len(w.probes) > 0 && total > req.Size/2 || steps >= 3 && run > ProbeSize {
		// From here on every new range counts as part of the walk.
		for len(w.probes) < maxProbes {
			w.probes = append(w.probes, &probe{off: -1})
		}
		return true
	}
	w.probes = append(w.probes, &probe{off: req.Off, len: req.Len})
	return false
}

func (w *walk) find(req storage.Request) *probe {
	if i := slices.IndexFunc(w.probes, func(p *probe) bool { return p.off == req.Off && p.len == req.Len }); i >= 0 {
		return w.probes[i]
	}
	return nil
}

// probesAgree checks what probes have sent against the verified content.
func (s *Filler) probesAgree(k digest.Key, content io.ReaderAt) bool {
	w, ok := s.walks.Get(k)
	if !ok {
		return true
	}
	s.walks.Delete(k)
	w.mu.Lock()
	defer w.mu.Unlock()
	return !slices.ContainsFunc(w.probes, func(p *probe) bool {
		if !p.sent {
			return false
		}
		sum := crc32.NewIEEE()
		_, err := io.Copy(sum, io.NewSectionReader(content, p.off, p.len))
		return err != nil || sum.Sum32() != p.sum
	})
}

// probe fetches a range by itself. It fails with errWhole if the source cannot.
func (s *Filler) probe(ctx context.Context, req storage.Request, miss Miss) (storage.Body, error) {
	body, err := s.openDirect(ctx, req, miss, req.Off == 0)
	if err != nil {
		return nil, err
	}
	if w, ok := s.walks.Get(req.Key); ok {
		body.finished = func(sum uint32) {
			w.mu.Lock()
			defer w.mu.Unlock()
			if p := w.find(req); p != nil {
				p.sum, p.sent = sum, true
			}
		}
	}
	return body, nil
}

// passThrough streams a request without storing it. A whole blob is verified.
func (s *Filler) passThrough(ctx context.Context, req storage.Request, miss Miss) (storage.Body, error) {
	body, err := s.openDirect(ctx, req, miss, true)
	if err != nil {
		return nil, err
	}
	if req.Len == req.Size {
		body.digester = digest.NewHasher(req.Blob)
	}
	return body, nil
}

// directBody reads from a source, past the disk.
type directBody struct {
	filler   *Filler
	key      digest.Key
	source   io.ReadCloser
	left     int64
	buf      *buffer
	digester *digest.Hasher   // if set, it must match before the last piece goes
	finished func(sum uint32) // if set, it is given the CRC of the range
	sum      uint32
}

// openDirect opens a range. If the source sends the entire blob instead, it
// skips to the range if it may, and fails with errWhole otherwise.
func (s *Filler) openDirect(ctx context.Context, req storage.Request, miss Miss, maySkip bool) (*directBody, error) {
	body := &directBody{filler: s, key: req.Key, left: req.Len, source: io.NopCloser(nil)}
	if req.Len > 0 {
		ctx, cancel := context.WithCancelCause(ctx)
		var opened atomic.Bool
		source, whole, err := miss.Source.Open(ctx, req.Off, req.Len, func(trouble error) {
			if !opened.Load() && miss.GiveUp(trouble) {
				cancel(trouble)
			}
		})
		opened.Store(true)
		if err != nil {
			cancel(nil)
			return nil, err
		}
		body.source = cancelingBody{source, func() { cancel(nil) }}
		if whole && !maySkip {
			err = errWhole
		} else if whole {
			_, err = io.CopyN(io.Discard, source, req.Off)
		}
		if err != nil {
			_ = body.source.Close()
			return nil, err
		}
	}
	body.buf = getBuffer()
	return body, nil
}

func (b *directBody) Next(limit int64) (storage.Piece, error) {
	if b.left == 0 {
		return storage.Piece{}, io.EOF
	}
	piece := b.buf[:min(limit, b.left, int64(len(b.buf)))]
	n, err := io.ReadAtLeast(b.source, piece, 1)
	if err != nil {
		return storage.Piece{}, unexpectedEOF(err)
	}
	piece, b.left = piece[:n], b.left-int64(n)
	if b.finished != nil {
		if b.sum = crc32.Update(b.sum, crc32.IEEETable, piece); b.left == 0 {
			b.finished(b.sum)
		}
	}
	if b.digester != nil {
		_, _ = b.digester.Write(piece)
	}
	if b.digester != nil && b.left == 0 {
		if _, err := b.digester.Verdict(); err != nil {
			b.filler.store.Counters.HashFailures.Add(1)
			b.filler.store.Taint(b.key)
			return storage.Piece{}, err
		}
	}
	return storage.Piece{Bytes: piece, Len: int64(n)}, nil
}

func (b *directBody) Close() {
	_ = b.source.Close()
	putBuffer(b.buf)
}
