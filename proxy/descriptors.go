package proxy

import (
	"net"
	"net/http"
	"syscall"
	"time"

	"hfcache/internal/hub"
	"hfcache/storage/dir"
)

// capacity is how much the server takes on, so that it does not run out of
// descriptors. Beside its connection, a request may need a file, or the files of a
// fill and a connection to upstream.
type capacity struct {
	descriptors int
	connections int // more wait to be accepted
	// requests has a token for each running request, other than to our own routes.
	requests chan struct{}
}

// admitWithin is how long a request may wait for another to end. Clients give up at 10 s.
const admitWithin = 2 * time.Second

func processCapacity() capacity {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		limit.Cur = 1024
	}
	n := int(min(limit.Cur, 1<<30))
	return capacity{descriptors: n, connections: min(n/3, maxConnections), requests: make(chan struct{}, min(n/4, maxConnections))}
}

// admit refuses a request for which there may be no descriptors. Its end must call leave.
func (x *exchange) admit() error {
	select {
	case x.capacity.requests <- struct{}{}:
		x.admitted = true
		return nil
	default:
	}
	// To wait on the last free connection would keep probes out.
	if x.sockets.count() < x.capacity.connections {
		select {
		case x.capacity.requests <- struct{}{}:
			x.admitted = true
			return nil
		case <-time.After(admitWithin):
		}
	}
	if x.busyWarning.due() {
		x.log.Warn("requests are refused, as too many are running for the limit on open files (see `ulimit -n`)", "limit", x.capacity.descriptors)
	}
	return hub.Errorf(http.StatusServiceUnavailable, "hfcache is serving %d requests, which is all that its limit of %d open files allows: try again",
		cap(x.capacity.requests), x.capacity.descriptors)
}

func (x *exchange) leave() {
	if x.admitted {
		x.admitted = false
		<-x.capacity.requests
	}
}

// crowded reports whether idle connections might keep others from being accepted.
func (s *Server) crowded() bool { return s.sockets.count() > cap(s.capacity.requests) }

// patientListener waits for room before it accepts. Fiber would stop serving at the first failure.
type patientListener struct {
	net.Listener
	server *Server
}

func (l patientListener) Accept() (net.Conn, error) {
	for s := l.server; ; time.Sleep(10 * time.Millisecond) {
		if s.sockets.count() >= s.capacity.connections && s.ctx.Err() == nil {
			continue
		}
		conn, err := l.Listener.Accept()
		if !dir.IsExhausted(err) {
			return conn, err
		}
		if s.busyWarning.due() {
			s.log.Warn("new connections have to wait", "err", err)
		}
	}
}
