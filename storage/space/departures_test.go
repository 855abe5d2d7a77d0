package space

import (
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"hfcache/storage/layout"
)

// use fetches blobs of 1 MiB as a fill does, unless they are cached.
func (f *fixture) use(numbers ...int) {
	f.t.Helper()
	for _, n := range numbers {
		if !f.blobs.Has(blob(n, mib)) {
			f.NoteFetch(blob(n, mib).Key)
		}
		f.fetch(n)
	}
}

func TestAnotherProcessKnowsWhenAndWhyABlobLeft(t *testing.T) {
	root := t.TempDir()
	f, other := openAt(t, root, 3*mib), openAt(t, root, 3*mib)
	f.fetch(0, 1)
	if _, ok := other.LastDeparture(blob(0, mib).Key); ok {
		t.Error("a cached blob has left")
	}
	f.advance(time.Hour)
	f.fetch(2)
	must(t, f.RemoveBlob(blob(1, mib).Key))
	must(t, f.RemoveBlob(blob(3, mib).Key))
	for n, want := range map[int]struct{ known, evicted bool }{0: {true, true}, 1: {true, false}, 2: {}, 3: {}} {
		left, ok := other.LastDeparture(blob(n, mib).Key)
		if ok != want.known || left.Evicted != want.evicted || ok && f.since(left.At) > time.Second {
			t.Errorf("blob %d: %+v, %v", n, left, ok)
		}
	}
}

func TestTheRecordOfDeparturesIsBoundedCountedAndSurvivesDamage(t *testing.T) {
	root := t.TempDir()
	f, other := openAt(t, root, 3*mib), openAt(t, root, 3*mib)
	path := f.recordPath(departuresRecord)
	_, err := f.dir.Append(path, []byte("evicted x\n\x00\x00 a b c\nreturned sha256-0 1 1\n"))
	must(t, err)
	before := f.Measure().Used
	const last = 1000
	for n := range last + 1 {
		f.logDeparture(evictedEvent, blob(n, mib).Key, mib)
		if _, ok := other.LastDeparture(blob(n, mib).Key); !ok {
			t.Fatalf("departure %d is not known", n)
		}
	}
	info, err := os.Stat(path)
	must(t, err)
	_, oldest := other.LastDeparture(blob(0, mib).Key)
	_, recent := other.LastDeparture(blob(last-100, mib).Key)
	if info.Size() > f.MetadataMargin()/3 || oldest || !recent {
		t.Errorf("the record has %d bytes; the oldest: %v, a recent one: %v", info.Size(), oldest, recent)
	}
	if counted, measured := f.Usage().Used, f.Measure().Used; counted != measured || counted == before {
		t.Errorf("counted %d and measured %d, from %d", counted, measured, before)
	}
}

func TestEachLargeEvictionIsLoggedAndSmallOnesOnceASecond(t *testing.T) {
	f, log := open(t, 0), new(strings.Builder)
	f.log = slog.New(slog.NewTextHandler(log, nil))
	for range 2 {
		for n, size := range []int64{1, 1, mib, mib, 1} {
			f.evicted(layout.BlobInfo{Blob: blob(n, size)})
		}
		f.advance(time.Second)
	}
	if small, large := strings.Count(log.String(), "bytes=1 "), strings.Count(log.String(), "bytes=1048576 "); small != 2 || large != 4 {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestShortageNamesACapacityThatWouldDo(t *testing.T) {
	root := t.TempDir()
	f := openAt(t, root, 4*mib)
	f.use(100, 101, 102, 103, 104, 105, 106, 107) // none of them is wanted again
	f.use(0, 1, 2, 3, 4, 5)
	if _, needed := f.Shortage(); needed != 0 {
		t.Errorf("evictions alone ask for %d", needed)
	}
	f.use(0, 1, 2, 3, 4, 5)
	refetched, needed := f.Shortage()
	if refetched != 6*mib || needed < 6*mib || needed > 15*mib/2 {
		t.Errorf("%d bytes were fetched again, and %d are needed", refetched, needed)
	}
	if _, still := openAt(t, root, needed).Shortage(); still != 0 {
		t.Errorf("a cache of that size still asks for %d", still)
	}
	f.advance(25 * time.Hour)
	if _, needed := f.Shortage(); needed != 0 {
		t.Errorf("a day later it asks for %d", needed)
	}
}
