package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

func TestLedgerFollowsTheDisk(t *testing.T) {
	s := open(t, Config{MaxSize: Amount{Bytes: 4 * mib}})
	for i := range 30 {
		newContent(byte(i), 1000+i*20000).put(t, s)
		must(t, s.PutRecord(fmt.Sprintf("some/%d/record", i%7), make([]byte, i*500)))
	}
	must(t, s.DeleteRecords("some/3"))
	running := s.Space().Used
	_, err := s.Collect(true)
	must(t, err)
	if measured := s.Space().Used; max(running-measured, measured-running) > 8*dir.BlockSize || measured > 4*mib || s.Counters.Evictions.Load() == 0 {
		t.Errorf("the running total was %d, and a scan finds %d", running, measured)
	}
}

func TestDeletedLedgerIsSharedAgain(t *testing.T) {
	one := open(t, Config{})
	one.Space()
	must(t, os.Remove(one.Dir.Path("usage")))
	other := open(t, Config{Dir: one.cfg.Dir})
	other.Space()
	newContent(1, mib).put(t, one)
	if used := other.Space().Used; used < mib {
		t.Errorf("the other process sees %d bytes", used)
	}
}

func TestFrozenHolderOfTheLedgerStopsNobody(t *testing.T) {
	s := open(t, Config{})
	s.Space()
	frozen, err := os.Open(s.Dir.Path("usage"))
	must(t, err)
	defer frozen.Close()
	dir.TryLock(frozen, syscall.LOCK_EX)
	c := newContent(1, mib)
	if c.put(t, s); !s.Has(c.Blob) {
		t.Error("nothing was stored")
	}
}

// A large cache reuses its scan, so these are the cases in which that is out of date.
func TestEvictionFromAnOldScan(t *testing.T) {
	s := open(t, Config{MaxSize: Amount{Bytes: 4 * mib}})
	var blobs []*content
	for i := range 9 {
		blobs = append(blobs, newContent(byte(i), mib))
	}
	fetch := func(indexes ...int) {
		for _, i := range indexes {
			blobs[i].put(t, s)
			s.evictor.freshUntil = time.Now().Add(time.Hour)
		}
	}
	want := func(cached string) {
		t.Helper()
		got := ""
		for i, c := range blobs {
			if s.Has(c.Blob) {
				got += fmt.Sprint(i)
			}
		}
		if got != cached {
			t.Errorf("cached: %s, want %s", got, cached)
		}
	}
	fetch(0, 1, 2, 3)
	want("123")
	fetch(1, 4) // used since the scan
	want("134")
	must(t, s.Pin("owner", []digest.Key{blobs[3].Key})) // pinned since
	fetch(5, 6, 7, 8)                                   // and nothing that it knew of is left
	want("378")
}

// A scan that took the lock of reservations would hold up every cold file.
func TestUpkeepScansBesideReservations(t *testing.T) {
	s := open(t, Config{})
	newContent(1, mib).put(t, s)
	s.evictor.mu.Lock()
	defer s.evictor.mu.Unlock()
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

func TestHeadServesOnlyItsRanges(t *testing.T) {
	s, c := open(t, Config{}), newContent(1, 2*mib)
	must(t, s.PutHead(c.Key, bytes.NewReader(c.bytes), 100))
	if cached, err := s.ReadCached(Request{Blob: c.Blob, Off: 8, Len: 92}); err != nil || !bytes.Equal(cached.Bytes, c.bytes[8:100]) {
		t.Errorf("within the head: %v", err)
	}
	if _, err := s.ReadCached(Request{Blob: c.Blob, Off: 8, Len: 93}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("past the head: %v", err)
	}
}

func TestNamesCannotLeaveTheDirectory(t *testing.T) {
	s := open(t, Config{Dir: filepath.Join(t.TempDir(), "cache")})
	for _, name := range []string{"../secret", "/etc/passwd", "a/../../format", ""} {
		_, readErr := s.Record(name)
		_, fetchErr := s.Adopt("", digest.Blob{Key: digest.Key("sha256-" + name), Size: 1}, nil)
		for _, err := range []error{readErr, fetchErr, s.PutRecord(name, nil), s.DeleteRecords(name)} {
			if !errors.Is(err, fs.ErrInvalid) {
				t.Errorf("%q: %v", name, err)
			}
		}
	}
}

func TestTaintWindows(t *testing.T) {
	s, c := open(t, Config{}), newContent(1, 100)
	c.put(t, s)
	open(t, Config{Dir: s.cfg.Dir}).Taint(c.Key)
	requests := []Request{{}, {Off: 1}, {Off: 1, Resume: true}, {Resume: true}, {Began: time.Now().Add(-10 * time.Minute)}}
	for age, want := range map[time.Duration][]bool{
		time.Second:      {false, true, true, false, true},
		2 * time.Minute:  {false, false, true, false, true},
		14 * time.Minute: {false, false, true, false, false},
		16 * time.Minute: {false, false, false, false, false},
	} {
		must(t, dir.SetTime(s.taintPath(c.Key), time.Now().Add(-age)))
		for i, req := range requests {
			req.Blob, req.Len = c.Blob, 99
			if _, err := s.ReadCached(req); errors.Is(err, ErrTainted) != want[i] || err != nil && !want[i] {
				t.Errorf("%v after a taint, request %d: %v", age, i, err)
			}
		}
	}
}
