package records

import (
	"bufio"
	"container/heap"
	"encoding/gob"
	"encoding/json"
	"errors"
	"io"

	"hfcache/storage"
)

const (
	// A listing whose record is larger than longListing bytes stays on the disk.
	longListing = 1 << 20
	// runEntries are sorted in memory at a time, fewer if their paths exceed runPathBytes.
	// A listing of one run needs no disk.
	runEntries   = 16_000
	runPathBytes = 2 << 20
)

// loadListing is the Listings table's way to read a record.
func (t *Tables) loadListing(key RevisionKey) (l *Listing, weight int, ok bool) {
	name := t.Listings.name(key)
	f, err := t.place.Store.OpenRecord(name)
	if err != nil {
		return nil, 0, false
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || info.Size() <= longListing {
		return t.Listings.decode(key)
	}
	file, ok := openListingFile(t.place.Store, name, f, func() { t.Listings.Forget(key) })
	if !ok {
		return nil, 0, false
	}
	return &Listing{file: file}, file.weight(), true
}

// ListingWriter stores a listing of any length in bounded memory. It sorts the
// entries in runs, which it sets aside on the disk and merges at the end.
type ListingWriter struct {
	tables *Tables
	key    RevisionKey

	pending   []Entry
	pathBytes int
	runs      *storage.Draft // nil until there is one
	runEnds   []int64
}

// WriteListing begins the listing of a commit. The caller must close the writer.
func (t *Tables) WriteListing(key RevisionKey) *ListingWriter {
	return &ListingWriter{tables: t, key: key, pending: []Entry{}}
}

// Add takes entries in any order. Of those with one path, the first counts.
func (w *ListingWriter) Add(entries []Entry) error {
	for _, e := range entries {
		if len(w.pending) == runEntries || w.pathBytes > runPathBytes {
			if err := w.endRun(); err != nil {
				return err
			}
		}
		w.pending, w.pathBytes = append(w.pending, e), w.pathBytes+len(e.Path)
	}
	return nil
}

// encodedEntry is what a run holds.
type encodedEntry struct {
	Path string
	JSON []byte
}

func (w *ListingWriter) endRun() (err error) {
	if w.runs == nil {
		if w.runs, err = w.tables.place.Store.NewDraft(); err != nil {
			return err
		}
	}
	out := bufio.NewWriterSize(w.runs, 1<<20)
	run := gob.NewEncoder(out)
	for _, e := range NewListing(w.pending).entries {
		text, _ := json.Marshal(e) // plain data
		if len(text) > maxEntrySize {
			return errors.New("an entry of the listing is longer than any path")
		}
		if err := run.Encode(encodedEntry{e.Path, text}); err != nil {
			return err
		}
	}
	err = out.Flush()
	w.pending, w.pathBytes, w.runEnds = w.pending[:0], 0, append(w.runEnds, w.runs.Size())
	return err
}

// Finish stores the listing and returns it. A long one fails if the disk has no room for it.
func (w *ListingWriter) Finish() (*Listing, error) {
	listings := w.tables.Listings
	if w.runs == nil {
		listing := NewListing(w.pending)
		listings.Put(w.key, listing)
		return listing, nil
	}
	if err := w.endRun(); err != nil {
		return nil, err
	}
	w.pending = nil
	merged, err := w.tables.place.Store.NewDraft()
	if err != nil {
		return nil, err
	}
	defer merged.Close()
	if err := w.merge(merged); err != nil {
		return nil, err
	}
	if err := merged.Publish(listings.name(w.key)); err != nil {
		return nil, err
	}
	listings.Forget(w.key)
	listings.Share(w.key)
	listing, ok := listings.Get(w.key, nil)
	if !ok {
		return nil, errors.New("the listing was removed as soon as it was stored")
	}
	return listing, nil
}

// Close removes the runs.
func (w *ListingWriter) Close() {
	if w.runs != nil {
		w.runs.Close()
	}
}

func (w *ListingWriter) merge(to io.Writer) error {
	var runs runHeap
	var start int64
	for i, end := range w.runEnds {
		r := &runReader{in: gob.NewDecoder(bufio.NewReaderSize(io.NewSectionReader(w.runs, start, end-start), 16<<10)), number: i}
		if err := r.in.Decode(&r.next); err != nil {
			return err
		}
		heap.Push(&runs, r)
		start = end
	}
	out := bufio.NewWriterSize(to, 1<<20) // its Flush reports any error
	separator, last := listingStart, ""
	for len(runs) > 0 {
		r := runs[0]
		if separator == listingStart || r.next.Path != last {
			_, _ = out.WriteString(separator)
			_, _ = out.Write(r.next.JSON)
			separator, last = ",", r.next.Path
		}
		if err := r.in.Decode(&r.next); errors.Is(err, io.EOF) {
			heap.Pop(&runs)
		} else if err != nil {
			return err
		} else {
			heap.Fix(&runs, 0)
		}
	}
	_, _ = out.WriteString(listingEnd)
	return out.Flush()
}

type runReader struct {
	in     *gob.Decoder
	number int
	next   encodedEntry
}

// runHeap has the run with the least path on top, and of equal ones the earliest.
type runHeap []*runReader

func (h runHeap) Len() int      { return len(h) }
func (h runHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *runHeap) Push(r any)   { *h = append(*h, r.(*runReader)) }

func (h runHeap) Less(i, j int) bool {
	a, b := h[i], h[j]
	return a.next.Path < b.next.Path || a.next.Path == b.next.Path && a.number < b.number
}

func (h *runHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
