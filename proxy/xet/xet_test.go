package xet

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"pgregory.net/rapid"
)

// TestMain seeds the property tests, unless -rapid.seed is given.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

// A client that follows a reconstruction chunk by chunk must get exactly the window.
func TestAReconstructionCoversItsWindow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(1, 60e9).Draw(t, "size")
		off := size - rapid.Int64Range(1, size).Draw(t, "before the end")
		n := rapid.Int64Range(1, min(size-off, 100<<20)).Draw(t, "n")
		r := File{Size: size, Identity: "x", URL: func(xorb int64) string { return fmt.Sprint(xorb) }}.Reconstruct(1, off, n)
		at := off - r.OffsetIntoFirstRange
		for _, term := range r.Terms {
			fetch := r.FetchInfo[term.Hash][0]
			var index int64
			_, _ = fmt.Sscan(fetch.URL, &index)
			xorb, ok := XorbOf(size, index)
			pos, start := fetch.URLRange.Start, at
			for range term.Range.End - term.Range.Start {
				header, content := xorb.At(pos)
				if stated := int64(header[1]) | int64(header[2])<<8 | int64(header[3])<<16; stated != content || xorb.FileOffset(pos) != at {
					t.Fatalf("the chunk at %d states %d bytes, has %d, and maps to %d", at, stated, content, xorb.FileOffset(pos))
				}
				pos, at = pos+HeaderSize+content, at+content
			}
			if !ok || pos != fetch.URLRange.End+1 || pos > xorb.Size() || at-start != term.UnpackedLength || xorb.FileOffset(pos) != at {
				t.Fatalf("the term %+v does not match %+v", term, fetch)
			}
		}
		if at < off+n || at > size || at-(off+n) >= ChunkSize {
			t.Fatalf("the terms end at %d", at)
		}
	})
}
