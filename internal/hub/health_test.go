package hub

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
)

// watched is a client with short bounds, and a file that it can download.
type watched struct {
	*Client
	t    *testing.T
	hub  *hubtest.Hub
	file File
}

func watch(t *testing.T) watched {
	t.Parallel()
	upstream := hubtest.Start(t)
	repo := upstream.AddRepo("org/model", hubtest.Files{"config.json": hubtest.Text("{}"), "w.bin": hubtest.Generated(1, 1<<20)})
	c := connect(t, Config{}, upstream.URL)
	c.bounds.silent, c.bounds.checkDownEvery, c.bounds.checkWait = 300*time.Millisecond, time.Second, time.Minute
	return watched{c, t, upstream, File{Repo: model, Commit: repo.Head("main"), Path: "w.bin", Size: 1 << 20}}
}

func (w watched) download(ctx context.Context, f File) {
	if d, err := w.Open(ctx, f, 0, f.Size-1); err == nil {
		_, _ = io.Copy(io.Discard, d)
		_ = d.Close()
	}
}

func (w watched) lookUp() {
	if _, err := w.Stat(w.t.Context(), Caller{}, model, "main", "config.json"); err != nil {
		w.t.Fatal(err)
	}
}

// reaches calls step until upstream has a state, with cause in its cause.
func (w watched) reaches(state, cause string, step func(context.Context)) {
	w.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		step(w.t.Context())
		h := w.Health()[0]
		if h.State == state && strings.Contains(h.Cause, cause) {
			return
		}
		if time.Now().After(deadline) {
			w.t.Fatalf("health is %+v, want %s with %q", h, state, cause)
		}
	}
}

func justWait(context.Context) {}

func TestAFailingCDNIsDownUntilItSendsBytesAgain(t *testing.T) {
	for name, effect := range map[string]hubtest.Effect{
		"does not answer":     hubtest.Silence(),
		"is unreachable":      hubtest.Drop(),
		"answers 503":         hubtest.Status(http.StatusServiceUnavailable),
		"answers 403":         hubtest.Status(http.StatusForbidden),
		"answers 429":         hubtest.Status(http.StatusTooManyRequests, "Retry-After", "1"),
		"answers 200":         hubtest.Answer(http.StatusOK, "text/html", "<html>Log in</html>"),
		"has stopped sending": hubtest.StallAt(1000),
		"has broken one off":  hubtest.CutAt(1000),
	} {
		t.Run(name, func(t *testing.T) {
			w := watch(t)
			if name != "does not answer" && name != "has stopped sending" {
				w.bounds.silent = time.Minute // or a busy machine would be the cause
			}
			fault := w.hub.Inject(hubtest.Match{Class: hubtest.CDN}, effect)
			ctx, leave := context.WithCancel(t.Context())
			// A request that it has sent may reach the Hub after it has left. The token tells that from a check.
			first := w.file
			first.Caller.Token = "hf_download"
			w.hub.AddToken(first.Caller.Token)
			var download sync.WaitGroup
			download.Go(func() { w.download(ctx, first) })
			w.reaches(StateDown, name, justWait)
			leave()
			download.Wait()
			w.bounds.silent = time.Minute // nothing that follows is slow

			w.lookUp()
			w.download(t.Context(), File{Repo: model, Commit: w.file.Commit, Path: "config.json", Size: 2})
			w.Check(t.Context())
			if h := w.Health()[0]; h.State != StateDown {
				t.Errorf("health is %+v after the Hub's own answers and a check", h)
			}
			fault.Remove()
			w.lookUp()
			w.hub.Reset()
			w.reaches(StateOK, "", w.CheckDown)
			late := w.hub.Count(hubtest.Match{Token: first.Caller.Token})
			if n := w.hub.Count(hubtest.Match{}) - w.hub.Count(hubtest.Match{Class: hubtest.CDN}) - late; n > 0 {
				t.Errorf("the checks sent %d requests that count against a rate limit", n)
			}
		})
	}
}

func TestWhatIsNotTheCDNsFaultLeavesItUp(t *testing.T) {
	w := watch(t)
	w.bounds.silent = time.Minute
	fault := w.hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(1000))
	ctx, leave := context.WithCancel(t.Context())
	d, err := w.Open(ctx, w.file, 0, w.file.Size-1)
	if err != nil {
		t.Fatal(err)
	}
	leave()
	_, _ = io.Copy(io.Discard, d)
	_ = d.Close()
	fault.Remove()
	w.download(t.Context(), File{Repo: model, Commit: w.file.Commit, Path: "absent", Size: 9})
	if h := w.Health()[0]; h.State != StateOK {
		t.Errorf("health is %+v after a caller has left and a file was absent", h)
	}
}

func TestARequestThatPassesThroughShowsASilentHub(t *testing.T) {
	w := watch(t)
	w.lookUp()
	fault := w.hub.Inject(hubtest.Match{}, hubtest.Silence())
	ctx, leave := context.WithCancel(t.Context())
	go func() {
		if resp, err := w.Forward(ctx, Forwarded{Method: http.MethodGet, Target: "/api/whoami-v2", Header: http.Header{}}); err == nil {
			_ = resp.Body.Close()
		}
	}()
	w.reaches(StateDown, "does not answer", justWait)
	leave()
	fault.Remove()
	w.reaches(StateOK, "", w.CheckDown)
}

func TestWithoutRecentEvidenceTheStateIsUnknown(t *testing.T) {
	w := watch(t)
	w.bounds.silent, w.bounds.checkDownEvery, w.bounds.checkWait = time.Minute, time.Minute, 10*time.Millisecond
	w.reaches(StateUnknown, "", justWait)
	old := &Health{State: StateOK, At: time.Now().Add(-w.bounds.recent - time.Second)}
	w.upstreams[0].health.Store(old)
	w.upstreams[0].downloads.Store(&downloadFailure{Health: Health{State: StateDown, At: old.At}})
	if h := w.Health()[0]; h.State != StateUnknown || !h.At.IsZero() {
		t.Errorf("health is %+v by old evidence", h)
	}

	w.upstreams[0].health.Store(&Health{State: StateOK, At: time.Now().Add(-time.Minute)})
	w.hub.Inject(hubtest.Match{}, hubtest.Silence())
	w.Check(t.Context())
	if h := w.Health()[0]; h.State != StateUnknown {
		t.Errorf("health is %+v while a check is unanswered", h)
	}
}

func TestAskingSpendsLittleOfTheRateLimit(t *testing.T) {
	w := watch(t)
	w.bounds.silent, w.bounds.checkDownEvery = time.Minute, time.Minute
	for i, check := range []func(context.Context){w.CheckDown, w.Check} {
		for range 100 {
			check(t.Context())
		}
		if n := w.hub.Count(hubtest.Match{}); n != i {
			t.Errorf("%d requests, want none for scrapes and one for looks", n)
		}
	}
}
