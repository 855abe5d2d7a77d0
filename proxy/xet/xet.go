// Package xet presents a plain file in the Xet download protocol, as pure
// functions. A file is cut into fixed chunks, and runs of them are called
// xorbs. Clients check no chunk or xorb hash, so nothing needs to be computed
// from the content.
package xet

import (
	"crypto/sha256"
	"fmt"
)

const (
	// ChunkSize is the largest that the format allows.
	ChunkSize = 128 << 10
	// HeaderSize bytes precede each chunk of a xorb.
	HeaderSize = 8

	xorbChunks = 256
	xorbSize   = xorbChunks * ChunkSize
	frameSize  = HeaderSize + ChunkSize
)

// Span is a range of chunks, whose End is exclusive, or of bytes, whose End is inclusive.
type Span struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// Term is one run of chunks of the file.
type Term struct {
	Hash           string `json:"hash"`
	UnpackedLength int64  `json:"unpacked_length"`
	Range          Span   `json:"range"`
}

// FetchV1 says where to get chunks, in version 1.
type FetchV1 struct {
	Range    Span   `json:"range"`
	URL      string `json:"url"`
	URLRange Span   `json:"url_range"`
}

// FetchV2 says where to get chunks, in version 2.
type FetchV2 struct {
	URL    string    `json:"url"`
	Ranges []RangeV2 `json:"ranges"`
}

// RangeV2 gives the framed bytes of a run of chunks.
type RangeV2 struct {
	Chunks Span `json:"chunks"`
	Bytes  Span `json:"bytes"`
}

// Reconstruction tells a client how to assemble part of a file.
type Reconstruction struct {
	OffsetIntoFirstRange int64                `json:"offset_into_first_range"`
	Terms                []Term               `json:"terms"`
	FetchInfo            map[string][]FetchV1 `json:"fetch_info,omitzero"`
	Xorbs                map[string][]FetchV2 `json:"xorbs,omitzero"`
}

// File is a file as Xet clients see it.
type File struct {
	Size int64
	// Identity makes the xorbs' hashes. Clients cache xorbs by them, so it must
	// never be the same for different content.
	Identity string
	// URL returns where a xorb is served.
	URL func(xorb int64) string
}

// Reconstruct describes n bytes from off, widened to whole chunks, in version 1 or 2.
func (f File) Reconstruct(version int, off, n int64) Reconstruction {
	r := Reconstruction{OffsetIntoFirstRange: off % ChunkSize, Terms: []Term{}}
	if version == 1 {
		r.FetchInfo = map[string][]FetchV1{}
	} else {
		r.Xorbs = map[string][]FetchV2{}
	}
	for chunk, end := off/ChunkSize, (off+n+ChunkSize-1)/ChunkSize; chunk < end; {
		xorb := chunk / xorbChunks
		next := min(end, (xorb+1)*xorbChunks)
		hash := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, f.Identity, " ", xorbSize, " ", xorb)))
		chunks := Span{chunk - xorb*xorbChunks, next - xorb*xorbChunks}
		length := min(next*ChunkSize, f.Size) - chunk*ChunkSize
		framed := Span{chunks.Start * frameSize, chunks.Start*frameSize + length + (next-chunk)*HeaderSize - 1}
		r.Terms = append(r.Terms, Term{Hash: hash, UnpackedLength: length, Range: chunks})
		if version == 1 {
			r.FetchInfo[hash] = []FetchV1{{Range: chunks, URL: f.URL(xorb), URLRange: framed}}
		} else {
			r.Xorbs[hash] = []FetchV2{{URL: f.URL(xorb), Ranges: []RangeV2{{Chunks: chunks, Bytes: framed}}}}
		}
		chunk = next
	}
	return r
}

// Xorb is one xorb of a file.
type Xorb struct {
	start, length int64 // of its content, in the file
}

// XorbOf returns a xorb of a file of the given size, if the file has it.
func XorbOf(size, index int64) (Xorb, bool) {
	if index < 0 || index >= (size+xorbSize-1)/xorbSize {
		return Xorb{}, false
	}
	return Xorb{index * xorbSize, min(xorbSize, size-index*xorbSize)}, true
}

// Size is the length of the xorb with its headers.
func (x Xorb) Size() int64 { return x.length + (x.length+ChunkSize-1)/ChunkSize*HeaderSize }

// FileOffset returns the offset in the file of the first content byte at or after a position in the xorb.
func (x Xorb) FileOffset(pos int64) int64 {
	return x.start + pos/frameSize*ChunkSize + max(0, pos%frameSize-HeaderSize)
}

// At returns what the xorb holds from pos to the end of that chunk: the rest of
// its header, and then so many bytes of the file.
func (x Xorb) At(pos int64) (header []byte, content int64) {
	n, within := min(ChunkSize, x.length-pos/frameSize*ChunkSize), pos%frameSize
	if within >= HeaderSize {
		return nil, HeaderSize + n - within
	}
	// Version 0, the stored length, no compression, the unpacked length.
	a, b, c := byte(n), byte(n>>8), byte(n>>16)
	return []byte{0, a, b, c, 0, a, b, c}[within:], n
}
