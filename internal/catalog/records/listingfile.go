package records

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"iter"
)

// The record of a listing is its entries, sorted by path, in blocks of blockEntries.
// An index follows, which has the first path and the offset of each block. So a
// lookup reads one block, however long the listing is.
//
// After the blocks come the index, its offset in 64 bits, and listingMagic. Each block and
// the index end with their CRC-32C. The offset and the checksums are little-endian, other
// numbers are zigzag varints, and a text is its length and its bytes. An entry is two texts:
// its path, and one that holds type, git id, size, Xet hash and, for an LFS file, its SHA-256,
// size and pointer size. The index has the number of entries, and then each block's first path and end.
const (
	blockEntries = 32
	// The footer is the offset of the index, and then listingMagic.
	listingMagic = "hfclist1"
	footerSize   = int64(8 + len(listingMagic))
)

// ErrUnsorted is EncodeListing's refusal of entries that are not sorted by path.
var ErrUnsorted = errors.New("the entries are not sorted by path")

var (
	errDamaged = errors.New("it is damaged")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// block is a row of the index.
type block struct {
	firstPath  string
	start, end int64
}

// EncodeListing writes the record of a listing. The entries must be sorted by
// path, and of those with one path the first counts.
func EncodeListing(to io.Writer, entries iter.Seq2[Entry, error]) error {
	out := bufio.NewWriterSize(to, 64<<10) // its Flush reports any error
	var rows, index []byte
	var count, offset int64
	var lastPath string
	endBlock := func() {
		_, _ = out.Write(withChecksum(rows))
		offset += int64(len(rows) + crc32.Size)
		index = binary.AppendVarint(index, offset)
		rows = rows[:0]
	}
	for e, err := range entries {
		switch {
		case err != nil:
			return err
		case e.Path < lastPath:
			return ErrUnsorted
		case e.Path == lastPath && count > 0:
			continue
		}
		if len(rows) == 0 {
			index = appendText(index, e.Path)
		}
		rows = appendEntry(rows, e)
		lastPath = e.Path
		count++
		if count%blockEntries == 0 {
			endBlock()
		}
	}
	if len(rows) > 0 {
		endBlock()
	}
	_, _ = out.Write(withChecksum(append(binary.AppendVarint(nil, count), index...)))
	_, _ = out.Write(binary.LittleEndian.AppendUint64(nil, uint64(offset)))
	_, _ = out.WriteString(listingMagic)
	return out.Flush()
}

// readIndex returns the number of entries in a record, and its blocks.
func readIndex(record io.ReaderAt, size int64) (count int, blocks []block, err error) {
	footer := make([]byte, footerSize)
	_, _ = record.ReadAt(footer, size-footerSize) // what is not read does not match
	indexStart := int64(binary.LittleEndian.Uint64(footer))
	if string(footer[8:]) != listingMagic || indexStart < 0 || indexStart > size {
		return 0, nil, errDamaged
	}
	index, err := readChecked(record, indexStart, size-footerSize, nil)
	if err != nil {
		return 0, nil, err
	}
	count = int(index.number())
	for start := int64(0); len(index) > 0; {
		b := block{firstPath: string(index.text()), start: start}
		b.end = index.number()
		blocks = append(blocks, b)
		start = b.end
	}
	return count, blocks, nil
}

func withChecksum(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

// readChecked reads what withChecksum has returned, into buffer if that has room.
func readChecked(record io.ReaderAt, start, end int64, buffer []byte) (fields, error) {
	if end-start < crc32.Size {
		return nil, errDamaged
	}
	buffer = append(buffer[:0], make([]byte, end-start)...)
	if _, err := record.ReadAt(buffer, start); err != nil {
		return nil, err
	}
	data, sum := buffer[:len(buffer)-crc32.Size], buffer[len(buffer)-crc32.Size:]
	if crc32.Checksum(data, castagnoli) != binary.LittleEndian.Uint32(sum) {
		return nil, errDamaged
	}
	return data, nil
}

func appendText[T string | []byte](to []byte, text T) []byte {
	return append(binary.AppendVarint(to, int64(len(text))), text...)
}

// appendEntry writes the path and the other fields as two texts, so that a search can skip the latter.
func appendEntry(to []byte, e Entry) []byte {
	details := appendText(make([]byte, 0, 256), e.Type)
	details = appendText(details, e.OID)
	details = binary.AppendVarint(details, e.Size)
	details = appendText(details, e.XetHash)
	if e.LFS != nil {
		details = appendText(details, e.LFS.OID)
		details = binary.AppendVarint(details, e.LFS.Size)
		details = binary.AppendVarint(details, e.LFS.PointerSize)
	}
	return appendText(appendText(to, e.Path), details)
}

func decodeEntry(path []byte, details fields) Entry {
	e := Entry{Path: string(path)}
	e.Type = string(details.text())
	e.OID = string(details.text())
	e.Size = details.number()
	e.XetHash = string(details.text())
	if len(details) > 0 {
		e.LFS = &LFS{OID: string(details.text())}
		e.LFS.Size = details.number()
		e.LFS.PointerSize = details.number()
	}
	return e
}

// fields is the unread rest of a row of numbers and texts. Past its end they are zero.
type fields []byte

func (f *fields) number() int64 {
	value, size := binary.Varint(*f)
	if size <= 0 {
		size = len(*f)
	}
	*f = (*f)[size:]
	return value
}

func (f *fields) text() []byte {
	size := f.number()
	size = min(max(size, 0), int64(len(*f)))
	text := (*f)[:size]
	*f = (*f)[size:]
	return text
}
