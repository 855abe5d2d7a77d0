package fill

import (
	"context"
	"sync"
	"time"

	"hfcache/storage/digest"
)

const (
	// keepAliveBytes last for half an hour.
	keepAliveBytes = 1024
	// lastResortAfter so much silence, a client is about to give up.
	lastResortAfter = 3 * trickleEvery
)

// keepAlive finds bytes to trickle to a client that waits for the hash of an untrusted
// source. It takes them from the last source in the list, which is upstream. Only if that
// gives none does it take them from the untrusted one. The blob's audit checks both.
type keepAlive struct {
	filler *Filler
	blob   digest.Blob
	from   Sources

	began               time.Time
	trusted, lastResort *smallRead
	reading             sync.WaitGroup
}

// smallRead is the start of one block, on its way from some sources.
type smallRead struct {
	off, end int64
	cancel   context.CancelFunc
	done     chan struct{}
	data     []byte // nil if the read has failed
}

// next returns the byte at off if it is time to send one, and else nothing. It does not
// wait, and never gives the last byte before end.
func (k *keepAlive) next(ctx context.Context, off, end int64, lastSent time.Time) ([]byte, error) {
	if k.began.IsZero() {
		k.began = time.Now()
	}
	silence := min(time.Since(k.began), time.Since(lastSent))
	if silence < trickleEvery || off+1 >= end {
		return nil, nil
	}
	prefix := k.poll(ctx, &k.trusted, k.from.List[len(k.from.List)-1:], off)
	if prefix == nil && (silence >= lastResortAfter || k.lastResort != nil) {
		prefix = k.poll(ctx, &k.lastResort, k.from.Untrusted, off)
	}
	if prefix == nil {
		return nil, nil
	}
	a := k.filler.auditOf(k.blob)
	a.mark()
	if err := a.note(off/blockSize*blockSize, prefix); err != nil {
		return nil, err
	}
	return prefix[len(prefix)-1:], a.expose()
}

// poll returns the block that holds off, up to and with that byte, once read has
// brought it. It starts the read if that does not cover off.
func (k *keepAlive) poll(ctx context.Context, read **smallRead, sources []Source, off int64) []byte {
	if len(sources) == 0 {
		return nil
	}
	if *read == nil || off >= (*read).end {
		(*read).stop()
		*read = k.start(ctx, sources, off)
	}
	r := *read
	select {
	case <-r.done:
		if r.data != nil {
			return r.data[:off+1-r.off]
		}
	default:
	}
	return nil
}

func (k *keepAlive) start(ctx context.Context, sources []Source, off int64) *smallRead {
	r := &smallRead{off: off / blockSize * blockSize, done: make(chan struct{})}
	r.end = min(off+keepAliveBytes, r.off+blockSize, k.blob.Size)
	ctx, r.cancel = context.WithCancel(ctx)
	k.reading.Go(func() {
		defer close(r.done)
		if data, err := k.filler.ReadRange(ctx, Sources{Name: k.from.Name, List: sources}, r.off, r.end-r.off); err == nil {
			r.data = data
		}
	})
	return r
}

func (r *smallRead) stop() {
	if r != nil {
		r.cancel()
	}
}

func (k *keepAlive) close() {
	k.trusted.stop()
	k.lastResort.stop()
	k.reading.Wait()
}
