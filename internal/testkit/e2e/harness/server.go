package harness

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

// Server is a running `hfcache serve`.
type Server struct {
	*Process
	// URL is the endpoint that it printed.
	URL string
}

// Stop sends SIGTERM and waits. No other test is then given the port.
func (s *Server) Stop() Result {
	s.t.Helper()
	defer s.holdPort()
	return s.Process.Stop()
}

// Kill is like Stop, with SIGKILL.
func (s *Server) Kill() {
	s.Process.Kill()
	s.holdPort()
}

func (s *Server) holdPort() {
	_, addr, _ := strings.Cut(s.URL, "://")
	s.t.Cleanup(hubtest.HoldPort(addr))
}

// Client is for requests that must not fail by chance. Each httptest.Server that closes also
// closes the default client's idle connections, among them one whose reply to a HEAD is on its way.
var Client = &http.Client{Transport: &http.Transport{}}

// ServeCommand is the Command for `serve` on a free loopback port.
func ServeCommand(t testing.TB, flags ...string) *exec.Cmd {
	t.Helper()
	return Command(t, append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...)
}

// Serve starts `hfcache serve` and waits until it is ready. Without --dir it has
// an empty directory of its own.
func Serve(t testing.TB, flags ...string) *Server {
	t.Helper()
	return StartServer(t, ServeCommand(t, flags...))
}

// StartServer starts an adjusted ServeCommand and waits for its export line.
func StartServer(t testing.TB, cmd *exec.Cmd) *Server {
	t.Helper()
	p := Start(t, cmd)
	Eventually(t, "the server's export line", func() bool { return p.Exited() || strings.Contains(p.Stdout(), "\n") })
	if p.Exited() {
		t.Fatalf("the server did not start: %v", p.Wait())
	}
	line, _, _ := strings.Cut(p.Stdout(), "\n")
	url, ok := strings.CutPrefix(line, "export HF_ENDPOINT=")
	if !ok {
		t.Fatalf("the server printed %q, not an export line", line)
	}
	return &Server{Process: p, URL: url}
}

// Metric sums the series of /metrics that start with name, which may go on into
// the labels. It ends the test if there is none.
func (s *Server) Metric(name string) float64 {
	s.t.Helper()
	response, err := http.Get(s.URL + "/metrics")
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	sum, found := 0.0, false
	for line := range strings.Lines(string(page)) {
		rest, ok := strings.CutPrefix(line, name)
		if !ok || !strings.Contains(name, "{") && strings.IndexAny(rest, " {") != 0 {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
		if err != nil {
			s.t.Fatalf("metric line %q: %v", line, err)
		}
		sum, found = sum+value, true
	}
	if !found {
		s.t.Fatalf("/metrics has no %s", name)
	}
	return sum
}

// NoInternet returns proxy variables that send every request for a host other
// than loopback to a stand-in, which forwards nothing and fails the test.
func NoInternet(t testing.TB) []string {
	trap := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("a child process tried to leave loopback: %s %s", r.Method, r.RequestURI)
		http.Error(w, "tests stay on loopback", http.StatusForbidden)
	}))
	t.Cleanup(trap.Close)
	// Lower case, because every client reads it and a test's own upper case wins in Go.
	return []string{"http_proxy=" + trap.URL, "https_proxy=" + trap.URL, "no_proxy=127.0.0.1,127.0.0.2,localhost"}
}
