package proxy

import (
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/gofiber/fiber/v3"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/internal/job"
	"hfcache/storage/view"
)

// exchange is one request, from its arrival to the end of its response's body.
type exchange struct {
	*Server
	httpCall
	req catalog.Request
	// ctx is &context. It takes the place of the Server's, so that every wait ends when the client leaves.
	ctx     context.Context
	context requestContext

	path string // escaped, without the ingress's prefix and the job scope
	job  *job.Job
	// counted is unset for a prefetch, which is no part of a job's usage.
	counted bool

	about     hub.Route // what was looked up
	broken    error     // why the body ended early, unless the client left
	result    result
	own       bool // one of hfcache's routes that serves no file
	streaming bool // the body calls finish
	admitted  bool // it counts in Server.admission
	firstByte time.Duration
	waited    time.Duration // for upstream
}

// handle is where every request starts.
func (s *Server) handle(c fiber.Ctx) error {
	x := &exchange{Server: s, httpCall: httpCall{fiber: c, wire: c.RequestCtx(), method: c.Method()}}
	x.context = requestContext{admission: s.admission, conn: x.wire.Conn(), exchange: x, current: s.ctx}
	x.ctx = &x.context
	x.wire.Response.Header.DisableNormalizing() // every name that we set is well formed
	handled := false
	defer func() {
		if !handled {
			x.release() // it has panicked
		}
	}()
	err := x.parse()
	if err == nil {
		err = x.route()
	}
	if err != nil && x.context.clientLeft() {
		err = errClientLeft
	}
	if err != nil {
		x.fail(err)
	}
	if !x.streaming {
		var sent int64
		if x.method != http.MethodHead {
			sent = int64(len(x.wire.Response.Body()))
		}
		x.finish(sent, err)
	}
	handled = true
	if s.sendsInBursts() {
		runtime.Gosched()
	}
	return nil
}

// sendsInBursts reports whether a reply lets the other requests that have arrived go first. Then
// a client wakes once for many replies, and waking it is the dearest part of a small one. Beside
// a transfer or a fill, the reply would also wait for its hashing or encryption.
func (s *Server) sendsInBursts() bool { return s.transfers.Load() == 0 && s.cfg.Filler.Idle() }

func (x *exchange) parse() error {
	x.req = catalog.Request{Ctx: x.ctx, Start: x.wire.Time(), Conn: x.wire.ConnID()}
	path := x.wire.URI().PathOriginal()
	if len(path)+len(x.wire.URI().QueryString()) > maxPathBytes {
		return hub.Errorf(http.StatusRequestURITooLong, "the URL is longer than %d bytes", maxPathBytes)
	}
	x.path = string(path)
	for strings.Contains(x.path, "//") {
		x.path = strings.ReplaceAll(x.path, "//", "/")
	}
	// An ingress may or may not strip its prefix, and says so only if it does.
	if public := x.cfg.PublicURL; public != nil && public.Path != "" && x.header("X-Forwarded-Prefix") == "" {
		if rest, ok := strings.CutPrefix(x.path+"/", public.EscapedPath()+"/"); ok {
			x.path = "/" + strings.TrimSuffix(rest, "/")
		}
	}
	x.req.Caller = hub.Caller{Token: tokenOf(x.header("Authorization")), UserAgent: x.header("User-Agent"), Via: x.header(hub.HeaderVia)}
	if addr, ok := x.wire.RemoteAddr().(*net.TCPAddr); ok {
		x.req.Client = string(addr.IP)
	}
	x.counted = x.header(hub.HeaderPrefetch) == "" && !x.fromPeer()
	// This comes before any refusal, since that is logged with the path, and a run's key is a secret.
	if err := x.parseScope(); err != nil {
		x.own = true
		if x.isOwnPath(x.path) {
			return badAddress{hub.Errorf(http.StatusNotFound, "%v", err)}
		}
		return hub.Errorf(http.StatusBadRequest, "%v", err) // a client of the Hub would take a 404 for a missing file
	}
	if len(x.req.Caller.Token) > maxTokenBytes || strings.ContainsFunc(x.req.Caller.Token, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return hub.Errorf(http.StatusBadRequest, "the token is longer than %d bytes, or holds a control character", maxTokenBytes)
	}
	if x.cfg.Hub.Looped(x.req.Caller.Via) {
		return hub.Errorf(http.StatusLoopDetected, "this hfcache is its own upstream: point --upstream at the Hub, a mirror or another cache")
	}
	// On our own routes, a peer only relays a prefetch.
	x.req.Caller.Member = x.fromPeer() && !strings.HasPrefix(x.path, ownPrefix)
	return nil
}

// parseScope takes the run's key, the view and the job's scope off the path.
func (x *exchange) parseScope() error {
	scope, rest := api.CutScope(x.path)
	x.path = rest
	if scope.View != "" && view.CheckName(scope.View) != nil {
		return fmt.Errorf("%s must be followed by a view's name", api.ViewPrefix)
	}
	if scope.Job != "" {
		if err := api.CheckJobID(scope.Job); err != nil {
			return err
		}
	}
	x.req.Run, x.req.View, x.req.Job = scope.Run, scope.View, scope.Job
	if scope.Run != "" {
		return job.CheckRunKey(scope.Run)
	}
	return nil
}

// tokenOf reads a bearer token, or the password that git sends.
func tokenOf(authorization string) string {
	scheme, value, _ := strings.Cut(authorization, " ")
	value = strings.TrimSpace(value)
	if strings.EqualFold(scheme, "Bearer") {
		return value
	}
	if pair, err := base64.StdEncoding.DecodeString(value); err == nil && strings.EqualFold(scheme, "Basic") {
		_, password, _ := strings.Cut(string(pair), ":")
		return password
	}
	return ""
}

// admit starts a request of a Hub client's, unless too many are running.
func (x *exchange) admit() error {
	x.own = false
	x.joinJob()
	err := x.admission.begin(x.ctx)
	x.admitted = err == nil
	return err
}

// release gives back what the request has taken of the server's capacity.
func (x *exchange) release() {
	x.context.end()
	if x.admitted {
		x.admitted = false
		x.admission.end()
	}
}

// joinJob attributes the request to its scope.
func (x *exchange) joinJob() {
	if x.req.Job == "" {
		return
	}
	x.catalog.Scopes.Use(x.req.Job)
	j := x.usage.Jobs.Get(x.req.Job) // a prefetch starts the report too
	if x.counted {
		x.job, x.req.Caller.Meter = j, &j.Meter
	}
}

var (
	plainHost   = regexp.MustCompile(`^[A-Za-z0-9._:\[\]-]+$`)
	plainPrefix = regexp.MustCompile(`^(/[A-Za-z0-9._~%-]+)+$`)
)

// base is the URL that the client has as its endpoint. It goes only into the
// answer to the very request that it is read from.
func (x *exchange) base() string {
	return x.root() + api.Scope{Run: x.req.Run, View: x.req.View, Job: x.req.Job}.Path()
}

func (x *exchange) root() string {
	if x.cfg.PublicURL != nil {
		return x.cfg.PublicURL.String()
	}
	scheme, host, prefix := "http://", x.header("X-Forwarded-Host"), strings.TrimRight(x.header("X-Forwarded-Prefix"), "/")
	if x.wire.IsTLS() || x.header("X-Forwarded-Proto") == "https" {
		scheme = "https://"
	}
	if host == "" || !plainHost.MatchString(host) {
		host = string(x.wire.Host())
	}
	if !plainHost.MatchString(host) {
		host = x.wire.LocalAddr().String()
	}
	if prefix != "" && !plainPrefix.MatchString(prefix) {
		prefix = ""
	}
	return scheme + host + prefix
}

// lookedUp notes what the catalog's answer took.
func (x *exchange) lookedUp(route hub.Route) {
	x.context.endWait()
	x.noteLookup(route)
	if x.req.Asked || x.req.Stale {
		x.waited = time.Since(x.req.Start)
	}
	if x.req.Stale {
		x.result = stale
	} else if x.req.Asked {
		x.result = miss
	}
}

// finish counts and logs the request, once its body has been sent or has failed.
func (x *exchange) finish(sent int64, err error) {
	failure := err
	if err != nil && x.context.clientLeft() {
		// Whichever call has noticed it, and in whatever words.
		err, failure, x.broken = errClientLeft, errClientLeft, nil
		if time.Since(x.req.Start) < catalog.RetryFor {
			failure = nil // it was stopped, rather than timed out
		}
	}
	x.release()
	status, took := x.wire.Response.StatusCode(), time.Duration(0)
	if x.cfg.AccessLog || x.firstByte == 0 {
		took = time.Since(x.req.Start)
	}
	if x.firstByte == 0 {
		x.firstByte = took
	}
	if !x.own {
		x.metrics.count(x.result, status, sent, x.firstByte)
		x.tally(status, failure)
	}
	level := slog.LevelInfo
	switch {
	case x.result == stale && (x.cfg.AccessLog || x.staleWarning.Due(warnEvery)):
		level = slog.LevelWarn
	case !x.cfg.AccessLog:
		return
	case x.own && status < http.StatusBadRequest && (x.reading() || x.fromPeer()):
		level = slog.LevelDebug // probes, scrapes and the fleet's own talk
	}
	attrs := make([]slog.Attr, 0, 10)
	attrs = append(attrs, slog.String("method", x.method), slog.String("path", redacted(x.path)), slog.Int("status", status),
		slog.Int64("bytes", sent), slog.Float64("seconds", took.Round(time.Microsecond).Seconds()), slog.String("client", net.IP(x.req.Client).String()))
	if !x.own {
		attrs = append(attrs, slog.String("result", x.result.String()))
	}
	if x.req.Job != "" {
		attrs = append(attrs, slog.String("job", x.req.Job))
	}
	if err != nil {
		attrs = append(attrs, slog.String("err", err.Error()))
	}
	x.log.LogAttrs(x.ctx, level, "request", attrs...)
}

// redacted leaves out the ticket of a download URL.
func redacted(path string) string {
	for _, prefix := range []string{xorbPrefix, lfsPrefix} {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			_, item, _ := strings.Cut(rest, "/")
			return prefix + "-/" + item
		}
	}
	return path
}
