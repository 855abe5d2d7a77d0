package records

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"hfcache/internal/hub"
	"hfcache/storage"
)

// A long listing is searched where it lies, in the JSON that every release writes:
//
//	{"entries":[{"type":"file",…,"path":"a"},{"type":"file",…,"path":"b"}]}
//
// Entries are sorted, and entryStart cannot occur inside a string, where quotes are
// escaped. So the next entry can be found from any offset, and a binary search needs
// no index. The file is divided into blocks, and an entry belongs to the block in
// which it starts.
const (
	listingStart = `{"entries":[`
	listingEnd   = `]}`
	entryStart   = `{"type":"`

	blockSize = 8 << 10
	// maxEntrySize is far above the longest path with every character escaped.
	maxEntrySize = 64 << 10
)

var errDamaged = errors.New("it is damaged")

// listingFile is the record of a long listing. It keeps no file open.
type listingFile struct {
	store *storage.Store
	name  string
	info  fs.FileInfo // tells the record from one that has replaced it
	// forget drops the listing from memory, so that the next request looks anew.
	forget func()

	firsts []atomic.Pointer[firstEntry] // of the blocks that have been looked at

	mu     sync.Mutex // held while one of these is worked out, at its first use
	before []int      // the number of entries before each block, and then of all
	byXet  []uint64   // sorted: the CRC of a Xet hash, and below it that entry's block
}

// firstEntry is the first entry that starts in a block or after it.
type firstEntry struct {
	offset int64
	path   string
	none   bool // offset is where the entries end
}

// openListingFile returns the listing in f, if f starts and ends as one does.
func openListingFile(store *storage.Store, name string, f *os.File, forget func()) (*listingFile, bool) {
	info, err := f.Stat()
	if err != nil {
		return nil, false
	}
	start, end := make([]byte, len(listingStart+entryStart)), make([]byte, len(listingEnd))
	_, _ = f.ReadAt(start, 0) // what is not read does not match
	_, _ = f.ReadAt(end, info.Size()-int64(len(end)))
	l := &listingFile{store: store, name: name, info: info, forget: forget}
	l.firsts = make([]atomic.Pointer[firstEntry], info.Size()/blockSize+1)
	return l, string(start) == listingStart+entryStart && string(end) == listingEnd
}

// weight is about the memory that the listing takes once all of it has been used.
func (l *listingFile) weight() int { return int(l.info.Size() / 32) }

// listingReader is an open listingFile, for one goroutine.
type listingReader struct {
	*listingFile
	file   *os.File
	buffer []byte
}

var listingReaders = sync.Pool{New: func() any { return new(listingReader) }}

// read runs use on the open record. Any failure is an outage, after which the
// listing is read or fetched again.
func (l *listingFile) read(use func(*listingReader) error) error {
	f, err := l.store.OpenRecord(l.name)
	if err == nil {
		defer f.Close()
		var info fs.FileInfo
		if info, err = f.Stat(); err == nil && (info.Size() != l.info.Size() || !info.ModTime().Equal(l.info.ModTime())) {
			err = errors.New("it has been replaced")
		}
	}
	if err == nil {
		r := listingReaders.Get().(*listingReader)
		defer listingReaders.Put(r)
		r.listingFile, r.file = l, f
		err = use(r)
		r.listingFile, r.file = nil, nil
	}
	if err == nil || errors.Is(err, ErrNoEntry) {
		return err
	}
	if errors.Is(err, errDamaged) {
		_ = l.store.DeleteRecords(l.name) // if it stays, it is found damaged again
	}
	l.forget()
	return hub.Errorf(http.StatusServiceUnavailable, "cannot read the stored listing of this commit: %v", err)
}

func (l *listingFile) end() int64 { return l.info.Size() - int64(len(listingEnd)) }

// bytes returns a range of the entries' text, which is valid until the next call.
func (r *listingReader) bytes(from, to int64) ([]byte, error) {
	n := int(max(0, min(to, r.end())-from))
	r.buffer = slices.Grow(r.buffer[:0], n)[:n]
	_, err := r.file.ReadAt(r.buffer, from)
	return r.buffer, err
}

func (r *listingReader) first(block int) (*firstEntry, error) {
	if block == len(r.firsts) {
		return &firstEntry{offset: r.end(), none: true}, nil
	}
	if known := r.firsts[block].Load(); known != nil {
		return known, nil
	}
	from := int64(block) * blockSize
	for size := int64(1024); size <= 4*maxEntrySize; size *= 4 {
		text, err := r.bytes(from, from+size)
		if err != nil {
			return nil, err
		}
		found, at := &firstEntry{offset: r.end(), none: true}, bytes.Index(text, []byte(entryStart))
		if at >= 0 {
			path, ok := pathOf(text[at:])
			if !ok {
				continue // it may end later
			}
			found = &firstEntry{offset: from + int64(at), path: path}
		} else if from+size < r.end() {
			continue
		}
		r.firsts[block].Store(found)
		return found, nil
	}
	return nil, errDamaged
}

// pathOf returns the path of the entry at the start of text. A search needs several,
// so one without escapes is taken as it stands.
func pathOf(text []byte) (string, bool) {
	fields, rest, _ := bytes.Cut(text, []byte(`"path":"`))
	if end := bytes.IndexAny(rest, "\"\\\x00"); end >= 0 && rest[end] == '"' && bytes.IndexByte(fields, 0) < 0 {
		return string(rest[:end]), true
	}
	var e Entry
	err := json.NewDecoder(bytes.NewReader(text)).Decode(&e)
	return e.Path, err == nil
}

// text returns the entries of a block, with commas between them.
func (r *listingReader) text(block int) ([]byte, error) {
	from, err := r.first(block)
	if err != nil {
		return nil, err
	}
	to, err := r.first(block + 1)
	if err != nil {
		return nil, err
	}
	text, err := r.bytes(from.offset, to.offset)
	return bytes.TrimSuffix(text, []byte(",")), err
}

func (r *listingReader) entries(block int) (entries []Entry, err error) {
	text, err := r.text(block)
	if err == nil && json.Unmarshal(slices.Concat([]byte("["), text, []byte("]")), &entries) != nil {
		return nil, errDamaged
	}
	return entries, err
}

// blockOf returns the block in which path is or would be.
func (r *listingReader) blockOf(path string) (block int, err error) {
	after := sort.Search(len(r.firsts), func(block int) bool {
		first, firstErr := r.first(block)
		err = cmp.Or(err, firstErr)
		return err != nil || first.none || first.path > path
	})
	return max(0, after-1), err
}

func (l *listingFile) entry(path string) (e Entry, err error) {
	err = l.read(func(r *listingReader) error {
		block, err := r.blockOf(path)
		if err != nil {
			return err
		}
		text, err := r.text(block)
		if err != nil {
			return err
		}
		// Most requests are for a file that exists, and only its entry need be decoded.
		quoted, _ := json.Marshal(path) // a string always encodes
		tail := slices.Concat([]byte(`"path":`), quoted, []byte("}"))
		if at := bytes.Index(text, tail); at >= 0 {
			start := max(0, bytes.LastIndex(text[:at], []byte(entryStart)))
			if json.Unmarshal(text[start:at+len(tail)], &e) == nil && e.Path == path {
				return nil
			}
		}
		entries, err := r.entries(block)
		if i, ok := search(entries, path); ok {
			e = entries[i]
			return nil
		}
		return cmp.Or(err, ErrNoEntry)
	})
	return e, err
}

// counts returns listingFile.before. The first call reads the whole file, without decoding it.
func (r *listingReader) counts() ([]int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.before != nil {
		return r.before, nil
	}
	before := make([]int, len(r.firsts)+1)
	for block := range r.firsts {
		from := int64(block) * blockSize
		text, err := r.bytes(from, from+blockSize+int64(len(entryStart))-1)
		if err != nil {
			return nil, err
		}
		if bytes.IndexByte(text, 0) >= 0 {
			return nil, errDamaged // a power cut has left a hole
		}
		before[block+1] = before[block] + bytes.Count(text, []byte(entryStart))
	}
	r.before = before
	return before, nil
}

func (l *listingFile) len() (n int, err error) {
	err = l.read(func(r *listingReader) error {
		before, err := r.counts()
		if err == nil {
			n = before[len(before)-1]
		}
		return err
	})
	return n, err
}

func (l *listingFile) position(path string) (position int, err error) {
	err = l.read(func(r *listingReader) error {
		before, err := r.counts()
		if err != nil {
			return err
		}
		block, err := r.blockOf(path)
		if err != nil {
			return err
		}
		entries, err := r.entries(block)
		within, _ := search(entries, path)
		position = before[block] + within
		return err
	})
	return position, err
}

// each visits the entries from a position on, until visit returns false.
func (l *listingFile) each(position int, visit func(Entry) bool) error {
	return l.read(func(r *listingReader) error {
		block, skip := 0, 0
		if position > 0 {
			before, err := r.counts()
			if err != nil {
				return err
			}
			block = sort.SearchInts(before, position+1) - 1
			skip = position - before[block]
		}
		for ; block < len(l.firsts); block, skip = block+1, 0 {
			entries, err := r.entries(block)
			if err != nil {
				return err
			}
			for _, e := range entries[min(skip, len(entries)):] {
				if !visit(e) {
					return nil
				}
			}
		}
		return nil
	})
}

// xetHash is the hash by which Xet clients know a file, or "".
func (e Entry) xetHash() string {
	if e.LFS == nil {
		return ""
	}
	return cmp.Or(e.XetHash, e.LFS.OID)
}

func xetIndexKey(hash string, block int) uint64 {
	return uint64(crc32.ChecksumIEEE([]byte(hash)))<<32 | uint64(block)
}

// xetIndex returns listingFile.byXet. The first call decodes the whole file.
func (r *listingReader) xetIndex() ([]uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byXet != nil {
		return r.byXet, nil
	}
	index := []uint64{}
	for block := range r.firsts {
		entries, err := r.entries(block)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if hash := e.xetHash(); hash != "" {
				index = append(index, xetIndexKey(hash, block))
			}
		}
	}
	slices.Sort(index)
	r.byXet = index
	return index, nil
}

func (l *listingFile) withXetHash(hash string) (e Entry, err error) {
	err = l.read(func(r *listingReader) error {
		index, err := r.xetIndex()
		if err != nil {
			return err
		}
		wanted := xetIndexKey(hash, 0)
		for i, _ := slices.BinarySearch(index, wanted); i < len(index) && index[i]>>32 == wanted>>32; i++ {
			entries, err := r.entries(int(index[i] - wanted))
			if err != nil {
				return err
			}
			if i := slices.IndexFunc(entries, func(e Entry) bool { return e.xetHash() == hash }); i >= 0 {
				e = entries[i]
				return nil
			}
		}
		return ErrNoEntry
	})
	return e, err
}
