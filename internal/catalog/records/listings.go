package records

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"slices"
	"strings"

	"hfcache/internal/hub"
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
	f, err := t.place.Store.OpenRecord(t.Listings.Name(key))
	if err != nil {
		return nil, 0, false
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || info.Size() <= longListing {
		return t.Listings.loadWhole(key)
	}
	l, err = openListing(f, info.Size())
	if err != nil {
		return nil, 0, false
	}
	l.read = func(use func(io.ReaderAt) error) error { return t.readLongListing(key, info, use) }
	return l, int(info.Size() / 32), true // about the size of its index
}

// readLongListing opens a listing's record for one use, so that no descriptor stays
// open. Any failure is an outage, after which the listing is read or fetched again.
func (t *Tables) readLongListing(key RevisionKey, indexed fs.FileInfo, use func(io.ReaderAt) error) error {
	name := t.Listings.Name(key)
	f, err := t.place.Store.OpenRecord(name)
	if err == nil {
		defer f.Close()
		if info, statErr := f.Stat(); statErr != nil || info.Size() != indexed.Size() {
			err = errors.New("it has been replaced")
		} else {
			err = use(f)
		}
	}
	if err == nil {
		return nil
	}
	if errors.Is(err, errDamaged) {
		_ = t.place.Store.DeleteRecords(name) // if it stays, it is found damaged again
	}
	t.Listings.memory.Delete(key)
	return hub.Errorf(http.StatusServiceUnavailable, "cannot read the stored listing of this commit: %v", err)
}

// ListingWriter stores a listing of any length in bounded memory. It sorts the
// entries in runs, which it sets aside on the disk and merges at the end.
type ListingWriter struct {
	tables *Tables
	key    RevisionKey

	pending   []Entry
	pathBytes int
	spill     *storage.Draft // holds the runs; nil until there is one
	runs      []*Listing
}

// WriteListing begins the listing of a commit. The caller must close the writer.
func (t *Tables) WriteListing(key RevisionKey) *ListingWriter {
	return &ListingWriter{tables: t, key: key}
}

// Add takes entries in any order. Of those with one path, the first counts.
func (w *ListingWriter) Add(entries []Entry) error {
	for _, e := range entries {
		if len(w.pending) == runEntries || w.pathBytes > runPathBytes {
			if err := w.endRun(); err != nil {
				return err
			}
		}
		w.pending = append(w.pending, e)
		w.pathBytes += len(e.Path)
	}
	return nil
}

func (w *ListingWriter) endRun() (err error) {
	if w.spill == nil {
		if w.spill, err = w.tables.place.Store.NewDraft(); err != nil {
			return err
		}
	}
	start := w.spill.Size()
	if err := EncodeListing(w.spill, sorted(w.pending)); err != nil {
		return err
	}
	size := w.spill.Size() - start
	run, err := openListing(io.NewSectionReader(w.spill, start, size), size)
	w.runs = append(w.runs, run)
	w.pending, w.pathBytes = w.pending[:0], 0
	return err
}

// Finish stores the listing and returns it. A long one fails if the disk has no room for it.
// An empty one is not stored: commits have files, so it may be a gateway's answer.
func (w *ListingWriter) Finish() (*Listing, error) {
	listings := w.tables.Listings
	if w.spill == nil {
		listing := NewListing(w.pending)
		if listing.Len() > 0 {
			listings.Put(w.key, listing)
		}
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
	if err := EncodeListing(merged, w.mergeRuns); err != nil {
		return nil, err
	}
	if err := merged.Publish(listings.Name(w.key)); err != nil {
		return nil, err
	}
	listings.memory.Delete(w.key)
	listings.Share(w.key)
	listing, ok := listings.Get(w.key, nil)
	if !ok {
		return nil, errors.New("the listing was removed as soon as it was stored")
	}
	return listing, nil
}

// Close removes the runs.
func (w *ListingWriter) Close() {
	if w.spill != nil {
		w.spill.Close()
	}
}

// mergeRuns yields the entries of all runs by path, and of equal ones the earliest first.
func (w *ListingWriter) mergeRuns(yield func(Entry, error) bool) {
	type cursor struct {
		run   int
		entry Entry
		next  func() (Entry, error, bool)
	}
	var cursors []*cursor // sorted, the one to yield next at the end
	advance := func(c *cursor) (err error) {
		var more bool
		c.entry, err, more = c.next()
		if more {
			at, _ := slices.BinarySearchFunc(cursors, c, func(a, b *cursor) int {
				return cmp.Or(strings.Compare(b.entry.Path, a.entry.Path), b.run-a.run)
			})
			cursors = slices.Insert(cursors, at, c)
		}
		return err
	}
	var err error
	for i, run := range w.runs {
		next, stop := iter.Pull2(run.From(0))
		defer stop()
		err = cmp.Or(err, advance(&cursor{run: i, next: next}))
	}
	for err == nil && len(cursors) > 0 {
		c := cursors[len(cursors)-1]
		cursors = cursors[:len(cursors)-1]
		if !yield(c.entry, nil) {
			return
		}
		err = advance(c)
	}
	if err != nil {
		yield(Entry{}, err)
	}
}
