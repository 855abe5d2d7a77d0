package records

import (
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
)

// ErrNoEntry is a Listing's word that the commit has no such file or folder. Any
// other error means that the listing cannot be read, which proves nothing.
var ErrNoEntry = errors.New("the commit has no such entry")

// Listing is every entry of a commit, sorted by path. It never changes.
type Listing struct {
	Entries []Entry `json:"entries"` // for JSON only: use the methods

	byXetOnce sync.Once
	byXet     map[string]int
}

// NewListing takes over entries, which may come in any order.
func NewListing(entries []Entry) *Listing {
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return &Listing{Entries: slices.CompactFunc(entries, func(a, b Entry) bool { return a.Path == b.Path })}
}

// Position returns the number of entries that sort before path.
func (l *Listing) Position(path string) (int, error) {
	i, _ := slices.BinarySearchFunc(l.Entries, path, func(e Entry, path string) int { return strings.Compare(e.Path, path) })
	return i, nil
}

// Entry returns the file or folder at path.
func (l *Listing) Entry(path string) (Entry, error) {
	if i, _ := l.Position(path); i < len(l.Entries) && l.Entries[i].Path == path {
		return l.Entries[i], nil
	}
	return Entry{}, ErrNoEntry
}

// File is Entry for files alone.
func (l *Listing) File(path string) (Entry, error) {
	e, err := l.Entry(path)
	if err == nil && e.Type != TypeFile {
		return Entry{}, ErrNoEntry
	}
	return e, err
}

// From yields the entries from a position on. An error is the last that it yields.
func (l *Listing) From(position int) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for _, e := range l.Entries[min(position, len(l.Entries)):] {
			if !yield(e, nil) {
				return
			}
		}
	}
}

// Files yields all files. An error is the last that it yields.
func (l *Listing) Files(yield func(Entry, error) bool) {
	for e, err := range l.From(0) {
		if (err != nil || e.Type == TypeFile) && !yield(e, err) {
			return
		}
	}
}

// WithXetHash returns a file whose Xet hash or SHA-256 is hash.
func (l *Listing) WithXetHash(hash string) (Entry, error) {
	l.byXetOnce.Do(func() {
		l.byXet = map[string]int{}
		for i, e := range l.Entries {
			if e.LFS != nil {
				l.byXet[e.LFS.OID], l.byXet[e.XetHash] = i, i
			}
		}
	})
	if i, ok := l.byXet[hash]; ok {
		return l.Entries[i], nil
	}
	return Entry{}, ErrNoEntry
}
