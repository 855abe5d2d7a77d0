package fetch

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"hfcache/internal/capacity"
	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/stall"
	"hfcache/storage"
	"hfcache/storage/bucket"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
)

// Read serves a range that the store does not have.
func (c *Fetcher) Read(req *catalog.Request, f catalog.File, r storage.Request) (storage.Body, error) {
	if err := capacity.BeginWait(req.Ctx); err != nil {
		return nil, err
	}
	c.catalog.Restore(f)
	c.readAhead(f)
	if r.Len <= fill.ProbeSize && r.Off <= probeLength && c.restoreHead(req.Ctx, f) {
		if cached, err := c.store.ReadCached(r); cached.Body != nil || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return cached.Body, err
		}
	}
	return c.cfg.Filler.Read(req.Ctx, r, fill.Miss{Sources: c.sources(f), Deadline: req.Start.Add(catalog.RetryFor), Grace: catalog.RetryFor})
}

// sources lists where f's caller can get it. A new kind of source is added here.
func (c *Fetcher) sources(f catalog.File) fill.Sources {
	if !f.Key.Checkable() {
		c.unverifiable.Do(func() {
			c.log.Warn("upstream gives no digest for some files, so only their length is checked", "first", f.Name)
		})
	}
	c.fetches.Add(1)
	sources := fill.Sources{Name: f.Name, Caller: f.Caller.Token + " " + f.For.View + " " + f.String(), Stored: func() { c.upload(f.Blob) }}
	total, job := &c.hub.Total, cmp.Or(f.Caller.Meter, new(hub.Meter))
	sources.Measure = c.measureFill(f.Blob, total, job)
	meter := c.arrivalOf(f.Blob).meter
	for _, m := range c.mountsFor(f) {
		sources.Untrusted = append(sources.Untrusted, meter("mount", m.Source(OnMount(f)), &total.Mount, &job.Mount))
	}
	if c.cfg.Peers != nil {
		fleet := c.cfg.Peers.Source(f.Blob)
		sources.List = append(sources.List, meter("peer", fleet, &total.Peer, &job.Peer))
	}
	if c.cfg.Bucket != nil {
		shared := &bucketSource{bucket: c.cfg.Bucket, blob: f.Blob}
		sources.List = append(sources.List, meter("bucket", shared, &total.Bucket, &job.Bucket))
	}
	sources.List = append(sources.List, meter("upstream", upstreamSource{c, f}, &total.Upstream, &job.Upstream))
	return sources
}

// upstreamSource asks the upstreams, with one caller's token.
type upstreamSource struct {
	fetcher *Fetcher
	file    catalog.File
}

func (s upstreamSource) Open(ctx context.Context, off, n int64) (fill.Part, error) {
	f := s.file
	file := hub.File{Caller: f.Caller, Repo: f.Repo, Commit: f.Commit, Path: f.Path, Size: f.Size}
	if f.IsLFSObject {
		file.LFS = f.Path
	}
	body, err := s.fetcher.hub.Open(ctx, file, off, n)
	if err != nil {
		s.fetcher.catalog.Refused(f, err)
		return fill.Part{}, err
	}
	return fill.Part{ReadCloser: body, Off: body.Off, Len: body.Len}, nil
}

// Reject does nothing, since there is no better source to turn to.
func (upstreamSource) Reject() {}

// bucketSilence is how long the bucket may take to answer for a range.
const bucketSilence = 4 * time.Second

// bucketSource reads the copy that some cache has put into the bucket.
type bucketSource struct {
	bucket *bucket.Bucket
	blob   digest.Blob

	mu     sync.Mutex
	object *bucket.Object // once it has been found
}

func (s *bucketSource) find(ctx context.Context) (_ *bucket.Object, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.object == nil {
		s.object, err = s.bucket.Blob(ctx, string(s.blob.Key), s.blob.Size)
	}
	return s.object, err
}

func (s *bucketSource) Open(ctx context.Context, off, n int64) (fill.Part, error) {
	object, err := s.find(ctx)
	if err != nil {
		return fill.Part{}, err
	}
	ctx, timer := stall.Start(ctx, bucketSilence) // the fill ends it with the Part
	defer timer.Pause()
	timer.Among(&s.bucket.Reading)
	body, err := object.Open(ctx, off, n)
	return fill.Part{ReadCloser: body, Off: off, Len: n, Pulse: &s.bucket.Reading}, err
}

func (s *bucketSource) Reject() { s.bucket.Distrust(string(s.blob.Key)) }

// upload queues a cached blob for the bucket, if there is one. Of a fleet that
// fills together, only the member that went upstream does.
func (c *Fetcher) upload(b digest.Blob) {
	if c.cfg.Bucket != nil && (c.cfg.Peers == nil || !c.cfg.Peers.Supplied(b)) {
		c.cfg.Bucket.PutBlob(string(b.Key), func() (*os.File, error) { return c.store.OpenBlob(b) })
	}
}

// Fetches grows whenever content is asked for that may have to be fetched.
func (c *Fetcher) Fetches() int64 { return c.fetches.Load() }

// Flush waits for the uploads to the bucket, and reports those that have failed after since.
func (c *Fetcher) Flush(ctx context.Context, since time.Time) error {
	if c.cfg.Bucket == nil {
		return nil
	}
	return c.cfg.Bucket.Flush(ctx, since)
}

// Fetch caches all of a file that a client waits for, and sends none of it.
func (c *Fetcher) Fetch(ctx context.Context, f catalog.File) error {
	c.catalog.Restore(f)
	c.readAhead(f)
	_, _, err := c.cfg.Filler.Fetch(ctx, f.Blob, c.sources(f), func(int64) {})
	return err
}
