package peers

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// upgrading hands on the connections that have proved the secret, one after the other.
type upgrading struct {
	net.Listener
	fleet  *Fleet
	called func() // before each handshake
}

func (l upgrading) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		l.called()
		_, _ = http.ReadRequest(bufio.NewReader(raw))
		_, _ = io.WriteString(raw, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
		if conn, err := l.fleet.Accept(raw); err == nil {
			return conn, nil
		}
		_ = raw.Close()
	}
}

// startMember returns the address of a member with the secret "s".
func startMember(t *testing.T, called func(), handler http.HandlerFunc) string {
	t.Helper()
	return serveMember(t, called, &http.Server{Handler: handler})
}

func serveMember(t *testing.T, called func(), server *http.Server) string {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	member := New(Config{Secret: []byte("s")})
	t.Cleanup(func() {
		member.Close()
		_ = server.Close()
	})
	go func() { _ = server.Serve(upgrading{ln, member, called}) }()
	return ln.Addr().String()
}

func TestBurstOfQuestionsCostsABusyMemberFewHandshakes(t *testing.T) {
	t.Parallel()
	const questions = 32
	var asked, answered sync.WaitGroup
	asked.Add(questions)
	answered.Add(questions)
	var connections, dropped atomic.Int64
	// It has one connection at a time until all questions have their answer. On a busy
	// machine net/http may drop one, and then the next handshake takes its place.
	turn, allAnswered := make(chan struct{}, 2*questions), make(chan struct{})
	turn <- struct{}{}
	addr := serveMember(t, func() {
		asked.Wait()
		connections.Add(1)
		select {
		case <-turn:
		case <-allAnswered:
		}
	}, &http.Server{Handler: http.NotFoundHandler(), ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			dropped.Add(1)
			turn <- struct{}{}
		}
	}})
	f := New(Config{Secret: []byte("s")})
	defer f.Close()
	for range questions {
		go func() {
			defer answered.Done()
			first := sync.OnceFunc(asked.Done)
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GetConn: func(string) { first() }})
			req, _ := http.NewRequestWithContext(ctx, http.MethodHead, "http://"+addr, nil)
			if resp, err := f.send(req); err != nil {
				t.Error(err)
			} else {
				_ = resp.Body.Close()
			}
		}()
	}
	answered.Wait()
	replaced := dropped.Load()
	close(allAnswered)
	// Turns are taken in order, and so are connections: the last one here follows all dials.
	if err := f.contact(addr).handshakes.Acquire(t.Context(), maxHandshakes); err != nil {
		t.Fatal(err)
	}
	other := New(Config{Secret: []byte("s")})
	defer other.Close()
	req, _ := http.NewRequest(http.MethodHead, "http://"+addr, nil)
	resp, err := other.send(req)
	if err != nil {
		t.Fatal(err)
	}
	_ = resp.Body.Close()
	if got := connections.Load() - 1 - replaced; got > 1+maxHandshakes {
		t.Errorf("%d questions have opened %d connections", questions, got)
	}
}

func TestChecksOfASilentMemberShareAPing(t *testing.T) {
	t.Parallel()
	var pings atomic.Int64
	addr := startMember(t, func() {}, func(http.ResponseWriter, *http.Request) {
		pings.Add(1)
		<-t.Context().Done()
	})
	f := New(Config{Secret: []byte("s"), Taints: newStore(t), firstRetry: time.Hour})
	defer f.Close()
	var failed sync.WaitGroup
	for range 32 {
		ctx, done := f.whileAlive(t.Context(), addr)
		defer done()
		failed.Go(func() { <-ctx.Done() })
	}
	failed.Wait()
	if pings.Load() > 1 || !f.isDown(addr) {
		t.Errorf("%d pings, and down is %t", pings.Load(), f.isDown(addr))
	}
}

func TestMemberThatAnswersPingsIsWaitedFor(t *testing.T) {
	t.Parallel()
	pinged := make(chan struct{}, 100)
	addr := startMember(t, func() {}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == PingPath {
			pinged <- struct{}{}
		} else {
			for range 1 + silenceLimit/pingEvery { // longer than a dead member gets
				<-pinged
			}
		}
		_, _ = io.WriteString(w, `{"parent": "late"}`)
	})
	f := New(Config{Secret: []byte("s")})
	defer f.Close()
	if placement, err := call[Placement](t.Context(), f, addr, JoinPath, Join{}); err != nil || placement.Parent != "late" || f.isDown(addr) {
		t.Errorf("got %v, %v", placement, err)
	}
}

func TestRangeDoesNotWaitBehindQuestions(t *testing.T) {
	t.Parallel()
	addr := startMember(t, func() {}, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "x") })
	f := New(Config{Secret: []byte("s")})
	defer f.Close()
	if !f.contact(addr).handshakes.TryAcquire(maxHandshakes) {
		t.Fatal("a turn is taken")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	p := &parent{addr: addr}
	p.ctx, p.leave = context.WithCancelCause(ctx)
	body, err := f.Source(blob).openAt(ctx, p, 0, 1)
	if err != nil {
		t.Fatal(err)
	}
	_ = body.Close()
}
