package space

import (
	"os"
	"path/filepath"
	"testing"

	"hfcache/storage/digest"
	"hfcache/storage/view"
)

func TestAnAllowanceCountsEachBlobOnce(t *testing.T) {
	const pinned, inJob, unheld, linkedElsewhere, pinnedButAbsent, absent = 0, 1, 2, 3, 4, 5
	s := open(t, 20*mib)
	s.fetch(pinned, inJob, unheld, linkedElsewhere)
	for _, n := range []int{pinned, linkedElsewhere, pinnedButAbsent} {
		s.pin(n)
	}
	must(t, os.Link(s.blobs.Path(blob(linkedElsewhere, mib).Key), filepath.Join(t.TempDir(), "theirs")))
	job, err := view.Create(s.dir, view.Config{})
	must(t, err)
	defer job.Close()
	s.link(job, inJob)

	a := s.Allowance(false)
	if held := (s.Usage().Capacity - a.Left()) / mib; held != 2 {
		t.Errorf("%d MiB are held at the start", held)
	}
	if same, other := a.Cost(digest.Blob{Size: mib}), a.Cost(digest.Blob{Size: 2 * mib}); same != 0 || other != RoomFor(2*mib) {
		t.Errorf("without a key, the size of a held blob costs %d, and another %d", same, other)
	}
	for n, want := range map[int]int64{pinned: 0, inJob: 0, unheld: 1, linkedElsewhere: 1, pinnedButAbsent: 1, absent: 1} {
		before := a.Left()
		s.fetch(n)
		a.Take(blob(n, mib))
		if took := (before - a.Left()) / mib; took != want {
			t.Errorf("blob %d took %d MiB, want %d", n, took, want)
		}
	}
}

func TestAnAllowanceRemovesADeadJobUnlessItIsADryRun(t *testing.T) {
	s := open(t, 20*mib)
	job, err := view.Create(s.dir, view.Config{})
	must(t, err)
	must(t, job.Lock().Close()) // as when it is killed
	for _, dryRun := range []bool{true, false} {
		s.Allowance(dryRun)
		if _, err := os.Stat(s.dir.Path("views", job.Name())); (err == nil) != dryRun {
			t.Errorf("with dryRun %v, the job's view: %v", dryRun, err)
		}
	}
}
