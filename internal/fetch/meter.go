package fetch

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
)

// maxArrivals are remembered at a time.
const maxArrivals = 4096

// arrival is what the sources have given of one blob since its latest fill began.
type arrival struct {
	mu    sync.Mutex
	asked string           // the source that was asked last
	bytes map[string]int64 // by source
}

func (c *Fetcher) arrivalOf(b digest.Blob) *arrival {
	return c.arrivals.Ensure(b.Key, func() *arrival { return &arrival{bytes: map[string]int64{}} })
}

func (a *arrival) change(edit func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit()
}

// Progress returns the source that a blob is awaited from, and how much of it has
// arrived. The source is "" once the blob is cached.
func (c *Fetcher) Progress(b digest.Blob) (source string, bytes int64) {
	bytes, filling := c.cfg.Filler.Filling(b)
	if !filling && c.store.Has(b) {
		return "", b.Size
	}
	if bytes == b.Size {
		return api.SourceCache, bytes
	}
	a := c.arrivalOf(b)
	a.mu.Lock()
	defer a.mu.Unlock()
	if !filling {
		for _, n := range a.bytes {
			bytes += n
		}
		bytes %= max(b.Size, 1) // it passes through anew for each client
	}
	return cmp.Or(a.asked, api.SourceCache), bytes
}

// MainSource names the source that has given this process most of a blob, or "".
func (c *Fetcher) MainSource(b digest.Blob) (main string) {
	a := c.arrivalOf(b)
	a.mu.Lock()
	defer a.mu.Unlock()
	for source, n := range a.bytes {
		if n > a.bytes[main] {
			main = source
		}
	}
	return main
}

// metered counts what a source gives: for the process, for the caller's job, and for the blob.
type metered struct {
	fill.Source
	name    string // as in api.Sources.List
	flows   [2]*hub.Flow
	arrival *arrival
}

func (a *arrival) meter(name string, source fill.Source, total, job *hub.Flow) fill.Source {
	return metered{source, name, [2]*hub.Flow{total, job}, a}
}

func (s metered) Open(ctx context.Context, off, n int64) (fill.Part, error) {
	began := time.Now()
	s.arrival.change(func() { s.arrival.asked = s.name })
	part, err := s.Source.Open(ctx, off, n)
	if err != nil {
		return part, err
	}
	for _, flow := range s.flows {
		flow.Begin(began)
	}
	part.ReadCloser = &meteredBody{body: part.ReadCloser, source: s}
	return part, nil
}

type meteredBody struct {
	body   io.ReadCloser
	source metered
	ended  sync.Once
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	s := b.source
	for _, flow := range s.flows {
		flow.Bytes.Add(int64(n))
	}
	s.arrival.change(func() { s.arrival.bytes[s.name] += int64(n) })
	return n, err
}

func (b *meteredBody) Close() error {
	b.ended.Do(func() {
		for _, flow := range b.source.flows {
			flow.End()
		}
	})
	return b.body.Close()
}

// measureFill is a fill.Sources.Measure that counts for each of meters.
func (c *Fetcher) measureFill(b digest.Blob, meters ...*hub.Meter) func() func(fill.Times) {
	return func() func(fill.Times) {
		c.store.Disk.NoteFetch(b.Key)
		a := c.arrivalOf(b)
		a.change(func() { clear(a.bytes) })
		for _, m := range meters {
			m.Storing.Begin(time.Now())
		}
		return func(t fill.Times) {
			for _, m := range meters {
				m.Storing.End()
				m.Storing.Bytes.Add(t.Bytes)
				m.FileTime.Add(int64(t.Total))
				m.HashTime.Add(int64(t.Hash))
				m.DiskTime.Add(int64(t.Disk))
				if m.FillEnded != nil {
					m.FillEnded()
				}
			}
		}
	}
}
