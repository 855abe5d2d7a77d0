package proxy

import (
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"hfcache/internal/retry"
)

// sockets are the clients' connections.
//
// A write ends when the kernel has the bytes, which may be megabytes before a slow
// client does. A container's network goes away with its process, and a client that
// loses those bytes waits for them without end. So a socket stays open until the
// client has everything, and is otherwise reset, which the client notices at once.
type sockets struct {
	// patience is how long a client may take no bytes before it is given up.
	patience time.Duration

	mu   sync.Mutex
	open map[*net.TCPConn]struct{}
	size atomic.Int64 // of open, for every request to read
}

func newSockets(patience time.Duration) *sockets {
	return &sockets{patience: patience, open: map[*net.TCPConn]struct{}{}}
}

func (s *sockets) count() int { return int(s.size.Load()) }

// awaited reports whether conn has undelivered bytes that its client is still taking.
func (s *sockets) awaited(conn *net.TCPConn) bool {
	queued, idle := sendQueue(conn)
	return queued && idle < s.patience
}

// sending reports whether any client is still taking bytes that were written to it.
func (s *sockets) sending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.open {
		if s.awaited(conn) {
			return true
		}
	}
	return false
}

// release closes conn once its bytes are delivered or given up.
func (s *sockets) release(conn *net.TCPConn) error {
	_ = conn.CloseWrite() // the client need not wait to see the end
	delays := retry.Delays(time.Millisecond, 100*time.Millisecond)
	for s.awaited(conn) {
		time.Sleep(delays.NextBackOff())
	}
	s.mu.Lock()
	delete(s.open, conn)
	s.size.Store(int64(len(s.open)))
	s.mu.Unlock()
	return closeNow(conn)
}

// closeAll closes every connection without waiting.
func (s *sockets) closeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.open {
		_ = closeNow(conn)
	}
}

// closeNow closes conn, with a reset if it has undelivered bytes.
func closeNow(conn *net.TCPConn) error {
	if queued, _ := sendQueue(conn); queued {
		_ = conn.SetLinger(0) // at worst it closes in the usual way
	}
	return conn.Close()
}

// socketListener adds what it accepts to sockets.
type socketListener struct {
	net.Listener
	sockets *sockets
}

func (l socketListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	var tcp *net.TCPConn
	switch c := conn.(type) {
	case *net.TCPConn:
		tcp, conn = c, plainSocket{&timedConn{TCPConn: c}, l.sockets}
	case *tls.Conn:
		tcp, _ = c.NetConn().(*net.TCPConn)
		if tcp != nil {
			conn = tlsSocket{c, tcp, l.sockets}
		}
	}
	if tcp != nil {
		l.sockets.mu.Lock()
		defer l.sockets.mu.Unlock()
		l.sockets.open[tcp] = struct{}{}
		l.sockets.size.Add(1)
	}
	return conn, err
}

// tcpOf returns the socket below a client's or a peer's connection, or nil if it is not TCP.
func tcpOf(conn net.Conn) *net.TCPConn {
	switch c := conn.(type) {
	case *net.TCPConn:
		return c
	case plainSocket:
		return c.TCPConn
	case interface{ NetConn() net.Conn }: // TLS
		return tcpOf(c.NetConn())
	}
	return nil
}

// plainSocket and tlsSocket embed the concrete types, whose methods tell the sender
// that it can use sendfile, and Fiber that the scheme is https.
type (
	plainSocket struct {
		*timedConn
		sockets *sockets
	}
	tlsSocket struct {
		*tls.Conn
		tcp     *net.TCPConn
		sockets *sockets
	}
)

func (c plainSocket) Close() error { return c.sockets.release(c.TCPConn) }

func (c tlsSocket) Close() error {
	_ = c.CloseWrite() // TLS's own end, which fails if the client is gone
	return c.sockets.release(c.tcp)
}
