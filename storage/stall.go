package storage

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/storage/dir"
)

// A disk may stop taking writes while reads go on: it is frozen for a snapshot,
// or its device or server hangs. A write then blocks without end, so the writes
// that a hit needs are made in the background.
const (
	// writePatience is how long a request waits for a small write.
	writePatience = time.Second
	// stalledAfter a touch has hung for this long, the disk is more than busy.
	stalledAfter = 5 * time.Second

	maxTouches = 10_000
	// maxBacklog bytes of writes wait for the disk, each with backlogWeight more.
	maxBacklog    = 8 << 20
	backlogWeight = 500
)

// ErrStalled means that a write is waiting for the disk, or has been dropped
// because too many are.
var ErrStalled = errors.New("the disk is not taking writes")

// toucher sets files' modification times, one at a time.
type toucher struct {
	mu      sync.Mutex
	pending map[string]time.Time // by path, until the file has that time
	done    chan struct{}        // set while it is at work, and closed after that
	// began is when the running call began, or nil.
	began atomic.Pointer[time.Time]
}

// touch has the time of path set soon. With too many waiting it does nothing.
func (t *toucher) touch(path string, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done == nil {
		t.pending, t.done = map[string]time.Time{}, make(chan struct{})
		go t.work()
	}
	if _, waiting := t.pending[path]; waiting || len(t.pending) < maxTouches {
		t.pending[path] = now
	}
}

func (t *toucher) work() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.pending) > 0 {
		batch := maps.Clone(t.pending)
		t.mu.Unlock()
		for path, at := range batch {
			t.began.Store(new(time.Now()))
			_ = dir.SetTime(path, at) // at worst a blob is evicted early
		}
		t.began.Store(nil)
		t.mu.Lock()
		maps.DeleteFunc(t.pending, func(path string, at time.Time) bool { return batch[path].Equal(at) })
	}
	close(t.done)
	t.done = nil
}

// waiting returns the time that path is about to get.
func (t *toucher) waiting(path string) (time.Time, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at, ok := t.pending[path]
	return at, ok
}

func (t *toucher) hungFor(limit time.Duration) bool {
	began := t.began.Load()
	return began != nil && time.Since(*began) > limit
}

// Stalled reports whether the disk has taken no write for some seconds. A
// download should then be served without it. Each call also tries a write.
func (s *Store) Stalled() bool {
	s.touches.touch(s.Dir.Path("usage"), time.Now())
	return s.touches.hungFor(stalledAfter)
}

// unlessStalled waits for a write as long as the disk is merely busy. Once that is
// Stalled it returns ErrStalled, and a write that has begun goes on by itself.
func (s *Store) unlessStalled(write func() error) error {
	if s.touches.hungFor(stalledAfter) {
		return ErrStalled
	}
	result := make(chan error, 1)
	go func() { result <- write() }()
	for {
		select {
		case err := <-result:
			return err
		case <-time.After(writePatience / 4):
		}
		if s.Stalled() {
			return ErrStalled
		}
	}
}

// PromptRecords are a store's records for a caller that must not hang with the disk.
type PromptRecords struct{ *Store }

// PutRecord is the store's, run Promptly.
func (p PromptRecords) PutRecord(name string, data []byte) error {
	return p.Promptly(len(data), func() error { return p.Store.PutRecord(name, data) })
}

// backlog holds back writes while an earlier one is overdue, so that they keep
// their order, and do not each block a thread.
type backlog struct {
	mu      sync.Mutex
	overdue int
	writes  []func() error
	bytes   int
	done    chan struct{} // set while a write is overdue, and closed after that
}

// Promptly runs a write of about size bytes, and waits for it only briefly. After
// that it returns ErrStalled, and the write happens when the disk allows.
func (s *Store) Promptly(size int, write func() error) error {
	b := &s.backlog
	b.mu.Lock()
	if b.overdue > 0 {
		defer b.mu.Unlock()
		if b.bytes+size <= maxBacklog {
			b.writes, b.bytes = append(b.writes, write), b.bytes+size+backlogWeight
		}
		return ErrStalled
	}
	b.mu.Unlock()
	result := make(chan error, 1)
	go func() { result <- write() }()
	select {
	case err := <-result:
		return err
	case <-time.After(writePatience):
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdue++; b.overdue == 1 {
		b.done = make(chan struct{})
		s.log.Warn("the disk is slow to take writes, or takes none; cached files are still served", "dir", s.cfg.Dir)
	}
	go func() {
		<-result
		b.catchUp()
	}()
	return ErrStalled
}

// catchUp follows an overdue write. After the last of them it makes those that were held back.
func (b *backlog) catchUp() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.overdue == 1 && len(b.writes) > 0 {
		writes := b.writes
		b.writes, b.bytes = nil, 0
		b.mu.Unlock()
		for _, write := range writes {
			_ = write() // its caller has been told that it failed
		}
		b.mu.Lock()
	}
	if b.overdue--; b.overdue == 0 {
		close(b.done)
		b.done = nil
	}
}

// blocked reports whether a write hangs, which may be holding the ledger.
func (s *Store) blocked() bool {
	s.backlog.mu.Lock()
	defer s.backlog.mu.Unlock()
	return s.backlog.overdue > 0 || s.touches.hungFor(writePatience)
}

// awaitWrites gives the writes in the background a last chance.
func (s *Store) awaitWrites() {
	s.touches.mu.Lock()
	touches := s.touches.done
	s.touches.mu.Unlock()
	s.backlog.mu.Lock()
	writes := s.backlog.done
	s.backlog.mu.Unlock()
	for _, done := range []chan struct{}{touches, writes} {
		if done != nil {
			select {
			case <-done:
			case <-time.After(time.Minute):
			}
		}
	}
}
