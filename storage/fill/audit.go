package fill

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"hfcache/storage"
	"hfcache/storage/digest"
)

// An audit checks the bytes of a blob that go to clients without being stored.
// It keeps a checksum of each block that has passed, and a block that passes again
// must match it. Blocks that pass in order also go into the hash. So once the hash
// has matched, all that was sent is right, and all that follows can be checked first.
type audit struct {
	filler *Filler
	blob   digest.Blob
	seed   maphash.Seed
	// finishing is held by the one read that fetches what the hash still lacks.
	finishing *semaphore.Weighted
	// marked is set once this audit has written, or taken over, the blob's note on the disk
	// that unverified bytes were sent.
	marked atomic.Bool

	mu       sync.Mutex
	sums     map[int64]*sumPage // by the page's number
	partials []partial
	hasher   *digest.Hasher
	hashed   int64
	verified bool
	closed   bool  // it has been compared with the stored blob, and dropped
	exposed  bool  // unverified bytes have gone to a client
	err      error // once set, the audit has been dropped

	probes     []span // see probe.go
	readsWhole bool
	// When more than a probe last passed through, and when a fill last found no room.
	passed, noRoom time.Time
}

// auditBytes bounds the memory of all audits. One takes 64 KiB for each GiB that has passed.
const auditBytes = 48 << 20

// errBadBlock is a block that differs from the verified one. Nothing else is in doubt.
var errBadBlock = fmt.Errorf("a block: %w", digest.ErrCorrupt)

// sumPage holds the checksums of consecutive blocks; zero where none has passed.
type sumPage [128]uint64

const pageSpan = int64(len(sumPage{})) * blockSize

type span struct{ off, len int64 }

// partial is the start of a block, which is still to be compared with the whole one.
type partial struct {
	span
	sum uint64
}

// auditOf returns a blob's audit, starting one if there is none.
func (s *Filler) auditOf(b digest.Blob) *audit {
	s.fillsMu.Lock()
	defer s.fillsMu.Unlock()
	a, ok := s.audits.Get(b)
	if !ok {
		a = &audit{filler: s, blob: b, seed: maphash.MakeSeed(), finishing: semaphore.NewWeighted(1), sums: map[int64]*sumPage{}, hasher: digest.NewHasher(b)}
		a.remember()
	}
	return a
}

// remember counts the audit as recently used, at its present size. The caller holds a.mu.
func (a *audit) remember() {
	if a.err == nil && !a.closed {
		a.filler.audits.Put(a.blob, a, min((8+len(a.sums))<<10, auditBytes*3/4))
	}
}

func (a *audit) sum(data []byte) uint64 { return maphash.Bytes(a.seed, data) | 1 }

// note takes a block before any of it is sent. It fails with digest.ErrCorrupt
// if the block differs from what has passed before, or completes a wrong hash.
func (a *audit) note(off int64, block []byte) error {
	sum := a.sum(block)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.err != nil {
		return a.err
	}
	if int64(len(block)) < min(blockSize, a.blob.Size-off) {
		a.partials = append(a.partials, partial{span{off, int64(len(block))}, sum})
		return nil
	}
	known := a.sumAt(off)
	*known = cmp.Or(*known, sum)
	if *known != sum && a.verified {
		a.filler.store.Counters.HashFailures.Add(1)
		return errBadBlock
	}
	differs := func(p partial) bool { return p.off == off && p.sum != a.sum(block[:p.len]) }
	if *known != sum || slices.ContainsFunc(a.partials, differs) {
		return a.fail()
	}
	a.partials = slices.DeleteFunc(a.partials, func(p partial) bool { return p.off == off })
	if off != a.hashed {
		return nil
	}
	_, _ = a.hasher.Write(block)
	a.hashed += int64(len(block))
	if a.hashed == a.blob.Size {
		if _, err := a.hasher.Verdict(); err != nil {
			return a.fail()
		}
		a.setVerified()
	}
	return nil
}

// sumAt returns the place of a block's checksum. The caller holds a.mu.
func (a *audit) sumAt(off int64) *uint64 {
	page := a.sums[off/pageSpan]
	if page == nil {
		page = new(sumPage)
		a.sums[off/pageSpan] = page
		a.remember()
	}
	return &page[off%pageSpan/blockSize]
}

// setVerified needs a.mu.
func (a *audit) setVerified() {
	a.verified = true
	if a.marked.Load() && !a.filler.store.Stalled() {
		a.filler.store.ClearUnverified(a.blob.Key)
	}
}

// fail drops the audit, so that the next download starts afresh. The caller holds a.mu.
func (a *audit) fail() error {
	s := a.filler
	a.err = digest.ErrCorrupt
	s.store.Counters.HashFailures.Add(1)
	s.countFailure(a.blob)
	s.audits.Delete(a.blob)
	if a.exposed {
		s.store.Taint(a.blob.Key)
		_ = s.store.Remove(a.blob.Key.Head()) // it may be the bad part
	}
	return a.err
}

// expose records that a client is about to see bytes, unless the audit has failed.
func (a *audit) expose() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.exposed = true
	return a.err
}

// absorb adds n bytes of content, from off, to the audit, because clients may have received them.
func (a *audit) absorb(content io.ReaderAt, off, n int64) error {
	buf, err := getBuffer(), a.expose()
	defer putBuffer(buf)
	for end := off + n; off < end && err == nil; off += blockSize {
		block := buf[:min(blockSize, end-off)]
		if _, err = content.ReadAt(block, off); err == nil {
			err = a.note(off, block)
		}
	}
	return err
}

// unchecked returns the first block that must still pass before all that was sent
// is known to be right, or the blob's size if none must.
func (a *audit) unchecked() (int64, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	off := a.hashed
	for _, p := range a.partials {
		off = min(off, p.off)
	}
	return off, a.err
}

// closeAudit ends a blob's audit now that its verified content is at hand. If
// something else has been sent, it taints the blob and returns false.
func (s *Filler) closeAudit(b digest.Blob, content io.ReaderAt) bool {
	a, ok := s.audits.Get(b)
	if !ok {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	good := a.compare(content, 0, b.Size)
	a.closed = true
	s.audits.Delete(b)
	return good
}

// settle compares a range that has passed through with the blob, if that was stored meanwhile.
// The client reads its other ranges from the disk, so this is the last chance to fail its download.
func (a *audit) settle(off, end int64) error {
	s := a.filler
	a.mu.Lock()
	verified, closed := a.verified, a.closed
	a.mu.Unlock()
	if verified || !closed && s.store.Stalled() {
		return nil
	}
	content, done := s.verifiedContent(a.blob)
	if content == nil && closed {
		s.store.Taint(a.blob.Key) // it was lost as soon as it was stored
		return storage.ErrTainted
	} else if content == nil {
		return nil
	}
	defer done()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.compare(content, off/blockSize*blockSize, end)
	return a.err
}

// verifiedContent returns a blob that is stored or only has to be published, or nil.
func (s *Filler) verifiedContent(b digest.Blob) (_ io.ReaderAt, done func()) {
	if f := s.running(b); f != nil {
		f.mu.Lock()
		data := f.accepted
		f.mu.Unlock()
		if data != nil {
			return data, f.leave
		}
		f.leave()
	}
	file, err := s.store.OpenBlob(b)
	if err != nil {
		return nil, nil
	}
	return file, func() { _ = file.Close() }
}

// compare reports whether the blocks that have passed, of those that begin from off to
// end, agree with verified content. If not, it taints the blob. The caller holds a.mu.
func (a *audit) compare(content io.ReaderAt, off, end int64) bool {
	buf := getBuffer()
	defer putBuffer(buf)
	differs := func(p partial) bool {
		if p.sum == 0 || p.off < off || p.off >= end {
			return false
		}
		_, err := content.ReadAt(buf[:p.len], p.off)
		return err != nil || a.sum(buf[:p.len]) != p.sum
	}
	bad := slices.ContainsFunc(a.partials, differs)
	for number, page := range a.sums {
		for i, sum := range page {
			at := number*pageSpan + int64(i)*blockSize
			bad = bad || differs(partial{span{at, min(blockSize, a.blob.Size-at)}, sum})
		}
	}
	if bad {
		a.err = digest.ErrCorrupt
		a.filler.audits.Delete(a.blob)
		a.filler.store.Counters.HashFailures.Add(1)
		a.filler.store.Taint(a.blob.Key)
	}
	return !bad
}
