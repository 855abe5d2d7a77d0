package hub

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"

	"hfcache/internal/stall"
)

// Forwarded is a request that passes through as it is.
type Forwarded struct {
	Caller Caller
	Method string
	Target string // escaped path and query
	Header http.Header
	Body   io.Reader // nil for none
	Length int64     // of Body; -1 if unknown
	// Base replaces upstream's own URL in the answer's Location and Link headers.
	Base string
}

// reads reports whether the request neither writes nor asks for the right to.
func (f Forwarded) reads() bool {
	target, err := url.PathUnescape(strings.ToLower(f.Target))
	if err != nil || strings.Contains(target, "write-token") || strings.Contains(target, "git-receive-pack") {
		return false
	}
	path, _, _ := strings.Cut(f.Target, "?")
	return f.Method == http.MethodGet || f.Method == http.MethodHead || strings.HasSuffix(path, "/git-upload-pack")
}

// Forward sends a request once and returns upstream's response, whatever its
// status, without following redirects. The caller closes the body.
func (c *Client) Forward(ctx context.Context, f Forwarded) (resp *http.Response, err error) {
	for _, up := range c.inOrder() {
		if resp != nil {
			_ = resp.Body.Close()
		}
		resp, err = c.forward(ctx, up, f)
		// Only a read is safe to send again.
		failed := IsOutage(err) || err == nil && isOutageResponse(resp)
		if !failed || ctx.Err() != nil || f.Body != nil || f.Method != http.MethodGet && f.Method != http.MethodHead {
			break
		}
	}
	return resp, err
}

func (c *Client) forward(ctx context.Context, up *upstream, f Forwarded) (*http.Response, error) {
	target, err := up.url(f.Target)
	if err != nil {
		return nil, err
	}
	ctx, silence := stall.Start(ctx, answerTimeout)
	req, err := http.NewRequestWithContext(ctx, f.Method, target.String(), nil)
	if err != nil {
		silence.Stop()
		return nil, Errorf(http.StatusBadRequest, "the request cannot be forwarded: %v", err)
	}
	req.Header = f.Header.Clone()
	if up.login != nil && f.reads() {
		up.authorize(req, "")
	}
	if f.Body != nil {
		req.Body, req.ContentLength = io.NopCloser(silence.Sending(f.Body)), f.Length
	}
	if f.Body == nil && f.reads() { // an upload, or a write, may take long
		defer c.watchSilence(up).Stop()
	}
	resp, err := c.send(up, req, f.Caller)
	if err != nil {
		silence.Stop()
		return nil, err
	}
	if hasHubHeaders(resp.Header) && !isOutageResponse(resp) {
		c.answered(up)
	}
	if next, err := resp.Location(); err == nil {
		resp.Header.Set("Location", rebase(up, next, f.Base))
	}
	for i, link := range resp.Header["Link"] {
		resp.Header["Link"][i] = strings.ReplaceAll(link, "<"+up.base.String()+"/", "<"+f.Base+"/")
	}
	resp.Body = silence.Receiving(resp.Body)
	return resp, nil
}

func rebase(up *upstream, u *url.URL, base string) string {
	path, ok := up.relative(u)
	if !ok {
		return u.String()
	}
	return strings.TrimSuffix(base+path+"?"+u.RawQuery, "?")
}
