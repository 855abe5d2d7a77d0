package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/plain"
	"hfcache/internal/stall"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/fill"
)

const (
	jsonType = "application/json; charset=utf-8"
	textType = "text/plain; charset=utf-8"
	// defaultRetryAfter is suggested when upstream has not said when to come back.
	defaultRetryAfter = 5
)

// result is how a request was served.
type result int

const (
	hit result = iota
	miss
	stale
	passedThrough
	refused // by the cache itself, or by a refusal of upstream's that it remembers
	results // their number
)

func (r result) String() string {
	return [results]string{"hit", "miss", "stale", "pass-through", "refused"}[r]
}

// stamp says how the response came about, and how old it is.
func (x *exchange) stamp() {
	x.set(hub.HeaderResult, x.result.String())
	// Only another cache has a use for the rest.
	if x.req.Caller.Via == "" {
		return
	}
	if x.about.Op == hub.OpAuthCheck && !x.catalog.OpenToAll(x.about.Repo) {
		x.set(hub.HeaderRestricted, "1")
	}
	for name, at := range map[string]time.Time{hub.HeaderAge: x.req.Confirmed, hub.HeaderAccessAge: x.req.Admitted} {
		if !at.IsZero() {
			x.set(name, strconv.Itoa(int(max(0, time.Since(at).Seconds()))))
		}
	}
}

func (x *exchange) send(contentType string, body []byte) error {
	if !x.own {
		x.stamp()
	}
	x.wire.SetContentType(contentType)
	x.set("X-Content-Type-Options", "nosniff")
	x.wire.Response.SetBodyRaw(body)
	return nil
}

func (x *exchange) sendJSON(value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return x.send(jsonType, body)
}

// describe puts any error in the Hub's terms.
func describe(err error) (api.Error, *hub.Error) {
	e, ok := errors.AsType[*hub.Error](err)
	if !ok {
		e = &hub.Error{Status: http.StatusInternalServerError, Message: plain.Error(err.Error())}
		switch {
		case errors.Is(err, storage.ErrTainted):
			// Not a 5xx, which clients would retry until it is allowed again, and not
			// 416, which curl and wget take to mean that they are done.
			e.Status = http.StatusConflict
		case errors.Is(err, digest.ErrCorrupt):
			e.Status, e.Message = http.StatusBadGateway, "upstream's copy of this file does not match its hash"
		case dir.IsExhausted(err):
			e.Status, e.Message = http.StatusServiceUnavailable, "hfcache is out of descriptors or memory for now: try again"
		case errors.Is(err, dir.ErrNoSpace):
			e.Status = http.StatusInsufficientStorage
		case errors.Is(err, stall.ErrStalled):
			e.Status, e.Message = http.StatusGatewayTimeout, "upstream's download has made "+e.Message
		case errors.Is(err, io.ErrUnexpectedEOF):
			e.Status = http.StatusBadGateway
		case errors.Is(err, fill.ErrClosed), errors.Is(err, context.Canceled):
			e.Status, e.Message = http.StatusServiceUnavailable, fill.ErrClosed.Error()
		}
	}
	described := api.Error{Status: e.Status, Code: e.Code, Message: e.Message}
	if wait, transient := e.Retry(); wait > 0 {
		described.RetryAfter = int(math.Ceil(wait.Seconds()))
	} else if transient {
		described.RetryAfter = defaultRetryAfter
	}
	return described, e
}

// fail answers with an error. A HEAD has no body, so the headers carry all of it.
func (x *exchange) fail(err error) {
	x.discardBody()
	e, cause := describe(err)
	if errors.Is(err, errClientLeft) {
		e.Status = statusClientLeft
	}
	if x.result == hit && !isAbsent(e) {
		x.result = refused
	}
	x.wire.SetStatusCode(e.Status)
	x.set(hub.HeaderErrorMessage, headerText(e.Message))
	if e.Code != "" {
		x.set(hub.HeaderErrorCode, headerText(e.Code))
	}
	if cause.Commit != "" {
		x.set(hub.HeaderCommit, cause.Commit)
	}
	if cause.Doubtful {
		x.set(hub.HeaderDoubtful, "1")
	}
	if e.RetryAfter > 0 {
		x.set("Retry-After", strconv.Itoa(e.RetryAfter))
	}
	if e.Status == http.StatusTooManyRequests {
		x.set("RateLimit", hub.RateLimitSpent(x.path, e.RetryAfter)) // some clients wait by nothing else
	}
	if e.Status == http.StatusUnauthorized {
		x.set("WWW-Authenticate", `Bearer realm="Authentication required", charset="UTF-8"`)
	}
	if _, plain := errors.AsType[badAddress](err); plain {
		_ = x.send(textType, []byte(e.Message+"\n")) // it never fails
		return
	}
	_ = x.sendJSON(map[string]string{"error": e.Message}) // a string always encodes
}

// isAbsent reports whether e only says that a file or a range does not exist.
func isAbsent(e api.Error) bool {
	noFile := e.Status == http.StatusNotFound && e.Code != hub.CodeRepoNotFound && e.Code != hub.CodeRevisionNotFound
	return noFile || e.Status == http.StatusRequestedRangeNotSatisfiable
}

// headerText makes any text safe as a header's value.
func headerText(text string) string {
	text = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text)
	return text[:min(len(text), 1000)]
}

// contentRange is the header for n bytes from off.
func contentRange(off, n, size int64) string {
	return fmt.Sprintf("bytes %d-%d/%d", off, off+n-1, size)
}
