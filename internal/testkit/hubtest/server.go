package hubtest

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"sync"
	"syscall"
)

// server is one host, which can go away and come back at the same address.
type server struct {
	addr    string
	tls     *tls.Config // may be nil
	handler http.Handler

	mu      sync.Mutex // guards the fields below
	running *http.Server
	stopped <-chan struct{} // closed once running accepts no more
	conns   sync.WaitGroup
	release func() // frees the port that is held while down
}

// listen starts a server on ip, or on 127.0.0.1 where that is the only
// loopback address, as on macOS.
func listen(ip string, secure *tls.Config, handler http.Handler) (*server, error) {
	listener, err := net.Listen("tcp", ip+":0")
	if err != nil {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
	}
	if err != nil {
		return nil, err
	}
	s := &server{addr: listener.Addr().String(), tls: secure, handler: handler, release: func() {}}
	s.serve(listener)
	return s, nil
}

func (s *server) serve(listener net.Listener) {
	if s.tls != nil {
		listener = tls.NewListener(listener, s.tls)
	}
	running := &http.Server{
		Handler: s.handler,
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				s.conns.Add(1)
			case http.StateClosed, http.StateHijacked:
				s.conns.Done()
			default:
			}
		},
	}
	stopped := make(chan struct{})
	s.running, s.stopped = running, stopped
	go func() {
		defer close(stopped)
		_ = running.Serve(listener) // always fails, once closed
	}()
}

func (s *server) down() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		return
	}
	_ = s.running.Close()
	<-s.stopped
	s.release = HoldPort(s.addr)
	s.conns.Wait()
	s.running = nil
}

func (s *server) up() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		return nil
	}
	listener, err := net.Listen("tcp", s.addr)
	if err != nil {
		return fmt.Errorf("bring the fake Hub back: %w", err)
	}
	s.release()
	s.release = func() {}
	s.serve(listener)
	return nil
}

func (s *server) close() {
	s.down()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release()
	s.release = func() {}
}

// HoldPort binds addr without listening, so that connections are refused and
// yet no other test is given the port. Only Linux behaves so; elsewhere, and on
// any failure, the port is simply left free.
func HoldPort(addr string) (release func()) {
	at, err := netip.ParseAddrPort(addr)
	if err != nil || !at.Addr().Is4() || runtime.GOOS != "linux" {
		return func() {}
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return func() {}
	}
	syscall.CloseOnExec(fd)
	_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	_ = syscall.Bind(fd, &syscall.SockaddrInet4{Port: int(at.Port()), Addr: at.Addr().As4()})
	return func() { _ = syscall.Close(fd) }
}
