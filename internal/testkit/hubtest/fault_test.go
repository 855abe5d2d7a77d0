package hubtest_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
)

func TestFaultsPickTheirRequests(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	fault := f.Inject(hubtest.Match{Class: hubtest.API, Token: hubtest.Anonymous, Skip: 1, Count: 1}, hubtest.Status(503, "Retry-After", "2"))
	get(f.api("")).want(t, 200)
	get(f.resolve("w.bin")).want(t, 302)
	get(f.api(""), bearer("token")...).want(t, 200)
	get(f.api("")).want(t, 503, "Retry-After", "2")
	get(f.api("")).want(t, 200)
	if log := f.Requests(hubtest.Match{Class: hubtest.API}); fault.Hits() != 1 || len(log) != 4 || log[2].Status != 503 || log[1].Token != "token" {
		t.Errorf("%d hits, log %v", fault.Hits(), log)
	}
	if f.Reset(); f.Count(hubtest.Match{}) != 0 {
		t.Error("the log survived Reset")
	}
}

func TestBodyFaults(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	url, once := f.cdn(), hubtest.Match{Path: "w.bin", Count: 1}

	f.Inject(once, hubtest.CutAt(500_000))
	get(url, "Range", "bytes=0-9").want(t, 206)
	if r := get(url, "Range", "bytes=100000-"); !errors.Is(r.err, io.ErrUnexpectedEOF) || len(r.body) != 400_000 {
		t.Errorf("cut: %d bytes, %v", len(r.body), r.err)
	}
	f.Inject(once, hubtest.CorruptAt(300_000))
	want := f.weights.Bytes()
	want[300_000] ^= 0xff
	if !bytes.Equal(get(url).body, want) || !bytes.Equal(get(url).body, f.weights.Bytes()) {
		t.Error("want one flipped byte, once")
	}
	f.Inject(once, hubtest.IgnoreRange())
	get(url, "Range", "bytes=0-9").want(t, 200, "Content-Length", "1048576")

	f.Inject(hubtest.Match{Class: hubtest.API}, hubtest.CutAfter(10))
	if r := get(f.api("")); r.err == nil || len(r.body) != 10 {
		t.Errorf("cut API reply: %q, %v", r.body, r.err)
	}
	f.Inject(once, hubtest.Throttle(10<<20))
	start := time.Now()
	if get(url).want(t, 200); time.Since(start) < 99*time.Millisecond {
		t.Errorf("1 MiB at 10 MiB/s took %v", time.Since(start))
	}
}

func TestGateHoldsUntilRemoved(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	url, done := f.cdn(), make(chan reply)
	gate := f.Inject(hubtest.Match{}, hubtest.HoldAt(1000))
	go func() { done <- get(url) }()
	<-gate.Reached()
	get(f.api("")).want(t, 200)
	if f.FileBytes() != 1000 || f.PeakConnections() < 2 {
		t.Errorf("at the gate: %d bytes, %d connections", f.FileBytes(), f.PeakConnections())
	}
	gate.Remove()
	if r := <-done; !bytes.Equal(r.body, f.weights.Bytes()) {
		t.Errorf("after the gate: %d bytes, %v", len(r.body), r.err)
	}
}

func TestDownDropsWhatIsStuckAndUpComesBack(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	url, done := f.cdn(), make(chan reply)
	stall := f.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.StallAfter(10))
	silence := f.Inject(hubtest.Match{Class: hubtest.API}, hubtest.Silence())
	go func() { done <- get(url) }()
	go func() { done <- ask("POST", f.api("/paths-info/main"), "paths=a") }()
	<-stall.Reached()
	<-silence.Reached()
	f.Down()
	if a, b := <-done, <-done; a.err == nil || b.err == nil {
		t.Errorf("stuck requests ended with %v and %v", a.err, b.err)
	}
	if r := get(f.api("")); !errors.Is(r.err, syscall.ECONNREFUSED) {
		t.Errorf("while down: %v", r.err)
	}
	f.ClearFaults()
	if err := f.Up(); err != nil {
		t.Fatal(err)
	}
	get(url).want(t, 200)
}

func TestQuotasArePerTokenAndClass(t *testing.T) {
	f := setUp(t, hubtest.Mirror{})
	f.SetQuota(hubtest.API, 1, time.Hour)
	get(f.api("")).want(t, 200, "RateLimit", `"api";r=0;t=3600`, "RateLimit-Policy", `"fixed window";"api";q=1;w=3600`)
	get(f.api("")).want(t, 429)
	get(f.api(""), bearer("token")...).want(t, 200)
	get(f.resolve("w.bin")).want(t, 302)
	f.Inject(hubtest.Match{}, hubtest.RateLimited(7*time.Second))
	get(f.resolve("w.bin")).want(t, 429, "RateLimit", `"resolvers";r=0;t=7`)
}

// BenchmarkCDN shows that the fake is no bottleneck, and how exact its throttle is.
func BenchmarkCDN(b *testing.B) {
	for name, rate := range map[string]int64{"unthrottled": 0, "25MBps": 25e6} {
		b.Run(name, func(b *testing.B) {
			hub, f := hubtest.Start(b), hubtest.Generated(1, 64<<20)
			url := hub.URL + hub.AddRepo("o/n", hubtest.Files{"f": f}).ResolvePath("main", "f")
			hub.Inject(hubtest.Match{}, hubtest.Throttle(rate))
			b.SetBytes(f.Size())
			buffer := make([]byte, f.Size())
			for b.Loop() {
				response, err := http.Get(url)
				if err != nil {
					b.Fatal(err)
				}
				if _, err := io.ReadFull(response.Body, buffer); errors.Join(err, response.Body.Close()) != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
