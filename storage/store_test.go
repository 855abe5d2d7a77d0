package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestLastByteWaitsForTheHash(t *testing.T) {
	s, good := open(t, Config{}), newContent(1, 2*mib)
	bad := newContent(2, 2*mib)
	body, err := s.Read(t.Context(), Request{Blob: good.Blob, Len: good.Size}, Miss{Source: bad.source(), Patience: time.Minute})
	var got []byte
	if err == nil {
		got, err = drain(body)
	}
	if !errors.Is(err, ErrCorrupt) || int64(len(got)) == good.Size || s.Has(good.Blob) {
		t.Errorf("%d bad bytes were read, with %v", len(got), err)
	}
	must(t, good.read(t.Context(), s, good.source(), 0, good.Size))
}

func TestVerifiedFillIsAHit(t *testing.T) {
	s, c := open(t, Config{}), newContent(1, 2*mib)
	// Done holds the fill open, and removing the blob makes it as yet unpublished.
	src, hit := c.source(), make(chan error, 1)
	src.Done = func(error) {
		err := s.Remove(c.Key)
		cached, readErr := s.ReadCached(Request{Blob: c.Blob, Off: 1, Len: c.Size - 1})
		if err = errors.Join(err, readErr); err == nil {
			if got, _ := drain(cached.Body); !bytes.Equal(got, c.bytes[1:]) {
				err = errWrongBytes
			}
		}
		hit <- err
	}
	must(t, c.read(t.Context(), s, src, 0, c.Size))
	must(t, <-hit)
}

func TestFailedFillGivesBackItsSpace(t *testing.T) {
	s, c := open(t, Config{}), newContent(1, 8*mib)
	refusal, src := errors.New("refused"), c.source()
	src.Open = func(context.Context, int64, int64, func(error)) (io.ReadCloser, bool, error) {
		return nil, false, refusal
	}
	if err := c.read(t.Context(), s, src, 0, c.Size); !errors.Is(err, refusal) || s.Space().Used > mib {
		t.Errorf("%v, with %+v", err, s.Space())
	}
}

func TestLedgerFollowsTheDisk(t *testing.T) {
	s := open(t, Config{MaxSize: Amount{Bytes: 4 * mib}})
	for i := range 30 {
		newContent(byte(i), 1000+i*20000).fetch(t, s)
		must(t, s.PutRecord(fmt.Sprintf("some/%d/record", i%7), make([]byte, i*500)))
	}
	must(t, s.DeleteRecords("some/3"))
	running := s.Space().Used
	_, err := s.Collect(true)
	must(t, err)
	if measured := s.Space().Used; max(running-measured, measured-running) > 8*blockSize || measured > 4*mib || s.Counters.Evictions.Load() == 0 {
		t.Errorf("the running total was %d, and a scan finds %d", running, measured)
	}
}

func TestDeletedLedgerIsSharedAgain(t *testing.T) {
	one := open(t, Config{})
	one.Space()
	must(t, os.Remove(one.path("usage")))
	other := open(t, Config{Dir: one.cfg.Dir})
	other.Space()
	newContent(1, mib).fetch(t, one)
	if used := other.Space().Used; used < mib {
		t.Errorf("the other process sees %d bytes", used)
	}
}

func TestFrozenHolderOfTheLedgerStopsNobody(t *testing.T) {
	s := open(t, Config{})
	s.Space()
	frozen, err := os.Open(s.path("usage"))
	must(t, err)
	defer frozen.Close()
	tryLock(frozen, syscall.LOCK_EX)
	c := newContent(1, mib)
	if c.fetch(t, s); !s.Has(c.Blob) {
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
			blobs[i].fetch(t, s)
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
	must(t, s.Pin("owner", []Key{blobs[3].Key})) // pinned since
	fetch(5, 6, 7, 8)                            // and nothing that it knew of is left
	want("378")
}

// A scan that took the lock of reservations would hold up every cold file.
func TestUpkeepScansBesideReservations(t *testing.T) {
	s := open(t, Config{})
	newContent(1, mib).fetch(t, s)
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
		_, _, fetchErr := s.Fetch(t.Context(), Blob{Key("sha256-" + name), 1}, newContent(1, 1).source(), nil)
		for _, err := range []error{readErr, fetchErr, s.PutRecord(name, nil), s.DeleteRecords(name)} {
			if !errors.Is(err, fs.ErrInvalid) {
				t.Errorf("%q: %v", name, err)
			}
		}
	}
}

func TestIndexSurvivesARestart(t *testing.T) {
	s := open(t, Config{})
	if s.Index().db.dir == "" {
		t.Skip("this file system gets no index on disk")
	}
	s.Index().Put("a/kept", []byte("1"), time.Hour)
	s.Index().Put("a/deleted", []byte("2"), time.Hour)
	s.Index().flush()
	s.Index().Delete("a/deleted")
	s.Index().Put("a/expired", []byte("3"), -time.Minute)
	for _, s := range []func() *Store{func() *Store { return s }, func() *Store { s.Close(); return open(t, Config{Dir: s.cfg.Dir}) }} {
		if values := s().Index().Values("a/"); fmt.Sprintf("%s", values) != "[1]" {
			t.Errorf("the index holds %s", values)
		}
	}
}

func TestIndexIsBounded(t *testing.T) {
	for name, maxSize := range map[string]int64{"on disk": 0, "in memory": mib} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			x := open(t, Config{MaxSize: Amount{Bytes: maxSize}}).Index()
			x.Put("job", []byte("usage"), time.Hour)
			value := newContent(1, 64<<10).bytes
			const flood = 4 * maxDiskIndex / (64 << 10)
			for i := range flood {
				if x.Put(fmt.Sprint(Expendable, i), value, time.Hour); i%16 == 0 {
					x.flush()
				}
			}
			if _, kept := x.Get("job"); !kept || len(x.Values(Expendable)) > flood/2 {
				t.Errorf("the other key is kept: %v; of the flood: %d", kept, len(x.Values(Expendable)))
			}
		})
	}
}

func TestTaintWindows(t *testing.T) {
	s, c := open(t, Config{}), newContent(1, 100)
	c.fetch(t, s)
	open(t, Config{Dir: s.cfg.Dir}).taint(c.Key)
	requests := []Request{{}, {Off: 1}, {Off: 1, Resume: true}, {Resume: true}, {Began: time.Now().Add(-10 * time.Minute)}}
	for age, want := range map[time.Duration][]bool{
		time.Second:      {false, true, true, false, true},
		2 * time.Minute:  {false, false, true, false, true},
		14 * time.Minute: {false, false, true, false, false},
		16 * time.Minute: {false, false, false, false, false},
	} {
		must(t, setTime(s.taintPath(c.Key), time.Now().Add(-age)))
		for i, req := range requests {
			req.Blob, req.Len = c.Blob, 99
			if _, err := s.ReadCached(req); errors.Is(err, ErrTainted) != want[i] || err != nil && !want[i] {
				t.Errorf("%v after a taint, request %d: %v", age, i, err)
			}
		}
	}
}
