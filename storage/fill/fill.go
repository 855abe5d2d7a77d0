package fill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// Source supplies a blob that is not cached.
type Source struct {
	// Open reads n bytes from off. It overcomes what faults it can, reporting
	// each to trouble; the errors that it and the body return are final. If it
	// cannot serve a range, it sets whole and returns the entire blob.
	Open func(ctx context.Context, off, n int64, trouble func(error)) (body io.ReadCloser, whole bool, err error)
	// Done, if set, is told how a fill from this source ended.
	Done func(error)
	// Name says in logs and in Fills what is being fetched.
	Name fmt.Stringer
}

const (
	minChunk = 4 << 20
	maxChunk = 32 << 20
	// fetchAttempts bounds how often content that fails its hash is fetched again.
	fetchAttempts = 3
	// verdictSlot is waited on by those who need only the outcome.
	verdictSlot = -1
)

var (
	errSuperseded = errors.New("another process has taken over the fill")
	// ErrClosed ends the fills that are running at Close.
	ErrClosed = errors.New("hfcache is shutting down")
)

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
// number of readers look on. It belongs to the store, and outlives them.
type fill struct {
	layout
	filler *Filler
	blob   digest.Blob
	name   fmt.Stringer
	done   chan struct{} // closed once the blob is published, or err is set

	mu       sync.Mutex
	spare    *Source // of the latest reader, in case the first one's is refused
	data     *os.File
	journal  *journal // nil when data is the published blob
	got      []int64  // per chunk, the bytes that readers may see
	seen     []view   // the earlier data and got, if a client may have had some of them
	waits    map[int]*wait
	ranged   bool  // some client is reading it in ranges
	exposed  bool  // unverified bytes have gone to a client of this process
	verified bool  // all of data is present and has the right hash
	spoiled  bool  // a probe had sent other bytes than the verified ones
	trouble  error // the source's latest fault, until bytes flow again
	err      error
	users    int        // readers, and the driving goroutine
	files    []*os.File // closed when the last user leaves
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

// join returns the running fill of a blob, starting one from src if there is
// none and src is not nil. The caller must leave it.
func (s *Filler) join(b digest.Blob, src *Source) (*fill, error) {
	s.fillsMu.Lock()
	defer s.fillsMu.Unlock()
	if f := s.fills[b]; f != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.users++
		if src != nil {
			f.spare = src
		}
		return f, nil
	}
	switch {
	case src == nil:
		return nil, fs.ErrNotExist
	case s.ctx.Err() != nil:
		return nil, ErrClosed
	case !b.Key.Valid() || b.Size < 0:
		return nil, fmt.Errorf("blob %q of %d bytes: %w", b.Key, b.Size, fs.ErrInvalid)
	case b.Size > min(s.store.MaxBlob(), maxBlob):
		return nil, s.store.NoRoom(b.Size)
	}
	f := &fill{layout: layoutOf(b.Size), filler: s, blob: b, name: src.Name, done: make(chan struct{}), waits: map[int]*wait{}, users: 2}
	f.got = make([]int64, f.chunks())
	s.fills[b] = f
	s.tasks.Go(func() { f.end(f.drive(s.ctx, *src)) })
	return f, nil
}

// maxBlob is far above the Hub's limit. It keeps an absurd size from exhausting memory.
const maxBlob = 16 << 40

func (f *fill) end(err error) {
	s := f.filler
	if err != nil && s.ctx.Err() != nil {
		err = ErrClosed
	} else if err != nil && !dir.IsFull(err) {
		s.log.Warn("a download failed", "file", f.name, "err", err)
	}
	s.fillsMu.Lock()
	delete(s.fills, f.blob)
	s.fillsMu.Unlock()
	f.mu.Lock()
	f.err = err
	f.wakeAll()
	f.mu.Unlock()
	close(f.done)
	f.leave()
}

func (f *fill) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.users--; f.users == 0 {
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
		f.got[chunk], f.trouble = n, nil
		f.wake(chunk)
	}
}

// accept releases the last byte.
func (f *fill) accept(data *os.File) {
	spoiled := !f.filler.probesAgree(f.blob.Key, data)
	if spoiled {
		f.filler.store.Taint(f.blob.Key)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.got, f.verified, f.spoiled = f.full(), true, spoiled
	f.wakeAll()
}

// reject withdraws content that failed its hash, and taints the blob if any
// client of any process has seen some.
func (f *fill) reject(exposedElsewhere bool) error {
	f.mu.Lock()
	clear(f.got)
	exposed := f.exposed
	f.mu.Unlock()
	if exposed || exposedElsewhere {
		f.filler.store.Taint(f.blob.Key)
	}
	return digest.ErrCorrupt
}

func (f *fill) noteTrouble(err error) {
	f.filler.log.Debug("retrying a download", "file", f.name, "err", err)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.trouble = err
}

// urgentChunks returns since when clients have been waiting for which chunks.
func (f *fill) urgentChunks() map[int]time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	chunks := map[int]time.Time{}
	for chunk, w := range f.waits {
		if chunk != verdictSlot && !w.urgent.IsZero() {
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

func (f *fill) present() (bytes int64) {
	for _, n := range f.got {
		bytes += n
	}
	return bytes
}

// Start begins a blob's fill and does not wait for it. If it cannot begin, a
// later Read reports why.
func (s *Filler) Start(b digest.Blob, src Source) {
	if f, err := s.join(b, &src); err == nil {
		f.leave()
	}
}

// Fetch makes sure that a blob is cached and returns the key that it is stored
// under. The download goes on if ctx ends. While it waits, Fetch calls progress
// now and then with the bytes present.
func (s *Filler) Fetch(ctx context.Context, b digest.Blob, src Source, progress func(int64)) (key digest.Key, hit bool, err error) {
	tick := time.NewTicker(250 * time.Millisecond)
	defer tick.Stop()
	for attempt := 0; ; attempt++ {
		if key, ok := s.store.Find(b); ok {
			return key, attempt == 0, nil
		}
		if attempt == fetchAttempts && err == nil {
			err = s.store.NoRoom(b.Size) // it was evicted as soon as it arrived
		}
		if attempt == fetchAttempts || err != nil && !isBadContent(err) {
			return "", false, err
		}
		var f *fill
		if f, err = s.join(b, &src); err == nil {
			err = f.await(ctx, tick.C, progress)
		}
	}
}

func (f *fill) await(ctx context.Context, tick <-chan time.Time, progress func(int64)) error {
	defer f.leave()
	for {
		select {
		case <-f.done:
			return f.err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick:
			progress(f.describe().Bytes)
		}
	}
}

// FillInfo describes a running fill.
type FillInfo struct {
	Key         digest.Key
	Name        fmt.Stringer // of its Source
	Size, Bytes int64
}

func (f *fill) describe() FillInfo {
	f.mu.Lock()
	defer f.mu.Unlock()
	return FillInfo{Key: f.blob.Key, Name: f.name, Size: f.size, Bytes: f.present()}
}

// Fills describes the fills that this process leads or follows.
func (s *Filler) Fills() []FillInfo {
	s.fillsMu.Lock()
	defer s.fillsMu.Unlock()
	infos := make([]FillInfo, 0, len(s.fills))
	for _, f := range s.fills {
		infos = append(infos, f.describe())
	}
	return infos
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

type buffer [128 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func getBuffer() *buffer  { return buffers.Get().(*buffer) }
func putBuffer(b *buffer) { buffers.Put(b) }

// Settle waits, until ctx ends, for the fills that only have to be published.
func (s *Filler) Settle(ctx context.Context) {
	arrived := func(f FillInfo) bool { return f.Bytes == f.Size }
	for slices.ContainsFunc(s.Fills(), arrived) && pause(ctx, 5*time.Millisecond) == nil {
	}
}
