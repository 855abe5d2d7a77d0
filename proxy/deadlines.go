package proxy

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// writeSlack is how late a write may time out.
const writeSlack = 100 * time.Millisecond

// timedConn is a connection whose deadlines cost little to postpone. Fiber sets
// three for each request, and this moves the runtime's timers for few of them.
type timedConn struct {
	*net.TCPConn

	mu           sync.Mutex
	readDeadline time.Time
	// The timers are the deadlines that TCPConn has. Zero means none.
	readTimer, writeTimer time.Time
}

func (c *timedConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline leaves an earlier timer as it is. If that fires, Read moves it and goes on.
func (c *timedConn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readDeadline = t
	if !c.readTimer.IsZero() && t.After(c.readTimer) {
		return nil
	}
	c.readTimer = t
	return c.TCPConn.SetReadDeadline(t)
}

func (c *timedConn) Read(p []byte) (int, error) {
	for {
		n, err := c.TCPConn.Read(p)
		if !errors.Is(err, os.ErrDeadlineExceeded) || !c.postponeReadTimer() {
			return n, err
		}
	}
}

// postponeReadTimer moves the timer to the deadline, and reports whether that is still to come.
func (c *timedConn) postponeReadTimer() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.readDeadline.After(time.Now()) {
		return false
	}
	c.readTimer = c.readDeadline
	return c.TCPConn.SetReadDeadline(c.readTimer) == nil
}

// SetWriteDeadline keeps the timer up to writeSlack after the deadline. It must
// never be earlier, since sendfile does not go through a method that could move it.
func (c *timedConn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	late := c.writeTimer.Sub(t)
	if late >= 0 && late <= writeSlack {
		return nil
	}
	c.writeTimer = t
	if !t.IsZero() {
		c.writeTimer = t.Add(writeSlack)
	}
	return c.TCPConn.SetWriteDeadline(c.writeTimer)
}
