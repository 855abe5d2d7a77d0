package proxy

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"hfcache/internal/capacity"
	"hfcache/internal/hub"
)

const (
	// leaveCheckEvery is how often a waiting request looks whether its client is still there.
	leaveCheckEvery = 500 * time.Millisecond
	// statusClientLeft is for logs and metrics, as in nginx.
	statusClientLeft = 499
)

// errClientLeft is an outage to the code that was waiting, so that it concludes nothing about the repo.
var errClientLeft = &hub.Error{Status: http.StatusServiceUnavailable, Permanent: true, Message: "the client gave up waiting for upstream"}

// requestContext is the context of one request. It ends when the client leaves, the
// response is over or the server closes.
//
// Fiber does not notice a client that leaves, so the socket has to be watched. That
// starts with the first call of Done, which only a request that waits ever makes.
type requestContext struct {
	admission *admission
	conn      net.Conn
	exchange  *exchange

	mu      sync.Mutex
	current context.Context         // the server's, until the watch starts
	cancel  context.CancelCauseFunc // nil until then
	check   *time.Timer
	over    bool
	queued  time.Time // since when it has waited its turn, so that a retry does not start that time anew
	waiting bool      // it counts in admission.waiting
	unlist  func()    // set while its job's report lists it as waiting
}

var _ capacity.Waiter = (*requestContext)(nil)

func (c *requestContext) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *requestContext) Done() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cancel == nil {
		c.current, c.cancel = context.WithCancelCause(c.current)
		c.check = time.AfterFunc(leaveCheckEvery, c.checkClient)
		if c.over {
			c.stopWatch()
		}
	}
	return c.current.Done()
}

func (c *requestContext) Err() error { return c.context().Err() }

func (c *requestContext) Value(key any) any {
	if key == (capacity.WaiterKey{}) {
		return c
	}
	return c.context().Value(key)
}

func (c *requestContext) context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

func (c *requestContext) checkClient() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over {
		return
	}
	if tcp := tcpOf(c.conn); tcp != nil && hasEnded(tcp) {
		c.cancel(errClientLeft)
		return
	}
	c.check.Reset(leaveCheckEvery)
}

// clientLeft reports whether the watch has seen the client leave.
func (c *requestContext) clientLeft() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cancel != nil && errors.Is(context.Cause(c.current), errClientLeft)
}

// BeginWait makes the context a capacity.Waiter. It lasts until endWait or end.
func (c *requestContext) BeginWait(needless <-chan struct{}) error {
	if c.takePlace() {
		return nil
	}
	c.mu.Lock()
	if c.queued.IsZero() {
		c.queued = time.Now()
	}
	since := c.queued
	c.mu.Unlock()
	return c.admission.awaitPlace(c, needless, since, c.takePlace)
}

// takePlace reports whether the request counts among those that wait, or need not.
func (c *requestContext) takePlace() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unlist == nil && !c.over {
		c.unlist = c.exchange.listWait()
	}
	if !c.waiting && !c.over {
		c.waiting = c.admission.beginWait()
	}
	if c.waiting {
		c.queued = time.Time{}
	}
	return c.waiting || c.over
}

// listAs has the report list the request's wait as that for a file's content.
func (c *requestContext) listAs(w fileWait) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unlist != nil {
		c.unlist()
	}
	c.unlist = w.list()
}

func (c *requestContext) endWait() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopWaiting()
}

// end is called when the response is over.
func (c *requestContext) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over = true
	c.stopWaiting()
	if c.cancel != nil {
		c.stopWatch()
	}
}

// stopWaiting and stopWatch need c.mu.
func (c *requestContext) stopWaiting() {
	if c.unlist != nil {
		c.unlist()
		c.unlist = nil
	}
	if c.waiting {
		c.waiting = false
		c.admission.endWait()
	}
}

func (c *requestContext) stopWatch() {
	c.check.Stop()
	c.cancel(nil)
}
