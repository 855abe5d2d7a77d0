package fill

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

const checkpointEvery = 32 << 20

// leader downloads a blob into a data file that it alone writes.
type leader struct {
	*fill
	term    int
	journal *journal
	file    *os.File

	ctx       context.Context // ends at the first failure
	cancel    context.CancelCauseFunc
	own       *rangeReader // the connection that takes no place in the pool
	untrusted []Source     // those that have the blob

	// What a predecessor entered in its own file is copied, not fetched.
	predecessor *leaderFiles
	inherited   []int64

	digester *digest.Hasher
	hashed   int64

	// The kernel takes a file's writes one at a time, and spins while they wait.
	writeMu sync.Mutex

	written            atomic.Int64
	hashTime, diskTime stopwatch

	entered []int64 // per chunk; changed only by the goroutine that fetches it
	// These belong to the one goroutine that hands out chunks.
	claimed []bool
	cursor  int               // no chunk below it is left to claim
	remote  map[int]time.Time // since when other processes have asked for which chunks
}

// run downloads, verifies and publishes the blob.
func (l *leader) run() error {
	err := l.show(l.file, l.journal, l.entered)
	if err == nil {
		err = l.transfer()
	}
	if err != nil {
		l.stepDown()
		return err
	}
	key, err := l.digester.Verdict()
	if err != nil {
		l.filler.store.Counters.HashFailures.Add(1)
		// This comes before the read of the state, so that no process starts sending in between.
		_ = l.journal.setPhase(rejected)
		st, stateErr := l.journal.state()
		l.sources.reject()
		err = l.reject(st.exposed || stateErr != nil)
	} else {
		_ = l.journal.setPhase(verified)
		_ = dir.Lock(l.file, syscall.LOCK_SH, 0) // from now on it only shields from eviction
		l.accept(l.file)
		began := time.Now()
		err = l.filler.store.Publish(l.file, l.blob.Key, key)
		l.diskTime.addSince(began)
		// If the file is missing, gc or the next leader has removed it while this process was frozen.
		if errors.Is(err, fs.ErrNotExist) {
			l.removeFiles()
			return nil
		}
	}
	l.removeFiles()
	if stored := l.sources.first().given.Stored; err == nil && stored != nil {
		stored()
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
	_ = l.journal.setFlag(atSuperseded)      // else the heartbeat's end says the same
	_ = dir.Lock(l.file, syscall.LOCK_UN, 0) // else it ends when the file is closed
}

// transfer fills and hashes the data file.
func (l *leader) transfer() error {
	if len(l.untrusted) > 0 {
		if err := l.inherit(); err != nil {
			return err
		}
		l.removePredecessors()
		if done, err := l.copyUntrusted(); done || err != nil {
			return err
		}
	}
	var hashing sync.WaitGroup
	hashing.Go(func() {
		if err := l.hash(l.ctx); err != nil {
			l.cancel(err)
		}
	})
	if err := l.inherit(); err != nil {
		l.cancel(err)
	} else {
		l.removePredecessors()
		l.fetchAll()
	}
	hashing.Wait()
	return context.Cause(l.ctx)
}

// inherit copies the predecessor's bytes, first those that clients wait for.
func (l *leader) inherit() error {
	if l.predecessor == nil {
		return nil
	}
	for l.resetClaims(); l.unclaimed(); {
		chunk := l.claim()
		if err := l.write(chunk, io.NewSectionReader(l.predecessor.data, l.start(chunk), l.inherited[chunk]), l.inherited[chunk]); err != nil {
			return err
		}
		if err := l.readJournal(); err != nil {
			return err
		}
	}
	if l.ctx.Err() != nil {
		return context.Cause(l.ctx)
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
		if err := l.hashAt(l.digester, buf[:end-l.hashed], l.hashed); err != nil {
			return err
		}
		disk.reach(end)
		l.hashed = end
		if l.hashed-saved >= checkpointEvery {
			saved = l.hashed
			if err := l.journal.saveCheckpoint(l.hashed, l.digester); err != nil {
				return err
			}
		}
	}
	return nil
}
