package space

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// The record departuresRecord says which blobs have left the cache. All processes append
// lines "EVENT KEY UNIX-MILLISECONDS BYTES" to it. It only explains misses, so it may be lost.
const (
	departuresRecord = "departures"
	// At this size, or a quarter of the margin for records, its older half is dropped. A line has about 105 bytes.
	maxDeparturesBytes = 2 << 20

	evictedEvent = "evicted" // BYTES is the blob's size
	removedEvent = "removed" // likewise
	// returnedEvent follows when a blob is fetched again. BYTES is the capacity at which it would have stayed.
	returnedEvent = "returned"
)

// The cache is too small if, within shortageWindow, it has evicted and fetched again
// one shortageShare-th of its capacity.
const (
	shortageWindow = 24 * time.Hour
	shortageShare  = 20
)

// Departure is the last time that a blob left the cache.
type Departure struct {
	At      time.Time
	Evicted bool // to make room; else it was removed on purpose, or damaged

	size     int64
	returned time.Time // zero while it has not been fetched again
	needed   int64     // see returnedEvent
}

// departures is what this process has read of the record.
type departures struct {
	mu     sync.Mutex
	file   *os.File // stays open, so that a replacement is noticed
	offset int64
	all    []Departure // the oldest first
	latest map[digest.Key]int
}

// update reads the lines that have been added. It needs d.mu.
func (d *departures) update(path string) {
	if d.file == nil || !dir.IsAt(d.file, path) {
		_ = d.file.Close()
		d.offset, d.all, d.latest = 0, nil, map[digest.Key]int{}
		d.file, _ = os.Open(path) // most caches have none
	}
	if d.file == nil {
		return
	}
	added, _ := io.ReadAll(io.NewSectionReader(d.file, d.offset, 2*maxDeparturesBytes)) // the rest is read next time
	added = added[:bytes.LastIndexByte(added, '\n')+1]
	d.offset += int64(len(added))
	for line := range strings.Lines(string(added)) {
		d.apply(strings.Fields(line))
	}
}

// apply passes over a damaged line.
func (d *departures) apply(fields []string) {
	if len(fields) != 4 {
		return
	}
	milliseconds, timeErr := strconv.ParseInt(fields[2], 10, 64)
	size, sizeErr := strconv.ParseInt(fields[3], 10, 64)
	if timeErr != nil || sizeErr != nil {
		return
	}
	event, key, at := fields[0], digest.Key(fields[1]), time.UnixMilli(milliseconds).UTC()
	i, known := d.latest[key]
	switch {
	case event == returnedEvent && known:
		d.all[i].returned, d.all[i].needed = at, size
	case event == evictedEvent, event == removedEvent:
		d.latest[key] = len(d.all)
		d.all = append(d.all, Departure{At: at, Evicted: event == evictedEvent, size: size})
	}
}

func (d *departures) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	_ = d.file.Close()
}

// readDepartures calls use with the departures up to date.
func (s *Space) readDepartures(use func(*departures)) {
	d := &s.departures
	d.mu.Lock()
	defer d.mu.Unlock()
	d.update(s.recordPath(departuresRecord))
	use(d)
}

// logDeparture appends a line. It makes no room, since the evictor calls it: the margin for records has that.
func (s *Space) logDeparture(event string, key digest.Key, size int64) {
	path := s.recordPath(departuresRecord)
	line := fmt.Appendf(nil, "%s %s %d %d\n", event, key, s.now().UnixMilli(), size)
	length, err := s.dir.Append(path, line)
	if err != nil {
		s.log.Debug("cannot record that a blob has left", "err", err)
		return
	}
	if growth := dir.RoundUp(length) - dir.RoundUp(length-int64(len(line))); growth > 0 {
		s.Count(growth)
		s.trimDepartures(path, length)
	}
}

// trimDepartures drops the older half of a record that has grown too long. Lines
// that another process appends meanwhile are lost.
func (s *Space) trimDepartures(path string, length int64) {
	if length < min(maxDeparturesBytes, s.MetadataMargin()/4) {
		return
	}
	old, err := os.ReadFile(path)
	_, kept, _ := bytes.Cut(old[len(old)/2:], []byte("\n"))
	if err == nil && s.dir.ReplaceFile(path, kept, dir.SharedMode) == nil {
		s.Count(dir.RoundUp(int64(len(kept))) - dir.RoundUp(int64(len(old))))
	}
}

// LastDeparture says when a blob last left the cache, if that is still on record.
func (s *Space) LastDeparture(key digest.Key) (last Departure, ok bool) {
	key = s.blobs.Resolve(key)
	s.readDepartures(func(d *departures) {
		if i, known := d.latest[key]; known {
			last, ok = d.all[i], true
		}
	})
	return last, ok
}

// NoteFetch is called before a blob is fetched. If that has been evicted, it records the
// capacity that would have held it: what is used now, and all that has been evicted since.
func (s *Space) NoteFetch(key digest.Key) {
	key = s.blobs.Resolve(key)
	var gone int64
	s.readDepartures(func(d *departures) {
		i, known := d.latest[key]
		if !known || !d.all[i].Evicted || !d.all[i].returned.IsZero() {
			return
		}
		for _, later := range d.all[i:] {
			if later.Evicted && later.returned.IsZero() {
				gone += RoomFor(later.size)
			}
		}
	})
	if gone == 0 {
		return
	}
	_ = s.blobs.Writes.WithTimeout(0, func() error { // a fetch does not wait for a frozen disk
		s.logDeparture(returnedEvent, key, s.ledger.read().Used+gone)
		return nil
	})
}

// Shortage returns how many bytes have been evicted and fetched again within the last day, and
// a size limit that would have avoided it, with a tenth to spare. Both are zero unless the cache is too small now.
func (s *Space) Shortage() (refetched, needed int64) {
	s.readDepartures(func(d *departures) {
		for _, left := range d.all {
			if !left.returned.IsZero() && s.since(left.At) < shortageWindow {
				refetched, needed = refetched+left.size, max(needed, left.needed)
			}
		}
	})
	if capacity := s.Usage().Capacity; needed <= capacity || refetched < capacity/shortageShare {
		return 0, 0
	}
	return refetched, needed + needed/10
}
