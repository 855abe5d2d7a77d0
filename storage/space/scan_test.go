package space

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"hfcache/storage/view"
)

func TestAScanCountsWhatArrivesMeanwhileOnce(t *testing.T) {
	s := open(t, 0)
	ctx, stop := context.WithCancel(t.Context())
	var scanning sync.WaitGroup
	defer scanning.Wait()
	defer stop()
	before := s.Measure().Used
	scanning.Go(func() {
		for ctx.Err() == nil {
			s.Measure()
		}
	})
	for i := range int64(100) {
		f, err := s.Create(s.dir.TempName(), 1<<20)
		must(t, err)
		must(t, f.Close())
		if used := s.Usage().Used - before; used>>20 > i+1 {
			t.Fatalf("%d files of 1 MiB count as %d bytes", i+1, used)
		}
	}
}

// duringScan has the next scan call do once, after it has measured the first entry of the folder "tmp".
func (f *fixture) duringScan(do func()) {
	clock, calls := f.now, 0
	f.now = func() time.Time {
		calls++
		if calls == 2 {
			do()
		}
		return clock()
	}
}

func TestAScanCountsWhatMovesOrGoesMeanwhileAsItIsNow(t *testing.T) {
	for _, removed := range []bool{false, true} {
		s := open(t, 0)
		s.fetch(0)
		arriving, err := s.Create(s.dir.TempName(), mib)
		must(t, err)
		must(t, arriving.Close())
		want, held := s.Measure().Used>>20, s.held()
		s.duringScan(func() {
			if removed {
				must(t, s.Remove(arriving.Name()))
				want--
			} else {
				must(t, s.dir.Rename(arriving.Name(), s.blobs.Path(blob(1, mib).Key)))
			}
		})
		s.scan(held)
		if _, err := os.Stat(arriving.Name()); err == nil || s.Usage().Used>>20 != want {
			t.Errorf("removed is %t: %d bytes, want %d MiB; the file: %v", removed, s.Usage().Used, want, err)
		}
	}
}

func TestAScanDoesNotBringBackWhatWasEvictedMeanwhile(t *testing.T) {
	b := balance{Used: 10, Added: 10, Scanned: 1}
	before := b
	b.add(-3) // after the scan has met it
	b.add(1)
	b.correct(10, 10, before)
	if b.Used != 8 {
		t.Errorf("%d bytes, want 8", b.Used)
	}
}

// atFirstBlob is a context that calls a function when a scan has measured its first blob.
type atFirstBlob struct {
	context.Context
	once func()
}

func (c atFirstBlob) Err() error {
	c.once()
	return nil
}

func TestAScanCountsOnceWhatAJobLinksOrLeavesMeanwhile(t *testing.T) {
	s := open(t, 0)
	s.fetch(0, 1, 2)
	job, err := view.Create(s.dir, view.Config{})
	must(t, err)
	for _, step := range []func(){
		func() {
			time.Sleep(20 * time.Millisecond) // the times of files come from a coarse clock
			for n := range 3 {
				s.link(job, n)
			}
		},
		func() { must(t, job.Close()) },
	} {
		s.ctx = atFirstBlob{t.Context(), sync.OnceFunc(step)}
		if used := s.Measure().Used; used>>20 != 3 {
			t.Errorf("three files of 1 MiB count as %d bytes", used)
		}
	}
}
