package records

import (
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
)

// ErrNoEntry means that the commit has no such file or folder. Any
// other error means that the listing cannot be read, which proves nothing.
var ErrNoEntry = errors.New("the commit has no such entry")

// Listing is every entry of a commit, sorted by path. It never changes. A short
// one is held in memory, and a long one is read from its record as needed.
type Listing struct {
	entries []Entry
	file    *listingFile // in place of entries

	byXetOnce sync.Once
	byXet     map[string]int
}

// storedListing is the record of a Listing.
type storedListing struct {
	Entries []Entry `json:"entries"`
}

// NewListing takes over entries, which may come in any order.
func NewListing(entries []Entry) *Listing {
	slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return &Listing{entries: slices.CompactFunc(entries, func(a, b Entry) bool { return a.Path == b.Path })}
}

// MarshalJSON fails for a listing that is not in memory.
func (l *Listing) MarshalJSON() ([]byte, error) {
	if l.file != nil {
		return nil, errors.New("the listing is not in memory")
	}
	return json.Marshal(storedListing{l.entries})
}

// UnmarshalJSON reads a listing into memory.
func (l *Listing) UnmarshalJSON(data []byte) error {
	var stored storedListing
	err := json.Unmarshal(data, &stored)
	l.entries = stored.Entries
	return err
}

func search(entries []Entry, path string) (int, bool) {
	return slices.BinarySearchFunc(entries, path, func(e Entry, path string) int { return strings.Compare(e.Path, path) })
}

// Empty reports whether there are no entries. It reads nothing.
func (l *Listing) Empty() bool { return l.file == nil && len(l.entries) == 0 }

// Len returns the number of files and folders.
func (l *Listing) Len() (int, error) {
	if l.file != nil {
		return l.file.len()
	}
	return len(l.entries), nil
}

// Position returns the number of entries that sort before path.
func (l *Listing) Position(path string) (int, error) {
	if l.file != nil {
		return l.file.position(path)
	}
	i, _ := search(l.entries, path)
	return i, nil
}

// Entry returns the file or folder at path.
func (l *Listing) Entry(path string) (Entry, error) {
	if l.file != nil {
		return l.file.entry(path)
	}
	if i, ok := search(l.entries, path); ok {
		return l.entries[i], nil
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
		if l.file != nil {
			if err := l.file.each(position, func(e Entry) bool { return yield(e, nil) }); err != nil {
				yield(Entry{}, err)
			}
			return
		}
		for _, e := range l.entries[min(position, len(l.entries)):] {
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

// WithXetHash returns a file that Xet clients know by hash.
func (l *Listing) WithXetHash(hash string) (Entry, error) {
	if l.file != nil {
		return l.file.withXetHash(hash)
	}
	l.byXetOnce.Do(func() {
		l.byXet = map[string]int{}
		for i, e := range l.entries {
			if e.LFS != nil {
				l.byXet[e.LFS.OID], l.byXet[e.XetHash] = i, i
			}
		}
	})
	if i, ok := l.byXet[hash]; ok {
		return l.entries[i], nil
	}
	return Entry{}, ErrNoEntry
}
