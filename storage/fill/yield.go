package fill

import (
	"errors"
	"time"
)

// Urgency says who waits for a Fetch.
type Urgency int

const (
	// Awaited is for a client that cannot go on without the blob, as every Read is.
	Awaited Urgency = iota
	// Ahead is for a prefetch.
	Ahead
	// Yielding is for a prefetch beside its job. It pauses while a large blob arrives that is Awaited.
	Yielding
)

// yieldFor is how long after its last byte an awaited blob keeps the network. That spans the
// gap between a client's files, and a source that has stalled holds up nothing else.
const yieldFor = 500 * time.Millisecond

// errYielded ends the read of a chunk, which is taken up later where it has stopped.
var errYielded = errors.New("a more urgent download has the network")

// waitAs counts one of the fill's users under an urgency, until done is called.
func (f *fill) waitAs(u Urgency) (done func()) {
	count := func(n int) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.waiters[u] += n
	}
	count(1)
	return func() { count(-1) }
}

// urgency is the highest among those who wait. A fill that all have left yields if it was started so.
func (f *fill) urgency() Urgency {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch waiting := f.users - 1; {
	case waiting > f.waiters[Ahead]+f.waiters[Yielding]:
		return Awaited
	case f.waiters[Ahead] > 0:
		return Ahead
	case waiting > 0:
		return Yielding
	}
	return max(Ahead, f.startedAs)
}

// mustYield reports whether the fill is to pause now. One from a source
// that serves no ranges never does, since it would have to start over.
func (l *leader) mustYield() bool {
	return time.Now().UnixNano() < l.filler.yieldUntil.Load() && l.urgency() == Yielding && l.sources.healthy() != nil
}

// inTurn stops reading when its fill must yield. If a client waits for this fill, each read makes
// the fills that yield pause.
type inTurn struct {
	*rangeReader
	leader *leader
}

func (r inTurn) Read(p []byte) (int, error) {
	l := r.leader
	if l.mustYield() {
		r.close()
		return 0, errYielded
	}
	n, err := r.rangeReader.Read(p)
	if n > 0 && l.size >= SmallSize && l.urgency() == Awaited {
		l.filler.yieldUntil.Store(time.Now().Add(yieldFor).UnixNano())
	}
	return n, err
}
