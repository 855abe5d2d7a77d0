package proxy

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"
)

// connected returns both ends of a connection that the server's listener has accepted.
func connected(t *testing.T, s *sockets) (server plainSocket, client net.Conn) {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	if client, err = net.Dial("tcp", ln.Addr().String()); err != nil {
		t.Fatal(err)
	}
	accepted, err := socketListener{ln, s}.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = client.Close()
		s.closeAll()
	})
	return accepted.(plainSocket), client
}

// A direction blocks on a connection whose client does nothing, until the call fails.
type direction struct {
	setDeadline func(plainSocket, time.Time) error
	block       func(plainSocket) error
}

var directions = map[string]direction{
	"read": {plainSocket.SetReadDeadline, func(c plainSocket) error {
		_, err := c.Read(make([]byte, 1))
		return err
	}},
	"write": {plainSocket.SetWriteDeadline, func(c plainSocket) (err error) {
		for block := make([]byte, 1<<20); err == nil; {
			_, err = c.Write(block)
		}
		return err
	}},
	"sendfile": {plainSocket.SetDeadline, func(c plainSocket) error {
		raw, err := c.SyscallConn()
		if err != nil {
			return err
		}
		return raw.Write(func(uintptr) bool { return false })
	}},
}

// start blocks in the background, and returns a function that waits for the error.
func (d direction) start(t *testing.T, c plainSocket) (wait func() error) {
	failed := make(chan error, 1)
	go func() { failed <- d.block(c) }()
	return func() error {
		select {
		case err := <-failed:
			return err
		case <-time.After(time.Minute):
			t.Fatal("the call still blocks")
			return nil
		}
	}
}

func TestOnlyTheLastDeadlineCounts(t *testing.T) {
	t.Parallel()
	const soon, none = 50 * time.Millisecond, 0
	sequences := map[string][]time.Duration{
		"a little later":   {soon, 2 * soon},
		"much later":       {soon, 2*soon + writeSlack},
		"after one passed": {-time.Hour, soon},
		"earlier":          {time.Hour, soon},
		"after none":       {soon, none, 4 * soon},
		"between":          {soon, time.Hour, 4 * soon},
	}
	for way, d := range directions {
		for name, sequence := range sequences {
			t.Run(way+" "+name, func(t *testing.T) {
				t.Parallel()
				server, _ := connected(t, newSockets(0))
				var last time.Time
				for _, in := range sequence {
					last = time.Now().Add(in)
					if in == none {
						last = time.Time{}
					}
					if err := d.setDeadline(server, last); err != nil {
						t.Fatal(err)
					}
				}
				err := d.start(t, server)()
				if early := time.Until(last); !errors.Is(err, os.ErrDeadlineExceeded) || early > 0 {
					t.Errorf("it ended with %v, %s before its deadline", err, early)
				}
			})
		}
	}
}

func TestARemovedDeadlineEndsNothing(t *testing.T) {
	t.Parallel()
	for way, d := range directions {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			server, _ := connected(t, newSockets(0))
			if err := errors.Join(d.setDeadline(server, time.Now().Add(-time.Hour)), d.setDeadline(server, time.Time{})); err != nil {
				t.Fatal(err)
			}
			wait := d.start(t, server)
			time.AfterFunc(50*time.Millisecond, server.sockets.closeAll)
			if err := wait(); !errors.Is(err, net.ErrClosed) {
				t.Errorf("it ended with %v", err)
			}
		})
	}
}

// The end of an upload stops its reader this way.
func TestADeadlineEndsAReadThatHasBegun(t *testing.T) {
	t.Parallel()
	server, _ := connected(t, newSockets(0))
	_ = server.SetReadDeadline(time.Now().Add(time.Hour))
	wait := directions["read"].start(t, server)
	time.AfterFunc(50*time.Millisecond, func() { _ = server.SetReadDeadline(time.Now()) })
	if err := wait(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("it ended with %v", err)
	}
}
