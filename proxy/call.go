package proxy

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"

	"hfcache/internal/hub"
)

// httpCall is a request and its response as plain HTTP. It knows nothing of the cache.
// The strings that it returns are copies, since Fiber reuses the request's memory.
type httpCall struct {
	// fiber is valid in the handler only; wire, until the body has been written.
	fiber  fiber.Ctx
	wire   *fasthttp.RequestCtx
	method string
}

func (c *httpCall) header(name string) string { return string(c.wire.Request.Header.Peek(name)) }

// param returns a parameter of one of our own routes.
func (c *httpCall) param(name string) string { return strings.Clone(c.fiber.Params(name)) }

func (c *httpCall) query() string { return string(c.wire.URI().QueryString()) }

func (c *httpCall) reading() bool { return c.method == http.MethodGet || c.method == http.MethodHead }

func (c *httpCall) set(name, value string) {
	c.wire.Response.Header.SetCanonical([]byte(name), []byte(value))
}

// readBody reads the request's body, which may have up to maxQueryBody bytes.
func (c *httpCall) readBody() ([]byte, error) {
	tooLarge := hub.Errorf(http.StatusRequestEntityTooLarge, "the request's body is larger than %d MiB", maxQueryBody>>20)
	if c.wire.Request.Header.ContentLength() > maxQueryBody {
		return nil, tooLarge
	}
	upload := c.upload()
	defer upload.end()
	body, err := io.ReadAll(io.LimitReader(upload, maxQueryBody+1))
	if err != nil {
		return nil, hub.Errorf(http.StatusBadRequest, "cannot read the request's body: %v", err)
	}
	if len(body) > maxQueryBody {
		return nil, tooLarge
	}
	return body, nil
}

// discardBody reads what is left of the request's body. To close the connection
// on it would reset it, and the client would never see why it was refused.
func (c *httpCall) discardBody() {
	if body := c.wire.RequestBodyStream(); body != nil && c.hasBody() {
		_ = c.wire.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, body) // Fiber closes the connection if this fails
	}
}

func (c *httpCall) hasBody() bool {
	length := c.wire.Request.Header.ContentLength()
	return length > 0 || length == -1 // chunked
}

// upload is the request's body. It may take any time, as long as it moves.
type upload struct {
	wire *fasthttp.RequestCtx
	mu   sync.Mutex // held during a read
	body io.Reader  // nil after the end
}

func (c *httpCall) upload() *upload { return &upload{wire: c.wire, body: c.wire.RequestBodyStream()} }

func (u *upload) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.body == nil {
		return 0, io.EOF
	}
	_ = u.wire.SetReadDeadline(time.Now().Add(stallTimeout)) // a closed connection fails the read
	return u.body.Read(p)
}

// end keeps the HTTP client, which may go on reading after its response, away
// from a connection that Fiber is about to use again.
func (u *upload) end() {
	if !u.mu.TryLock() {
		_ = u.wire.SetReadDeadline(time.Now())
		u.mu.Lock()
	}
	defer u.mu.Unlock()
	u.body = nil
}
