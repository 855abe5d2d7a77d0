package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"sync"
	"time"

	"hfcache/internal/retry"
	"hfcache/internal/stall"
)

const (
	// progressSize is the least of a small object that counts as progress, so
	// that a bucket that trickles is given up like a silent one.
	progressSize = 32 << 10
	// maxCuts replies that end within the same block show that the object ends there:
	// a store that has lost a piece still states the full length.
	maxCuts = 3
)

// Record returns a record, or fs.ErrNotExist when it is absent or damaged.
// This process's own writes count from the moment they are queued.
func (b *Bucket) Record(ctx context.Context, name string) ([]byte, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	if data, ok := b.records.unwritten(name); ok {
		if data == nil {
			return nil, fmt.Errorf("record %s was deleted: %w", name, fs.ErrNotExist)
		}
		return append([]byte{}, data...), nil
	}
	return b.readSmall(ctx, recordPath(name))
}

// Object is a blob that the bucket claims to hold.
type Object struct {
	bucket *Bucket
	key    string
	size   int64
	sums   blockSums

	mu   sync.Mutex
	cuts map[int64]int // a block's offset → replies that ended within it
}

// Blob looks a blob up. One that is absent, half uploaded, of another size or
// distrusted gives fs.ErrNotExist. A passing fault is retry.Transient.
func (b *Bucket) Blob(ctx context.Context, key string, size int64) (*Object, error) {
	if err := checkName(key); err != nil {
		return nil, err
	}
	if size < 0 || b.complaints(key) > 0 {
		return nil, fmt.Errorf("no usable copy of %s in the bucket: %w", key, fs.ErrNotExist)
	}
	payload, err := b.readSmall(ctx, sumsPath(key))
	if err != nil {
		return nil, err
	}
	sums, err := decodeSums(payload, key, size)
	if err != nil {
		return nil, fmt.Errorf("the bucket's %s does not have %d bytes: %w", key, size, fs.ErrNotExist)
	}
	return &Object{bucket: b, key: key, size: size, sums: sums, cuts: map[int64]int{}}, nil
}

// readSmall is getSmall for a caller that somebody is waiting for.
func (b *Bucket) readSmall(ctx context.Context, path string) ([]byte, error) {
	if err := b.reads.check(); err != nil {
		return nil, err
	}
	began := time.Now()
	payload, err := b.getSmall(ctx, path, b.patience)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		b.reads.succeeded()
	} else {
		err = b.readFailed(ctx, began, err)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s from bucket %s: %w", path, b.name, err)
	}
	return payload, nil
}

// readFailed counts a failed read against the bucket, and returns the error to report.
// Timeouts are costly, so one trips the breaker if no other read has progressed
// either, whoever has ended the wait.
func (b *Bucket) readFailed(ctx context.Context, began time.Time, err error) error {
	timedOut := min(time.Since(began), b.Reading.Silence()) >= b.patience
	if cause := context.Cause(ctx); cause != nil {
		if timedOut {
			b.reads.failed(retry.After(0, cause))
		}
		return cause
	}
	if _, transient := retry.Transient(err); transient && !timedOut {
		b.reads.faulted(began, err)
	} else {
		b.reads.failed(err)
	}
	return err
}

// getSmall returns a small object's payload. A damaged one counts as absent.
func (b *Bucket) getSmall(ctx context.Context, path string, patience time.Duration) ([]byte, error) {
	ctx, timer := stall.Start(ctx, patience)
	defer timer.Stop()
	timer.Among(&b.Reading)
	body, size, err := b.store.get(ctx, path, span{})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, timer.Explain(err)
	}
	defer body.Close()
	var object []byte
	if size > 0 && size <= int64(maxRecordSize+checksumLineSize) {
		object = make([]byte, size)
	}
	for piece := range slices.Chunk(object, progressSize) {
		if _, err := io.ReadFull(body, piece); err != nil {
			return nil, retry.After(0, timer.Explain(err))
		}
		timer.Restart()
		b.Reading.Beat()
	}
	payload, err := checkedPayload(path, object)
	if err != nil {
		b.log.Warn("ignoring a damaged object in the bucket", "object", path)
		return nil, fs.ErrNotExist
	}
	return payload, nil
}

// Open makes one attempt to read n bytes from offset off, which lasts until ctx
// ends; the caller closes the reader. It only ever yields bytes that passed their
// checksum, so after an error the caller can go on at the offset it reached. After
// an error that is retry.Transient, the same Object may be opened again.
func (o *Object) Open(ctx context.Context, off, n int64) (io.ReadCloser, error) {
	b := o.bucket
	if off < 0 || n < 0 || n > o.size-off {
		return nil, fmt.Errorf("%d bytes at offset %d lie outside %s: %w", n, off, o.key, fs.ErrInvalid)
	}
	if n == 0 {
		return http.NoBody, nil
	}
	if b.complaints(o.key) > 0 {
		return nil, o.wrap(errDamaged)
	}
	if err := b.reads.check(); err != nil {
		return nil, err
	}

	// Only whole blocks can be checked.
	start := off / blockSize * blockSize
	end := min((off+n+blockSize-1)/blockSize*blockSize, o.size)
	began := time.Now()
	body, size, err := b.store.get(ctx, blobPath(o.key), span{start, end})
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, errDamaged):
		return nil, o.damaged(start)
	case err != nil:
		return nil, o.wrap(b.readFailed(ctx, began, err))
	case size >= 0 && size != end-start:
		_ = body.Close()
		return nil, o.damaged(start)
	}
	return &blockReader{
		ctx: ctx, object: o, body: body,
		buf: make([]byte, min(blockSize, end-start)), next: start, from: off, to: off + n,
	}, nil
}

// damaged distrusts the object.
func (o *Object) damaged(off int64) error {
	o.bucket.Distrust(o.key)
	return o.wrap(fmt.Errorf("%w at offset %d", errDamaged, off))
}

// cut counts a reply that ended within the block at off, and reports whether too many have.
func (o *Object) cut(off int64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cuts[off]++
	return o.cuts[off] >= maxCuts
}

func (o *Object) wrap(err error) error {
	return fmt.Errorf("read %s from bucket %s: %w", o.key, o.bucket.name, err)
}

// blockReader yields the bytes [from, to) of a body that starts at a block boundary.
type blockReader struct {
	ctx      context.Context // the caller's
	object   *Object
	body     io.ReadCloser
	from, to int64

	next    int64 // offset of the block that body yields next
	buf     []byte
	checked []byte // the part of buf that is still to be handed out
	err     error
}

func (r *blockReader) Read(p []byte) (int, error) {
	if len(r.checked) == 0 && r.err == nil {
		r.err = r.readBlock()
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.checked)
	r.checked = r.checked[n:]
	return n, nil
}

func (r *blockReader) readBlock() error {
	if r.next >= r.to {
		return io.EOF
	}
	o, began := r.object, time.Now()
	if r.ctx.Err() != nil { // the body may not have noticed yet
		return o.wrap(context.Cause(r.ctx))
	}
	block := r.buf[:min(blockSize, o.size-r.next)]
	_, err := io.ReadFull(r.body, block)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF) && r.ctx.Err() == nil && o.cut(r.next):
		return o.damaged(r.next)
	case err != nil:
		return o.wrap(o.bucket.readFailed(r.ctx, began, retry.After(0, err)))
	case !o.sums.matches(r.next/blockSize, block):
		return o.damaged(r.next)
	}
	o.bucket.Reading.Beat()
	o.bucket.reads.succeeded()
	r.checked = block[max(r.from-r.next, 0):min(r.to-r.next, int64(len(block)))]
	r.next += blockSize
	return nil
}

func (r *blockReader) Close() error { return r.body.Close() }
