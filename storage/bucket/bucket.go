// Package bucket is the tier that caches share: blobs and small records in an
// S3-compatible store or in a folder. It is the only user of the S3 client.
//
// Below the prefix, objects are laid out as
//
//	v1/blobs/KEY      a blob's bytes
//	v1/sums/KEY       its size and block checksums, written last: the commit mark
//	v1/records/NAME   a record
//
// Nothing is returned before its checksum has been checked, reads give up
// quickly, and writes happen in the background. A bucket that is down or
// damaged therefore costs its caller time and nothing else.
package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/stall"
)

const (
	defaultPatience = 2 * time.Second
	defaultPause    = 5 * time.Second

	// A blob is hashed before it is uploaded, so one is uploaded for each core, within these bounds.
	minBlobUploads, maxBlobUploads = 2, 16

	recordUploads = 8
	queueLimit    = 16384

	maxRecordSize = 64 << 20
)

// Config says which bucket to use. The endpoint, region and credentials come
// from the AWS variables.
type Config struct {
	URL string       // s3://name/prefix or file:///path
	Log *slog.Logger // nil discards
	// FolderCommand starts the process that works on a folder; see worker.New.
	FolderCommand []string

	// Tests shorten these; zero means the default.
	patience time.Duration // how long a read may go without progress
	pause    time.Duration // how long the bucket is skipped after a first failure
	partSize int64
}

// Bucket is safe for concurrent use, and any number of processes may share
// the objects behind it.
type Bucket struct {
	// Reading beats while any read progresses.
	Reading stall.Pulse

	store    backend
	name     string
	log      *slog.Logger
	patience time.Duration
	// retryStalls is false for a folder, where the stalled call is still waiting.
	retryStalls bool
	// retryDelay is the first wait before an upload is tried again.
	retryDelay time.Duration

	// These fail separately: read-only credentials still read, and a store that
	// limits the writes to one record still takes blobs.
	reads, blobWrites, recordWrites *breaker
	blobs, records                  *queue
	unusable                        atomic.Pointer[unusable]

	mu         sync.Mutex
	distrusted map[string]int // key → times reported since its last upload
}

// Open checks the configuration. It touches neither the network nor the folder.
func Open(cfg Config) (*Bucket, error) {
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	store, name, err := openBackend(cfg, log)
	if err != nil {
		return nil, err
	}
	log = log.With("bucket", name)
	pause := cmp.Or(cfg.pause, defaultPause)
	return &Bucket{
		store:        store,
		name:         name,
		retryStalls:  !IsFolder(cfg.URL),
		log:          log,
		patience:     cmp.Or(cfg.patience, defaultPatience),
		retryDelay:   cmp.Or(cfg.patience, defaultPatience) / 4,
		reads:        newBreaker(log, pause, "cannot read the bucket; going without it"),
		blobWrites:   newBreaker(log, pause, "cannot write blobs to the bucket; dropping uploads"),
		recordWrites: newBreaker(log, pause, "cannot write records to the bucket; dropping uploads"),
		blobs:        newQueue(min(max(runtime.GOMAXPROCS(0), minBlobUploads), maxBlobUploads), queueLimit),
		records:      newQueue(recordUploads, queueLimit),
		distrusted:   map[string]int{},
	}, nil
}

// Distrust reports that the bucket's copy of a blob is bad. Blob calls it
// absent until a PutBlob has overwritten it.
func (b *Bucket) Distrust(key string) {
	b.mu.Lock()
	b.distrusted[key]++
	first := b.distrusted[key] == 1
	b.mu.Unlock()
	if first {
		b.log.Warn("the bucket holds a bad copy of a blob; the next upload replaces it", "key", key)
	}
}

func (b *Bucket) complaints(key string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.distrusted[key]
}

// trust forgives a key after an upload, unless it drew a new complaint meanwhile.
func (b *Bucket) trust(key string, complaints int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.distrusted[key] == complaints {
		delete(b.distrusted, key)
	}
}

// Flush waits for the uploads queued so far. It reports those that failed or
// were dropped after since, and have not succeeded later.
func (b *Bucket) Flush(ctx context.Context, since time.Time) error {
	blobs, records := b.blobs.unfinished(), b.records.unfinished()
	var errs []error
	if err := b.blobs.wait(ctx, blobs, since); err != nil {
		errs = append(errs, fmt.Errorf("upload blobs to bucket %s: %w", b.name, err))
	}
	if err := b.records.wait(ctx, records, since); err != nil {
		errs = append(errs, fmt.Errorf("upload records to bucket %s: %w", b.name, err))
	}
	return errors.Join(errs...)
}

// Unusable returns why the bucket can take no upload as it is set up, if one has shown
// that. A bucket that is down, full or read-only is not unusable.
func (b *Bucket) Unusable() error {
	if cause := b.unusable.Load(); cause != nil {
		return fmt.Errorf("bucket %s: %w", b.name, cause)
	}
	return nil
}

// Close cancels uploads and waits for them to stop. Call Flush first to keep them.
func (b *Bucket) Close() {
	b.blobs.close()
	b.records.close()
	b.store.close()
}

// These give an object's path below the root.
func blobPath(key string) string    { return "blobs/" + key }
func sumsPath(key string) string    { return "sums/" + key }
func recordPath(name string) string { return "records/" + name }

func isBlobPath(path string) bool { return strings.HasPrefix(path, blobPath("")) }

// checkName refuses what a store that maps names to files could resolve to
// somewhere outside the prefix.
func checkName(name string) error {
	unsafe := func(r rune) bool { return r < ' ' || r == 0x7f || r == '\\' }
	if !fs.ValidPath(name) || name == "." || strings.ContainsFunc(name, unsafe) {
		return fmt.Errorf("%q is not a plain slash-separated name: %w", name, fs.ErrInvalid)
	}
	return nil
}
