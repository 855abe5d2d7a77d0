// Package site is the setting of the tests of a cache directory: a fake Hub,
// one directory, the processes that work on it, and a client that checks every byte.
package site

import (
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
	"hfcache/storage/dir"
)

// MiB is the unit of the tests' files.
const MiB = 1 << 20

// Main is harness.Main for tests that mostly wait, and so run more at once than there are cores.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the command line still wins
	harness.Main(m)
}

// Site is a fake Hub and a cache directory.
type Site struct {
	Hub *hubtest.Hub
	// Root holds Dir. Any user may enter it.
	Root, Dir string
	// Adjust, if set, is applied to every command.
	Adjust func(*exec.Cmd)

	t     *testing.T
	seeds *uint64
}

// New makes a site for a parallel test. Dir does not exist yet.
func New(t *testing.T) *Site {
	t.Helper()
	t.Parallel()
	root := t.TempDir()
	Must(t, os.Chmod(root, 0o755))
	Must(t, os.Chmod(filepath.Dir(root), 0o755))
	return &Site{Hub: hubtest.Start(t), Root: root, Dir: filepath.Join(root, "cache"), t: t, seeds: new(uint64)}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Mount makes Root a tmpfs of a size until the test ends, or skips the test.
func (s *Site) Mount(size int64) {
	s.t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		s.t.Skip("mounting a tmpfs takes root on Linux")
	}
	if output, err := exec.Command("mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=%d,mode=755", size), "tmpfs", s.Root).CombinedOutput(); err != nil {
		s.t.Skipf("cannot mount a tmpfs: %v: %s", err, output)
	}
	s.t.Cleanup(func() { harness.Exec(s.t, exec.Command("umount", "--lazy", s.Root)).OK(s.t) })
}

// Free is the free space on Root's volume.
func (s *Site) Free() int64 {
	var st syscall.Statfs_t
	Must(s.t, syscall.Statfs(s.Root, &st))
	return int64(float64(st.Bavail) * float64(st.Bsize))
}

// With is the same site with its commands adjusted.
func (s *Site) With(adjust func(*exec.Cmd)) *Site {
	adjusted := *s
	adjusted.Adjust = adjust
	return &adjusted
}

// Command is hfcache on Dir, and on Hub if the command has an upstream.
func (s *Site) Command(name string, args ...string) *exec.Cmd {
	s.t.Helper()
	flags := []string{name, "--dir", s.Dir}
	if name == "serve" || name == "prefetch" || name == "import" {
		flags = append(flags, "--upstream", s.Hub.URL)
	}
	if name == "serve" {
		flags = append(flags, "--listen", "127.0.0.1:0")
	}
	cmd := harness.Command(s.t, slices.Concat(flags, args)...)
	if s.Adjust != nil {
		s.Adjust(cmd)
	}
	return cmd
}

// Serve starts a server.
func (s *Site) Serve(flags ...string) *harness.Server {
	s.t.Helper()
	return harness.StartServer(s.t, s.Command("serve", flags...))
}

// Run runs a command to its end.
func (s *Site) Run(name string, args ...string) harness.Result {
	s.t.Helper()
	return harness.Exec(s.t, s.Command(name, args...))
}

// JSON runs a command with --json, which must end with code, and decodes what it prints.
func JSON[T any](s *Site, code int, name string, args ...string) (result T) {
	s.t.Helper()
	ran := s.Run(name, append(args, "--json")...)
	if err := json.Unmarshal([]byte(ran.Stdout), &result); err != nil || ran.Code != code {
		s.t.Fatalf("want exit %d and JSON (%v): %v", code, err, ran)
	}
	return result
}

// Model is a repo with one large file.
type Model struct {
	*hubtest.File
	Repo *hubtest.Repo
	Path string // to be appended to an endpoint
}

// Weights is the name of a Model's file.
const Weights = "model.bin"

// Model adds a repo whose content is like no other's.
func (s *Site) Model(name string, size int64) Model {
	*s.seeds++
	file := hubtest.Generated(*s.seeds, size)
	repo := s.Hub.AddRepo(name, hubtest.Files{Weights: file})
	return Model{File: file, Repo: repo, Path: repo.ResolvePath("main", Weights)}
}

// BlobPath is where the format puts a file's content.
func (s *Site) BlobPath(f *hubtest.File) string {
	kind := "git"
	if f.IsLFS() {
		kind = "sha256"
	}
	return filepath.Join(s.Dir, "blobs", kind, f.ETag()[:2], f.ETag())
}

// Has reports whether a model's file is in the directory.
func (s *Site) Has(m Model) bool {
	_, err := os.Stat(s.BlobPath(m.File))
	return err == nil
}

// WantCached fails the test unless Has gives cached for each model.
func (s *Site) WantCached(cached bool, models ...Model) {
	s.t.Helper()
	for _, m := range models {
		if s.Has(m) != cached {
			s.t.Errorf("%s: cached is %v, want %v", m.Repo.Name(), !cached, cached)
		}
	}
}

// Fill downloads models through a server, and waits until each is published.
func (s *Site) Fill(server *harness.Server, models ...Model) {
	s.t.Helper()
	for _, m := range models {
		Must(s.t, m.Get(server.URL).Finish())
		Idle(s.t, server)
		if !s.Has(m) {
			s.t.Fatalf("%s was served but not cached", m.Repo.Name())
		}
	}
}

// Hit downloads a cached model, and waits until other processes can see that it has been used.
func (s *Site) Hit(server *harness.Server, m Model) {
	s.t.Helper()
	began := time.Now()
	Must(s.t, m.Get(server.URL).Finish())
	harness.Eventually(s.t, "the use to be noted", func() bool {
		note, err := os.Stat(s.BlobPath(m.File) + ".use")
		return err == nil && note.ModTime().After(began)
	})
}

// AwaitUnread waits until a model's file may be evicted. Its reader lets go just after the last byte.
func (s *Site) AwaitUnread(m Model) {
	s.t.Helper()
	harness.Eventually(s.t, "the readers to leave", func() bool {
		f, err := dir.LockFile(s.BlobPath(m.File), 0)
		return err == nil && f.Close() == nil
	})
}

// Idle waits until a server has no fill.
func Idle(t testing.TB, server *harness.Server) {
	t.Helper()
	harness.Eventually(t, "the fills to end", func() bool { return server.Metric("hfcache_fills_running") == 0 })
}

// Glob lists what matches a pattern below Dir.
func (s *Site) Glob(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(s.Dir, pattern))
	Must(s.t, err)
	return paths
}

// Walk visits a tree that may be changing.
func Walk(root string, visit func(path string, info fs.FileInfo)) {
	_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			visit(path, info)
		}
		return nil
	})
}

// DiskUse is what du says of Dir.
func (s *Site) DiskUse() int64 {
	s.t.Helper()
	output, _ := exec.Command("du", "-sk", s.Dir).Output() // it complains of files that vanish
	var kib int64
	_, err := fmt.Sscan(string(output), &kib)
	Must(s.t, err)
	return kib << 10
}

// Fingerprint describes the names, modes, times and bytes of a tree.
func Fingerprint(t testing.TB, root string) string {
	var text strings.Builder
	Walk(root, func(path string, info fs.FileInfo) {
		fmt.Fprintln(&text, path, info.Mode(), info.ModTime().UnixNano(), info.Sys().(*syscall.Stat_t).Gid)
		if info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			Must(t, err)
			fmt.Fprintln(&text, hubtest.LFS(content).SHA256())
		}
	})
	return text.String()
}

// Age moves the modification times in a tree into the past.
func Age(t testing.TB, root string, by time.Duration) {
	Walk(root, func(path string, info fs.FileInfo) {
		Must(t, os.Chtimes(path, time.Time{}, info.ModTime().Add(-by)))
	})
}
