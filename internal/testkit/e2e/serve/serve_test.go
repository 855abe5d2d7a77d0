// Package serve tests what only a real `hfcache serve` process can show.
package serve

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func TestMain(m *testing.M) { harness.Main(m) }

const weights = "/org/model/resolve/main/w.bin"

func model(t *testing.T, size int64) (*hubtest.Hub, *hubtest.File) {
	t.Parallel()
	hub, f := hubtest.Start(t), hubtest.Generated(1, size)
	hub.AddRepo("org/model", hubtest.Files{"w.bin": f})
	return hub, f
}

func open(t *testing.T, target string) *http.Response {
	t.Helper()
	resp, err := http.Get(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func holds(t *testing.T, resp *http.Response, f *hubtest.File) {
	t.Helper()
	if got, err := io.ReadAll(resp.Body); err != nil || !bytes.Equal(got, f.Bytes()) {
		t.Fatalf("got %d wrong bytes with status %d: %v %s", len(got), resp.StatusCode, err, resp.Header.Get("X-Error-Message"))
	}
}

func TestSIGTERMDrainsRunningDownloads(t *testing.T) {
	hub, f := model(t, 9<<20)
	gate := hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(1<<20))
	dir := t.TempDir()
	cache := harness.Serve(t, "--upstream", hub.URL, "--dir", dir)
	download := open(t, cache.URL+weights)
	cache.Signal(syscall.SIGTERM)
	harness.Eventually(t, "readiness fails", func() bool { return open(t, cache.URL+"/readyz").StatusCode == 503 })
	if status := open(t, cache.URL+"/healthz").StatusCode; status != 200 {
		t.Errorf("/healthz answers %d while draining", status)
	}
	gate.Remove()
	holds(t, download, f)
	cache.Wait().OK(t)
	holds(t, open(t, harness.Serve(t, "--offline", "--dir", dir).URL+weights), f)
}

func TestTheDrainHasAnEnd(t *testing.T) {
	hub, _ := model(t, 9<<20)
	hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(1<<20))
	cache := harness.Serve(t, "--upstream", hub.URL, "--drain", "200ms")
	download := open(t, cache.URL+weights)
	cache.Stop().OK(t)
	if _, err := io.ReadAll(download.Body); err == nil {
		t.Error("a download that was cut off looks complete")
	}
}

func TestVariablesSetFlagsAndHFEndpointIsNoUpstream(t *testing.T) {
	hub, f := model(t, 100)
	other, home := hubtest.Start(t), t.TempDir()
	cmd := harness.ServeCommand(t)
	cmd.Env = append(cmd.Env, "HFCACHE_UPSTREAM="+hub.URL, "HF_ENDPOINT="+other.URL, "HF_HOME="+home, "HFCACHE_ACCESS_LOG=false",
		"HFCACHE_DENY=a/*, b/*", "HFCACHE_LISTEN=nonsense", "HF_TOKEN=hf_operator")
	cache := harness.StartServer(t, cmd)
	holds(t, open(t, cache.URL+weights), f)
	if status := open(t, cache.URL+"/b/c/resolve/main/x").StatusCode; status != 403 {
		t.Errorf("a denied repo gets %d", status)
	}
	log := cache.Stop().OK(t).Stderr
	if _, err := os.Stat(filepath.Join(home, "hfcache", "format")); err != nil || strings.Contains(log, "msg=request") {
		t.Errorf("the directory is not under HF_HOME (%v), or requests were logged:\n%s", err, log)
	}
	if other.Count(hubtest.Match{})+hub.Count(hubtest.Match{Token: "hf_operator"}) > 0 {
		t.Error("HF_ENDPOINT or HF_TOKEN was used")
	}
}

func TestWrongCallsExit2AndNameTheCause(t *testing.T) {
	t.Parallel()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	if busy := harness.Run(t, "serve", "--listen", ln.Addr().String()); busy.Code != 1 || !strings.Contains(busy.Stderr, "--listen") {
		t.Errorf("a busy port: %s", busy)
	}
	own := harness.UnusedAddress(t)
	for call, cause := range map[string]string{
		"serve --listen " + own + " --upstream http://" + own: "loop",
		"serve --listen 8484":                              "HOST:PORT",
		"serve --upstream huggingface.co":                  "https://",
		"serve --upstream https://me:hunter2/@127.0.0.1:1": "password",
		"serve --max-size 500":                             "unit",
		"serve --ref-ttl 5":                                "90s",
		"serve --connections 129":                          "between",
		"serve --xet maybe":                                "on, off",
		"serve --lend org/*":                               "HFCACHE_LEND_TOKEN",
		"serve --tls-cert cert.pem":                        "tls-key",
		"serve --bucket name":                              "s3://",
		"serve extra":                                      "extra",
		"sevre":                                            "serve",
		"report":                                           "--job",
	} {
		cmd := harness.Command(t, strings.Fields(call)...)
		cmd.Env = append(cmd.Env, "HFCACHE_LISTEN=127.0.0.1:0", "HF_TOKEN=hf_operator")
		if r := harness.Exec(t, cmd); r.Code != 2 || !strings.Contains(r.Stderr, cause) || strings.Contains(r.Stderr, "hunter2") {
			t.Errorf("%s", r)
		}
	}
}

func TestIPv6(t *testing.T) {
	ln, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("no IPv6 here")
	}
	_ = ln.Close()
	hub, f := model(t, 100)
	file := filepath.Join(t.TempDir(), "endpoint")
	harness.Start(t, harness.Command(t, "serve", "--listen", "[::1]:0", "--upstream", hub.URL, "--endpoint-file", file))
	harness.Run(t, "health", "--endpoint-file", file, "--wait", "1m").OK(t)
	endpoint, _ := os.ReadFile(file)
	holds(t, open(t, strings.TrimSpace(string(endpoint))+weights), f)
}

func TestARestartComesBackOnItsPort(t *testing.T) {
	t.Parallel()
	flags := []string{"--offline", "--endpoint-file", filepath.Join(t.TempDir(), "endpoint")}
	first := harness.Serve(t, flags...)
	first.Kill()
	if r := harness.Run(t, "health", "--endpoint", first.URL); r.Code != 1 {
		t.Errorf("a dead cache: %s", r)
	}
	if second := harness.Serve(t, flags...); second.URL != first.URL {
		t.Errorf("moved from %s to %s", first.URL, second.URL)
	}
}

// The upstream is named example.com, which only the test's proxy can reach: it
// connects every tunnel to the fake Hub's TLS front on loopback.
func TestHTTPSProxyAndCertificateFile(t *testing.T) {
	t.Parallel()
	hub, f := hubtest.StartMirror(t, hubtest.Mirror{Direct: true}), hubtest.Generated(1, 9<<20)
	hub.AddRepo("org/model", hubtest.Files{"w.bin": f})
	target, _ := url.Parse(hub.URL)
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(target))
	front.EnableHTTP2 = true
	front.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	front.StartTLS()
	t.Cleanup(front.Close)
	var tunnels atomic.Int64
	tunnel := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		tunnels.Add(1)
		back, err := net.Dial("tcp", front.Listener.Addr().String())
		if err != nil {
			return
		}
		defer back.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, back) }()
		_, _ = io.Copy(back, client)
	}))
	t.Cleanup(tunnel.Close)
	roots := filepath.Join(t.TempDir(), "roots.pem")
	if err := os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	serve := func(env ...string) string {
		cmd := harness.ServeCommand(t, "--upstream", "https://example.com")
		cmd.Env = append(append(cmd.Env, "HTTPS_PROXY="+tunnel.URL), env...)
		return harness.StartServer(t, cmd).URL
	}
	if resp := open(t, serve()+"/api/whoami-v2"); !strings.Contains(resp.Header.Get("X-Error-Message"), "certificate") {
		t.Errorf("an unknown certificate gives %d: %s", resp.StatusCode, resp.Header.Get("X-Error-Message"))
	}
	if runtime.GOOS == "darwin" {
		t.Skip("Go ignores SSL_CERT_FILE on macOS")
	}
	holds(t, open(t, serve("SSL_CERT_FILE="+roots)+weights), f)
	if tunnels.Load() < 2 {
		t.Errorf("%d tunnels", tunnels.Load())
	}
}
