package disk

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
	"hfcache/storage/dir"
)

func wantStatus(t *testing.T, url string, want int) {
	t.Helper()
	response, err := (&http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	site.Must(t, err)
	if site.Must(t, response.Body.Close()); response.StatusCode != want {
		t.Fatalf("%s: status %d, want %d", url, response.StatusCode, want)
	}
}

const crowd = 600

func withFewDescriptors(cmd *exec.Cmd) {
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 1024 && exec "$@"`, "sh"}, cmd.Args...)
}

func askedToComeBack(d *site.Download) bool {
	return d.Status == http.StatusServiceUnavailable && d.Header.Get("Retry-After") != ""
}

func TestSlowDownloadsWithFewDescriptors(t *testing.T) {
	s := site.New(t).With(withFewDescriptors)
	m, server := s.Model("org/model", 16*mib), s.Serve("--access-log=false")
	s.Fill(server, m)
	downloads := make([]*site.Download, crowd)
	var all sync.WaitGroup
	for i := range downloads {
		all.Go(func() { downloads[i] = m.Get(server.URL) })
	}
	all.Wait()
	wantStatus(t, server.URL+"/healthz", http.StatusOK)
	wantStatus(t, server.URL+"/readyz", http.StatusServiceUnavailable)
	running := slices.DeleteFunc(downloads, askedToComeBack)
	if len(running) != 256 {
		t.Fatalf("%d clients were not asked to come back", len(running))
	}
	site.Must(t, running[0].Finish())
	for _, d := range running {
		if d.Close(); d.Status != http.StatusOK {
			t.Errorf("a client got status %d", d.Status)
		}
	}
	harness.Eventually(t, "room for another download", func() bool { return m.Get(server.URL).Finish() == nil })
	server.Stop().OK(t)
}

func TestColdDownloadsWithFewDescriptors(t *testing.T) {
	s, files := site.New(t).With(withFewDescriptors), hubtest.Files{}
	for i := range crowd {
		files[fmt.Sprint(i, ".bin")] = hubtest.Generated(uint64(i), 80<<10)
	}
	repo, server := s.Hub.AddRepo("org/model", files), s.Serve()
	s.Hub.Inject(cdnGets, hubtest.Latency(500*time.Millisecond))
	var all sync.WaitGroup
	var served atomic.Int64
	for name, file := range files {
		all.Go(func() {
			d := site.Model{File: file, Path: repo.ResolvePath("main", name)}.Get(server.URL)
			if err := d.Finish(); err == nil {
				served.Add(1)
			} else if d.Header.Get("Retry-After") == "" {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if log := server.Stop().OK(t).Stderr; served.Load() == 0 || strings.Contains(log, "too many open files") {
		t.Errorf("%d were served, or descriptors ran out:\n%.2000s", served.Load(), log[max(0, strings.Index(log, "too many open files")-500):])
	}
}

func TestNoDescriptorsAtAll(t *testing.T) {
	s := site.New(t)
	prlimit, err := exec.LookPath("prlimit")
	if err != nil {
		t.Skip(err)
	}
	m, server := s.Model("org/model", mib), s.Serve()
	s.Fill(server, m)
	s.Run("pin", "org/model").OK(t)
	setLimit := func(n int) {
		harness.Exec(t, exec.Command(prlimit, fmt.Sprint("--pid=", server.PID()), fmt.Sprintf("--nofile=%d:", n))).OK(t)
	}
	client := &http.Client{Transport: &http.Transport{}}
	defer client.CloseIdleConnections()
	ask := func(method string) int {
		request, _ := http.NewRequest(method, server.URL+m.Path, nil)
		response, err := client.Do(request)
		site.Must(t, err)
		site.Must(t, response.Body.Close())
		return response.StatusCode
	}
	ask(http.MethodHead)
	s.Hub.Reset()
	setLimit(3)
	if status := ask(http.MethodGet); status != http.StatusServiceUnavailable {
		t.Errorf("a cached file that cannot be opened got status %d", status)
	}
	waiting, err := net.Dial("tcp", strings.TrimPrefix(server.URL, "http://"))
	site.Must(t, err)
	defer waiting.Close()
	server.WaitLog("new connections have to wait")
	setLimit(1024)
	site.Must(t, m.Get(server.URL).Finish())
	if fetched := s.Hub.FileBytes(); fetched > 0 {
		t.Errorf("%d bytes of a cached file were fetched", fetched)
	}
	server.Stop().OK(t)
}

// takeSpaceAgainAndAgain takes all free space and gives it back, too quickly for a check of it to hold.
func takeSpaceAgainAndAgain(s *site.Site) (stop func()) {
	var stopped atomic.Bool
	var neighbour sync.WaitGroup
	neighbour.Go(func() {
		for ; !stopped.Load(); time.Sleep(time.Millisecond) {
			if hog, err := os.Create(filepath.Join(s.Root, "hog")); err == nil {
				_ = dir.Allocate(hog, 1<<30) // it keeps what it got before it failed
				_, _ = hog.Close(), os.Remove(hog.Name())
			}
		}
	})
	return func() { stopped.Store(true); neighbour.Wait() }
}

func TestNeighbourFillsTheVolumeAgainAndAgain(t *testing.T) {
	s := site.New(t)
	mountExt4(t, s, 512*mib) // with room to spare between the neighbour's turns
	server := s.Serve("--access-log=false")
	// Long replies go to the index, and are enough for several of Badger's compactions.
	files := hubtest.Files{}
	for i := range 100 {
		files[fmt.Sprintf("%03d-%s", i, strings.Repeat("x", 2000))] = hubtest.Text("x")
	}
	s.Hub.AddRepo("org/wordy", files)
	stop := takeSpaceAgainAndAgain(s)
	defer stop()
	for round := range 8 {
		site.Must(t, s.Model(fmt.Sprint("org/m", round), 2*mib).Get(server.URL).Finish())
		for i := range 25 {
			wantStatus(t, fmt.Sprintf("%s/api/models/org/wordy/tree/main?expand=true&n=%d-%d", server.URL, round, i), http.StatusOK)
		}
	}
	stop()
	s.Fill(server, s.Model("org/last", 2*mib))
	server.Stop().OK(t)
	s.Run("verify").OK(t)
}

func TestVolumeWithFewInodes(t *testing.T) {
	s := site.New(t)
	mountExt4(t, s, 64*mib, "-N", "256")
	files := hubtest.Files{}
	for i := range 150 {
		files[fmt.Sprint(i, ".bin")] = hubtest.Generated(uint64(i), 1000)
	}
	repo, server := s.Hub.AddRepo("org/many", files), s.Serve()
	wantStatus(t, server.URL+"/api/models/org/many/tree/main?recursive=true", http.StatusOK)
	for batch := range slices.Chunk(slices.Collect(maps.Keys(files)), 10) {
		for _, name := range batch {
			site.Must(t, site.Model{File: files[name], Path: repo.ResolvePath("main", name)}.Get(server.URL).Finish())
		}
		site.Idle(t, server) // fills that pile up on a slow disk would take the inodes of all files
	}
	s.Fill(server, s.Model("org/next", mib))
	server.Stop().OK(t)

	// With no inode left at all, gc still frees some.
	before := len(s.Glob("blobs/*/*/*"))
	for i := 0; os.WriteFile(filepath.Join(s.Root, fmt.Sprint("other-", i)), nil, 0o600) == nil; i++ {
	}
	s.Run("gc").OK(t)
	if after := len(s.Glob("blobs/*/*/*")); after >= before {
		t.Errorf("gc has left %d of %d files", after, before)
	}
	s.Fill(s.Serve(), s.Model("org/last", mib))
}

func TestIdleCacheGivesRoomBack(t *testing.T) {
	s := site.New(t)
	mountExt4(t, s, 64*mib)
	m, server := models(s, 4, 4*mib), s.Serve("--min-free", "24MiB")
	s.Fill(server, m...)
	site.Must(t, os.WriteFile(filepath.Join(s.Root, "other"), make([]byte, s.Free()-18*mib), 0o600))
	start := time.Now()
	harness.Eventually(t, "the floor to be restored", func() bool { return s.Free() >= 24*mib })
	if took := time.Since(start); took > 30*time.Second {
		t.Errorf("it took %v", took)
	}
	s.WantCached(false, m[0], m[1])
	s.WantCached(true, m[2], m[3])
}

func TestFrozenDisk(t *testing.T) {
	s := site.New(t)
	volume := mountExt4(t, s, 64*mib)
	large, small, cold := s.Model("org/large", 2*mib), s.Model("org/small", 1000), s.Model("org/cold", 2*mib)
	// With no TTL, every hit has records to write.
	server := s.Serve("--ref-ttl", "1ms", "--auth-ttl", "1ms")
	unlinked := s.Model("org/unlinked", 2*mib)
	s.Fill(server, large, small, unlinked)
	job := t.TempDir()
	sidecar := s.Serve("--link-into", job)
	linksAfterHead := func(m site.Model) int {
		response, err := (&http.Client{Timeout: time.Minute}).Head(sidecar.URL + m.Path)
		site.Must(t, err)
		if site.Must(t, response.Body.Close()); response.StatusCode != http.StatusOK {
			t.Errorf("a HEAD got status %d", response.StatusCode)
		}
		links, _ := filepath.Glob(filepath.Join(job, "*", "blobs", m.ETag()))
		return len(links)
	}
	if linksAfterHead(large) != 1 {
		t.Fatal("the sidecar makes no links")
	}
	volume.frozen(func() {
		// The cache has yet to notice, so this one starts a fill.
		site.Must(t, s.Model("org/early", 2*mib).Get(server.URL).Finish())
		s.Hub.Reset()
		if linksAfterHead(unlinked) != 0 {
			t.Error("a link leads to a file that the frozen view cannot have")
		}
		for _, endpoint := range []string{server.URL, server.URL + "/-/jobs/new", server.URL} {
			site.Must(t, large.Get(endpoint).Finish())
			site.Must(t, small.Get(endpoint).Finish())
		}
		if fetched := s.Hub.FileBytes(); fetched > 0 {
			t.Errorf("%d bytes of cached files were fetched", fetched)
		}
		for _, route := range []string{"/readyz", "/metrics", "/-/status", "/-/jobs/new/-/report"} {
			wantStatus(t, server.URL+route, http.StatusOK)
		}
		harness.Eventually(t, "the status to tell", func() bool {
			return strings.Contains(harness.Run(t, "status", "--json", "--endpoint", server.URL).Stdout, `"stalled": true`)
		})
		// This is also the first answer of its kind, which the cache wants to write down.
		wantStatus(t, server.URL+"/api/models/org/cold/refs", http.StatusOK)
		site.Must(t, cold.Get(server.URL).Finish())
	})
	harness.Eventually(t, "caching to go on", func() bool { return cold.Get(server.URL).Finish() == nil && s.Has(cold) })
	server.Stop().OK(t)
	s.Run("verify").OK(t)
}

func TestDirectoryDeletedUnderAServer(t *testing.T) {
	s := site.New(t)
	m, server := models(s, 2, 4*mib), s.Serve()
	s.Fill(server, m[0])
	secret, err := os.ReadFile(filepath.Join(s.Dir, "secret"))
	site.Must(t, err)
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(2*mib))
	running := m[1].Get(server.URL)
	site.Must(t, running.ReadTo(mib))
	harness.Eventually(t, "the directory to go", func() bool { return os.RemoveAll(s.Dir) == nil })
	gate.Remove()
	site.Must(t, running.Finish())
	site.Idle(t, server)

	s.Fill(server, m...)
	server.Stop().OK(t)
	if again, _ := os.ReadFile(filepath.Join(s.Dir, "secret")); string(again) != string(secret) || len(s.Glob("format")) == 0 {
		t.Error("the format or the secret has not returned")
	}
	if listed := s.Run("ls").OK(t).Stdout; !strings.Contains(listed, "org/m0") || !strings.Contains(listed, "org/m1") {
		t.Errorf("ls prints:\n%s", listed)
	}
}
