package shared

import (
	"errors"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

const (
	mib = site.MiB
	// A model of modelSize has four chunks. The gate is in the third.
	modelSize = 16*mib + 321
	gateAt    = 10 * mib
	// Readers stay a little behind a fill.
	beforeGate = gateAt - mib/2

	takeoverLimit = 5 * time.Second
)

var cdnGets = hubtest.Match{Class: hubtest.CDN, Method: http.MethodGet}

// startAll begins a download from each server in turn, so that the first leads,
// and reads each up to the gate.
func startAll(t *testing.T, m site.Model, servers ...*harness.Server) []*site.Download {
	t.Helper()
	var downloads []*site.Download
	for _, server := range servers {
		d := m.Get(server.URL)
		t.Cleanup(d.Close)
		site.Must(t, d.ReadTo(beforeGate))
		downloads = append(downloads, d)
	}
	return downloads
}

func finishAll(t *testing.T, downloads ...*site.Download) {
	t.Helper()
	for _, d := range downloads {
		site.Must(t, d.Finish())
	}
}

func wantFetchedOnce(t *testing.T, s *site.Site) {
	t.Helper()
	// A chunk that was in flight when its leader died may have been sent in vain.
	if fetched := s.Hub.FileBytes(); fetched > modelSize+5*mib {
		t.Errorf("upstream sent %d bytes for a file of %d", fetched, modelSize)
	}
}

func wantPublished(t *testing.T, s *site.Site, m site.Model) {
	t.Helper()
	harness.Eventually(t, "the blob, and no partial file", func() bool { return s.Has(m) && len(s.Glob("partial/*/*.data")) == 0 })
	s.Run("verify").OK(t)
}

func TestFourProcessesShareOneFill(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", modelSize)
	servers := []*harness.Server{s.Serve(), s.Serve(), s.Serve(), s.Serve()}
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(gateAt))

	started := make(chan *site.Download)
	for _, server := range servers {
		go func() { started <- m.Get(server.URL) }()
	}
	downloads := []*site.Download{<-started, <-started, <-started, <-started}
	for _, d := range downloads {
		site.Must(t, d.ReadTo(beforeGate))
	}
	s.WantCached(false, m)
	gate.Remove()
	finishAll(t, downloads...)
	wantPublished(t, s, m)
	if fetched := s.Hub.FileBytes(); fetched != modelSize {
		t.Errorf("upstream sent %d bytes for a file of %d", fetched, modelSize)
	}
}

func TestFollowerGetsFarRangeEarly(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 32*mib)
	leader, follower := s.Serve("--connections", "1"), s.Serve()
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(2*mib))
	whole := m.Get(leader.URL)
	site.Must(t, whole.ReadTo(mib))

	site.Must(t, m.GetRange(follower.URL, 25*mib, 2*mib).Finish())
	if fetched := s.Hub.FileBytes(); fetched > 6*mib {
		t.Errorf("the range came only after %d bytes", fetched)
	}
	if fetched := follower.Metric("hfcache_upstream_bytes_total"); fetched != 0 {
		t.Errorf("the follower fetched %v bytes itself", fetched)
	}
	gate.Remove()
	site.Must(t, whole.Finish())
}

// takeOver signals the first server in the middle of a fill, and checks that
// the others carry on. After SIGSTOP the first one's client finishes too.
func takeOver(t *testing.T, s *site.Site, signal os.Signal, servers ...*harness.Server) {
	t.Helper()
	m := s.Model("org/takeover", modelSize)
	s.Hub.Reset()
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(gateAt))
	downloads := startAll(t, m, servers...)

	servers[0].Signal(signal)
	signalled := time.Now()
	harness.Eventually(t, "a second reign", func() bool { return len(s.Glob("partial/*/[2-9].journal")) > 0 })
	if took := time.Since(signalled); took > takeoverLimit {
		t.Errorf("the takeover took %v", took)
	}
	gate.Remove()
	finishAll(t, downloads[1:]...)
	wantPublished(t, s, m)
	wantFetchedOnce(t, s)

	if signal == syscall.SIGSTOP {
		servers[0].Signal(syscall.SIGCONT)
		finishAll(t, downloads[0])
		site.Idle(t, servers[0])
		wantPublished(t, s, m)
	} else if downloads[0].Finish() != nil {
		site.Must(t, m.Resume(servers[1].URL, downloads[0].Off).Finish())
	}
}

func TestTakeover(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			s := site.New(t)
			takeOver(t, s, signal, s.Serve(), s.Serve(), s.Serve())
		})
	}
}

func TestTakeoverWithoutRoomForACopy(t *testing.T) {
	s := site.New(t)
	takeOver(t, s, syscall.SIGSTOP, s.Serve("--max-size", "24MiB"), s.Serve("--max-size", "24MiB"))
}

func TestThawedLeaderFollowsItsSuccessor(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", modelSize)
	first, second := s.Serve(), s.Serve()
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(gateAt))
	downloads := startAll(t, m, first, second)
	first.Signal(syscall.SIGSTOP)
	harness.Eventually(t, "the first reign to be cleared", func() bool { return len(s.Glob("partial/*/1.journal")) == 0 })
	first.Signal(syscall.SIGCONT)
	gate.Remove()
	finishAll(t, downloads...)
	wantPublished(t, s, m)
}

func TestRestartResumes(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", modelSize)
	killed := s.Serve("--connections", "1")
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(gateAt))
	cut := startAll(t, m, killed)[0]
	killed.Kill()
	harness.Eventually(t, "the Hub to notice", func() bool { return s.Hub.Active() == 0 })
	gate.Remove()
	s.Hub.Reset()

	site.Must(t, m.Resume(s.Serve().URL, cut.Off).Finish())
	if fetched := s.Hub.FileBytes(); fetched > modelSize-beforeGate {
		t.Errorf("%d bytes were fetched again, although %d of %d were there", fetched, beforeGate, modelSize)
	}
	wantPublished(t, s, m)
}

// resumeBadBytes gives a client of one server a bad byte, and then lets it try
// every surviving server. With kill, the leader dies before it can know.
func resumeBadBytes(t *testing.T, s *site.Site, via int, kill bool) {
	m := s.Model("org/model", modelSize)
	servers := []*harness.Server{s.Serve(), s.Serve(), s.Serve()}
	gate, flip := s.Hub.Inject(cdnGets, hubtest.HoldAt(gateAt)), s.Hub.Inject(cdnGets, hubtest.CorruptAt(mib))
	client := startAll(t, m, servers[:via+1]...)[via]
	if !client.Wrong {
		t.Fatal("the client has not seen the bad byte")
	}
	flip.Remove()
	if kill {
		servers[0].Kill()
		servers = servers[1:]
	}
	gate.Remove()
	if err := client.Finish(); err == nil || errors.Is(err, site.ErrWrong) {
		t.Fatalf("the bad download ended with %v", err)
	}
	refused := func() {
		for _, server := range servers {
			for _, off := range []int64{client.Off, modelSize - 1} {
				if m.Resume(server.URL, off).Finish() == nil {
					t.Fatalf("a clean tail from byte %d was joined to a bad head", off)
				}
			}
		}
	}
	refused()
	for _, server := range servers {
		site.Must(t, m.Get(server.URL).Finish())
	}
	wantPublished(t, s, m)
	servers = append(servers, s.Serve())
	refused()
	if d := m.Resume(servers[0].URL, gateAt); d.Status != http.StatusConflict {
		t.Errorf("a resume got status %d", d.Status)
	}
}

func TestBadBytesCannotBeResumed(t *testing.T) {
	t.Parallel()
	t.Run("seen before a kill", func(t *testing.T) { resumeBadBytes(t, site.New(t), 0, true) })
	t.Run("seen through a follower", func(t *testing.T) { resumeBadBytes(t, site.New(t), 1, false) })
	t.Run("seen through the successor", func(t *testing.T) { resumeBadBytes(t, site.New(t), 1, true) })
}

func TestLostBytesCannotBeResumed(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", modelSize)
	killed := s.Serve()
	s.Hub.Inject(cdnGets, hubtest.HoldAt(gateAt))
	cut := startAll(t, m, killed)[0]
	killed.Kill()
	s.Hub.ClearFaults()
	site.Must(t, os.Remove(s.Glob("partial/*/*.data")[0]))

	next := s.Serve()
	if m.Resume(next.URL, cut.Off).Finish() == nil {
		t.Error("a download was completed although its head can no longer be checked")
	}
	site.Must(t, m.Get(next.URL).Finish())
}
