package proxy_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/testkit/hubtest"
)

// drains reports whether the running requests end within a time.
func (c *cache) drains(within time.Duration) bool {
	ctx, cancel := context.WithTimeout(c.t.Context(), within)
	defer cancel()
	return c.server.Drain(ctx)
}

// switchingListener speaks TLS on all connections but the first, which start uses.
type switchingListener struct {
	net.Listener
	config *tls.Config
	first  sync.Once
}

func (l *switchingListener) Accept() (net.Conn, error) {
	plain, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	var conn net.Conn = tls.Server(plain, l.config)
	l.first.Do(func() { conn = plain })
	return conn, nil
}

// startAndDial starts a cache, and opens a connection to it.
func startAndDial(t *testing.T, upstream string, o options, secure bool) (*cache, net.Conn) {
	o.listener = must(net.Listen("tcp", "127.0.0.1:0"))
	addr := o.listener.Addr().String()
	if !secure {
		return start(t, upstream, o), must(net.Dial("tcp", addr))
	}
	borrowed := httptest.NewTLSServer(nil)
	borrowed.Close()
	o.listener = &switchingListener{Listener: o.listener, config: borrowed.TLS}
	return start(t, upstream, o), must(tls.Dial("tcp", addr, &tls.Config{InsecureSkipVerify: true}))
}

func TestRequestEndsWhenItsClientLeaves(t *testing.T) {
	t.Parallel()
	const end = " HTTP/1.1\r\nHost: cache\r\n\r\n"
	const snapshot = `{"repo":"org/model"}`
	cdn := hubtest.Match{Class: hubtest.CDN, Method: "GET"}
	for _, wait := range []struct {
		name, request string
		match         hubtest.Match
		effect        hubtest.Effect
		maxSize       int64
		secure        bool
	}{
		{name: "lookup", request: "HEAD " + weights + end, effect: hubtest.Silence()},
		{name: "lookup over TLS", request: "HEAD " + weights + end, effect: hubtest.Silence(), secure: true},
		{name: "first byte", request: "GET " + weights + end, match: cdn, effect: hubtest.Silence()},
		{name: "fill", request: "GET " + weights + end, match: cdn, effect: hubtest.HoldAt(1)},
		{name: "fill over TLS", request: "GET " + weights + end, match: cdn, effect: hubtest.HoldAt(1), secure: true},
		{name: "unstored file", request: "GET " + weights + end, match: cdn, effect: hubtest.HoldAt(1), maxSize: mib},
		{name: "pass-through", request: "GET /api/whoami-v2" + end, effect: hubtest.Silence()},
		{name: "prefetch", effect: hubtest.Silence(), request: fmt.Sprintf(
			"POST %s HTTP/1.1\r\nHost: cache\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", api.SnapshotPath, len(snapshot), snapshot)},
	} {
		t.Run(wait.name, func(t *testing.T) {
			t.Parallel()
			upstream := hubtest.Start(t)
			upstream.AddRepo("org/model", one(hubtest.Generated(1, 2*mib)))
			fault := upstream.Inject(wait.match, wait.effect)
			c, conn := startAndDial(t, upstream.URL, options{maxSize: wait.maxSize}, wait.secure)
			defer conn.Close()
			must(io.WriteString(conn, wait.request))
			<-fault.Reached()
			if c.drains(700 * time.Millisecond) {
				t.Fatal("the request ended while its client was waiting")
			}
			_ = conn.Close()
			if !c.drains(30 * time.Second) {
				t.Error("the request outlives its client")
			}
		})
	}
}

func TestRelayedBodyEndsWhenItsClientLeaves(t *testing.T) {
	t.Parallel()
	ended := make(chan struct{})
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/events" {
			return
		}
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		close(ended)
	}))
	t.Cleanup(upstream.Close)
	c := start(t, upstream.URL, options{})
	_ = c.open("GET", "/api/events", "").Body.Close()
	if !c.drains(30 * time.Second) {
		t.Fatal("the request outlives its client")
	}
	<-ended
	if status := decoded[api.Status](c.get(api.StatusPath)); len(status.Failed) > 0 {
		t.Errorf("a client that stopped counts as a failure: %+v", status.Failed)
	}
}

func TestRefusalIsNotMarkedAsAHit(t *testing.T) {
	_, _, c := setup(t, options{}, smallModel())
	c.get("/org/model/resolve/main/"+strings.Repeat("a", 5000)).is(414).has("X-Hfcache", "refused")
	c.get("/org/model/resolve/main/absent").is(404)
	c.get("/org/model/resolve/main/absent").is(404).has("X-Hfcache", "hit")
}

func TestClientThatGivesUpInsideABodyHasFailed(t *testing.T) {
	upstream, _, c := setup(t, options{}, one(hubtest.Generated(1, 2*mib)))
	upstream.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(mib))
	const job = api.JobPrefix + "job"
	report := func() api.Report { return decoded[api.Report](c.get(job + api.ReportPath)) }
	body := c.open("GET", job+weights, "").Body
	go func() { _, _ = io.Copy(io.Discard, body) }()
	eventually(t, "it has waited long", func() bool { return report().UpstreamWaitSeconds > catalog.RetryFor.Seconds()+1 })
	_ = body.Close()
	if !c.drains(30 * time.Second) {
		t.Fatal("the request outlives its client")
	}
	if failed := report().Failed; len(failed) != 1 || failed[0].Name() != "org/model/w.bin" {
		t.Errorf("failed: %+v", failed)
	}
}

// The transfer is sending when its client leaves, so no wait for upstream can name the cause.
func TestClientThatLeavesBetweenTwoWaitsIsTheCause(t *testing.T) {
	t.Parallel()
	upstream := hubtest.Start(t)
	upstream.AddRepo("org/model", one(hubtest.Generated(1, 32*mib)))
	gate := upstream.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(24*mib)) // more than the sockets take
	c, conn := startAndDial(t, upstream.URL, options{connections: 1}, false)
	defer conn.Close()
	must(io.WriteString(conn, "GET "+weights+" HTTP/1.1\r\nHost: cache\r\n\r\n"))
	<-gate.Reached()
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	time.Sleep(time.Second) // for the cache to notice
	_, _ = io.Copy(io.Discard, conn)
	if !c.drains(30 * time.Second) {
		t.Fatal("the request outlives its client")
	}
	if !strings.Contains(c.log.String(), "the client gave up") {
		t.Error("the request's end has another cause")
	}
}

func TestStoredReportHasWhatArrivedAfterItsClientLeft(t *testing.T) {
	upstream, _, c := setup(t, options{}, one(hubtest.Generated(1, 2*mib)))
	gate := upstream.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(mib))
	const job = api.JobPrefix + "job"
	_ = c.open("GET", job+weights, "").Body.Close()
	if !c.drains(30 * time.Second) {
		t.Fatal("the request outlives its client")
	}
	time.Sleep(1500 * time.Millisecond) // for the save that the request has caused
	gate.Remove()
	c.settle()
	if r := decoded[api.Report](c.offline(options{}).get(job + api.ReportPath)); r.Sources.Storing.Bytes != 2*mib {
		t.Errorf("after a restart: %+v", r.Sources)
	}
}
