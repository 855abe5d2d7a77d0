package disk

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

// fillUp takes all free space, as someone else might, and returns how to give it back.
func fillUp(t *testing.T, s *site.Site) (release func()) {
	t.Helper()
	hog, err := os.CreateTemp(s.Root, "hog")
	site.Must(t, err)
	defer hog.Close()
	for block := make([]byte, mib); err == nil; {
		_, err = hog.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	return func() { site.Must(t, os.Remove(hog.Name())) }
}

// askForMissing makes the server write to its index.
func askForMissing(t *testing.T, s *site.Site, server *harness.Server) {
	t.Helper()
	s.Hub.AddToken("hf_asker")
	for i := range 40 {
		absent := site.Model{File: hubtest.Text(""), Path: fmt.Sprintf("/org/absent-%d-%d/resolve/main/x", time.Now().UnixNano(), i)}
		if d := absent.Get(server.URL, site.Bearer("hf_asker")...); d.Status != http.StatusNotFound {
			t.Fatalf("a missing repo got status %d", d.Status)
		}
		time.Sleep(10 * time.Millisecond) // so that some batches fall due
	}
}

func TestDiskFullBeforeTheFirstStart(t *testing.T) {
	s := site.New(t)
	s.Mount(16 * mib)
	m := s.Model("org/model", 2*mib)
	release := fillUp(t, s)
	server := s.Serve()
	site.Must(t, m.Get(server.URL).Finish())
	server.WaitLog("passed through uncached")
	askForMissing(t, s, server)
	s.Run("ls").OK(t)

	flip := s.Hub.Inject(cdnGets, hubtest.CorruptAt(5))
	bad := m.Get(s.Serve().URL)
	if err := bad.Finish(); err == nil || errors.Is(err, site.ErrWrong) {
		t.Fatalf("a corrupt download ended with %v", err)
	}
	flip.Remove()
	if d := m.Resume(server.URL, bad.Off); d.Status != http.StatusConflict {
		t.Errorf("another process resumed it with status %d", d.Status)
	}

	release()
	s.Fill(server, m)
	server.Stop().OK(t)
	if format, _ := os.ReadFile(filepath.Join(s.Dir, "format")); !strings.HasPrefix(string(format), "hfcache format") {
		t.Errorf("the format file holds %q", format)
	}
}

func TestDiskFillsWhileRunning(t *testing.T) {
	s := site.New(t)
	s.Mount(32 * mib)
	cached, arriving, cold := s.Model("org/cached", 2*mib), s.Model("org/arriving", 4*mib), s.Model("org/cold", 12*mib)
	server := s.Serve()
	s.Fill(server, cached)
	s.Run("pin", "org/cached").OK(t) // or it would go for the sake of the floor
	askForMissing(t, s, server)
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(2*mib))
	download := arriving.Get(server.URL)
	site.Must(t, download.ReadTo(mib))

	release := fillUp(t, s)
	gate.Remove()
	site.Must(t, download.Finish())
	site.Idle(t, server)
	releaseRest := fillUp(t, s)
	for range 2 {
		askForMissing(t, s, server)
		site.Must(t, cold.Get(server.URL).Finish())
		s.Hub.Reset()
		site.Must(t, cached.Get(server.URL).Finish())
		if fetched := s.Hub.FileBytes(); fetched > 0 {
			t.Errorf("%d bytes of a cached file were fetched", fetched)
		}
		server.Stop().OK(t)
		server = s.Serve()
	}
	s.Run("verify").OK(t)

	release()
	releaseRest()
	s.Fill(server, cold)
	askForMissing(t, s, s.Serve())
}

func TestDiskFillsDuringShutdown(t *testing.T) {
	s := site.New(t)
	s.Mount(32 * mib)
	m := s.Model("org/model", 4*mib)
	server := s.Serve()
	askForMissing(t, s, server)
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(2*mib))
	download := m.Get(server.URL)
	site.Must(t, download.ReadTo(mib))
	server.Signal(syscall.SIGTERM)
	fillUp(t, s)
	gate.Remove()
	site.Must(t, download.Finish())
	server.Wait().OK(t)
}

func TestCommandsFreeAFullDisk(t *testing.T) {
	s := site.New(t)
	s.Mount(16 * mib)
	m := models(s, 3, 2*mib)
	server := s.Serve()
	s.Fill(server, m...)
	server.Stop().OK(t) // or it would make room itself
	fillUp(t, s)
	s.Run("rm", "org/m2").OK(t)
	fillUp(t, s)
	s.With(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "HFCACHE_MIN_FREE=1MiB") }).Run("gc").OK(t)
	s.WantCached(false, m[0], m[2])
	s.WantCached(true, m[1])
}
