package fetch

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
	"hfcache/storage/s3"
)

// Read serves a range that the store does not have, from the bucket or upstream.
func (c *Fetcher) Read(req *catalog.Request, f catalog.File, r storage.Request) (storage.Body, error) {
	c.catalog.Restore(f)
	c.readAhead(f)
	deadline := req.Start.Add(catalog.RetryFor)
	source := c.source(f)
	if r.Len <= fill.ProbeSize && r.Off < probeLength {
		source = c.withSharedHead(f, source)
	}
	// The fill may be another caller's, held up by a limit that is not this one's.
	var troubled atomic.Bool
	open := source.Open
	source.Open = func(ctx context.Context, off, n int64, trouble func(error)) (io.ReadCloser, bool, error) {
		return open(ctx, off, n, func(err error) {
			troubled.Store(true)
			trouble(err)
		})
	}
	return c.cfg.Filler.Read(req.Ctx, r, fill.Miss{
		Source:   source,
		Patience: time.Until(deadline),
		GiveUp: func(trouble error) bool {
			if !troubled.Load() && time.Since(req.Start) < time.Second {
				return false
			}
			// Headers at the deadline buy as long again, which is worth it only
			// if upstream has said that it will be back by then.
			if wait, _ := hub.RetryWait(trouble); wait > 0 {
				return time.Now().Add(wait).After(deadline.Add(catalog.RetryFor))
			}
			return time.Until(deadline) < time.Second/4
		},
	})
}

// source fetches a file from the bucket where it can, and else from upstream.
func (c *Fetcher) source(f catalog.File) fill.Source {
	if !f.Key.Checkable() {
		c.unverifiable.Do(func() {
			c.log.Warn("upstream gives no digest for some files, so only their length is checked", "first", f.Name)
		})
	}
	file := hub.File{Caller: f.Caller, Repo: f.Repo, Commit: f.Commit, Path: f.Path, Size: f.Size}
	if f.IsLFSObject {
		file.LFS = f.Path
	}
	c.fetches.Add(1)
	c.takers.Put(f.Blob, file, 1)
	file.Relief = func() (hub.File, bool) { return c.takers.Get(f.Blob) }
	upstream := func(ctx context.Context, off, n int64, trouble func(error)) (io.ReadCloser, bool, error) {
		body, whole, err := c.hub.Open(ctx, file, off, n, trouble)
		c.catalog.Refused(f, err)
		return body, whole, err
	}
	bucket := c.cfg.Bucket
	if bucket == nil {
		return fill.Source{Name: f.Name, Open: upstream}
	}
	object := sync.OnceValues(func() (*s3.Object, error) { return bucket.Blob(c.ctx, string(f.Key), f.Size) })
	return fill.Source{
		Name: f.Name,
		Open: func(ctx context.Context, off, n int64, trouble func(error)) (io.ReadCloser, bool, error) {
			o, err := object()
			var body io.ReadCloser
			if err == nil {
				body, err = o.Open(ctx, off, n)
			}
			if err != nil {
				return upstream(ctx, off, n, trouble)
			}
			return &fallbackBody{ReadCloser: body, off: off, rest: func(at int64) (io.ReadCloser, bool, error) {
				return upstream(ctx, at, off+n-at, trouble)
			}}, false, nil
		},
		Done: func(err error) {
			if errors.Is(err, digest.ErrCorrupt) {
				bucket.Distrust(string(f.Key))
			} else if err == nil {
				c.upload(f.Blob)
			}
		},
	}
}

// fallbackBody reads from the bucket, and from upstream once the bucket fails.
type fallbackBody struct {
	io.ReadCloser
	off  int64
	rest func(off int64) (body io.ReadCloser, whole bool, err error) // nil once used
}

func (b *fallbackBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.off += int64(n)
	if err == nil || err == io.EOF || b.rest == nil { //nolint:errorlint // a wrapped EOF is a short object
		return n, err
	}
	body, whole, err := b.rest(b.off)
	if b.rest = nil; err != nil {
		return n, err
	}
	_ = b.Close()
	if b.ReadCloser = body; whole {
		_, err = io.CopyN(io.Discard, body, b.off)
	}
	return n, err
}

// upload queues a cached blob for the bucket, if there is one.
func (c *Fetcher) upload(b digest.Blob) {
	if c.cfg.Bucket != nil {
		c.cfg.Bucket.PutBlob(string(b.Key), func() (*os.File, error) { return c.store.OpenBlob(b) })
	}
}

// Fetches grows whenever content is asked for that may have to be fetched.
func (c *Fetcher) Fetches() int64 { return c.fetches.Load() }

// Flush waits for the uploads to the bucket.
func (c *Fetcher) Flush(ctx context.Context) error {
	if c.cfg.Bucket == nil {
		return nil
	}
	return c.cfg.Bucket.Flush(ctx)
}
