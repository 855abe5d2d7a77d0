package fill

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/storage"
	"hfcache/storage/digest"
)

const (
	minChunk = 4 << 20
	maxChunk = 32 << 20
	// outcomeSlot is waited on by those who need only the outcome.
	outcomeSlot = -1
)

var errSuperseded = errors.New("another process has taken over the fill")

// layout divides a blob into chunks. The last takes the remainder, so that none
// is small enough for an upstream cache to mistake it for a probe.
type layout struct{ size, chunkSize int64 }

func layoutOf(size int64) layout { return layout{size, min(max(size/64>>20<<20, minChunk), maxChunk)} }

func (l layout) chunks() int { return int(max(1, l.size/l.chunkSize)) }

func (l layout) chunkAt(off int64) int { return min(int(off/l.chunkSize), l.chunks()-1) }

func (l layout) start(chunk int) int64 { return int64(chunk) * l.chunkSize }

func (l layout) length(chunk int) int64 {
	if chunk == l.chunks()-1 {
		return l.size - l.start(chunk)
	}
	return l.chunkSize
}

func (l layout) full() []int64 {
	lengths := make([]int64, l.chunks())
	for i := range lengths {
		lengths[i] = l.length(i)
	}
	return lengths
}

// fill is this process's view of a blob that is on its way. One goroutine
// drives it, leading the download or following another process's, and any
// number of readers read from it. It belongs to the Filler, and outlives them.
type fill struct {
	layout
	filler    *Filler
	blob      digest.Blob
	sources   *sourceList
	startedAs Urgency
	done      chan struct{} // closed once the blob is published, or err is set

	// copying is set while the leader reads an untrusted source, and copied is how far it is.
	copying atomic.Bool
	copied  atomic.Int64

	mu        sync.Mutex
	data      *os.File
	accepted  *os.File // has the right hash; set before the audit is closed, and so before verified
	journal   *journal // nil when data is the published blob
	got       []int64  // per chunk, the bytes that readers may see
	seen      []view   // the earlier data and got, if a client may have had some of them
	waits     map[int]*wait
	ranged    bool // some client is reading it in ranges
	exposed   bool // unverified bytes have gone from this process to a client or a peer
	verified  bool // all of data is present and has the right hash
	sentOther bool // a probe or a kept header had other bytes than the verified ones
	err       error
	users     int             // readers, and the driving goroutine
	waiters   map[Urgency]int // of users, those who Fetch
	files     []*os.File      // closed when the last user leaves
}

type view struct {
	data *os.File
	got  []int64
}

// wait is shared by all who wait for one chunk to grow.
type wait struct {
	wake   chan struct{}
	urgent time.Time // since when a client has been waiting; zero if none is
}

// newFill returns a fill with two users: the goroutine that will drive it, and the caller.
func newFill(s *Filler, b digest.Blob, name fmt.Stringer) *fill {
	f := &fill{layout: layoutOf(b.Size), filler: s, blob: b, sources: s.newSourceList(name), done: make(chan struct{}), waits: map[int]*wait{}, users: 2}
	f.got, f.waiters = make([]int64, f.chunks()), map[Urgency]int{}
	return f
}

func (f *fill) end(err error) {
	f.mu.Lock()
	f.err = err
	f.wakeAll()
	f.mu.Unlock()
	close(f.done)
	f.leave()
}

// handOver leaves to the audit the bytes that clients may have had from a fill that
// cannot go on, so that what passes through from now on is checked together with them.
func (f *fill) handOver() {
	f.mu.Lock()
	seen := slices.Clone(f.seen)
	if f.exposed && !f.verified {
		seen = append(seen, view{f.data, slices.Clone(f.got)})
	}
	f.mu.Unlock()
	for _, v := range seen {
		a := f.filler.auditOf(f.blob)
		a.marked.Store(true)
		for chunk, n := range v.got {
			if err := a.absorb(v.data, f.start(chunk), n); err != nil {
				f.filler.store.Taint(f.blob.Key)
				return
			}
		}
	}
}

func (f *fill) enter() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users++
}

// unwanted reports whether nobody is waiting for the fill.
func (f *fill) unwanted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.users == 1
}

func (f *fill) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
	if f.users == 0 {
		for _, file := range f.files {
			_ = file.Close() // nothing is pending: what was published has been synced
		}
	}
}

// own keeps files open for as long as a reader may hold a Piece of them.
func (f *fill) own(files ...*os.File) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.files = append(f.files, files...)
}

// show points readers to a data file and its journal. It fails if they have
// seen bytes that this journal's hash will not cover.
func (f *fill) show(data *os.File, j *journal, got []int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.exposed && j.Lineage != f.journal.Lineage {
		f.filler.store.Taint(f.blob.Key)
		return storage.ErrTainted
	}
	f.replaceView(data, j, slices.Clone(got))
	return nil
}

// advance shows readers more of a chunk.
func (f *fill) advance(chunk int, n int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n > f.got[chunk] {
		f.got[chunk] = n
		f.wake(chunk)
	}
}

// accept releases the last byte.
func (f *fill) accept(data *os.File) {
	f.mu.Lock()
	f.accepted = data
	f.mu.Unlock()
	headAgrees := f.filler.store.CheckHead(f.blob.Key, data)
	sentOther := !f.filler.closeAudit(f.blob, data) || !headAgrees
	f.mu.Lock()
	defer f.mu.Unlock()
	f.filler.store.ClearUnverified(f.blob.Key) // under the lock, so that no reader marks it again
	f.got, f.verified, f.sentOther = f.full(), true, sentOther
	f.wakeAll()
}

// reject withdraws content that failed its hash, and taints the blob if any
// client of any process has seen some.
func (f *fill) reject(exposedElsewhere bool) error {
	f.mu.Lock()
	clear(f.got)
	exposed := f.exposed
	f.mu.Unlock()
	f.filler.countFailure(f.blob)
	if exposed || exposedElsewhere {
		f.filler.store.Taint(f.blob.Key)
	}
	return digest.ErrCorrupt
}

func (f *fill) describe() FillInfo {
	f.mu.Lock()
	defer f.mu.Unlock()
	info := FillInfo{Key: f.blob.Key, Name: f.sources.name, Size: f.size, Bytes: f.copied.Load()}
	for _, n := range f.got {
		info.Bytes += n
	}
	return info
}

// urgentChunks returns since when clients have been waiting for which chunks.
func (f *fill) urgentChunks() map[int]time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	chunks := map[int]time.Time{}
	for chunk, w := range f.waits {
		if chunk != outcomeSlot && !w.urgent.IsZero() {
			chunks[chunk] = w.urgent
		}
	}
	return chunks
}

// The methods below need f.mu.

func (f *fill) replaceView(data *os.File, j *journal, got []int64) {
	if f.exposed {
		f.seen = append(f.seen, view{f.data, f.got})
	}
	f.data, f.journal, f.got = data, j, got
	f.wakeAll()
}

// frontier returns where the bytes present from off end, looking as far as limit.
func (f *fill) frontier(off, limit int64) int64 {
	for chunk := f.chunkAt(off); off < limit; chunk++ {
		off = max(off, f.start(chunk)+f.got[chunk])
		if f.got[chunk] < f.length(chunk) {
			break
		}
	}
	return min(off, limit)
}

func (f *fill) waitFor(chunk int) *wait {
	w := f.waits[chunk]
	if w == nil {
		w = &wait{wake: make(chan struct{})}
		f.waits[chunk] = w
	}
	return w
}

func (f *fill) wake(chunk int) {
	if w := f.waits[chunk]; w != nil {
		close(w.wake)
		delete(f.waits, chunk)
	}
}

func (f *fill) wakeAll() {
	for chunk := range f.waits {
		f.wake(chunk)
	}
}
