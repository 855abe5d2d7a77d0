package fill

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"hfcache/internal/retry"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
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

func (s *Filler) fillFolder(b digest.Blob) string {
	return s.dir.Path("partial", fmt.Sprintf("%s.%d.%s", b.Key, b.Size, s.dir.Domain))
}

func (f *fill) journalPath(term int) string {
	return filepath.Join(f.filler.fillFolder(f.blob), strconv.Itoa(term)+journalSuffix)
}

func (f *fill) dataPath(id uint64) string {
	return filepath.Join(f.filler.fillFolder(f.blob), fmt.Sprintf("%016x.data", id))
}

// drive leads or follows until the blob is verified or cannot be had.
func (f *fill) drive(ctx context.Context) error {
	for ctx.Err() == nil {
		if data, err := f.filler.store.OpenBlob(f.blob); err == nil {
			return f.switchToPublished(data)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		term, current, starting := f.latest(math.MaxInt)
		var err error
		switch {
		case starting:
			current.close()
			err = errors.Join(errSuperseded, retry.Sleep(ctx, followEvery))
		case current.alive():
			err = f.follow(ctx, current)
		default:
			current.close()
			err = f.lead(ctx, term+1)
		}
		if !errors.Is(err, errSuperseded) {
			return err
		}
	}
	return ctx.Err()
}

// leaderFiles is some leader's journal and data file.
type leaderFiles struct {
	*journal
	term       int
	data       *os.File // nil if it is gone
	trustLocks bool
}

func (r *leaderFiles) close() {
	if r != nil {
		_, _ = r.file.Close(), r.data.Close()
	}
}

// terms lists the journals below a term, latest first, and when the latest was changed.
func (f *fill) terms(below int) (terms []int, changed time.Time) {
	latest := 0
	_ = dir.EachEntry(f.filler.fillFolder(f.blob), func(info fs.FileInfo) error { // creating a journal will report it
		if n, err := strconv.Atoi(strings.TrimSuffix(info.Name(), journalSuffix)); err == nil && n < below {
			terms = append(terms, n)
			if n > latest {
				latest, changed = n, info.ModTime()
			}
		}
		return nil
	})
	slices.Sort(terms)
	slices.Reverse(terms)
	return terms, changed
}

// latest returns the highest term below one, the files of the latest such leader
// that completed its journal, and whether some process is just setting up a newer one.
func (f *fill) latest(below int) (term int, current *leaderFiles, starting bool) {
	terms, changed := f.terms(below)
	for _, n := range terms {
		term = max(term, n)
		j, err := openJournal(f.journalPath(n))
		if err != nil {
			starting = starting || n == term && time.Since(changed).Abs() < staleAfter
			continue
		}
		if j.Size == f.size && j.ChunkSize == f.chunkSize {
			data, _ := os.Open(f.dataPath(j.Data))
			return term, &leaderFiles{j, n, data, j.Locked && f.filler.dir.LocksWork}, starting
		}
		_ = j.file.Close()
	}
	return term, nil, starting
}

func (r *leaderFiles) alive() bool {
	if r == nil || r.data == nil {
		return false
	}
	st, err := r.state()
	return err == nil && r.aliveIn(st)
}

func (r *leaderFiles) aliveIn(st journalState) bool {
	if st.superseded || st.phase == rejected || time.Since(st.heartbeat).Abs() > staleAfter {
		return false
	}
	if !r.trustLocks || st.phase == verified || dir.Lock(r.data, syscall.LOCK_SH, 0) != nil {
		return true
	}
	_ = dir.Lock(r.data, syscall.LOCK_UN, 0) // else a successor copies the file
	// A leader shares its lock once it has verified, which may be just now.
	st, err := r.state()
	return err == nil && st.phase == verified
}

// follow shows readers what another process writes. It returns errSuperseded
// when it is time to look for the leader again.
func (f *fill) follow(ctx context.Context, r *leaderFiles) error {
	f.own(r.file, r.data)
	defer f.copying.Store(false)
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
		f.copying.Store(st.copying)
		switch {
		case st.phase == rejected:
			return f.reject(false)
		case st.phase == verified && !accepted:
			_ = dir.Lock(r.data, syscall.LOCK_SH, dir.Moment) // against eviction
			f.accept(r.data)
			accepted = true
		case !st.superseded:
			for chunk, n := range progress {
				f.advance(chunk, n)
			}
		}
		if accepted && (f.filler.store.Has(f.blob) || !r.aliveIn(st)) {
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
		if err := retry.Sleep(ctx, followEvery); err != nil {
			return err
		}
	}
}

// switchToPublished finishes from the blob that someone else has published.
// Whatever clients have seen so far must be part of it.
func (f *fill) switchToPublished(published *os.File) error {
	f.own(published)
	f.mu.Lock()
	f.replaceView(published, nil, f.full())
	seen := f.seen
	f.mu.Unlock()
	for _, v := range seen {
		for chunk, n := range v.got {
			if !dir.SameBytes(v.data, published, f.start(chunk), n) {
				return f.reject(true)
			}
		}
	}
	f.accept(published)
	return nil
}
