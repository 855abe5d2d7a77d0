package links

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

func TestWarmJobCopiesNothing(t *testing.T) {
	t.Parallel()
	for _, cache := range []string{"its own", "running"} {
		t.Run(cache, func(t *testing.T) {
			s := site.New(t)
			used, asked := s.Model("Org/Used", 2*mib), s.Model("org/asked", 2*mib)
			warm(t, s, used, asked)
			var flags []string
			if cache == "running" {
				flags = []string{"--endpoint", s.Serve().URL}
			}
			j := startJob(t, s, flags...)
			j.wantLinked(used, used)
			j.head(asked) // a client that wants only the size takes no link
			if target, _ := filepath.EvalSymlinks(j.blob(used)); filepath.Dir(filepath.Dir(target)) != j.view {
				t.Errorf("the link leads to %s, outside %s", target, j.view)
			}
			report := j.end()
			if report.Hits != 1 || report.Misses != 0 || report.BytesLinked != used.Size() || report.BytesServed != 0 || len(report.NotLinked) > 0 {
				t.Errorf("want one linked hit: %+v", report)
			}
			wantNoViews(t, s)
			s.WantCached(true, used)
		})
	}
}

func TestJobWithoutTheViewDownloads(t *testing.T) {
	s := site.New(t)
	cached, small, large := s.Model("org/cached", 2*mib), s.Model("org/small", 1000), s.Model("org/large", 2*mib)
	warm(t, s, cached)
	server, c := startSidecar(t, s, t.TempDir(), "--link-view-at", filepath.Join(s.Root, "not-mounted"))
	for _, m := range []site.Model{cached, small, large} {
		c.wantDownloaded(m)
	}
	site.Idle(t, server)
	report := c.report()
	wantReason(t, report, "the view is not mounted")
	if report.Hits != 1 || report.Misses != 2 || report.BytesLinked != 0 {
		t.Errorf("want the counts of a job without links: %+v", report)
	}
	c.wantWhole(cached, small, large)
}

func TestJobReachesOnlyWhatItsTokenMay(t *testing.T) {
	s := site.New(t)
	gated, unused := s.Model("org/gated", 2*mib), s.Model("org/unused", 1000)
	gated.Repo.SetVisibility(hubtest.Gated).Grant(token)
	warm(t, s, gated, unused)
	server := s.Serve()
	// The steps of one build share a scope, but need not share a token.
	member, outsider := startJob(t, s, "--endpoint", server.URL, "--job", "build"), startJob(t, s, "--endpoint", server.URL, "--job", "build")
	member.as(token).wantLinked(gated)
	outsider.send(http.MethodGet, gated.Repo.APIPath()+"/tree/main")
	if status := outsider.head(gated); status != http.StatusUnauthorized {
		t.Errorf("an outsider's HEAD got %d", status)
	}
	for view, want := range map[string]int{member.view: 1, outsider.view: 0} {
		if entries, err := os.ReadDir(filepath.Join(view, "linked")); err != nil || len(entries) != want {
			t.Errorf("want %d files in the view: %v, %v", want, entries, err)
		}
	}
	name := filepath.Base(filepath.Dir(member.cache))
	_, status := client{t: t, endpoint: server.URL}.send(http.MethodGet, api.StatusPath)
	if strings.Contains(server.Log()+string(status), name) {
		t.Error("the log or the status names a view, which lets anyone link into it")
	}
}

func TestSidecarLinksOnlyForItsJob(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 2*mib)
	warm(t, s, m)
	server, c := startSidecar(t, s, t.TempDir(), "--link-view", "pod")
	for _, header := range []string{"X-Hfcache-Via", "X-Hfcache-Prefetch"} {
		req, err := http.NewRequest(http.MethodHead, server.URL+m.Path, nil)
		must(t, err)
		req.Header.Set(header, "1")
		resp, err := http.DefaultClient.Do(req)
		must(t, err)
		must(t, resp.Body.Close())
	}
	client{t: t, endpoint: server.URL + api.ViewPrefix + "pod"}.head(m)
	if linked := s.Glob("views/pod/files/linked/*"); len(linked) > 0 {
		t.Errorf("linked for another cache, a prefetch or a guessed name: %v", linked)
	}
	c.wantLinked(m)
	harness.Eventually(t, "the link to be counted", func() bool { return server.Metric("hfcache_linked_bytes_total") == 2*mib })
	for name, want := range map[string]float64{"linked_files_total": 1, `downloads_total{result="hit"}`: 1, "served_bytes_total": 0} {
		if got := server.Metric("hfcache_" + name); got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
}

func TestListingsNameNoXetHash(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 16*mib)
	server := s.Serve()
	for c, want := range map[client]bool{{t: t, endpoint: server.URL}: true, startJob(t, s, "--endpoint", server.URL).client: false} {
		if _, tree := c.send(http.MethodGet, m.Repo.APIPath()+"/tree/main"); strings.Contains(string(tree), "xetHash") != want {
			t.Errorf("%s: a Xet hash makes the client skip the HEAD that links: %s", c.endpoint, tree)
		}
		if resp, _ := c.send(http.MethodHead, m.Path); !strings.Contains(resp.Header.Get("Link"), c.endpoint+"/api/") {
			t.Errorf("%s: Xet is not offered under the same endpoint: %v", c.endpoint, resp.Header)
		}
	}
}

func TestPlantedLinksAreNotFollowed(t *testing.T) {
	s := site.New(t)
	folder, blobs, blob := s.Model("org/folder", 2*mib), s.Model("org/blobs", 2*mib), s.Model("org/blob", 2*mib)
	warm(t, s, folder, blobs, blob)
	outside := t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "file"), make([]byte, blob.Size()), 0o644))
	before := site.Fingerprint(t, outside)

	j := startJob(t, s)
	for link, target := range map[string]string{
		j.folder(folder): outside, filepath.Dir(j.blob(blobs)): outside, j.blob(blob): filepath.Join(outside, "file"),
		filepath.Join(j.view, "linked", blob.ETag()): filepath.Join(outside, "file"), filepath.Join(j.view, "folder"): outside,
	} {
		must(t, os.MkdirAll(filepath.Dir(link), 0o777))
		must(t, os.Symlink(target, link))
	}
	for _, m := range []site.Model{folder, blobs, blob} {
		if status := j.head(m); status != http.StatusOK {
			t.Errorf("%s: %d", m.Path, status)
		}
	}
	wantReason(t, j.end(), "something other than a folder")
	wantNoViews(t, s)
	if after := site.Fingerprint(t, outside); after != before {
		t.Errorf("the cache has followed a link:\n%s\n%s", before, after)
	}
}

func TestJobDownloadsWhereLinksCannotBeMade(t *testing.T) {
	t.Parallel()
	t.Run("another directory", func(t *testing.T) {
		s := site.New(t)
		m := s.Model("org/model", 2*mib)
		server := harness.Serve(t, "--upstream", s.Hub.URL)
		for range 2 { // with no directory here, and then with one
			j := startJob(t, s, "--endpoint", server.URL)
			j.wantDownloaded(m)
			wantReason(t, j.end(), server.URL+" does not use "+s.Dir) // without the run's key
			wantNoViews(t, s)
			warm(t, s, m)
		}
	})
	t.Run("an offline job", func(t *testing.T) {
		s := site.New(t)
		usual := t.TempDir()
		j := startJob(t, s.With(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=true", "HF_HUB_CACHE="+usual) }))
		if wantReason(t, j.end(), "unset HF_HUB_OFFLINE"); j.cache != usual {
			t.Errorf("the job has lost its files: HF_HUB_CACHE is %s", j.cache)
		}
	})
	t.Run("--link-into is a file", func(t *testing.T) {
		s := site.New(t)
		m, into := s.Model("org/model", 2*mib), filepath.Join(s.Root, "file")
		must(t, os.WriteFile(into, nil, 0o644))
		server, c := startSidecar(t, s, into)
		c.cache = t.TempDir()
		c.wantDownloaded(m)
		wantReason(t, c.report(), "--link-into cannot be used")
		if failures := server.Metric("hfcache_link_failures_total"); failures != 1 {
			t.Errorf("%v failures are counted", failures)
		}
	})
	t.Run("not over loopback", func(t *testing.T) {
		s := site.New(t)
		m := s.Model("org/model", 2*mib)
		_, c := startSidecar(t, s, t.TempDir())
		resp, err := fromOwnAddress(t).Head(c.endpoint + m.Path)
		must(t, err)
		must(t, resp.Body.Close())
		if wantReason(t, c.report(), "loopback"); isLink(c.blob(m)) {
			t.Error("linked for a caller that may not be the job")
		}
	})
}

// fromOwnAddress still reaches only loopback, but from another address of this machine.
func fromOwnAddress(t *testing.T) *http.Client {
	addresses, err := net.InterfaceAddrs()
	must(t, err)
	for _, address := range addresses {
		if ip := address.(*net.IPNet).IP; ip.To4() != nil && !ip.IsLoopback() {
			dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: ip}}
			return &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}
		}
	}
	t.Skip("this machine has only loopback")
	return nil
}

func TestWrongCalls(t *testing.T) {
	s := site.New(t)
	for want, args := range map[string][]string{
		"need the job's HF_HUB_CACHE": {"--link-view", "pod"},
		"is not a view's name":        {"--link-into", s.Root, "--link-view", "../blobs"},
		"write the absolute path":     {"--link-into", s.Root, "--link-view-at", "view"},
		"at least 1s":                 {"--link-into", s.Root, "--link-grace", "0"},
	} {
		if result := s.Run("serve", args...); result.Code != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("want exit 2 and %q: %v", want, result)
		}
	}
}
