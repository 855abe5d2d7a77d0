package fill

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"hfcache/internal/retry"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// A candidate creates its journal and only then looks for its predecessor, and
// completes the journal and only then looks for a successor. So of any two, at
// least one knows of the other, however long either was frozen in between.

// lead tries to create the journal of a term and, if no other process has, downloads the blob.
func (f *fill) lead(ctx context.Context, term int) error {
	file, err := f.filler.dir.Create(f.journalPath(term), dir.SharedMode)
	if errors.Is(err, fs.ErrExist) {
		return errSuperseded
	}
	if err != nil {
		return err
	}
	l := &leader{fill: f, term: term, journal: &journal{file: file}, digester: digest.NewHasher(f.blob), entered: make([]int64, f.chunks())}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	l.own = &rangeReader{ctx: l.ctx, list: f.sources}
	defer func() {
		l.cancel(nil)
		l.own.close()
		l.predecessor.close()
	}()
	// A source and making room can take long, and nobody may think us dead meanwhile.
	stop := retry.Every(heartbeatEvery, func() { _ = l.journal.beat() })
	defer stop()
	defer l.measure()()
	if l.blob.Key.Checkable() {
		l.untrusted = havingBlob(l.ctx, f.sources.untrusted())
	}
	if err := l.setUp(); err != nil {
		l.removeJournal()
		_, _ = file.Close(), l.file.Close()
		return err
	}
	f.own(file, l.file)
	return l.run()
}

// setUp sets up the leader's files with all that its predecessor entered.
func (l *leader) setUp() error {
	s := l.filler
	if _, cached := s.store.Find(l.blob); cached || !l.isLatest() {
		return errSuperseded // someone got ahead between our look and our claim
	}
	l.journal.journalHeader = journalHeader{Size: l.size, ChunkSize: l.chunkSize, Data: rand.Uint64(), Lineage: rand.Uint64(), Locked: s.dir.LocksWork}
	start, exposed := filling, l.takeOver()
	if l.predecessor != nil {
		start = inheriting
	}
	if a, ok := s.audits.Get(l.blob); !exposed && (!ok || !a.marked.Load()) {
		s.store.TaintIfUnverified(l.blob.Key)
	}
	fresh := l.file == nil
	if fresh {
		if err := l.createData(); err != nil {
			if exposed {
				s.store.Taint(l.blob.Key) // a client that resumes would be passed through unchecked
			}
			l.removePredecessors()
			return err
		}
	}
	err := l.journal.begin(start, exposed, l.entered)
	s.store.Disk.Count(dir.RoundUp(int64(atProgress + 8*l.chunks())))
	if err == nil && !l.isLatest() {
		err = errSuperseded
	}
	if err != nil && fresh {
		_ = s.store.Disk.Remove(l.file.Name())
	}
	return err
}

// takeOver supersedes the previous leader, and either adopts its data file or keeps
// it open to copy from. It reports whether clients have seen any of what it took over.
func (l *leader) takeOver() (exposed bool) {
	for below := l.term; ; {
		_, previous, _ := l.latest(below)
		if previous == nil {
			break
		}
		entered, st, err := previous.supersede(l.chunks())
		if err == nil && previous.data != nil && st.phase != rejected && st.phase != inheriting {
			l.journal.Lineage = previous.Lineage
			l.hashed, l.digester = previous.loadCheckpoint(l.blob)
			l.file = previous.adopt()
			if l.file != nil {
				l.journal.Data, l.entered = previous.Data, entered
				previous.close()
			} else {
				l.predecessor, l.inherited = previous, entered
			}
			return exposed || st.exposed
		}
		previous.close()
		exposed = err != nil || st.phase != verified && (exposed || st.exposed)
		if err != nil || st.phase != inheriting {
			break
		}
		below = previous.term // it had entered nothing that its own predecessor lacks
	}
	if exposed {
		l.filler.store.Taint(l.blob.Key) // what clients have seen is bad, or lost and beyond checking
	}
	return false
}

func (l *leader) createData() (err error) {
	if l.predecessor == nil && len(l.untrusted) == 0 {
		if err := l.awaitSource(); err != nil {
			return err
		}
	}
	s, path := l.filler, l.dataPath(l.journal.Data)
	defer l.diskTime.addSince(time.Now())
	l.file, err = s.store.Disk.Create(path, l.size)
	if dir.IsFull(err) && l.predecessor != nil {
		// There is no room for both, and the predecessor's file can still be read without a name.
		_ = s.store.Disk.Remove(l.predecessor.data.Name())
		l.file, err = s.store.Disk.Create(path, l.size)
	}
	if err == nil && dir.Lock(l.file, syscall.LOCK_EX, 0) != nil {
		l.journal.Locked = false // followers then go by the heartbeat alone
	}
	return err
}

// supersede ends a term, whether its leader knows it or not, and returns what it had entered.
func (r *leaderFiles) supersede(chunks int) ([]int64, journalState, error) {
	flagErr := r.setFlag(atSuperseded)
	progress, err := r.progress(chunks)
	st, stateErr := r.state()
	return progress, st, errors.Join(flagErr, err, stateErr)
}

// adopt opens the data file for writing if it is certain that nobody else can
// write to it, and returns nil otherwise.
func (r *leaderFiles) adopt() *os.File {
	if !r.trustLocks {
		return nil
	}
	f, err := os.OpenFile(r.data.Name(), os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	// Followers take the lock for an instant to see whether it is free.
	if dir.Lock(f, syscall.LOCK_EX, dir.Moment) != nil {
		_ = f.Close()
		return nil
	}
	return f
}

// hasJournal reports whether the leader's journal is in place. A folder that
// was cleared while this process was frozen may hold another of the same name.
func (l *leader) hasJournal() bool { return dir.IsAt(l.journal.file, l.journal.file.Name()) }

// isLatest reports whether the leader's journal is the latest.
func (l *leader) isLatest() bool {
	terms, _ := l.terms(math.MaxInt)
	return len(terms) > 0 && terms[0] == l.term && l.hasJournal()
}

// removePredecessors removes the files of earlier leaders, oldest first, unless
// a successor may be looking for them.
func (l *leader) removePredecessors() {
	terms, _ := l.terms(l.term)
	for i := len(terms) - 1; i >= 0 && l.isLatest(); i-- {
		if j, err := openJournal(l.journalPath(terms[i])); err == nil {
			_ = j.file.Close()
			if j.Data != l.journal.Data {
				_ = l.filler.store.Disk.Remove(l.dataPath(j.Data))
			}
		}
		_ = l.filler.store.Disk.Remove(l.journalPath(terms[i])) // what is left is collected later
	}
}

func (l *leader) removeJournal() {
	if l.hasJournal() {
		_ = l.filler.store.Disk.Remove(l.journal.file.Name())
	}
	if syscall.Rmdir(l.filler.fillFolder(l.blob)) == nil {
		l.filler.store.Disk.Count(-dir.BlockSize)
	}
}

// removeFiles removes the files of this leader and of earlier ones. A successor
// does that itself, once it has taken over what it needs.
func (l *leader) removeFiles() {
	if l.isLatest() {
		l.removePredecessors()
		_ = l.filler.store.Disk.Remove(l.file.Name())
		l.removeJournal()
	}
}
