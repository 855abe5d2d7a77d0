package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"
)

// A range gets this multiple of a lookup's patience: the bucket has just answered
// for its blob, and to give up costs a download from the Hub.
const rangePatience = 2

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
	return b.readSealed(ctx, recordPath(name))
}

// Object is a blob that the bucket claims to hold.
type Object struct {
	bucket *Bucket
	key    string
	size   int64
	sums   blockSums
}

// Blob looks a blob up. One that is absent, half uploaded, of another size or
// distrusted gives fs.ErrNotExist.
func (b *Bucket) Blob(ctx context.Context, key string, size int64) (*Object, error) {
	if err := checkName(key); err != nil {
		return nil, err
	}
	if size < 0 || b.complaints(key) > 0 {
		return nil, fmt.Errorf("no usable copy of %s in the bucket: %w", key, fs.ErrNotExist)
	}
	payload, err := b.readSealed(ctx, sumsPath(key))
	if err != nil {
		return nil, err
	}
	sums, err := decodeSums(payload, key, size)
	if err != nil {
		return nil, fmt.Errorf("the bucket's %s does not have %d bytes: %w", key, size, fs.ErrNotExist)
	}
	return &Object{bucket: b, key: key, size: size, sums: sums}, nil
}

// readSealed is getSealed for a caller that somebody is waiting for.
func (b *Bucket) readSealed(ctx context.Context, path string) ([]byte, error) {
	if err := b.reads.check(); err != nil {
		return nil, err
	}
	payload, err := b.getSealed(ctx, path, b.patience)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		b.reads.succeeded()
	} else if ctx.Err() == nil {
		b.reads.failed(err)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s from bucket %s: %w", path, b.name, err)
	}
	return payload, nil
}

// getSealed returns a small object's payload. A damaged one counts as absent.
func (b *Bucket) getSealed(ctx context.Context, path string, patience time.Duration) ([]byte, error) {
	dog := watch(ctx, patience, &b.reading)
	defer dog.stop()
	body, info, _, err := b.client.GetObject(dog.ctx, b.name, b.root+path, minio.GetObjectOptions{})
	if isAbsent(err) {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, dog.explain(err)
	}
	defer body.Close()
	var object []byte
	if info.Size > 0 && info.Size <= int64(maxRecordSize+sealSize) {
		object = make([]byte, info.Size)
	}
	if err := dog.fill(body, object); err != nil {
		return nil, err
	}
	payload, err := unseal(path, object)
	if err != nil {
		b.log.Warn("ignoring a damaged object in the bucket", "object", b.root+path)
		return nil, fs.ErrNotExist
	}
	return payload, nil
}

// isAbsent tells a missing object from a missing bucket, which is a failure.
func isAbsent(err error) bool {
	return minio.ToErrorResponse(err).Code == minio.NoSuchKey
}

// Open returns n bytes from offset off; the caller closes the reader. It only
// ever yields bytes that passed their checksum, so after an error the caller
// can go on from another source at the offset it reached.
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
	var opts minio.GetObjectOptions
	if err := opts.SetRange(start, end-1); err != nil {
		return nil, o.wrap(err)
	}
	dog := watch(ctx, rangePatience*b.patience, &b.reading)
	body, info, _, err := b.client.GetObject(dog.ctx, b.name, b.root+blobPath(o.key), opts)
	dog.pause()
	switch {
	case isAbsent(err), minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable:
		err = errDamaged
	case err != nil:
		err = dog.explain(err)
	case info.Size >= 0 && info.Size != end-start:
		_ = body.Close()
		err = errDamaged
	}
	if err != nil {
		dog.stop()
		return nil, o.blame(ctx, err)
	}
	return &blockReader{
		ctx: ctx, object: o, body: body, dog: dog,
		buf: make([]byte, min(blockSize, end-start)), next: start, from: off, to: off + n,
	}, nil
}

// blame charges a failed read to the object, the bucket or the caller.
func (o *Object) blame(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, errDamaged), errors.Is(err, io.ErrUnexpectedEOF):
		// Stores that have lost a piece of an object end the reply there.
		o.bucket.Distrust(o.key)
	default:
		o.bucket.reads.failed(err)
	}
	return o.wrap(err)
}

func (o *Object) wrap(err error) error {
	return fmt.Errorf("read %s from bucket %s: %w", o.key, o.bucket.name, err)
}

// blockReader yields the bytes [from, to) of a body that starts at a block boundary.
type blockReader struct {
	ctx      context.Context // the caller's
	object   *Object
	body     io.ReadCloser
	dog      *watchdog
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
	block := r.buf[:min(blockSize, r.object.size-r.next)]
	if err := r.dog.fill(r.body, block); err != nil {
		return r.object.blame(r.ctx, err)
	}
	if !r.object.sums.matches(r.next/blockSize, block) {
		return r.object.blame(r.ctx, fmt.Errorf("%w at offset %d", errDamaged, r.next))
	}
	r.checked = block[max(r.from-r.next, 0):min(r.to-r.next, int64(len(block)))]
	r.next += blockSize
	return nil
}

func (r *blockReader) Close() error {
	defer r.dog.stop()
	return r.body.Close()
}
