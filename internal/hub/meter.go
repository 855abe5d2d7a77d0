package hub

import (
	"sync"
	"sync/atomic"
	"time"
)

// Meter counts the work of fetching, for a job or for a whole process.
type Meter struct {
	Requests atomic.Int64 // sent upstream
	// These count the bytes of files by where they came from.
	Mount, Peer, Bucket, Upstream Flow
	// Storing counts the fills from their start until their files are on the disk. The
	// times are in nanoseconds, summed over the files: in all, for the hash, and for the disk.
	Storing                      Flow
	FileTime, HashTime, DiskTime atomic.Int64
	// FillEnded, if set, is called once a fill has been counted. That may be after its last request.
	FillEnded func()
}

// Flow counts bytes, and the time during which at least one transfer of them was running.
type Flow struct {
	Bytes atomic.Int64

	mu      sync.Mutex
	running int
	since   time.Time // when running last rose from zero
	before  time.Duration
}

// Begin counts a transfer that began at a time and has just answered. The caller must call End once.
func (f *Flow) Begin(began time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// While nothing runs, since is when the last transfer ended.
	if f.running == 0 && began.After(f.since) {
		f.since = began
	}
	f.running++
}

// End ends a transfer.
func (f *Flow) End() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running--
	if f.running == 0 {
		now := time.Now()
		f.before, f.since = f.before+now.Sub(f.since), now
	}
}

// Busy is the time so far.
func (f *Flow) Busy() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.running == 0 {
		return f.before
	}
	return f.before + time.Since(f.since)
}
