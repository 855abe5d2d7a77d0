package space

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/layout"
	"hfcache/storage/view"
)

// A large cache reuses its scan, so these are the cases in which that is out of date.
func TestEvictionFromAnOldScan(t *testing.T) {
	s := open(t, 4*mib)
	fetch := func(numbers ...int) {
		for _, n := range numbers {
			s.fetch(n)
			s.queue.freshUntil = s.now().Add(time.Hour)
		}
	}
	fetch(0, 1, 2, 3)
	s.wantCached("123")
	fetch(1, 4) // used since the scan
	s.wantCached("134")
	s.pin(3)          // pinned since
	fetch(5, 6, 7, 8) // and nothing that it knew of is left
	s.wantCached("378")
}

func TestAKeepShieldsUntilItEnds(t *testing.T) {
	s := open(t, 4*mib)
	s.keep(0, KeepOptions{For: time.Hour})
	s.fetch(0, 1, 2, 3, 4)
	s.wantCached("034")
	s.advance(time.Hour)
	s.fetch(5)
	s.wantCached("345")
}

func TestAPinFollowsAnAliasOnceItIsKnown(t *testing.T) {
	s := open(t, 4*mib)
	alias := "name-" + blob(9, 0).Key[len("sha256-"):]
	must(t, s.Pin("owner", []digest.Key{alias}))
	s.fetch(1, 2, 3, 4)
	must(t, s.WriteFile(s.recordPath(layout.AliasRecord(alias)), []byte(blob(0, mib).Key)))
	s.fetch(0, 5, 6, 7)
	s.wantCached("067")
}

func TestNothingIsEvictedForWhatCannotFit(t *testing.T) {
	s := open(t, 4*mib)
	s.fetch(0, 1, 2)
	s.pin(0)
	reading, err := os.Open(s.blobs.Path(blob(1, mib).Key))
	must(t, err)
	defer reading.Close()
	must(t, dir.Lock(reading, syscall.LOCK_SH, 0))
	if err := s.store(blob(3, 2*mib)); !errors.Is(err, dir.ErrNoSpace) {
		t.Errorf("got %v", err)
	}
	s.wantCached("012")
}

func TestHoldsThatCannotBeReadStopEviction(t *testing.T) {
	s := open(t, 4*mib)
	s.fetch(0)
	found, _ := s.scan(s.held())
	s.pin(0)
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 0, Max: limit.Max}))
	found.candidates[0].evictable = alwaysIdle{found.candidates[0].evictable}
	victims, _ := (&eviction{Space: s.Space, queue: &found}).choose(room{mib, 0})
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if victims != 0 || !s.Held()(blob(0, mib).Key) {
		t.Errorf("%d victims were chosen while the pins could not be read", victims)
	}
}

// alwaysIdle stands for a descriptor that has come free in the middle of an eviction.
type alwaysIdle struct{ evictable }

func (alwaysIdle) idle() bool { return true }

func TestANeedThatGrowsDuringAnEvictionIsMet(t *testing.T) {
	s, looks := open(t, 0), int64(0)
	s.fetch(0, 1, 2, 3, 4, 5)
	before := s.Measure().Used
	e := eviction{Space: s.Space, queue: &queue{}, lack: func(_ limits, used int64) room {
		looks++
		return room{bytes: used - before + min(looks, 4)*mib}
	}}
	if !e.run() {
		t.Error("it has given up")
	}
	s.wantCached("45")
}

// uncredited is removed just as another process's scan ends, and so stays in the total.
type uncredited struct{ storedBlob }

func (u uncredited) remove(unusedSince time.Time) bool {
	defer u.ledger.update(func(b *balance) { b.Used += mib })
	return u.storedBlob.remove(unusedSince)
}

func TestAnEvictionThatFallsShortMeasuresAgain(t *testing.T) {
	s := open(t, 3*mib)
	s.fetch(0, 1)
	reading, err := os.Open(s.blobs.Path(blob(1, mib).Key))
	must(t, err)
	defer reading.Close()
	must(t, dir.Lock(reading, syscall.LOCK_SH, 0))
	s.queue, _ = s.scan(s.held())
	s.queue.freshUntil = s.now().Add(time.Hour)
	s.queue.candidates[0].evictable = uncredited{s.queue.candidates[0].evictable.(storedBlob)}
	s.fetch(2)
	s.wantCached("12")
}

func TestWhatWasHeldAtTheLastScanMakesRoomOnceItIsReleased(t *testing.T) {
	for name, hold := range map[string]func(*fixture) (release func() error){
		"pin": func(s *fixture) func() error {
			must(t, s.Pin("owner", []digest.Key{blob(0, mib).Key}))
			return func() error { return s.Unpin("owner") }
		},
		"job": func(s *fixture) func() error {
			job, err := view.Create(s.dir, view.Config{})
			must(t, err)
			s.link(job, 0)
			return job.Close
		},
	} {
		s := open(t, 2*mib)
		s.fetch(0)
		release := hold(s)
		s.Measure()
		s.queue.freshUntil = s.now().Add(time.Hour) // as in a large cache
		scanned := s.ledger.read().Scanned
		if err := s.store(blob(1, mib)); !errors.Is(err, dir.ErrNoSpace) || s.ledger.read().Scanned != scanned {
			t.Errorf("beside a %s: %v, or it has scanned in vain", name, err)
		}
		must(t, release())
		if err := s.store(blob(1, mib)); err != nil {
			t.Errorf("after a %s: %v", name, err)
		}
	}
}

func TestADryRunCountsWhatCollectRemoves(t *testing.T) {
	large := open(t, 0)
	large.fetch(0, 1, 2, 3, 4)
	large.pin(0)
	abandoned, err := large.Create(large.dir.TempName(), mib)
	must(t, err)
	must(t, abandoned.Close())

	s := openAt(t, large.dir.Path(), 4*mib)
	s.advance(2 * strayAfter)
	planned, err := s.Collect(true)
	must(t, err)
	s.wantCached("01234")
	done, err := s.Collect(false)
	must(t, err)
	s.wantCached("034")
	if done != planned || done.Blobs != 2 || done.Leftovers != 1 || done.Over != 0 {
		t.Errorf("the dry run counted %+v, and the real one %+v", planned, done)
	}
}

// A scan that took the lock of reservations would hold up every cold file.
func TestUpkeepScansBesideReservations(t *testing.T) {
	s := open(t, 0)
	s.fetch(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	done := make(chan error, 1)
	go func() {
		s.Measure()
		_, err := s.Collect(false)
		done <- err
	}()
	select {
	case err := <-done:
		must(t, err)
	case <-time.After(time.Minute):
		t.Error("the scan waits for the reservations' lock")
	}
}
