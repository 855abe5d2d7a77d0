package hub

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// stallTimeout is below the 10 s after which clients give up. It doubles
	// while reopening brings no byte, for mirrors that are slow to start.
	stallTimeout    = 4 * time.Second
	maxStallTimeout = 5 * time.Minute
	// rangeFallbackAfter is longer than a cache takes to send its headers.
	rangeFallbackAfter = 9 * time.Second
	// giveUpAfter bounds the back-off between failures that bring no byte.
	// Waits that upstream asks for have their own bound, maxWindow.
	giveUpAfter = time.Minute
	maxStalls   = 8
	reliefEvery = 200 * time.Millisecond
	// locationTTL is far below the life of the Hub's signed URLs. One that ends
	// sooner is resolved again.
	locationTTL = 10 * time.Minute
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
	// Relief, if set, returns the same content as someone else has asked for it.
	// A download that is rate-limited goes on as theirs.
	Relief func() (File, bool)
}

type locationKey struct{ token, target string }

// location is where a file's resolve URL led, so that ranges cost no quota.
type location struct {
	url    *url.URL
	header map[string]string // to send along
	until  time.Time
}

func (f File) locationKey() locationKey {
	if f.LFS != "" {
		return locationKey{f.Caller.Token, f.LFS}
	}
	return locationKey{f.Caller.Token, f.Repo.FilePath(f.Commit, f.Path)}
}

// remember notes where an answer came from or points to, if that URL is bound
// to the file's content, as the Hub's signed and resolve-cache URLs are.
func (c *Client) remember(f File, a *answer) {
	target := a.Request.URL
	if next, err := a.Location(); err == nil {
		target = next
	}
	if a.hub.Get(HeaderLinkedETag) != "" && target.RawQuery != "" {
		c.locations.Put(f.locationKey(), location{url: target, until: time.Now().Add(locationTTL)}, 1)
	}
}

// Open reads n bytes of f from off. The body reopens itself after a cut, a
// stall, an outage or an expired URL, so its errors are final. It calls trouble
// with each such failure, and with nil if that no longer applies. If upstream does not serve ranges, whole is set and
// the body is the entire file instead.
func (c *Client) Open(ctx context.Context, f File, off, n int64, trouble func(error)) (body io.ReadCloser, whole bool, err error) {
	d := &download{client: c, ctx: ctx, file: f, off: off, end: off + n, trouble: trouble, delays: newBackOff(3 * time.Second)}
	if err := d.reopen(nil); err != nil {
		return nil, false, err
	}
	if whole = d.answer.StatusCode == http.StatusOK && n < f.Size; whole {
		d.off, d.end = 0, f.Size
	}
	return d, whole, nil
}

// download is a body that outlives its connections.
type download struct {
	client   *Client
	ctx      context.Context
	file     File
	off, end int64 // what is left to deliver
	trouble  func(error)

	failure error // final
	answer  *answer
	at      int64 // the offset of the answer's next byte; below off if it ignored Range

	// Since the last byte:
	delays   *backoff.ExponentialBackOff
	stalls   int
	backedUp time.Duration
	told     time.Duration
}

func (d *download) Read(p []byte) (int, error) {
	if d.failure != nil {
		return 0, d.failure
	}
	for d.off < d.end {
		skipping := d.at < d.off
		want := d.end - d.at
		if skipping {
			want = d.off - d.at
		}
		body := watched{d.answer, min(stallTimeout<<d.stalls, maxStallTimeout)}
		n, err := body.Read(p[:min(int64(len(p)), want)])
		d.at += int64(n)
		d.count(n)
		if n > 0 && !skipping {
			d.off = d.at
			d.stalls, d.backedUp, d.told = 0, 0, 0
			d.delays.Reset()
			if d.overlong(body) {
				return 0, protocolError("upstream sent more than the %d bytes that it stated for %s", d.file.Size, d.file.Path)
			}
			return n, nil
		}
		if err != nil {
			if StatusOf(err) == http.StatusGatewayTimeout {
				d.stalls++
			}
			if err := d.reopen(Errorf(http.StatusBadGateway, "upstream broke off the download: %v", err)); err != nil {
				return 0, err
			}
		}
	}
	return 0, io.EOF
}

// overlong checks, at the end of the file, a body that stated no length.
func (d *download) overlong(body io.Reader) bool {
	if d.at < d.file.Size || d.answer.ContentLength >= 0 {
		return false
	}
	n, _ := body.Read(make([]byte, 1))
	return n > 0
}

func (d *download) Close() error {
	if d.answer != nil {
		d.answer.close()
		d.answer = nil
	}
	return nil
}

func (d *download) count(n int) {
	d.client.Total.Bytes.Add(int64(n))
	if meter := d.file.Caller.Meter; meter != nil {
		meter.Bytes.Add(int64(n))
	}
}

// reopen connects at the current offset, first waiting out failure if there was one.
func (d *download) reopen(failure error) error {
	_ = d.Close()
	for {
		if failure != nil {
			if d.failure = d.pause(failure); d.failure != nil {
				return d.failure
			}
		}
		if failure = d.connect(); failure == nil {
			return nil
		}
	}
}

func (d *download) pause(failure error) error {
	if d.ctx.Err() != nil {
		return context.Cause(d.ctx)
	}
	told, retry := RetryWait(failure)
	if !retry || d.stalls > maxStalls || d.backedUp > giveUpAfter || d.told > maxWindow {
		return failure
	}
	d.trouble(failure)
	delay := d.delays.NextBackOff()
	if told > delay {
		d.told += told
	} else {
		d.backedUp += delay
	}
	wait := max(told, delay)
	for ; wait > reliefEvery && d.file.Relief != nil && StatusOf(failure) == http.StatusTooManyRequests; wait -= reliefEvery {
		if err := sleep(d.ctx, reliefEvery); err != nil {
			return err
		}
		if other, ok := d.file.Relief(); ok && other.Caller.Token != d.file.Caller.Token {
			other.Relief = d.file.Relief
			d.file, d.told = other, 0
			d.trouble(nil)
			return nil
		}
	}
	return sleep(d.ctx, wait)
}

// ask requests what is left, by the remembered location if there is one.
func (d *download) ask(ranged bool) (*answer, error) {
	c, key := d.client, d.file.locationKey()
	known, shortcut := c.locations.Get(key)
	if shortcut = shortcut && time.Now().Before(known.until); !shortcut {
		known = location{}
	}
	if !shortcut && d.file.LFS != "" {
		var err error
		if known, err = c.locateLFS(d.ctx, d.file); err != nil {
			return nil, err
		}
	}
	req := request{caller: d.file.Caller, method: http.MethodGet, target: key.target, shortcut: known.url, header: http.Header{}}
	for name, value := range known.header {
		req.header.Set(name, value)
	}
	if ranged {
		req.header.Set("Range", fmt.Sprintf("bytes=%d-%d", d.off, d.end-1))
	}
	patience := stallTimeout
	if len(c.upstreams) > 1 {
		patience = rangeFallbackAfter
	}
	a, err := c.exchange(d.ctx, req, patience)
	if err != nil && StatusOf(err) != http.StatusTooManyRequests {
		c.locations.Delete(key)
		if shortcut && !IsOutage(err) && d.ctx.Err() == nil {
			return d.ask(ranged) // the signed URL has expired
		}
	}
	return a, err
}

func (d *download) connect() error {
	ranged := d.end-d.off < d.file.Size
	a, err := d.ask(ranged)
	// A cache that has sent bad bytes refuses ranges for a while.
	if ranged && StatusOf(err) == http.StatusConflict {
		a, err = d.ask(false)
	}
	if err != nil {
		return err
	}
	if d.at, err = d.start(a); err != nil {
		a.close()
		return err
	}
	d.client.remember(d.file, a)
	d.answer = a
	return nil
}

// start returns the offset at which an answer's body begins.
func (d *download) start(a *answer) (int64, error) {
	if encoding := a.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return 0, protocolError("upstream compressed %s with %q although it was asked not to", d.file.Path, encoding)
	}
	first, size := int64(0), a.ContentLength
	if a.StatusCode == http.StatusPartialContent {
		var ok bool
		if first, _, size, ok = parseContentRange(a.Header.Get("Content-Range")); !ok || first > d.off {
			return 0, Errorf(http.StatusBadGateway, "upstream answered a range from byte %d with %q", d.off, a.Header.Get("Content-Range"))
		}
	}
	if size >= 0 && size != d.file.Size {
		return 0, protocolError("upstream sent %s as %d bytes after stating %d", d.file.Path, size, d.file.Size)
	}
	return first, nil
}
