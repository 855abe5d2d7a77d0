package space

import (
	"bytes"
	"os"
	"syscall"
	"testing"
	"time"

	"hfcache/storage/dir"
)

func TestProcessesShareOneTotal(t *testing.T) {
	first := open(t, 0)
	before := first.Usage().Used
	for range 4 {
		openAt(t, first.dir.Path(), 0).Count(1000)
	}
	if grown := first.Usage().Used - before; grown != 4000 {
		t.Errorf("the total has grown by %d", grown)
	}
}

func TestTotalSurvivesDamageAndAHeldLock(t *testing.T) {
	s := open(t, 0)
	before := s.Usage().Used
	holder, err := os.Open(s.dir.Path("usage"))
	must(t, err)
	defer holder.Close()
	must(t, dir.Lock(holder, syscall.LOCK_EX, 0))
	s.Count(2)
	if s.Usage().Used != before+2 {
		t.Error("a process that sits on the lock has stopped the count")
	}
	must(t, os.WriteFile(s.dir.Path("usage"), bytes.Repeat([]byte{0xff}, 24), 0o600))
	if used := s.Usage().Used; used != before {
		t.Errorf("after damage the total is %d, and not measured again as %d", used, before)
	}
}

func TestWhatOthersCountDuringAStallIsNotLost(t *testing.T) {
	stalled := open(t, 0)
	other := openAt(t, stalled.dir.Path(), 0)
	before := stalled.Usage().Used
	stalled.ledger.update(func(b *balance) {
		must(t, other.WriteFile(other.dir.Path("records", "new"), make([]byte, 10*dir.BlockSize)))
		stalled.advance(time.Second)
		b.add(1)
	})
	if grown := other.Usage().Used - before; grown < 10*dir.BlockSize {
		t.Errorf("the total has grown by %d bytes", grown)
	}
}

func TestRemoveCreditsOnlyWhatItFrees(t *testing.T) {
	s := open(t, 0)
	for _, name := range []string{"own", "linked"} {
		must(t, s.WriteFile(s.dir.Path("records", "tree", name), make([]byte, 10*dir.BlockSize)))
	}
	must(t, os.Link(s.dir.Path("records", "tree", "linked"), s.dir.Path("elsewhere")))
	before := s.Usage().Used
	must(t, s.Remove(s.dir.Path("records", "tree")))
	must(t, s.Remove(s.dir.Path("records", "tree")))
	if freed := before - s.Usage().Used; freed != 11*dir.BlockSize {
		t.Errorf("%d blocks were credited for one file of 10 and its folder", freed/dir.BlockSize)
	}
}

func TestARemovalIsCreditedOnce(t *testing.T) {
	b, began := balance{Used: 10, Scanned: 1}, time.Now()
	b.correct(7, 7, b) // another process has scanned since the file of 3 bytes went
	b.remove(3, began)
	if b.Used != 7 {
		t.Errorf("after a scan that missed the file: %d bytes, want 7", b.Used)
	}
	for _, scanned := range []time.Duration{-time.Minute, time.Minute} {
		b = balance{Used: 10, Scanned: began.Add(scanned).UnixNano()}
		b.remove(3, began)
		if b.Used != 7 {
			t.Errorf("with a scan at %v: %d bytes, want 7", scanned, b.Used)
		}
	}
}
