package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// The processes that want a blob meet in one folder. Whoever creates the next
// numbered journal there leads; the others follow the latest. Locks only save
// work: they show a death at once, and allow writing on in the dead leader's
// data file. Without them a leader is replaced when its heartbeat stops, and
// its successor copies.

const (
	journalSuffix = ".journal"
	followEvery   = 10 * time.Millisecond
)

func (s *Store) fillFolder(b Blob) string {
	return s.path("partial", fmt.Sprintf("%s.%d.%s", b.Key, b.Size, s.domain))
}

func (f *fill) journalPath(term int) string {
	return filepath.Join(f.store.fillFolder(f.blob), strconv.Itoa(term)+journalSuffix)
}

func (f *fill) dataPath(id uint64) string {
	return filepath.Join(f.store.fillFolder(f.blob), fmt.Sprintf("%016x.data", id))
}

// drive leads or follows until the blob is verified or cannot be had.
func (f *fill) drive(ctx context.Context, src Source) error {
	for ctx.Err() == nil {
		if st, err := f.store.find(f.blob); err == nil {
			if data, err := st.open(); err == nil {
				return f.switchToPublished(data)
			}
		}
		term, current, starting := f.latest()
		var err error
		switch {
		case starting:
			current.close()
			err = errors.Join(errSuperseded, pause(ctx, followEvery))
		case current.alive():
			err = f.follow(ctx, current)
		default:
			err = f.lead(ctx, term+1, current, src)
		}
		if !errors.Is(err, errSuperseded) {
			return err
		}
	}
	return ctx.Err()
}

// reign is some leader's journal and data file.
type reign struct {
	*journal
	data       *os.File
	trustLocks bool
}

func (r *reign) close() {
	if r != nil {
		_, _ = r.file.Close(), r.data.Close()
	}
}

// latest returns the highest term, the latest usable reign if there is one, and
// whether some process is just setting up a newer one.
func (f *fill) latest() (term int, current *reign, starting bool) {
	born := map[int]time.Time{}
	var terms []int
	_ = eachEntry(f.store.fillFolder(f.blob), func(info fs.FileInfo) error { // creating a journal will report it
		if n, err := strconv.Atoi(strings.TrimSuffix(info.Name(), journalSuffix)); err == nil {
			terms, born[n] = append(terms, n), info.ModTime()
		}
		return nil
	})
	slices.Sort(terms)
	for _, n := range slices.Backward(terms) {
		term = max(term, n)
		j, err := openJournal(f.journalPath(n))
		if err != nil {
			starting = starting || n == term && time.Since(born[n]) < staleAfter
			continue
		}
		data, err := os.Open(f.dataPath(j.Data))
		if err == nil && j.Size == f.size && j.ChunkSize == f.chunkSize {
			return term, &reign{j, data, j.Locked && f.store.locksWork}, starting
		}
		_, _ = j.file.Close(), data.Close()
	}
	return term, nil, starting
}

func (r *reign) alive() bool {
	if r == nil {
		return false
	}
	st, err := r.state()
	return err == nil && r.aliveIn(st)
}

func (r *reign) aliveIn(st journalState) bool {
	if st.superseded || st.phase == rejected || st.phase == released || time.Since(st.heartbeat).Abs() > staleAfter {
		return false
	}
	if r.trustLocks && tryLock(r.data, syscall.LOCK_SH) {
		tryLock(r.data, syscall.LOCK_UN)
		return false
	}
	return true
}

// follow shows readers what another process writes. It returns errSuperseded
// when it is time to look for the leader again.
func (f *fill) follow(ctx context.Context, r *reign) error {
	f.own(r.file, r.data)
	if err := f.show(r.data, r.journal, make([]int64, f.chunks())); err != nil {
		return err
	}
	for accepted := false; ; {
		// In this order, what was entered before a takeover is all that is shown.
		progress, err := r.progress(f.chunks())
		st, stateErr := r.state()
		if err = errors.Join(err, stateErr); err != nil {
			return err
		}
		switch {
		case st.phase == rejected:
			return f.reject(false)
		case st.phase == verified && !accepted:
			f.accept(r.data)
			accepted = true
		case !st.superseded:
			for chunk, n := range progress {
				f.advance(chunk, n)
			}
		}
		if accepted && (f.store.Has(f.blob) || !r.aliveIn(st)) {
			tryLock(r.data, syscall.LOCK_SH)
			return nil
		}
		if !r.aliveIn(st) {
			if last, err := r.state(); err == nil && last.phase != st.phase {
				continue // it finished just now
			}
			return errSuperseded
		}
		for chunk := range f.urgentChunks() {
			_ = r.want(chunk) // it will come in its turn anyway
		}
		if err := pause(ctx, followEvery); err != nil {
			return err
		}
	}
}

// switchToPublished finishes from the blob that someone else has published.
// Whatever clients have seen so far must be part of it.
func (f *fill) switchToPublished(published *os.File) error {
	f.own(published)
	f.mu.Lock()
	seen, got, exposed := f.data, f.got, f.exposed
	f.data, f.journal, f.got = published, nil, f.full()
	f.wakeAll()
	f.mu.Unlock()
	for chunk, n := range got {
		if exposed && !sameBytes(seen, published, f.start(chunk), n) {
			return f.reject(true)
		}
	}
	f.accept(published)
	return nil
}

func sameBytes(a, b *os.File, off, n int64) bool {
	bufA, bufB := getBuffer(), getBuffer()
	defer putBuffer(bufA)
	defer putBuffer(bufB)
	for end := off + n; off < end; off += int64(len(bufA)) {
		step := min(end-off, int64(len(bufA)))
		_, errA := a.ReadAt(bufA[:step], off)
		_, errB := b.ReadAt(bufB[:step], off)
		if errA != nil || errB != nil || !bytes.Equal(bufA[:step], bufB[:step]) {
			return false
		}
	}
	return true
}

// lead stands for a term and, if it wins, downloads the blob. previous may be nil.
func (f *fill) lead(ctx context.Context, term int, previous *reign, src Source) error {
	defer previous.close()
	file, err := f.store.create(f.journalPath(term), sharedMode)
	if errors.Is(err, fs.ErrExist) {
		return errSuperseded
	}
	if err != nil {
		return err
	}
	f.own(file)
	l := &leader{fill: f, journal: &journal{file: file}, source: src, digester: newDigester(f.blob), entered: make([]int64, f.chunks())}
	// Making room can take long, and nobody may think us dead meanwhile.
	stop := every(heartbeatEvery, func() { _ = l.journal.beat() })
	defer stop()
	if _, err = f.store.find(f.blob); err == nil {
		err = errSuperseded // the last leader finished between our look and our claim
	} else {
		err = l.takeOffice(previous)
	}
	if err != nil {
		_, _ = os.Remove(file.Name()), f.store.removeEmpty(filepath.Dir(file.Name()))
		return err
	}
	return l.run(ctx)
}

// takeOffice sets up the leader's files with all that its predecessor entered.
func (l *leader) takeOffice(previous *reign) error {
	s := l.store
	l.journal.journalHeader = journalHeader{Size: l.size, ChunkSize: l.chunkSize, Data: rand.Uint64(), Lineage: rand.Uint64(), Locked: s.locksWork}
	start, exposed := filling, false
	if previous != nil {
		inherited, st, err := previous.abdicate(l.chunks())
		switch {
		case st.phase == rejected:
		case err != nil || st.phase == inheriting:
			// Bytes that clients may have seen are lost, so they cannot be checked.
			if err != nil || st.exposed {
				s.taint(l.blob.Key)
			}
		default:
			l.journal.Lineage, exposed = previous.Lineage, st.exposed
			l.hashed, l.digester = previous.loadCheckpoint(l.blob)
			if l.file = previous.adopt(); l.file != nil {
				l.journal.Data, l.entered = previous.Data, inherited
			} else {
				l.estate, l.inherited, start = previous.data, inherited, inheriting
			}
		}
	}
	if l.file == nil {
		var err error
		if l.file, err = s.createSized(l.dataPath(l.journal.Data), l.size); err != nil {
			if exposed {
				s.taint(l.blob.Key) // a client that resumes would be passed through unchecked
			}
			return err
		}
		tryLock(l.file, syscall.LOCK_EX)
	}
	l.own(l.file)
	if err := l.journal.begin(start, exposed, l.entered); err != nil {
		return err
	}
	s.account(roundUp(int64(atProgress + 8*l.chunks())))
	return nil
}

// abdicate ends a reign, whether its leader knows it or not, and returns what it had entered.
func (r *reign) abdicate(chunks int) ([]int64, journalState, error) {
	flagErr := r.setFlag(atSuperseded)
	progress, err := r.progress(chunks)
	st, stateErr := r.state()
	return progress, st, errors.Join(flagErr, err, stateErr)
}

// adopt opens the data file for writing if it is certain that nobody else can
// write to it, and returns nil otherwise.
func (r *reign) adopt() *os.File {
	if !r.trustLocks {
		return nil
	}
	f, err := os.OpenFile(r.data.Name(), os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	// Followers take the lock for an instant to see whether it is free.
	for range 20 {
		if tryLock(f, syscall.LOCK_EX) {
			return f
		}
		time.Sleep(time.Millisecond)
	}
	_ = f.Close()
	return nil
}

func (s *Store) removeEmpty(dir string) error {
	err := syscall.Rmdir(dir)
	if err == nil {
		s.account(-blockSize)
	}
	return err
}

// every calls task at intervals until stop is called, which waits for it.
func every(interval time.Duration, task func()) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		tick := time.NewTicker(interval)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				task()
			case <-quit:
				return
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}
