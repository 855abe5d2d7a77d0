package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"hfcache/internal/retry"
	"hfcache/internal/stall"
)

const (
	uploadTries = 3
	// Some stores take one write a second to a key, and a fleet writes the same keys together.
	throttledTries = 10

	// No client waits for an upload, so it gets a multiple of a read's patience.
	smallPatience = 3
	bulkPatience  = 30
)

// PutBlob queues the upload of a verified blob, unless the bucket turns out to
// have a good copy. It never blocks. open is called when the blob's turn
// comes, and the file it returns is closed afterwards.
func (b *Bucket) PutBlob(key string, open func() (*os.File, error)) {
	b.blobs.add(key, nil, func(ctx context.Context) error {
		if err := checkName(key); err != nil {
			return err
		}
		file, err := open()
		if err != nil {
			return fmt.Errorf("open the local copy: %w", err)
		}
		defer file.Close()
		return b.uploadBlob(ctx, key, file)
	})
}

// PutRecord queues the write of a record, or its deletion when data is nil.
// It never blocks, and the latest write of a name wins.
func (b *Bucket) PutRecord(name string, data []byte) {
	data = bytes.Clone(data)
	b.records.add(name, data, func(ctx context.Context) error {
		if err := checkName(name); err != nil {
			return err
		}
		if len(data) > maxRecordSize {
			return fmt.Errorf("a record holds at most %d bytes, not %d", maxRecordSize, len(data))
		}
		if data != nil {
			return b.putSmall(ctx, b.recordWrites, recordPath(name), data)
		}
		return b.attempt(ctx, b.recordWrites, smallPatience, func(ctx context.Context, _ *stall.Timer) error {
			return b.store.remove(ctx, recordPath(name))
		})
	})
}

func (b *Bucket) uploadBlob(ctx context.Context, key string, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	size := info.Size()
	complaints := b.complaints(key)
	if complaints == 0 {
		if ok, err := b.hasBlob(ctx, key, size); ok || err != nil {
			return err
		}
	}
	sums, err := sumBlob(ctx, key, io.NewSectionReader(file, 0, size), size)
	if err != nil {
		if ctx.Err() == nil {
			b.log.Warn("not uploading a blob", "key", key, "error", err)
		}
		return err
	}
	if err := b.put(ctx, b.blobWrites, blobPath(key), io.NewSectionReader(file, 0, size)); err != nil {
		return err
	}
	if err := b.putSmall(ctx, b.blobWrites, sumsPath(key), sums.encode(key, size)); err != nil {
		return err
	}
	b.trust(key, complaints)
	b.log.Debug("uploaded a blob", "key", key, "size", size)
	return nil
}

// hasBlob looks for both of a blob's objects: a lifecycle rule removes them one by one.
func (b *Bucket) hasBlob(ctx context.Context, key string, size int64) (ok bool, err error) {
	err = b.attempt(ctx, b.blobWrites, smallPatience, func(ctx context.Context, _ *stall.Timer) error {
		payload, err := b.getSmall(ctx, sumsPath(key), smallPatience*b.patience)
		if err == nil {
			_, err = decodeSums(payload, key, size)
		}
		if err == nil {
			var stored int64
			stored, err = b.store.size(ctx, blobPath(key))
			ok = err == nil && stored == size
		}
		if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errDamaged) {
			return nil
		}
		if _, transient := retry.Transient(err); !transient {
			return unusable{err} // it cannot even be read
		}
		return err
	})
	return ok, err
}

func (b *Bucket) putSmall(ctx context.Context, writes *breaker, path string, payload []byte) error {
	object := withChecksum(path, payload)
	return b.put(ctx, writes, path, io.NewSectionReader(bytes.NewReader(object), 0, int64(len(object))))
}

func (b *Bucket) put(ctx context.Context, writes *breaker, path string, data *io.SectionReader) error {
	return b.store.put(ctx, path, data, func(ctx context.Context, patience int, run step) error {
		return b.attempt(ctx, writes, patience, run)
	})
}

// attempt makes one step of an upload, with retries. Once a step has failed
// for good, later ones fail at once for a while: a long queue must not wait
// out a dead bucket entry by entry. A limit may be on one key only, so it takes
// several throttled steps in a row to stop the others.
func (b *Bucket) attempt(ctx context.Context, writes *breaker, patience int, run step) error {
	if err := writes.check(); err != nil {
		return err
	}
	began, tries := time.Now(), 0
	allow := func(err error, _ time.Duration) bool {
		if errors.Is(err, stall.ErrStalled) && !b.retryStalls {
			return false
		}
		return tries < uploadTries || errors.Is(err, errThrottled) && tries < throttledTries
	}
	err := retry.Run(ctx, retry.Policy{First: b.retryDelay, Longest: 4 * b.retryDelay, Allow: allow}, func() error {
		ctx, timer := stall.Start(ctx, time.Duration(patience)*b.patience)
		defer timer.Stop()
		tries++
		return timer.Explain(run(ctx, timer))
	})
	if cause, ok := errors.AsType[unusable](err); ok {
		b.unusable.Store(&cause)
	}
	switch {
	case err == nil:
		writes.succeeded()
	case ctx.Err() != nil:
	case errors.Is(err, errThrottled):
		writes.faulted(began, err)
	default:
		writes.failed(err)
	}
	return err
}
