package index

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"strings"
	"time"
)

// A snapshot is a row of entries, the oldest first. Each is a header, the key,
// the value and a CRC-32 of those three.
type header struct {
	KeySize, ValueSize uint32
	Expires            uint64
}

const (
	headerSize = 16
	maxKeySize = 64 << 10
)

var le = binary.LittleEndian

func (e Entry) snapshotSize() int { return headerSize + len(e.Key) + len(e.Value) + crc32.Size }

func (e Entry) expired() bool { return e.Expires <= uint64(time.Now().Unix()) }

// AppendTo appends the entry to a snapshot.
func (e Entry) AppendTo(snapshot []byte) []byte {
	start := len(snapshot)
	snapshot, _ = binary.Append(snapshot, le, header{uint32(len(e.Key)), uint32(len(e.Value)), e.Expires}) // of a fixed size
	snapshot = append(append(snapshot, e.Key...), e.Value...)
	return le.AppendUint32(snapshot, crc32.ChecksumIEEE(snapshot[start:]))
}

// ReadSnapshot returns the unexpired entries under prefix, up to the first that is damaged.
func ReadSnapshot(path, prefix string) (entries []Entry) {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	in := bufio.NewReaderSize(f, 64<<10)
	for {
		var h header
		raw, err := in.Peek(headerSize)
		_, _ = binary.Decode(raw, le, &h) // it fails only if Peek has
		if err != nil || h.KeySize > maxKeySize || h.ValueSize > MaxValue {
			return entries
		}
		keyEnd := headerSize + int(h.KeySize)
		end := keyEnd + int(h.ValueSize)
		if start, _ := in.Peek(min(keyEnd, headerSize+len(prefix))); !strings.HasPrefix(string(start[headerSize:]), prefix) {
			_, _ = in.Discard(end + crc32.Size) // the next Peek fails too
			continue
		}
		raw = make([]byte, end+crc32.Size)
		if _, err := io.ReadFull(in, raw); err != nil || le.Uint32(raw[end:]) != crc32.ChecksumIEEE(raw[:end]) {
			return entries
		}
		if e := (Entry{string(raw[headerSize:keyEnd]), raw[keyEnd:end:end], h.Expires}); !e.expired() {
			entries = append(entries, e)
		}
	}
}
