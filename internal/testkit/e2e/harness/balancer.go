package harness

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

// Fleet is peers behind one address, which gives each request to the next member.
type Fleet struct {
	URL string
	// Dirs holds each member's directory.
	Dirs []string

	t     testing.TB
	addrs []string
	flags []string

	mu      sync.Mutex
	members []*Server
}

// StartFleet starts n members with the same flags, and their balancer.
func StartFleet(t testing.TB, n int, flags ...string) *Fleet {
	t.Helper()
	f := &Fleet{t: t, flags: flags, members: make([]*Server, n)}
	for range n {
		f.addrs, f.Dirs = append(f.addrs, UnusedAddress(t)), append(f.Dirs, t.TempDir())
	}
	for i := range n {
		f.Start(i)
	}
	var turn atomic.Int64
	balancer := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", f.addrs[turn.Add(1)%int64(n)]
		},
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
	})
	t.Cleanup(func() {
		balancer.CloseClientConnections()
		balancer.Close()
	})
	f.URL = balancer.URL
	return f
}

// UnusedAddress returns a port that no other test is given, also while nothing listens there.
func UnusedAddress(t testing.TB) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_ = ln.Close()
	t.Cleanup(hubtest.HoldPort(ln.Addr().String()))
	return ln.Addr().String()
}

// Start starts a member that is not running, at its address and on its directory.
func (f *Fleet) Start(i int) {
	f.t.Helper()
	cmd := ServeCommand(f.t, append([]string{"--listen", f.addrs[i], "--dir", f.Dirs[i], "--peers", strings.Join(f.addrs, ",")}, f.flags...)...)
	cmd.Env = append(cmd.Env, fmt.Sprint("HFCACHE_SECRET=the secret of the fleet at ", f.addrs[0]))
	member := StartServer(f.t, cmd)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.members[i] = member
}

// Member returns the latest process of a member.
func (f *Fleet) Member(i int) *Server {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members[i]
}
