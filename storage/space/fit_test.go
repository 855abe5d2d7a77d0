package space

import (
	"errors"
	"testing"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/view"
)

// Every look at a file allocates, so allocations count the work.
func TestWhatFitsCostsTheSameHoweverMuchIsPinned(t *testing.T) {
	work := func(pinned, cached int, wait time.Duration) float64 {
		s := open(t, 8*mib)
		var keys []digest.Key
		for n := range pinned {
			keys = append(keys, blob(n, 1).Key)
		}
		must(t, s.Pin("owner", keys))
		for n := range cached {
			must(t, s.store(blob(n, 1)))
		}
		return testing.AllocsPerRun(163, func() {
			s.advance(wait)
			s.Count(1) // as a download beside the questions does
			if s.Fits(blob(-1, 8*mib)) {
				t.Fatal("a file of the cache's whole size fits")
			}
		})
	}
	few := work(1, 1, 0)
	for name, many := range map[string]float64{"uncached": work(20_000, 1, 0), "cached, and asked rarely": work(200, 200, time.Second)} {
		if many > 1.2*few {
			t.Errorf("%s: a question takes %.0f allocations, and %.0f beside one pinned file", name, many, few)
		}
	}
}

func TestTotalsFollowTheHolds(t *testing.T) {
	s := open(t, 4*mib)
	want := func(fits bool, when string) {
		t.Helper()
		s.advance(time.Second)
		large := blob(9, 5*mib/2)
		_, err := s.Plan([]digest.Blob{large})
		if s.Fits(large) != fits || errors.Is(err, dir.ErrNoSpace) == fits {
			t.Errorf("%s: Fits is %v, and Plan says %v", when, s.Fits(large), err)
		}
	}
	s.pin(0)
	s.keep(1, KeepOptions{For: time.Hour})
	want(true, "before the held files arrive")
	s.fetch(0, 1, 2)
	want(false, "with a pin and a keep")
	s.advance(time.Hour)
	want(true, "after the keep")

	job, err := view.Create(s.dir, view.Config{})
	must(t, err)
	s.link(job, 0)
	want(true, "a file that is pinned and linked counts once")
	s.link(job, 2)
	want(false, "with a pin and a job")
	must(t, job.Close())
	want(true, "after the job")
}

func TestFitsAndPlanAgreeAtTheLimit(t *testing.T) {
	s := open(t, 4*mib)
	for blocks := range int64(3) {
		b := blob(0, s.Usage().Capacity-blocks*dir.BlockSize)
		if _, err := s.Plan([]digest.Blob{b}); s.Fits(b) != (err == nil) {
			t.Errorf("%d blocks below the capacity: Fits is %v, and Plan says %v", blocks, s.Fits(b), err)
		}
	}
}
