package bucket

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"

	"hfcache/internal/stall"
)

// A backend keeps objects by their paths below v1/. An object appears whole or not at
// all. Each call ends with its context, and an absent object is fs.ErrNotExist. Every error
// but the store's refusal is retry.Transient.
type backend interface {
	// get makes one attempt to read a part of an object. size is that of the body, or -1.
	get(ctx context.Context, path string, part span) (body io.ReadCloser, size int64, err error)
	size(ctx context.Context, path string) (int64, error)
	// put stores an object. It runs each of its requests through try.
	put(ctx context.Context, path string, data *io.SectionReader, try tryFunc) error
	// remove succeeds for an absent object too.
	remove(ctx context.Context, path string) error
	close()
}

// A span is the bytes from start up to end. The zero span is a whole object.
type span struct{ start, end int64 }

// A step is one request of an upload. It notes its progress on the timer.
type step func(context.Context, *stall.Timer) error

// A tryFunc runs a step, with retries. patience is a multiple of a read's.
type tryFunc func(ctx context.Context, patience int, run step) error

// unusable marks a refusal which shows that the bucket is set up wrongly, and not merely read-only.
type unusable struct{ error }

func (u unusable) Unwrap() error { return u.error }

// errThrottled marks a store's request to slow down.
var errThrottled = errors.New("the store limits requests")

// IsFolder reports whether a bucket's URL names a folder.
func IsFolder(url string) bool { return strings.HasPrefix(url, "file:") }

// openBackend returns the backend for a URL, and its name for messages.
func openBackend(cfg Config, log *slog.Logger) (backend, string, error) {
	if IsFolder(cfg.URL) {
		path, err := parseFolderURL(cfg.URL)
		return newFolderClient(path, cfg.FolderCommand), path, err
	}
	store, err := newS3Store(cfg, log)
	if err != nil {
		return nil, "", err
	}
	return store, store.name, nil
}
