package fill

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

const (
	// flushAfter bounds how long arriving bytes gather before they are written.
	flushAfter      = 20 * time.Millisecond
	checkpointEvery = 32 << 20
	// overdueAfter a client's wait, its chunk gets a connection beyond the usual number.
	overdueAfter = time.Second
)

// errWhole stops the ranges, because the source sends the entire blob instead.
var errWhole = errors.New("the source ignores ranges")

// leader downloads a blob into a data file that it alone writes.
type leader struct {
	*fill
	term    int
	journal *journal
	file    *os.File
	source  Source

	// What a predecessor entered in its own file is copied, not fetched.
	predecessor *leaderFiles
	inherited   []int64

	digester *digest.Hasher
	hashed   int64

	// The kernel takes a file's writes one at a time, and spins while they wait.
	writeMu sync.Mutex

	chunksMu sync.Mutex
	entered  []int64 // per chunk; changed only by the worker that has claimed it
	claimed  []bool
	cursor   int               // no chunk below it is left to claim
	remote   map[int]time.Time // since when other processes have asked for which chunks
	whole    io.ReadCloser
}

// run downloads, verifies and publishes the blob.
func (l *leader) run(ctx context.Context) error {
	err := l.show(l.file, l.journal, l.entered)
	if err == nil {
		err = l.transfer(ctx)
	}
	if err != nil {
		l.stepDown()
		return err
	}
	key, err := l.digester.Verdict()
	if err != nil {
		l.filler.store.Counters.HashFailures.Add(1)
		_ = l.journal.setPhase(rejected) // first, so that nobody exposes it after our look
		st, stateErr := l.journal.state()
		err = l.reject(st.exposed || stateErr != nil)
	} else {
		_ = l.journal.setPhase(verified)
		dir.TryLock(l.file, syscall.LOCK_SH) // from now on it only shields from eviction
		l.accept(l.file)
		// A missing file was collected or succeeded while this process was frozen.
		if err = l.filler.store.Publish(l.file, l.blob.Key, key); errors.Is(err, fs.ErrNotExist) {
			l.removeFiles()
			return nil
		}
	}
	l.removeFiles()
	if l.source.Done != nil {
		l.source.Done(err)
	}
	return err
}

// stepDown leaves the fill to whoever wants it next. One that failed before its
// first byte gives back its space.
func (l *leader) stepDown() {
	if l.predecessor == nil && slices.Max(l.entered) == 0 {
		l.removeFiles()
	}
	// The phase stays, since a successor must know of an unfinished inheritance.
	_ = l.journal.setFlag(atSuperseded) // else the heartbeat's end says the same
	dir.TryLock(l.file, syscall.LOCK_UN)
}

// transfer fills and hashes the data file.
func (l *leader) transfer(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var hashing sync.WaitGroup
	hashing.Go(func() {
		if err := l.hash(ctx); err != nil {
			cancel(err)
		}
	})
	if err := l.download(ctx); err != nil {
		cancel(err)
	}
	hashing.Wait()
	return context.Cause(ctx)
}

func (l *leader) download(ctx context.Context) error {
	if err := l.inherit(ctx); err != nil {
		return err
	}
	l.removePredecessors()
	err := l.fetchAll(ctx)
	l.mu.Lock()
	spare := l.spare
	l.mu.Unlock()
	if err != nil && spare != nil && ctx.Err() == nil && !errors.Is(err, errSuperseded) && !dir.IsFull(err) {
		l.source = *spare
		err = l.fetchAll(ctx)
	}
	return err
}

// inherit copies the predecessor's bytes, first those that clients wait for.
func (l *leader) inherit(ctx context.Context) error {
	if l.predecessor == nil {
		return nil
	}
	l.resetClaims()
	for chunk, ok := l.claim(false); ok && ctx.Err() == nil; chunk, ok = l.claim(false) {
		if err := l.write(chunk, io.NewSectionReader(l.predecessor.data, l.start(chunk), l.inherited[chunk]), l.inherited[chunk]); err != nil {
			return err
		}
		if err := l.readJournal(); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	l.predecessor.close()
	l.predecessor = nil
	return l.journal.setPhase(filling)
}

// hash follows the contiguous prefix to the end.
func (l *leader) hash(ctx context.Context) error {
	buf := getBuffer()
	defer putBuffer(buf)
	disk := startWriteback(l.file, l.hashed)
	defer disk.stop()
	for saved := int64(0); l.hashed < l.size; {
		l.mu.Lock()
		end := l.frontier(l.hashed, min(l.size, l.hashed+int64(len(buf))))
		var grown <-chan struct{}
		if end == l.hashed {
			grown = l.waitFor(l.chunkAt(end)).wake
		}
		l.mu.Unlock()
		if grown != nil {
			select {
			case <-grown:
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		piece := buf[:end-l.hashed]
		if _, err := l.file.ReadAt(piece, l.hashed); err != nil {
			return err
		}
		_, _ = l.digester.Write(piece)
		disk.reach(end)
		if l.hashed = end; l.hashed-saved >= checkpointEvery {
			saved = l.hashed
			if err := l.journal.saveCheckpoint(l.hashed, l.digester); err != nil {
				return err
			}
		}
	}
	return nil
}

// fetchAll gets all missing bytes from the source. One connection goes first,
// to learn whether ranges work; the others start when it has.
func (l *leader) fetchAll(parent context.Context) error {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	l.resetClaims()
	s := l.filler
	results, rangesWork := make(chan error), make(chan struct{})
	crew := &crew{leader: l, ctx: ctx, parent: parent, opened: sync.OnceFunc(func() { close(rangesWork) })}
	running, extra := 0, make(chan struct{}, s.connections)
	hire := func(work func() error) {
		running++
		go func() { results <- work() }()
	}
	hire(func() error { return crew.work(s.firstPool) })

	tick := time.NewTicker(heartbeatEvery)
	defer tick.Stop()
	for waiting := rangesWork; running > 0; {
		select {
		case <-waiting:
			waiting = nil
			for range min(s.connections, l.chunks()) - 1 {
				hire(func() error { return crew.work(nil) })
			}
		case err := <-results:
			if running--; err != nil {
				cancel(err)
			}
		case <-tick.C:
			if err := l.readJournal(); err != nil {
				cancel(err)
			}
			for waiting == nil && ctx.Err() == nil && len(extra) < cap(extra) {
				chunk, overdue := l.claim(true)
				if !overdue {
					break
				}
				extra <- struct{}{}
				hire(func() error {
					defer func() { <-extra }()
					return crew.fetch(chunk, func() {})
				})
			}
		}
	}
	if l.whole != nil {
		return l.drainWhole()
	}
	return context.Cause(ctx)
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
	l.chunksMu.Lock()
	defer l.chunksMu.Unlock()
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

// claim picks the chunk that a client has waited for the longest, or else the
// first that is left. With onlyOverdue it picks one only after a long wait.
func (l *leader) claim(onlyOverdue bool) (chunk int, ok bool) {
	local := l.urgentChunks()
	l.chunksMu.Lock()
	defer l.chunksMu.Unlock()
	oldest := time.Now()
	if onlyOverdue {
		oldest = oldest.Add(-overdueAfter)
	}
	for _, wants := range []map[int]time.Time{local, l.remote} {
		for wanted, since := range wants {
			if !l.claimed[wanted] && !since.After(oldest) {
				chunk, oldest, ok = wanted, since, true
			}
		}
	}
	for ; !ok && !onlyOverdue && l.cursor < len(l.claimed); l.cursor++ {
		chunk, ok = l.cursor, !l.claimed[l.cursor]
	}
	if ok {
		l.claimed[chunk] = true
		delete(l.remote, chunk)
	}
	return chunk, ok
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
		l.writeMu.Lock()
		_, err := l.file.WriteAt(piece[:filled], l.start(chunk)+have)
		l.writeMu.Unlock()
		if err != nil {
			return err
		}
		have += int64(filled)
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

// drainWhole reads the entire blob from one body, skipping what is present.
func (l *leader) drainWhole() error {
	body := l.whole
	l.whole = nil
	defer body.Close()
	for chunk := range l.chunks() {
		if _, err := io.CopyN(io.Discard, body, l.entered[chunk]); err != nil {
			return unexpectedEOF(err)
		}
		if err := l.write(chunk, body, l.length(chunk)); err != nil {
			return err
		}
	}
	return nil
}

func unexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
