package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"hfcache/internal/plain"
	"hfcache/internal/stall"
)

const (
	// rangeHedgeAfter is below the 10 s after which clients give up.
	rangeHedgeAfter = 4 * time.Second
	// rangeFallbackAfter is longer than a cache takes to send its headers.
	rangeFallbackAfter = 9 * time.Second
	// A location outlasts its host's failures until it has this age.
	locationDoubtAfter = time.Minute
)

// File names a file for download.
type File struct {
	Caller Caller
	Repo   Repo
	Commit string
	Path   string
	Size   int64
	// LFS, if set, is the id of an LFS object of the repo, in place of Commit and Path.
	LFS string
}

// Download is Len bytes of a file from Off. The caller closes it.
type Download struct {
	Off, Len int64

	client  *Client
	ctx     context.Context
	file    File
	answer  *answer
	read    atomic.Int64
	silence *time.Timer // runs while Read waits
}

// Open makes one attempt to read n bytes of f from off. If upstream does not
// serve ranges, the Download is the entire file instead. Failures are *Error.
func (c *Client) Open(ctx context.Context, f File, off, n int64) (*Download, error) {
	var span string
	if n < f.Size {
		span = fmt.Sprintf("bytes=%d-%d", off, off+n-1)
	}
	a, err := c.askRange(ctx, f, off, span)
	// A cache that has sent bad bytes refuses ranges for a while.
	if span != "" && StatusOf(err) == http.StatusConflict {
		a, err = c.askRange(ctx, f, off, "")
	}
	if err != nil {
		return nil, err
	}
	d := &Download{client: c, ctx: ctx, file: f, answer: a}
	if err := d.measure(off); err != nil {
		a.close()
		return nil, err
	}
	d.silence = time.AfterFunc(c.bounds.silent, func() { d.failed("has stopped sending") })
	d.silence.Stop()
	return d, nil
}

// askRange requests a span, or with "" all of a file, by its location if it has one.
func (c *Client) askRange(ctx context.Context, f File, off int64, span string) (*answer, error) {
	var refused *location
	for {
		at, err := c.locate(ctx, f, span != "", refused)
		if err != nil {
			return nil, err
		}
		a, err := c.askAt(ctx, f, off, span, at)
		several := len(c.upstreams) > 1
		switch {
		case err == nil || at.url == nil || ctx.Err() != nil || StatusOf(err) == http.StatusTooManyRequests:
			return a, err
		case IsOutage(err) && several && f.LFS == "":
			return c.askAt(ctx, f, off, span, &location{}) // another upstream may have other hosts
		case IsOutage(err) && (refused != nil || time.Since(at.found) < locationDoubtAfter):
			return nil, err
		case refused != nil:
			// That says nothing about the caller, whom upstream has just admitted.
			return nil, Errorf(http.StatusBadGateway, "upstream's file host answered %d", StatusOf(err))
		}
		refused = at // its signature has expired, or its host is gone
	}
}

func (c *Client) askAt(ctx context.Context, f File, off int64, span string, at *location) (*answer, error) {
	req := request{caller: f.Caller, method: http.MethodGet, target: f.target(), shortcut: at.url, download: &f, off: off, header: http.Header{}}
	req.freshShortcut = at.url != nil && time.Since(at.found) < locationDoubtAfter
	for name, value := range at.header {
		req.header.Set(name, value)
	}
	if span != "" {
		req.header.Set("Range", span)
	}
	if len(c.upstreams) == 1 || at.url == nil {
		a, err := c.exchange(ctx, req, c.rangePatience())
		if err == nil && at.url == nil {
			c.remember(f, a)
		}
		return a, err
	}
	// Every attempt would go to the same host, so its silence must end them.
	ctx, timer := stall.Start(ctx, rangeFallbackAfter)
	a, err := c.exchange(ctx, req, rangeHedgeAfter)
	timer.Pause()
	if err != nil {
		defer timer.Stop()
		err = timer.Explain(err)
		if errors.Is(err, stall.ErrStalled) {
			err = Errorf(http.StatusGatewayTimeout, "upstream's file host has made %v", err)
		}
		return nil, err
	}
	a.cancel = timer.Stop
	return a, nil
}

func (c *Client) rangePatience() time.Duration {
	if len(c.upstreams) > 1 {
		return rangeFallbackAfter
	}
	return rangeHedgeAfter
}

// measure reads from the answer which bytes it has. They must include the one at off.
func (d *Download) measure(off int64) error {
	a, f := d.answer, d.file
	if encoding := a.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return protocolError("upstream compressed %s with %q although it was asked not to", f.Path, encoding)
	}
	first, last, size := int64(0), f.Size-1, a.ContentLength
	if a.StatusCode == http.StatusPartialContent {
		var ok bool
		first, last, size, ok = parseContentRange(a.Header.Get("Content-Range"))
		if !ok || first > off || last < off {
			return Errorf(http.StatusBadGateway, "upstream answered a range from byte %d with %q", off, a.Header.Get("Content-Range"))
		}
	}
	if size >= 0 && size != f.Size {
		return protocolError("upstream sent %s as %d bytes after stating %d", f.Path, size, f.Size)
	}
	d.Off, d.Len = first, min(last+1, f.Size)-first
	return nil
}

func (d *Download) Read(p []byte) (int, error) {
	body := d.answer.Body
	d.silence.Reset(d.client.bounds.silent)
	n, err := body.Read(p)
	d.silence.Stop()
	if n > 0 {
		d.client.downloadWorks(d.answer.Request.URL.Host)
	}
	// A body that has stated no length must end with the file.
	read := d.read.Add(int64(n))
	if err == nil && d.Off+read == d.file.Size && d.answer.ContentLength < 0 {
		if more, _ := body.Read(make([]byte, 1)); more > 0 {
			return 0, protocolError("upstream sent more than the %d bytes that it stated for %s", d.file.Size, d.file.Path)
		}
	}
	if err == nil || errors.Is(err, io.EOF) && read == d.Len {
		return n, err
	}
	if errors.Is(context.Cause(d.ctx), stall.ErrStalled) {
		d.client.transport.CloseIdleConnections() // the fault that stalled this connection may have hit the idle ones too
	}
	if d.answer.Request.Context().Err() == nil {
		d.failed("has broken one off")
	}
	return n, Errorf(http.StatusBadGateway, "upstream broke off the download: %s", plain.Error(err.Error()))
}

func (d *Download) failed(what string) {
	d.client.downloadFailed(d.answer.up, d.answer.Request.URL, d.file.Size, d.Off+d.read.Load(), what, false)
}

// Close ends the download.
func (d *Download) Close() error {
	d.answer.close()
	return nil
}
