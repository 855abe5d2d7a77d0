package hubtest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"
)

// object is a JSON object.
type object = map[string]any

// exchange is one request and its answer.
type exchange struct {
	hub         *Hub
	w           http.ResponseWriter
	r           *http.Request
	path        string // escaped, without a mirror's prefix
	seen        Request
	logged      *Request // guarded by hub.traffic.mu
	ignoreRange bool
}

// handler logs a request and applies the faults that precede its headers. The
// zero class stands for the Hub's own host, which has several.
func (h *Hub) handler(class Class, serve func(*exchange)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{hub: h, w: w, r: r, path: strings.TrimPrefix(r.URL.EscapedPath(), h.mirror.Prefix)}
		x.seen = Request{
			Time: time.Now(), Class: class, Method: r.Method,
			Path: strings.TrimPrefix(r.URL.Path, h.mirror.Prefix), Query: r.URL.RawQuery,
			Range: r.Header.Get("Range"), Token: token(r), UserAgent: r.UserAgent(), Header: r.Header,
		}
		if class == 0 {
			x.seen.Class = classify(x.path)
		}
		x.logged = h.traffic.begin(x.seen)
		defer h.traffic.end()
		if x.applyFaults() {
			serve(x)
		}
	})
}

// token is the bearer token, or the password that git sends.
func token(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

func (x *exchange) writeHeader(status int) {
	x.hub.traffic.answered(x.logged, status)
	x.w.WriteHeader(status)
}

func (x *exchange) send(status int, contentType string, content []byte) {
	x.w.Header().Set("Content-Type", contentType)
	x.stream(status, body{content: bytes.NewReader(content), length: int64(len(content))})
}

func (x *exchange) sendJSON(status int, contentType string, value any) {
	content, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	x.send(status, contentType, content)
}

func (x *exchange) json(value any) {
	x.sendJSON(http.StatusOK, "application/json; charset=utf-8", value)
}

func (x *exchange) fail(status int, code, message string) {
	if x.hub.mirror.Bare {
		x.w.Header().Del("X-Repo-Commit")
	} else if !x.hub.mirror.NoErrorCodes {
		x.w.Header().Set("X-Error-Message", message)
		if code != "" {
			x.w.Header().Set("X-Error-Code", code)
		}
	}
	x.sendJSON(status, "application/json; charset=utf-8", object{"error": message})
}

// redirect has a body, as the Hub's do: its Content-Length is not the file's.
func (x *exchange) redirect(status int, location string) {
	x.w.Header().Set("Location", location)
	x.send(status, "text/plain; charset=utf-8", []byte(http.StatusText(status)+". Redirecting to "+location))
}

// decode reads a JSON request, or answers 400.
func (x *exchange) decode(into any) bool {
	err := json.NewDecoder(x.r.Body).Decode(into)
	if err != nil {
		x.fail(http.StatusBadRequest, "", "Invalid JSON: "+err.Error())
	}
	return err == nil
}

// flag reads a boolean from the query in any of the clients' spellings.
func (x *exchange) flag(name string) bool { return isTrue(x.r.URL.Query().Get(name)) }

func isTrue(s string) bool { return strings.EqualFold(s, "true") || s == "1" }

// sleep drops the connection if the client leaves first.
func (x *exchange) sleep(d time.Duration) {
	if d <= 0 {
		return
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-x.r.Context().Done():
		panic(http.ErrAbortHandler)
	}
}

// await drops the connection if the client leaves first, as it must for nil.
func (x *exchange) await(released <-chan struct{}) {
	// net/http notices a client leaving only once the request has been read.
	var request bytes.Buffer
	_, _ = request.ReadFrom(x.r.Body)
	x.r.Body = io.NopCloser(&request)
	select {
	case <-released:
	case <-x.r.Context().Done():
		panic(http.ErrAbortHandler)
	}
}
