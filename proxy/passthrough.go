package proxy

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"hfcache/internal/hub"
)

// isHopHeader reports whether a header is about one connection, and so is not passed on.
func isHopHeader(name string) bool {
	return strings.HasPrefix(name, "X-Forwarded-") || strings.HasPrefix(name, "Proxy-") || slices.Contains([]string{
		"Connection", "Keep-Alive", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect", "Host", "Content-Length", "Forwarded", "Alt-Svc",
	}, name)
}

// passThrough streams a request to upstream and its response back, uncached.
func passThrough(x *exchange) error {
	upload := x.upload()
	var body io.Reader
	if x.hasBody() {
		body = upload
	}
	wrote := func() { x.catalog.Wrote(&x.req, hub.NamedRepos(x.path)) }
	writes := !x.reading() && !strings.HasSuffix(x.path, "/git-upload-pack")
	resp, err := x.forward(body, int64(x.wire.Request.Header.ContentLength()))
	if err != nil {
		upload.end()
		if writes && x.context.clientLeft() {
			wrote() // upstream may have had all of it
		}
		return err
	}
	if !writes || resp.StatusCode >= http.StatusMultipleChoices {
		return x.relay(resp, upload.end)
	}
	// A push is done only when its response ends; a client may not wait for that.
	wrote()
	return x.relay(resp, func() {
		upload.end()
		wrote()
	})
}

func (x *exchange) forward(body io.Reader, length int64) (*http.Response, error) {
	x.result = passedThrough
	if err := x.catalog.Permit(&x.req, hub.NamedRepos(x.path)); err != nil {
		return nil, err
	}
	if err := x.context.BeginWait(nil); err != nil {
		return nil, err
	}
	header := http.Header{}
	for name, value := range x.wire.Request.Header.All() {
		if name := http.CanonicalHeaderKey(string(name)); !isHopHeader(name) {
			header.Add(name, string(value))
		}
	}
	defer func() { x.waited = time.Since(x.req.Start) }()
	return x.cfg.Hub.Forward(x.ctx, hub.Forwarded{
		Caller: x.req.Caller, Method: x.method, Target: strings.TrimSuffix(x.path+"?"+x.query(), "?"),
		Header: header, Body: body, Length: length, Base: x.base(),
	})
}

// relay sends upstream's response on. It calls done, if set, when that is over.
func (x *exchange) relay(resp *http.Response, done func()) error {
	x.wire.SetStatusCode(resp.StatusCode)
	for name, values := range resp.Header {
		for _, value := range values {
			if !isHopHeader(name) {
				x.wire.Response.Header.Add(name, value)
			}
		}
	}
	if hub.IsBareUnauthorized(resp) && len(hub.NamedRepos(x.path)) > 0 {
		x.set(hub.HeaderErrorCode, hub.CodeRepoNotFound)
	}
	x.stamp()
	x.transfers.Add(1)
	x.streaming, x.firstByte = true, time.Since(x.req.Start)
	x.wire.Response.ImmediateHeaderFlush = true
	x.wire.Response.SetBodyStream(&relayed{exchange: x, body: resp.Body, out: newSender(x.wire), done: done}, int(resp.ContentLength))
	return nil
}

// relayed is the body of upstream's response.
type relayed struct {
	*exchange
	body io.ReadCloser
	out  *sender
	done func()
	sent int64
}

func (r *relayed) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	r.sent += int64(n)
	r.out.renew()
	if err != io.EOF {
		r.broken = err
	}
	return n, err
}

// CloseWithError ends the exchange.
func (r *relayed) CloseWithError(err error) error {
	_ = r.body.Close()
	if r.done != nil {
		r.done()
	}
	r.discardBody()
	r.finish(r.sent, err)
	r.transfers.Add(-1)
	return nil
}

// loginHint explains the likeliest refusal. The cache cannot mend it, since the audience is signed.
const loginHint = "hfcache: a keyless login takes HF_ENDPOINT for its audience, and the Hub accepts only its own URL. " +
	"Start the job with `hfcache run`, or set HF_OIDC_ID_TOKEN to an ID token for the Hub's URL"

// passLogin passes the exchange of an ID token through, and adds a hint to a refusal. Clients print that header.
func passLogin(x *exchange) error {
	// Logins in a browser use this route too, with a form.
	keyless := strings.HasPrefix(x.header("Content-Type"), "application/json")
	if err := passThrough(x); err != nil {
		return err
	}
	status := x.wire.Response.StatusCode()
	if keyless && (status == http.StatusBadRequest || status == http.StatusUnauthorized) {
		x.wire.Response.Header.Add(hub.HeaderErrorMessage, loginHint)
	}
	return nil
}
