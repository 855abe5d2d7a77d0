package links

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
)

func TestLinksOutliveEvictionRemovalAndKill(t *testing.T) {
	s := site.New(t)
	linked, removed, idle := s.Model("org/linked", 2*mib), s.Model("org/removed", 2*mib), s.Model("org/idle", 2*mib)
	warm(t, s, linked, removed, idle)
	j := startJob(t, s)
	j.wantLinked(linked, removed)
	j.Signal(syscall.SIGKILL) // the cache dies with it; the command lives on
	harness.Eventually(t, "run to end", j.Exited)

	s.Run("rm", "org/removed").OK(t)
	squeeze(s)
	s.WantCached(false, idle)
	s.WantCached(true, linked)
	j.wantWhole(linked, removed)

	must(t, j.input.Close())
	harness.Eventually(t, "gc to collect the dead job", func() bool { return squeeze(s).Code == 0 })
	wantNoViews(t, s)
	s.WantCached(false, linked)
}

func TestRestartedServerLinksOn(t *testing.T) {
	s := site.New(t)
	first, second := s.Model("org/first", 1000), s.Model("org/second", 1000)
	warm(t, s, first, second)
	file := filepath.Join(s.Root, "endpoint")
	server := s.Serve("--endpoint-file", file)
	j := startJob(t, s, "--endpoint", server.URL)
	j.wantLinked(first)
	server.Kill()
	s.Serve("--endpoint-file", file)
	j.wantLinked(second)
	j.wantWhole(first)
}

func TestKilledSidecar(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 2*mib)
	warm(t, s, m)
	into := t.TempDir()
	server, c := startSidecar(t, s, into, "--link-view", "pod")
	c.wantLinked(m)
	mounted, err := os.Open(filepath.Join(s.Dir, "views", "pod", "files"))
	must(t, err)
	defer mounted.Close()
	server.Kill()
	squeeze(s)
	c.wantWhole(m)

	t.Log("a restart takes the view up, however late")
	site.Age(t, filepath.Join(s.Dir, "views", "pod", "lock"), 7*time.Hour)
	server, c = startSidecar(t, s, into, "--link-view", "pod")
	c.wantWhole(m)
	server.Kill()

	t.Log("the next job of that name inherits nothing")
	server, c = startSidecar(t, s, t.TempDir(), "--link-view", "pod")
	if inherited := s.Glob("views/pod/files/*"); len(inherited) > 0 {
		t.Errorf("another job's files: %v", inherited)
	}
	c.wantLinked(m)
	if names, err := mounted.Readdirnames(0); err != nil || len(names) != 1 {
		t.Errorf("a mount of the view would show %v, %v", names, err)
	}
	server.Kill()

	t.Log("after the grace, gc collects it")
	site.Age(t, filepath.Join(s.Dir, "views", "pod", "lock"), 7*time.Hour)
	squeeze(s)
	wantNoViews(t, s)
	s.WantCached(false, m)
}

func TestStoppedSidecarReleasesItsFiles(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 2*mib)
	warm(t, s, m)
	into := t.TempDir()
	server, c := startSidecar(t, s, into, "--link-grace", "1s")
	c.wantLinked(m)
	site.Age(t, s.Glob("views/*/lock")[0], time.Hour)
	harness.Eventually(t, "a sign of life", func() bool {
		info, err := os.Stat(s.Glob("views/*/lock")[0])
		return err == nil && time.Since(info.ModTime()) < time.Minute*30
	})
	server.Stop().OK(t)
	if left := s.Glob("views/*/files/*"); len(left) > 0 {
		t.Errorf("still held: %v", left)
	}
	_, c = startSidecar(t, s, into)
	c.wantLinked(m) // over the link that was left dangling
}

func TestJobsOwnFilesAreLeftAlone(t *testing.T) {
	s := site.New(t)
	own, proof := s.Model("org/own", 2*mib), s.Model("org/proof", 1000)
	into := t.TempDir()
	plain := s.Serve()
	client{t: t, endpoint: plain.URL, cache: into}.wantDownloaded(own)
	site.Idle(t, plain)
	server, c := startSidecar(t, s, into)
	c.wantLinked(proof)
	c.report()
	c.load(own)
	must(t, own.Get(server.URL).Finish())
	server.Stop().OK(t)
	c.wantWhole(own)
}
