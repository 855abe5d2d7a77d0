package fill

import (
	"context"
	"errors"
	"io"
	"time"

	"hfcache/internal/retry"
)

const (
	// Arriving bytes gather in a buffer. The first read that ends flushAfter or more after a write causes the next.
	flushAfter = 20 * time.Millisecond
	// Once a client has waited for overdueAfter, its chunk gets an extra connection.
	overdueAfter = time.Second
	lookEvery    = 25 * time.Millisecond
)

// fetched is how the fetch of one chunk ended.
type fetched struct {
	chunk int
	by    *rangeReader
	err   error
}

// fetchAll gets all missing bytes. The leader's own connection waits for nobody and
// does all retrying. While its source is healthy, others join it from the shared pool.
func (l *leader) fetchAll() {
	s := l.filler
	l.resetClaims()
	width, overdue := s.width, make(chan struct{}, s.width.n)
	results, running, ownBusy := make(chan fetched), 0, false
	// start fetches a claimed chunk, and then calls release for its place in a pool, if it has one.
	start := func(chunk int, r *rangeReader, release func()) {
		running++
		go func() {
			r.seek(l.start(chunk)+l.entered[chunk], l.start(chunk)+l.length(chunk))
			err := l.write(chunk, inTurn{r, l}, l.length(chunk))
			if release != nil {
				r.close()
				release()
			}
			results <- fetched{chunk, r, err}
		}()
	}
	tick := time.NewTicker(lookEvery)
	defer tick.Stop()
	for {
		paused := l.mustYield() && l.unclaimed()
		if !ownBusy && !paused && l.unclaimed() {
			start(l.claimForOwn(), l.own, nil)
			ownBusy = true
		}
		if running == 0 && !paused {
			return
		}
		var pool chan struct{} // nil unless another connection is wanted
		if source := l.sources.healthy(); source != nil && !paused && l.unclaimed() {
			for running < width.n && l.unclaimed() && tryTake(s.pool.places) {
				start(l.claim(), extraReader(l.ctx, l.sources), s.pool.release)
			}
			if chunk, since := l.mostWanted(); time.Since(since) > overdueAfter && tryTake(overdue) {
				start(l.claimChunk(chunk), extraReader(l.ctx, l.sources), func() { <-overdue })
			}
			if running < width.n && l.unclaimed() {
				pool = s.pool.places
				s.pool.observe(time.Now(), source.pace.leastLatency())
			}
			width.observe(time.Now(), l.describe().Bytes, running >= width.n, source.pace.leastLatency())
		}
		select {
		case pool <- struct{}{}:
			start(l.claim(), extraReader(l.ctx, l.sources), s.pool.release)
		case done := <-results:
			running, ownBusy = running-1, ownBusy && done.by != l.own
			if errors.Is(done.err, errFaulted) || errors.Is(done.err, errNoRanges) || errors.Is(done.err, errYielded) {
				l.claimed[done.chunk], l.cursor = false, min(l.cursor, done.chunk)
			} else if done.err != nil {
				l.cancel(done.err)
			}
		case <-tick.C:
			if err := l.readJournal(); err != nil {
				l.cancel(err)
			}
		}
	}
}

// tryTake takes a place in a pool if one is free.
func tryTake(pool chan struct{}) bool {
	select {
	case pool <- struct{}{}:
		return true
	default:
		return false
	}
}

// readJournal takes note of what other processes have written there.
func (l *leader) readJournal() error {
	st, err := l.journal.state()
	if err != nil {
		return err
	}
	if st.superseded {
		return errSuperseded
	}
	for _, chunk := range st.wants {
		if _, known := l.remote[chunk]; !known && chunk < len(l.claimed) && !l.claimed[chunk] {
			l.remote[chunk] = time.Now()
		}
	}
	return nil
}

func (l *leader) resetClaims() {
	l.claimed, l.cursor, l.remote = make([]bool, l.chunks()), 0, map[int]time.Time{}
	for chunk, n := range l.entered {
		l.claimed[chunk] = n == l.length(chunk)
	}
}

// unclaimed reports whether there is a chunk to claim, and moves the cursor to the first.
func (l *leader) unclaimed() bool {
	for l.cursor < len(l.claimed) && l.claimed[l.cursor] {
		l.cursor++
	}
	return l.cursor < len(l.claimed) && l.ctx.Err() == nil
}

// mostWanted returns the unclaimed chunk that a client has waited for the longest,
// and since when. Without one it returns the cursor and now.
func (l *leader) mostWanted() (chunk int, since time.Time) {
	chunk, since = l.cursor, time.Now()
	for _, wants := range []map[int]time.Time{l.urgentChunks(), l.remote} {
		for wanted, at := range wants {
			if !l.claimed[wanted] && !at.After(since) {
				chunk, since = wanted, at
			}
		}
	}
	return chunk, since
}

// claim picks the next chunk, after unclaimed has said that there is one.
func (l *leader) claim() int {
	chunk, _ := l.mostWanted()
	return l.claimChunk(chunk)
}

// claimForOwn is like claim, but prefers a chunk that the leader's open response covers.
func (l *leader) claimForOwn() int {
	if part := l.own.part; l.own.from != nil {
		for chunk := l.chunkAt(part.Off); chunk <= l.chunkAt(part.Off+part.Len-1); chunk++ {
			if !l.claimed[chunk] {
				return l.claimChunk(chunk)
			}
		}
	}
	return l.claim()
}

func (l *leader) claimChunk(chunk int) int {
	l.claimed[chunk] = true
	delete(l.remote, chunk)
	return chunk
}

// awaitSource opens the first range, so that room is made only for a blob that can be had.
func (l *leader) awaitSource() error {
	l.resetClaims()
	if !l.unclaimed() {
		return context.Cause(l.ctx)
	}
	// If nobody waits for the file, a failing upstream is not asked again.
	defer retry.Every(heartbeatEvery, func() {
		if l.unwanted() && l.sources.first().fault() != nil {
			l.cancel(errNoSource)
		}
	})()
	chunk := l.claim()
	l.own.seek(l.start(chunk), l.start(chunk)+l.length(chunk))
	return l.own.open()
}

// write appends from body to a chunk until it is n bytes long.
func (l *leader) write(chunk int, body io.Reader, n int64) error {
	buf := getBuffer()
	defer putBuffer(buf)
	var flushed time.Time
	for have := l.entered[chunk]; have < n; {
		// Aligned writes let the kernel use large pages for the file.
		piece, filled := buf[:min(n-have, int64(len(buf))-have%int64(len(buf)))], 0
		var readErr error
		for readErr == nil && filled < len(piece) && (filled == 0 || time.Since(flushed) < flushAfter) {
			var more int
			more, readErr = body.Read(piece[filled:])
			filled += more
		}
		if err := l.writeAt(piece[:filled], l.start(chunk)+have); err != nil {
			return err
		}
		have += int64(filled)
		l.filler.pool.bytes.Add(int64(filled))
		if err := l.journal.enter(chunk, have); err != nil {
			return err
		}
		l.entered[chunk], flushed = have, time.Now()
		l.advance(chunk, have)
		if readErr != nil && have < n {
			return unexpectedEOF(readErr)
		}
	}
	return nil
}
