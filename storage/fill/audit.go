package fill

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"io"
	"slices"
	"sync"
	"time"

	"hfcache/storage/digest"
)

// An audit answers for the bytes of a blob that go to clients without being stored.
// It keeps a checksum of each block that has passed, and a block that passes again
// must match it. Blocks that pass in order also go into the hash. So once the hash
// has matched, all that was sent is right, and all that follows can be checked first.
type audit struct {
	filler *Filler
	blob   digest.Blob
	seed   maphash.Seed
	// finishing is held by the one read that fetches what the hash still lacks.
	finishing chan struct{}

	mu       sync.Mutex
	sums     map[int64]*sumPage // by the page's number
	partials []partial
	hasher   *digest.Hasher
	hashed   int64
	verified bool
	exposed  bool  // unverified bytes have gone to a client
	err      error // once set, the audit has been dropped

	probes  []span // see probe.go
	walking bool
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
		a = &audit{filler: s, blob: b, seed: maphash.MakeSeed(), finishing: make(chan struct{}, 1), sums: map[int64]*sumPage{}, hasher: digest.NewHasher(b)}
		a.keep()
	}
	return a
}

// keep counts the audit as recently used, at its present size. The caller holds a.mu.
func (a *audit) keep() {
	if a.err == nil {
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
	page := a.sums[off/pageSpan]
	if page == nil {
		page = new(sumPage)
		a.sums[off/pageSpan] = page
		a.keep()
	}
	known := &page[off%pageSpan/blockSize]
	if *known = cmp.Or(*known, sum); *known != sum && a.verified {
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
	if a.hashed += int64(len(block)); a.hashed == a.blob.Size {
		if _, err := a.hasher.Verdict(); err != nil {
			return a.fail()
		}
		a.verified = true
	}
	return nil
}

// fail drops the audit, so that the next download starts afresh. The caller holds a.mu.
func (a *audit) fail() error {
	s := a.filler
	a.err = digest.ErrCorrupt
	s.store.Counters.HashFailures.Add(1)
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

// absorb notes n bytes of content from off, which clients may have had from there.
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
	buf := getBuffer()
	defer putBuffer(buf)
	a.mu.Lock()
	defer a.mu.Unlock()
	agrees := func(p partial) bool {
		_, err := content.ReadAt(buf[:p.len], p.off)
		return err == nil && a.sum(buf[:p.len]) == p.sum
	}
	good := !slices.ContainsFunc(a.partials, func(p partial) bool { return !agrees(p) })
	for number, page := range a.sums {
		for i, sum := range page {
			off := number*pageSpan + int64(i)*blockSize
			good = good && (sum == 0 || agrees(partial{span{off, min(blockSize, b.Size-off)}, sum}))
		}
	}
	if s.audits.Delete(b); !good {
		a.err = digest.ErrCorrupt
		s.store.Counters.HashFailures.Add(1)
		s.store.Taint(b.Key)
	}
	return good
}
