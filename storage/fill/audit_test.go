package fill

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"hfcache/storage"
	"hfcache/storage/digest"
)

// A client covers a blob with ranges in any order, and one answer of the source has
// a wrong byte. The client must fail or be right, and must not fail without cause.
func TestNoClientCompletesAWrongBlobThatIsNotStored(t *testing.T) {
	s, c := open(t, storage.Config{MaxSize: storage.Amount{Bytes: mib}}), newContent(1, 3*mib+77)
	rapid.Check(t, func(t *rapid.T) {
		s.audits.Clear()
		cuts := append(rapid.SliceOfN(rapid.Int64Range(1, c.Size-1), 0, 3).Draw(t, "cuts"), 0, c.Size)
		cuts = append(cuts, c.Size-rapid.Int64Range(0, 2000).Draw(t, "tail"))
		slices.Sort(cuts)
		cuts = slices.Compact(cuts)
		badAt, badAnswer := rapid.Int64Range(0, c.Size-1).Draw(t, "bad byte"), rapid.Int64Range(1, 3).Draw(t, "bad answer")
		var answers atomic.Int64
		src := sourcesOf("", opener(func(_ context.Context, off, n int64) (Part, error) {
			data := c.bytes[off : off+n]
			if off <= badAt && badAt < off+n && answers.Add(1) == badAnswer {
				data = slices.Clone(data)
				data[badAt-off] ^= 1
			}
			return Part{ReadCloser: io.NopCloser(bytes.NewReader(data)), Off: off, Len: n}, nil
		}))
		got := make([]byte, c.Size)
		for _, start := range rapid.Permutation(cuts[:len(cuts)-1]).Draw(t, "order") {
			req := storage.Request{Blob: c.Blob, Off: start, Len: cuts[slices.Index(cuts, start)+1] - start}
			// Past Read, whose taints would outlast this round.
			body, err := s.read(context.Background(), req, missOf(src))
			var part []byte
			if err == nil {
				part, err = drain(body)
			}
			if copy(got[start:], part); errors.Is(err, digest.ErrCorrupt) && answers.Load() >= badAnswer || errors.Is(err, storage.ErrTainted) {
				return
			}
			must(t, err)
		}
		if !bytes.Equal(got, c.bytes) {
			t.Fatal(errWrongBytes)
		}
	})
}

func TestWhatAStuckFillHasSentIsCheckedWithTheRest(t *testing.T) {
	const sent = mib + 12345
	for _, badAt := range []int{-1, 5, sent - 5} {
		s, c := open(t, storage.Config{}), newContent(1, 3*mib)
		first := slices.Clone(c.bytes[:sent])
		if badAt >= 0 {
			first[badAt] ^= 1
		}
		var opened atomic.Bool
		reader, writer := io.Pipe()
		src := sourcesOf("", opener(func(ctx context.Context, off, n int64) (Part, error) {
			if opened.Swap(true) {
				return c.Open(ctx, off, n)
			}
			// At this pace each read is written at once.
			thenStuck := io.MultiReader(paced{bytes.NewReader(first), ctx, 50_000, flushAfter}, reader)
			return Part{ReadCloser: io.NopCloser(thenStuck), Off: off, Len: n}, nil
		}))
		body, err := s.Read(t.Context(), storage.Request{Blob: c.Blob, Len: sent}, missOf(src))
		must(t, err)
		_, err = drain(body)
		must(t, err)

		s.auditOf(c.Blob).foundNoRoom() // the rest passes through, as when the disk has stalled
		err = c.read(t.Context(), s, src, sent, c.Size-sent)
		if badAt < 0 && err != nil || badAt >= 0 && !isBadContent(err) {
			t.Errorf("with a bad byte at %d, the rest ends with %v", badAt, err)
		}
		_ = writer.CloseWithError(fs.ErrNotExist)
	}
}

// flipped is c with a wrong byte at the start of each Part, which comes once release is closed.
func flipped(c *content, release <-chan struct{}) opener {
	return func(_ context.Context, off, n int64) (Part, error) {
		<-release
		data := slices.Clone(c.bytes[off : off+n])
		data[0] ^= 1
		return Part{ReadCloser: io.NopCloser(bytes.NewReader(data)), Off: off, Len: n}, nil
	}
}

func TestAProbeThatOutlastsItsBlobsFillIsChecked(t *testing.T) {
	for _, bad := range []bool{false, true} {
		s, c, release := open(t, storage.Config{}), newContent(1, 2*mib), make(chan struct{})
		src := gated(c, 0, release)
		if bad {
			src = sourcesOf("", flipped(c, release))
		}
		must(t, c.read(t.Context(), s, c.source(), blockSize, 10))
		probe := c.begin(t, s, src, 0, 1000)
		must(t, c.read(t.Context(), s, c.source(), 1000, c.Size-1000))
		close(release)
		if _, err := drain(probe); bad && !isBadContent(err) || !bad && err != nil {
			t.Errorf("with a bad byte: %v; the probe ends with %v", bad, err)
		}
	}
}

// The client reads the tail, then most of the blob, and last a small gap between them.
func TestASmallRangeThatClosesTheLastGapWaitsForTheHash(t *testing.T) {
	const gap, tail = 2 * mib, 2*mib + 3*blockSize
	for name, cfg := range map[string]storage.Config{"stored": {}, "passed through": {MaxSize: storage.Amount{Bytes: mib}}} {
		s, c, release := open(t, cfg), newContent(1, tail+1000), make(chan struct{})
		get := func(src Source, off, end int64) error {
			body, err := s.Read(t.Context(), storage.Request{Blob: c.Blob, Off: off, Len: end - off}, Miss{Sources: sourcesOf("", src)})
			if off == gap {
				close(release)
			}
			if err == nil {
				_, err = drain(body)
			}
			return err
		}
		must(t, get(c, tail, c.Size))
		must(t, get(opener(func(_ context.Context, off, n int64) (Part, error) {
			data := slices.Clone(c.bytes[off : off+n])
			data[0] ^= 1
			return Part{ReadCloser: io.NopCloser(io.MultiReader(bytes.NewReader(data[:gap]), gate(release), bytes.NewReader(data[gap:]))), Off: off, Len: n}, nil
		}), 0, gap))
		if err := get(c, gap, tail); !isBadContent(err) {
			t.Errorf("%s: the last range ends with %v", name, err)
		}
	}
}

// gate is an empty reader that waits until it is closed.
type gate <-chan struct{}

func (g gate) Read([]byte) (int, error) {
	<-g
	return 0, io.EOF
}
