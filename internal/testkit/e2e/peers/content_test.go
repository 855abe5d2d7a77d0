package peers

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

const received = `hfcache_peer_bytes_total{direction="received"}`

func TestColdFleetTakesOneCopy(t *testing.T) {
	f := startFleet(t, 4)
	repo := f.hub.AddRepo("org/model", hubtest.Files{
		"config.json": hubtest.Text("{}"), "empty": hubtest.Text(""), "weights": hubtest.Generated(1, 8*mib+7),
	})
	files, size := map[string]*hubtest.File{}, int64(0)
	for name, file := range repo.Files("main") {
		files[repo.ResolvePath("main", name)], size = file, size+file.Size()
	}
	f.hub.Reset()
	check(t, together([]*member{{Server: harness.Serve(t, "--upstream", f.hub.URL)}}, files))
	alone := f.hub.Count(rateLimited)
	f.hub.Reset()
	check(t, together(f.members, files))
	if got := f.hub.FileBytes(); got != size || f.hub.Count(rateLimited) > 2*alone {
		t.Fatalf("the Hub sent %d bytes of a model of %d; it counted %d requests of a lone cache, and now %v", got, size, alone, f.hub.Requests(rateLimited))
	}
}

func TestChildStreamsFromAParentThatIsStillFilling(t *testing.T) {
	f := startFleet(t, 3)
	path, file := f.model(1, 2*mib)
	hold := f.hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.HoldAt(mib))
	done := make(chan error)
	go func() { done <- together(f.members, map[string]*hubtest.File{path: file}) }()
	var passed float64
	harness.Eventually(t, "the first half to reach both children", func() bool {
		passed = f.members[0].Metric(received) + f.members[1].Metric(received) + f.members[2].Metric(received)
		return passed > 1.5*mib || hold.Hits() > 2
	})
	hold.Remove()
	check(t, <-done)
	if passed <= 1.5*mib {
		t.Fatalf("the children had %.0f bytes while the Hub held the rest back", passed)
	}
}

func TestHolderIsFoundAfterARestart(t *testing.T) {
	f := newFleet(t, 2)
	path, file := f.model(1, mib)
	check(t, f.start(0).fetch(path, "", file))
	f.members[0].Stop().OK(t) // so that no tracker remembers the blob
	f.start(0)
	f.hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.Status(http.StatusServiceUnavailable))
	cold := f.start(1)
	check(t, cold.fetch(path, "", file))
}

// warmOne starts two members, of which the first holds a model.
func warmOne(t *testing.T, size int64) (f *fleet, path string, file *hubtest.File) {
	f = startFleet(t, 2)
	path, file = f.model(1, size)
	check(t, f.members[0].fetch(path, "", file))
	return f, path, file
}

func TestDeadOrFrozenPeerIsLeftOut(t *testing.T) {
	for name, signal := range map[string]os.Signal{"dead": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			f, path, file := warmOne(t, mib)
			good := f.members[1]
			f.members[0].Signal(signal)
			check(t, good.fetch(path, "", file))
			good.WaitLog("going on without a peer")
			for seed := 2; seed < 8; seed++ {
				path, file := f.model(seed, 1000)
				check(t, good.fetch(path, "", file))
			}
			if n := good.Metric("hfcache_peer_failures_total"); n > 2 { // as a member, and as a parent
				t.Errorf("it was given up %v times", n)
			}
		})
	}
}

func TestParentThatFailsInMidFileCostsNoDownload(t *testing.T) {
	for name, fault := range map[string]func(*member){
		"dead":   func(m *member) { m.Signal(syscall.SIGKILL) },
		"frozen": func(m *member) { m.Signal(syscall.SIGSTOP) },
		"slow":   func(*member) {},
	} {
		t.Run(name, func(t *testing.T) {
			f, path, file := warmOne(t, 3*mib)
			bad, good := f.members[0], f.members[1]
			other, otherFile := f.model(2, 1000)
			check(t, bad.fetch(other, "", otherFile))
			bad.link.delay.Store(int64(100 * time.Millisecond)) // 20 s for the file
			done := make(chan error, 1)
			go func() { done <- good.fetch(path, "", file) }()
			harness.Eventually(t, "the first bytes", func() bool { return good.Metric(received) > 0 || len(done) > 0 })
			fault(bad)
			check(t, <-done)
			got := good.Metric(received)
			if check(t, good.fetch(other, "", otherFile)); got >= 3*mib || good.Metric(received) != got {
				t.Errorf("it took %.0f bytes from the bad peer, and then %.0f more", got, good.Metric(received)-got)
			}
		})
	}
}

func TestCorruptPeerCostsOneRetryAndNoWrongByte(t *testing.T) {
	f := startFleet(t, 2)
	bad, good := f.members[0], f.members[1]
	path, file := f.model(1, 3*mib)
	check(t, bad.fetch(path, "", file))
	stored := filepath.Join(bad.dir, "blobs", "sha256", file.SHA256()[:2], file.SHA256())
	harness.Eventually(t, "the blob to be stored, and noted as checked", func() bool {
		note, _ := os.ReadFile(stored + ".use")
		_, err := os.Stat(stored)
		return err == nil && len(note) > 0
	})
	site.Idle(t, bad.Server) // a fill would serve the file that it has open
	info, err := os.Stat(stored)
	check(t, err)
	rotten := bytes.Clone(file.Bytes())
	rotten[mib]++
	// The member may look at the file at any moment, and must never see another size, mode or time.
	twin := filepath.Join(t.TempDir(), "twin")
	check(t, os.WriteFile(twin, rotten, info.Mode()))
	check(t, os.Chtimes(twin, info.ModTime(), info.ModTime()))
	check(t, os.Rename(twin, stored))

	if _, body, err := get(good.URL+path, ""); err == nil && !bytes.Equal(body, file.Bytes()) {
		t.Fatalf("a download ended well with %d wrong bytes", len(body))
	}
	check(t, good.fetch(path, "", file))
	good.WaitLog("failed its hash") // else the corrupt copy was never read
	got := good.Metric(received)
	path, file = f.model(9, 1000)
	check(t, bad.fetch(path, "", file))
	if check(t, good.fetch(path, "", file)); good.Metric(received) != got {
		t.Error("the corrupt peer was asked again")
	}
}

func TestMembersWithTLS(t *testing.T) {
	_, cert, key := harness.Certificates(t.TempDir())
	f := startFleet(t, 2, "--tls-cert", cert, "--tls-key", key)
	path, file := f.model(1, mib)
	check(t, together(f.members, map[string]*hubtest.File{path: file}))
	if f.hub.FileBytes() != mib {
		t.Fatalf("the Hub sent %d bytes", f.hub.FileBytes())
	}
}

func TestReleasedVersionIsLeftOutAndStillServes(t *testing.T) {
	asRelease := harness.Release(t)
	f := newFleet(t, 2)
	cmd := harness.ServeCommand(t, "--upstream", f.hub.URL)
	cmd.Env = append(cmd.Env, "HFCACHE_SECRET="+secret)
	asRelease(cmd)
	old, current := f.run(0, cmd), f.start(1)
	for seed := range 8 {
		path, file := f.model(seed, 1000)
		check(t, old.fetch(path, "", file))
		check(t, current.fetch(path, "", file))
	}
	if current.WaitLog("is an older hfcache"); current.Metric("hfcache_peer_failures_total") != 1 {
		t.Errorf("it was given up more than once:\n%s", current.Log())
	}
	got := harness.Run(t, "prefetch", "--all-peers", "--endpoint", current.URL, "org/model1")
	if got.Code != 1 || !strings.Contains(got.Stdout+got.Stderr, "peer "+old.link.addr+" is not warm") {
		t.Error(got)
	}
}

func TestWarmPathAsksNoPeer(t *testing.T) {
	f, path, file := warmOne(t, mib)
	warm, other := f.members[0], f.members[1]
	// The fill may not have signed off yet, which takes about 500 bytes, and a new connection 5,000.
	const requests, signOff = 400, 16 << 10
	before := len(other.link.traffic())
	for range requests {
		check(t, warm.fetch(path, "", file))
	}
	if sent := len(other.link.traffic()) - before; sent > signOff {
		t.Errorf("%d warm requests have caused %d bytes of traffic with the other member", requests, sent)
	}
}

func TestColdMemberServesFromAPeerWhileTheHubIsDown(t *testing.T) {
	f := startFleet(t, 2)
	// One of the two is the repo's member, and both ask it.
	path, file := f.model(1, mib)
	check(t, f.members[0].fetch(path, "", file))
	f.hub.Down()
	check(t, f.members[1].fetch(path, "", file))
}

func TestChainClosesOverAFrozenMember(t *testing.T) {
	f := startFleet(t, 4)
	path, file := f.model(1, 4*mib)
	f.hub.Inject(hubtest.Match{Class: hubtest.CDN}, hubtest.Throttle(3*mib/2))
	done := make([]chan error, len(f.members))
	for i, m := range f.members { // in order, so that each is the parent of the next
		before := m.Metric(received) + m.Metric("hfcache_upstream_bytes_total")
		done[i] = make(chan error, 1)
		go func() { done[i] <- m.fetch(path, "", file) }()
		harness.Eventually(t, "its first bytes", func() bool { return m.Metric(received)+m.Metric("hfcache_upstream_bytes_total") > before })
	}
	f.members[1].Signal(syscall.SIGSTOP)
	for _, i := range []int{0, 2, 3} {
		check(t, <-done[i])
	}
	sent := f.hub.FileBytes()
	f.members[1].Signal(syscall.SIGCONT)
	check(t, <-done[1])
	if sent != file.Size() {
		t.Fatalf("the Hub sent %d bytes", sent)
	}
}

func TestEveryMemberNamesTheHubsXetHash(t *testing.T) {
	f := newFleet(t, 2)
	f.start(0, "HFCACHE_XET=off")
	m := f.start(1)
	for seed := range 8 {
		path, _ := f.model(seed, 16*mib)
		direct, err := (&http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}).Head(f.hub.URL + path)
		check(t, err)
		resp, err := client.Head(m.URL + path)
		if check(t, err); resp.Header.Get("X-Xet-Hash") != direct.Header.Get("X-Xet-Hash") {
			t.Errorf("%s has %v, and the Hub %v", path, resp.Header, direct.Header)
		}
	}
}
