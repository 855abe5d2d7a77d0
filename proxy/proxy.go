// Package proxy is hfcache's HTTP server: it parses requests, asks the catalog
// and the store, and writes responses. It is the only user of Fiber, and the
// only place that turns errors into statuses.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/recover"
	"github.com/valyala/fasthttp"
	"golang.org/x/sync/semaphore"

	"hfcache/internal/capacity"
	"hfcache/internal/catalog"
	"hfcache/internal/catalog/inventory"
	"hfcache/internal/fetch"
	"hfcache/internal/hub"
	"hfcache/internal/link"
	"hfcache/internal/lru"
	"hfcache/internal/peers"
	"hfcache/internal/retry"
	"hfcache/internal/usage"
	"hfcache/storage"
	"hfcache/storage/fill"
	"hfcache/storage/index"
)

// Limits on clients. docs/reference/limits.md states them.
const (
	maxHeaderBytes = 16 << 10
	maxPathBytes   = 4096
	maxTokenBytes  = 4096
	maxQueryBody   = 1 << 20

	headerTimeout = 30 * time.Second
	idleTimeout   = 2 * time.Minute
	// stallTimeout ends a transfer whose client neither reads nor writes.
	stallTimeout = time.Minute
	// lingerTimeout is how long a client gets to finish a body that is not wanted.
	lingerTimeout = 3 * time.Second
)

// warnEvery is how often a warning that any request may cause gets into the log.
const warnEvery = time.Minute

// Config configures a Server.
type Config struct {
	Catalog *catalog.Catalog
	Fetcher *fetch.Fetcher
	Store   *storage.Store
	Filler  *fill.Filler
	Index   *index.Index
	Hub     *hub.Client
	Peers   *peers.Fleet // nil for a lone cache
	// PublicURL is where clients reach the server, if its requests do not say.
	PublicURL *url.URL
	Xet       bool   // offer Xet; its routes work either way
	Secret    []byte // seals Xet tokens and download URLs
	AccessLog bool
	// MaxPrefetchFiles is the most files that one plan may name; 0 for no limit.
	MaxPrefetchFiles int
	Version          string
	Log              *slog.Logger
}

// Server serves the Hub's routes and hfcache's own.
type Server struct {
	cfg       Config
	catalog   *catalog.Catalog
	inventory *inventory.Inventory
	store     *storage.Store
	log       *slog.Logger
	app       *fiber.App
	usage     *usage.Tracker
	links     *link.Linkers
	metrics   *metrics
	tickets   ticketer
	xetStarts *lru.Map[xetDownload, int64] // when each has asked for its first window, in Unix nanoseconds
	survey    survey
	downloads downloads
	largeBody *semaphore.Weighted // held while a large prefetch request is in memory
	started   time.Time
	// staleWarning keeps stale answers in the log when the access log is off.
	staleWarning retry.Throttle
	peerWarning  retry.Throttle
	// rootRoutes are the paths of our own routes outside ownPrefix, without a final slash.
	rootRoutes []string

	// ctx ends what is still running when the drain is over.
	ctx       context.Context
	stop      context.CancelFunc
	draining  atomic.Bool
	sockets   *sockets
	admission *admission
	handlers  atomic.Int64 // that are running
	transfers atomic.Int64 // running bodies, and fetches for links
	lastRange atomic.Int64 // when one last ended, in Unix nanoseconds
}

// New returns a Server. Close releases it.
func New(cfg Config) *Server {
	s := &Server{
		cfg:       cfg,
		catalog:   cfg.Catalog,
		inventory: inventory.New(cfg.Store, cfg.Log),
		store:     cfg.Store,
		log:       cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		usage:     usage.New(cfg.Index, &cfg.Hub.Total),
		tickets:   newTicketer(cfg.Secret),
		xetStarts: lru.New[xetDownload, int64](maxXetDownloads),
		started:   time.Now(),
		sockets:   newSockets(stallTimeout),
		largeBody: semaphore.NewWeighted(1),
	}
	s.admission = &admission{limits: capacity.OfProcess(), sockets: s.sockets, log: s.log}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.links = link.New(cfg.Store, s.log)
	s.metrics = newMetrics(s)
	s.app = fiber.New(fiber.Config{
		CaseSensitive:                true,
		ReadBufferSize:               maxHeaderBytes,
		Concurrency:                  capacity.MaxConnections,
		ReadTimeout:                  headerTimeout,
		WriteTimeout:                 stallTimeout, // streamed bodies renew it as they go
		IdleTimeout:                  idleTimeout,
		StreamRequestBody:            true,
		BodyLimit:                    64 << 10, // what is read before a body streams
		DisablePreParseMultipartForm: true,
		DisableDefaultContentType:    true,
		DisableHeadAutoRegister:      true,
		DisableFlashMessages:         true,
	})
	s.app.Server().CloseOnShutdown = true
	s.app.Server().SecureErrorLogMessage = true // a malformed request may hold a token
	s.app.Server().ErrorHandler = refuseUnreadable
	s.app.Server().ExpectHandler = func(wire *fasthttp.RequestCtx) int {
		renewWriteDeadline(wire)
		return http.StatusContinue
	}
	s.app.Use(recover.New(recover.Config{EnableStackTrace: true, StackTraceHandler: func(_ fiber.Ctx, cause any) {
		s.log.Error("a request made hfcache panic", "cause", cause, "stack", string(debug.Stack()))
	}}), s.holdDrain, s.handle)
	s.addRoutes()
	return s
}

// renewWriteDeadline is for what is written before any handler runs. Fiber has left the
// last reply's deadline in place, which passes while the connection is idle.
func renewWriteDeadline(wire *fasthttp.RequestCtx) {
	_ = wire.Conn().SetWriteDeadline(time.Now().Add(stallTimeout)) // a closed connection fails the write
}

// refuseUnreadable answers what never became a request. Fiber's own handler
// would run ours on the half that was read.
func refuseUnreadable(wire *fasthttp.RequestCtx, err error) {
	renewWriteDeadline(wire)
	if _, tooLarge := errors.AsType[*fasthttp.ErrSmallBuffer](err); tooLarge {
		wire.Error(fmt.Sprintf("the request's headers are larger than %d KiB\n", maxHeaderBytes>>10), http.StatusRequestHeaderFieldsTooLarge)
	} else if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		wire.Error(fmt.Sprintf("no request arrived within %s\n", headerTimeout), http.StatusRequestTimeout)
	} else {
		wire.Error("this is not an HTTP request\n", http.StatusBadRequest)
	}
}

// Serve serves on ln until Close. Wrapping TCP connections, as TLS must, turns sendfile off.
func (s *Server) Serve(ln net.Listener) error {
	return s.app.Listener(limitedListener{socketListener{ln, s.sockets}, s.admission, s.ctx}, fiber.ListenConfig{DisableStartupMessage: true})
}

// Close stops serving. Short requests get a moment to finish.
func (s *Server) Close() {
	// A shutdown closes idle connections itself, and must not wait for their clients any longer.
	cut := time.AfterFunc(quietAfter/2, s.sockets.closeAll)
	defer cut.Stop()
	_ = s.app.ShutdownWithTimeout(quietAfter / 2)
	s.sockets.closeAll()
	s.stop()
	s.links.Close()
	s.usage.Close()
}
