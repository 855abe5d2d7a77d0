package hub

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// The Hub answers questions itself, and redirects downloads to a CDN. Either can fail
// alone, so a failed download is kept apart from the upstream's other answers. Only bytes
// from the same host end it, or its age.

// downloadFailure is an upstream's latest failed download.
type downloadFailure struct {
	Health
	url       *url.URL // may be signed, and is never shown
	size, off int64    // of the file, and of the first byte that did not come
	refused   bool
}

// downloadFailed records what the host of a URL has done in place of sending a file's byte at off.
func (c *Client) downloadFailed(up *upstream, from *url.URL, size, off int64, what string, refused bool) {
	// With several upstreams, the attempts of all go to the location that one has given.
	for _, other := range c.upstreams {
		if earlier := other.downloads.Load(); earlier != nil && earlier.url.Host == from.Host {
			up = other
		}
	}
	up.downloads.Store(&downloadFailure{
		Health: Health{State: StateDown, At: time.Now(), Cause: "downloads fail: " + from.Host + " " + what},
		url:    from, size: size, off: off, refused: refused,
	})
}

// downloadWorks notes that a host has sent bytes of a file.
func (c *Client) downloadWorks(host string) {
	for _, up := range c.upstreams {
		if failure := up.downloads.Load(); failure != nil && failure.url.Host == host {
			up.downloads.CompareAndSwap(failure, nil)
		}
	}
}

func (c *Client) recentDownloadFailure(up *upstream) *downloadFailure {
	if failure := up.downloads.Load(); failure != nil && time.Since(failure.At) < c.bounds.recent {
		return failure
	}
	return nil
}

// sendHop is send for one hop of req. It records if a download meets silence or no connection.
func (c *Client) sendHop(up *upstream, hop *http.Request, req request) (*http.Response, error) {
	if req.download == nil || req.isCheck {
		return c.send(up, hop, req.caller)
	}
	failed := func(what string) { c.downloadFailed(up, hop.URL, req.download.Size, req.off, what, false) }
	defer time.AfterFunc(c.bounds.silent, func() { failed("does not answer") }).Stop()
	resp, err := c.send(up, hop, req.caller)
	if StatusOf(err) == http.StatusBadGateway && hop.Context().Err() == nil {
		failed(strings.TrimPrefix(err.Error(), "upstream "+hop.URL.Host+" "))
	}
	return resp, err
}

// noteDownloadError records the verdict on a download's last response, unless that is about the file or the caller.
func (c *Client) noteDownloadError(up *upstream, req request, a *answer, err error) {
	if req.download == nil || req.isCheck {
		return
	}
	status := StatusOf(err)
	throttled := status == http.StatusTooManyRequests && !up.owns(a.Request.URL)
	if status < http.StatusInternalServerError && !throttled && (!req.freshShortcut || !IsRefusal(err)) {
		return
	}
	what := fmt.Sprintf("answers %d %s in place of a file", a.StatusCode, http.StatusText(a.StatusCode))
	c.downloadFailed(up, a.Request.URL, req.download.Size, req.off, what, a.StatusCode < http.StatusInternalServerError)
}

// checkDownloads asks for the byte that did not come, with no token. A signed URL costs nothing of
// the rate limit. A check that fails does not renew the failure, which may be of one file alone.
func (c *Client) checkDownloads(ctx context.Context, up *upstream, failure *downloadFailure) {
	ctx, cancel := context.WithTimeout(ctx, c.bounds.checkDownEvery)
	defer cancel()
	a, err := c.follow(ctx, up, request{
		method: http.MethodGet, shortcut: failure.url, download: &File{Size: failure.size}, isCheck: true,
		header: http.Header{"Range": {fmt.Sprintf("bytes=%d-%[1]d", failure.off)}},
	})
	// A host that wants a token, or a new signature, is there again.
	works := IsRefusal(err) && !failure.refused
	if err == nil {
		defer a.close()
		n, _ := a.Body.Read(make([]byte, 1)) // its error comes with the byte, or in its place
		works = n > 0
	}
	if works {
		up.downloads.CompareAndSwap(failure, nil)
	}
}
