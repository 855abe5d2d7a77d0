package proxy

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"
)

// backedUp returns both ends of a connection whose send queue is full.
func backedUp(t *testing.T, s *sockets) (server plainSocket, client net.Conn) {
	t.Helper()
	server, client = connected(t, s)
	for block := make([]byte, 1<<20); ; {
		_ = server.TCPConn.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
		if n, err := server.Write(block); n == 0 && err != nil {
			if queued, _ := sendQueue(server.TCPConn); queued {
				return server, client
			}
		}
	}
}

func TestAClientThatTakesNothingIsReset(t *testing.T) {
	t.Parallel()
	s := newSockets(200 * time.Millisecond)
	server, client := backedUp(t, s)
	_ = server.Close()
	if _, err := io.Copy(io.Discard, client); !errors.Is(err, syscall.ECONNRESET) || len(s.open) > 0 {
		t.Errorf("the client's read ended with %v, and %d sockets are open", err, len(s.open))
	}
}

func TestAClientThatLeftIsNotAwaited(t *testing.T) {
	t.Parallel()
	s := newSockets(time.Hour)
	server, client := backedUp(t, s)
	if !s.sending() {
		t.Fatal("a full queue is not awaited")
	}
	_ = client.Close()
	closed := make(chan error)
	go func() { closed <- server.Close() }()
	select {
	case <-closed:
	case <-time.After(time.Minute):
		t.Fatal("Close still waits")
	}
}
