package proxy

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"hfcache/internal/capacity"
	"hfcache/internal/hub"
	"hfcache/internal/retry"
	"hfcache/storage/dir"
)

// How long a request may wait its turn. Clients give up at 10 s.
const (
	admitWithin = 2 * time.Second // to start
	placeWithin = 6 * time.Second // to be among those that wait for upstream
	// scarceWithin applies to both while connections are scarce, since hits and probes need one too.
	scarceWithin = 600 * time.Millisecond
)

// roomCheckEvery is how often a request or a connection that finds no room looks again.
const roomCheckEvery = 10 * time.Millisecond

// admission holds clients to the process's capacity.Limits.
type admission struct {
	limits  capacity.Limits
	sockets *sockets
	log     *slog.Logger
	warning retry.Throttle
	// These count the requests that run, and those of them that wait for upstream.
	running, waiting counter
	// queued counts those that wait their turn to be among the latter.
	queued atomic.Int64
}

// counter counts up to a limit. Every hit passes one, so it takes no lock.
type counter struct{ atomic.Int64 }

func (c *counter) take(limit int) bool {
	if c.Add(1) <= int64(limit) {
		return true
	}
	c.Add(-1)
	return false
}

// begin refuses a request for which there may be no descriptors. If it succeeds, end must follow.
func (a *admission) begin(ctx context.Context) error {
	if a.start() || a.waitTurn(ctx, nil, time.Now(), admitWithin, a.start) {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.warn("requests are refused, as too many are running for the limit on open files (see `ulimit -n`)")
	return a.errTooManyRunning()
}

func (a *admission) start() bool { return a.running.take(a.runningLimit()) }

// runningLimit leaves out the misses that wait their turn, which have opened nothing.
func (a *admission) runningLimit() int { return a.limits.Requests + int(a.queued.Load()) }

func (a *admission) end() { a.running.Add(-1) }

// waitTurn calls take until it succeeds, and reports whether it has. needless may be nil.
func (a *admission) waitTurn(ctx context.Context, needless <-chan struct{}, since time.Time, patience time.Duration, take func() bool) bool {
	check := time.NewTicker(roomCheckEvery)
	defer check.Stop()
	for !take() {
		waited := time.Since(since)
		scarce := a.sockets.count() >= a.limits.Connections*15/16
		if waited > patience || scarce && waited > scarceWithin {
			return false
		}
		select {
		case <-check.C:
		case <-needless:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// beginWait reports whether a request may wait for upstream, and still leave enough for hits.
// If so, endWait must follow.
func (a *admission) beginWait() bool { return a.waiting.take(a.limits.Waiting) }

// awaitPlace has a miss wait its turn for take, which calls beginWait.
func (a *admission) awaitPlace(ctx context.Context, needless <-chan struct{}, since time.Time, take func() bool) error {
	a.queued.Add(1)
	defer a.queued.Add(-1)
	if a.waitTurn(ctx, needless, since, placeWithin, take) {
		return nil
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-needless:
	default:
		a.warn("misses are refused, as too many are waiting for upstream for the limit on open files (see `ulimit -n`)")
	}
	busy := hub.Errorf(http.StatusServiceUnavailable, "this is not cached, and %d requests are waiting for upstream, which is all that hfcache's limit of %d open files allows: try again",
		a.limits.Waiting, a.limits.Descriptors)
	busy.Code = hub.CodeCacheBusy
	return busy
}

func (a *admission) endWait() { a.waiting.Add(-1) }

func (a *admission) errTooManyRunning() error {
	return hub.Errorf(http.StatusServiceUnavailable, "hfcache is serving %d requests, which is all that its limit of %d open files allows: try again",
		a.limits.Requests, a.limits.Descriptors)
}

func (a *admission) warn(message string) {
	if a.warning.Due(warnEvery) {
		a.log.Warn(message, "limit", a.limits.Descriptors)
	}
}

// checkRoom returns why a request for a cached file could not start now, or nil.
func (a *admission) checkRoom() error {
	if a.running.Load() >= int64(a.runningLimit()) {
		return a.errTooManyRunning()
	}
	file, err := os.Open(os.DevNull)
	if err == nil {
		file.Close()
	} else if dir.IsExhausted(err) {
		return err
	}
	return nil
}

// crowded reports whether idle connections might keep others from being accepted.
func (a *admission) crowded() bool { return a.sockets.count() > a.limits.KeptAlive }

// limitedListener waits for room before it accepts. Fiber would stop serving at the first failure.
type limitedListener struct {
	net.Listener
	admission *admission
	ctx       context.Context // ends when the server closes
}

func (l limitedListener) Accept() (net.Conn, error) {
	for a := l.admission; ; time.Sleep(roomCheckEvery) {
		if a.sockets.count() >= a.limits.Connections && l.ctx.Err() == nil {
			continue
		}
		conn, err := l.Listener.Accept()
		if !dir.IsExhausted(err) {
			return conn, err
		}
		if a.warning.Due(warnEvery) {
			a.log.Warn("new connections have to wait", "err", err)
		}
	}
}
