package fill

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync"
	"testing"
	"time"

	"hfcache/storage"
)

// mounted is an untrusted source.
type mounted struct{ *content }

func (m mounted) Open(ctx context.Context, off, n int64) (Part, error) {
	if m.rejected.Load() > 0 {
		return Part{}, fs.ErrNotExist
	}
	return m.content.Open(ctx, off, n)
}

// copyOf is a mount's copy of c, with the bytes at some offsets changed.
func copyOf(c *content, wrong ...int64) mounted {
	other := mounted{&content{Blob: c.Blob, bytes: slices.Clone(c.bytes)}}
	for _, off := range wrong {
		other.bytes[off]++
	}
	return other
}

func behind(list Source, untrusted ...Source) Sources {
	from := sourcesOf("", list)
	from.Untrusted = untrusted
	return from
}

// storedAndNot runs a test on a cache that has room for a blob of 12 MiB, and on one that has not.
func storedAndNot(t *testing.T, test func(t *testing.T, s *Filler)) {
	t.Parallel()
	for name, limit := range map[string]int64{"stored": 0, "passed through": 4 * mib} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t, storage.Config{MaxSize: storage.Amount{Bytes: limit}}))
		})
	}
}

func wantUntainted(t *testing.T, s *Filler, c *content) {
	t.Helper()
	if !s.store.TaintedAt(c.Key).IsZero() {
		t.Error("the blob is tainted")
	}
}

func TestTheFirstUntrustedSourceWithTheRightBytesIsTheOnlyOneNeeded(t *testing.T) {
	storedAndNot(t, func(t *testing.T, s *Filler) {
		c := newContent(1, 12*mib+5)
		bad, good := copyOf(c, 7*mib), copyOf(c)
		must(t, c.read(t.Context(), s, behind(c, failing(fs.ErrNotExist), bad, good), 0, c.Size))
		// On a slow machine the reader is kept alive from upstream.
		if c.fetched.Load() > keepAliveBytes || bad.rejected.Load() != 1 || good.rejected.Load() != 0 {
			t.Errorf("%d bytes from upstream; the bad copy rejected %d times, the good one %d", c.fetched.Load(), bad.rejected.Load(), good.rejected.Load())
		}
	})
}

func TestBadUntrustedBytesReachNoReader(t *testing.T) {
	storedAndNot(t, func(t *testing.T, s *Filler) {
		for i, wrong := range []int64{0, 5 * mib, 12*mib - 1} {
			c := newContent(byte(i), 12*mib)
			from := behind(c, copyOf(c, wrong))
			var readers sync.WaitGroup
			for _, r := range []span{{0, c.Size}, {0, 6 * mib}, {6 * mib, 6 * mib}, {0, 100}} {
				readers.Go(func() {
					if err := c.read(t.Context(), s, from, r.off, r.len); err != nil {
						t.Errorf("byte %d is wrong, and reading %v gives %v", wrong, r, err)
					}
				})
			}
			readers.Wait()
			wantUntainted(t, s, c)
		}
	})
}

func TestAnUntrustedSourceThatBreaksOffIsReplaced(t *testing.T) {
	storedAndNot(t, func(t *testing.T, s *Filler) {
		c := newContent(1, 12*mib)
		bad := copyOf(c, 0)
		breaking := opener(func(ctx context.Context, off, n int64) (Part, error) {
			if off > 0 {
				return Part{}, errors.New("stale file handle")
			}
			return bad.Open(ctx, off, n)
		})
		must(t, c.read(t.Context(), s, behind(c, breaking), 0, c.Size))
	})
}

func TestAFileThatChangesAfterItsHashIsNotPassedOn(t *testing.T) {
	s, c := open(t, storage.Config{MaxSize: storage.Amount{Bytes: 4 * mib}}), newContent(1, 12*mib)
	good, bad := copyOf(c), copyOf(c, 5*mib)
	changing := rejectable{func(ctx context.Context, off, n int64) (Part, error) {
		if good.fetched.Load() < c.Size {
			return good.Open(ctx, off, n)
		}
		return bad.Open(ctx, off, n)
	}, bad}
	must(t, c.read(t.Context(), s, behind(c, changing), 0, c.Size))
	if bad.rejected.Load() == 0 {
		t.Error("the change went unnoticed")
	}
	wantUntainted(t, s, c)
}

type rejectable struct {
	opener
	by Source
}

func (r rejectable) Reject() { r.by.Reject() }

// slowCopy answers small reads at once, and others when release is closed.
func slowCopy(c Source, release <-chan struct{}) Source {
	return rejectable{func(ctx context.Context, off, n int64) (Part, error) {
		if n > blockSize {
			select {
			case <-release:
			case <-ctx.Done():
				return Part{}, context.Cause(ctx)
			}
		}
		return c.Open(ctx, off, n)
	}, c}
}

// readAfterTrickle takes one byte while the copy is held up, and then the rest.
func readAfterTrickle(t *testing.T, s *Filler, c *content, from Sources, release chan struct{}) error {
	body, err := s.Read(t.Context(), storage.Request{Blob: c.Blob, Len: c.Size}, Miss{Sources: from, Deadline: time.Now().Add(time.Second)})
	must(t, err)
	first, err := body.Next(mib)
	if err != nil || len(first.Bytes) != 1 {
		t.Fatalf("while the copy is held up, the reader gets %+v and %v", first, err)
	}
	got := slices.Clone(first.Bytes)
	close(release)
	rest, err := drain(body)
	if err == nil && !bytes.Equal(append(got, rest...), c.bytes) {
		return errWrongBytes
	}
	return err
}

func TestAReaderOfASlowBadCopyIsKeptAliveFromUpstream(t *testing.T) {
	storedAndNot(t, func(t *testing.T, s *Filler) {
		c, release := newContent(1, 12*mib), make(chan struct{})
		must(t, readAfterTrickle(t, s, c, behind(c, slowCopy(copyOf(c, 0), release)), release))
		wantUntainted(t, s, c)
	})
}

func TestAReaderOfASlowCopyIsKeptAliveInAnOutage(t *testing.T) {
	storedAndNot(t, func(t *testing.T, s *Filler) {
		c, release := newContent(1, 12*mib), make(chan struct{})
		must(t, readAfterTrickle(t, s, c, behind(failing(io.ErrUnexpectedEOF), slowCopy(c, release)), release))
	})
}

func TestABadByteThatKeptAReaderAliveFailsItsDownload(t *testing.T) {
	storedAndNot(t, func(t *testing.T, s *Filler) {
		c, release := newContent(1, 12*mib), make(chan struct{})
		if err := readAfterTrickle(t, s, c, behind(copyOf(c, 0), slowCopy(c, release)), release); !isBadContent(err) {
			t.Errorf("got %v, want the download to be cut off", err)
		}
	})
}

func TestAReaderInAnotherProcessSeesNoBadUntrustedByte(t *testing.T) {
	t.Parallel()
	folder, c, release := t.TempDir(), newContent(1, 12*mib), make(chan struct{})
	leading, following := open(t, storage.Config{Dir: folder}), open(t, storage.Config{Dir: folder})
	bad, asked := slowCopy(copyOf(c, 0), release), make(chan struct{}, 8)
	leading.Start(c.Blob, behind(c, opener(func(ctx context.Context, off, n int64) (Part, error) {
		asked <- struct{}{}
		return bad.Open(ctx, off, n)
	})))
	<-asked
	must(t, readAfterTrickle(t, following, c, c.source(), release))
	wantUntainted(t, following, c)
}
