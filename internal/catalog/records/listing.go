package records

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"iter"
	"path"
	"slices"
	"sort"
	"strings"
	"sync"

	"hfcache/internal/hub"
)

// ErrNoEntry means that the commit has no such file or folder. Any
// other error means that the listing cannot be read, which proves nothing.
var ErrNoEntry = errors.New("the commit has no such entry")

// Listing is every entry of a commit, sorted by path. It never changes.
type Listing struct {
	count  int
	blocks []block
	// record is nil for a long listing, which stays on the disk.
	record []byte
	// read calls use with the record, wherever that is.
	read func(use func(io.ReaderAt) error) error

	xetMu sync.Mutex
	byXet []uint64 // see xetIndex
}

// NewListing returns a listing in memory. It sorts entries in place.
func NewListing(entries []Entry) *Listing {
	var record bytes.Buffer
	_ = EncodeListing(&record, sorted(entries)) // memory does not fail
	l, _ := decodeListing(record.Bytes())
	return l
}

// ListingOfFiles is NewListing for a commit of which only the files are known. It adds
// their folders, with the commit for the id on which clients insist.
func ListingOfFiles(files []Entry, commit string) *Listing {
	entries := slices.Clone(files)
	for _, e := range files {
		for folder := path.Dir(e.Path); hub.ValidPath(folder); folder = path.Dir(folder) {
			entries = append(entries, Entry{Type: TypeDirectory, Path: folder, OID: commit})
		}
	}
	return NewListing(entries)
}

func sorted(entries []Entry) iter.Seq2[Entry, error] {
	slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return func(yield func(Entry, error) bool) {
		for _, e := range entries {
			if !yield(e, nil) {
				return
			}
		}
	}
}

// openListing returns the listing in a record that stays open. It reads only the index.
func openListing(record io.ReaderAt, size int64) (*Listing, error) {
	count, blocks, err := readIndex(record, size)
	read := func(use func(io.ReaderAt) error) error { return use(record) }
	return &Listing{count: count, blocks: blocks, read: read}, err
}

// decodeListing returns a listing in memory, unless any of its record is damaged.
func decodeListing(record []byte) (*Listing, bool) {
	l, err := openListing(bytes.NewReader(record), int64(len(record)))
	if err == nil {
		l.record = record
		err = l.scan(0, func(int, []byte, fields) bool { return true })
	}
	return l, err == nil
}

var blockBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// scan visits the entries from a position on, until visit returns false. The
// slices that visit gets are valid only during that call.
func (l *Listing) scan(from int, visit func(position int, path []byte, details fields) bool) error {
	buffer := blockBuffers.Get().(*[16 << 10]byte)
	defer blockBuffers.Put(buffer)
	return l.read(func(record io.ReaderAt) error {
		for i := from / blockEntries; i < len(l.blocks); i++ {
			rows, err := readChecked(record, l.blocks[i].start, l.blocks[i].end, buffer[:])
			if err != nil {
				return err
			}
			for position := i * blockEntries; len(rows) > 0; position++ {
				path := rows.text()
				details := rows.text()
				if position >= from && !visit(position, path, details) {
					return nil
				}
			}
		}
		return nil
	})
}

// search returns the position at which path is or would be, and its entry if it has one.
func (l *Listing) search(wanted string) (position int, e Entry, found bool, err error) {
	after := sort.Search(len(l.blocks), func(i int) bool { return l.blocks[i].firstPath > wanted })
	position = l.count
	err = l.scan(max(0, after-1)*blockEntries, func(at int, path []byte, details fields) bool {
		if string(path) < wanted {
			return true
		}
		position, found = at, string(path) == wanted
		if found {
			e = decodeEntry(path, details)
		}
		return false
	})
	return position, e, found, err
}

// Len returns the number of files and folders.
func (l *Listing) Len() int { return l.count }

// Position returns the number of entries that sort before path.
func (l *Listing) Position(path string) (int, error) {
	position, _, _, err := l.search(path)
	return position, err
}

// Entry returns the file or folder at path.
func (l *Listing) Entry(path string) (Entry, error) {
	_, e, found, err := l.search(path)
	if err == nil && !found {
		err = ErrNoEntry
	}
	return e, err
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
		err := l.scan(position, func(_ int, path []byte, details fields) bool { return yield(decodeEntry(path, details), nil) })
		if err != nil {
			yield(Entry{}, err)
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

// WithXetHash returns a file that Xet clients know by hash: the Hub's own, or the SHA-256.
func (l *Listing) WithXetHash(hash string) (Entry, error) {
	index, err := l.xetIndex()
	if err != nil {
		return Entry{}, err
	}
	first := xetKey(hash, 0)
	for i, _ := slices.BinarySearch(index, first); i < len(index) && index[i]>>32 == first>>32; i++ {
		for e, err := range l.From(int(index[i] - first)) {
			if err != nil || e.XetHash == hash || e.LFS.OID == hash {
				return e, err
			}
			break
		}
	}
	return Entry{}, ErrNoEntry
}

// xetKey has a hash's CRC in its upper half, and its entry's position in the lower.
func xetKey(hash string, position int) uint64 {
	return uint64(crc32.ChecksumIEEE([]byte(hash)))<<32 | uint64(position)
}

// xetIndex returns the sorted xetKeys of all LFS files. The first call reads the whole listing.
func (l *Listing) xetIndex() ([]uint64, error) {
	l.xetMu.Lock()
	defer l.xetMu.Unlock()
	if l.byXet != nil {
		return l.byXet, nil
	}
	index := []uint64{}
	err := l.scan(0, func(position int, _ []byte, details fields) bool {
		if e := decodeEntry(nil, details); e.LFS != nil {
			index = append(index, xetKey(e.LFS.OID, position), xetKey(e.XetHash, position))
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(index)
	l.byXet = index
	return index, nil
}
