package hubtest

import (
	"crypto/sha256"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

// body is a stretch of a file, or of any other answer.
type body struct {
	content       io.ReaderAt
	start, length int64
	isFile        bool
}

const (
	writeSize = 256 << 10
	// maxBurst is how far a throttled body may catch up after a delay.
	maxBurst = 50 * time.Millisecond
)

var buffers = sync.Pool{New: func() any { return new([writeSize]byte) }}

// trap is a fault that waits at an offset of the content.
type trap struct {
	offset int64
	fault  *Fault
}

// stream sends the headers and then b, under the faults that apply to it.
func (x *exchange) stream(status int, b body) {
	x.w.Header().Set("Content-Length", itoa(b.length))
	x.writeHeader(status)
	if x.r.Method == http.MethodHead {
		return
	}
	traps, rate := x.bodyFaults(status, b)
	step := int64(writeSize)
	if rate > 0 {
		step = min(step, max(1, rate/400))
		x.flush()
	}
	buffer := buffers.Get().(*[writeSize]byte)
	defer buffers.Put(buffer)

	due := time.Now()
	for offset, end := b.start, b.start+b.length; offset < end; {
		var flip byte
		for ; len(traps) > 0 && traps[0].offset == offset; traps = traps[1:] {
			flip |= x.spring(traps[0].fault)
		}
		n := min(step, end-offset)
		if len(traps) > 0 {
			n = min(n, traps[0].offset-offset)
		}
		chunk := buffer[:n]
		_, _ = b.content.ReadAt(chunk, offset) // in memory and in range
		chunk[0] ^= flip
		if rate > 0 {
			if earliest := time.Now().Add(-maxBurst); due.Before(earliest) {
				due = earliest
			}
			due = due.Add(time.Duration(n * int64(time.Second) / rate))
			x.sleep(time.Until(due))
		}
		if b.isFile {
			// Counted first, so that a client never holds bytes that the log lacks.
			x.hub.traffic.sent(x.logged, n)
		}
		if _, err := x.w.Write(chunk); err != nil {
			return
		}
		if rate > 0 {
			x.flush()
		}
		offset += n
	}
}

func (x *exchange) flush() { _ = http.NewResponseController(x.w).Flush() }

// bodyFaults claims the faults that b will meet, in the order of their offsets.
func (x *exchange) bodyFaults(status int, b body) (traps []trap, rate int64) {
	if status >= http.StatusMultipleChoices {
		return nil, 0
	}
	for _, f := range x.hub.activeFaults() {
		e := f.effect
		switch e.kind {
		case throttle:
			if lot := sha256.Sum256([]byte(x.r.RemoteAddr)); float64(lot[0])/256 < e.share && f.claim(x.seen) {
				rate = e.amount
				f.reach()
			}
		case cut, stall, hold, corrupt:
			offset := e.amount
			if e.relative {
				offset += b.start
			}
			if (e.relative || b.isFile) && offset >= b.start && offset < b.start+b.length && f.claim(x.seen) {
				traps = append(traps, trap{offset, f})
			}
		default:
		}
	}
	slices.SortStableFunc(traps, func(a, b trap) int { return int(a.offset - b.offset) })
	return traps, rate
}

// spring applies a fault that the body has reached, and returns the bits to
// flip in the next byte.
func (x *exchange) spring(f *Fault) byte {
	x.flush()
	f.reach()
	switch f.effect.kind {
	case cut:
		panic(http.ErrAbortHandler)
	case stall:
		x.await(nil)
	case hold:
		x.await(f.removed)
	default:
		return 0xff
	}
	return 0
}
