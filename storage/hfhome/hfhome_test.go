package hfhome

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const testCommit = "0123456789abcdef0123456789abcdef01234567"

var (
	snapshot = Snapshot{Kind: "models", ID: "Org/Name", Commit: testCommit}
	config   = Entry{Path: "config.json", Size: 2, ETag: "c0", BlobID: "c0"}
	weights  = Entry{Path: "sub/w.bin", Size: 7, ETag: "a1", BlobID: "b1", SHA256: "a1"}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(content)
}

func newHome(t *testing.T) (home *Home, repoDir string) {
	t.Helper()
	home, err := Open(filepath.Join(t.TempDir(), "home"))
	must(t, err)
	return home, filepath.Join(home.dir, "models--Org--Name")
}

func fill(h *Home, weightsFrom Source) error {
	defer h.BarRemoval()()
	return errors.Join(errOf(h.Put(snapshot, config, Bytes([]byte("{}")))), errOf(h.Put(snapshot, weights, weightsFrom)),
		errOf(h.Finish(snapshot, []Entry{config, weights, {Path: "unfetched", Size: 1, ETag: "d0"}}, time.Time{})), errOf(h.Point(snapshot, "refs/pr/1", "")))
}

func errOf[T any](_ T, err error) error { return err }

func TestLayoutIsTheClientsAndScansBack(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	private := filepath.Join(t.TempDir(), "blob")
	must(t, os.WriteFile(private, []byte("weights"), 0o600))
	for _, symlinks := range []bool{true, false} {
		home, repo := newHome(t)
		home.symlinks = symlinks
		must(t, fill(home, Source{Path: private}))

		if target, _ := os.Readlink(filepath.Join(repo, "snapshots", testCommit, "sub/w.bin")); (target == "../../../blobs/a1") != symlinks {
			t.Errorf("symlinks %v: link to %q", symlinks, target)
		}
		const tree = `{"format_version":1,"files":{"config.json":{"size":2,"blob_id":"c0"},` +
			`"sub/w.bin":{"size":7,"blob_id":"b1","lfs_sha256":"a1","lfs_size":7},"unfetched":{"size":1,"blob_id":"d0"}}}`
		if got := read(t, repo, "trees", testCommit+".json") + read(t, repo, "refs/refs/pr/1") + read(t, repo, ".no_exist", testCommit, "vocab.txt"); got != tree+testCommit {
			t.Errorf("tree, ref and marker: %s", got)
		}
		if _, err := os.Stat(filepath.Join(repo, ".no_exist", testCommit, "config.json")); err == nil {
			t.Error("a listed file is marked absent")
		}
		must(t, filepath.Walk(filepath.Dir(home.dir), func(path string, _ fs.FileInfo, _ error) error {
			info, err := os.Stat(path)
			if err == nil && (info.Mode()&0o044 != 0o044 || info.IsDir() && info.Mode()&0o011 != 0o011 || strings.HasSuffix(path, ".incomplete")) {
				t.Errorf("%s has mode %v", path, info.Mode())
			}
			return err
		}))

		repos, err := Scan(filepath.Dir(home.dir))
		must(t, err)
		if len(repos) != 1 || len(repos[0].Files) != 2 || read(t, repos[0].Files[1].Source) != "weights" {
			t.Fatalf("%+v", repos)
		}
		repos[0].Files[0].Source, repos[0].Files[1].Source = "", ""
		want := Repo{Kind: "models", ID: "Org/Name", Refs: map[string]string{"refs/pr/1": testCommit}, Files: []File{
			{Commit: testCommit, Path: "config.json", ETag: "c0", Size: 2}, {Commit: testCommit, Path: "sub/w.bin", ETag: "a1", Size: 7},
		}}
		if !reflect.DeepEqual(repos[0], want) {
			t.Errorf("%+v", repos[0])
		}
	}
	if info, err := os.Stat(private); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the source changed: %v, %v", info, err)
	}
}

func TestFailedWriteLeavesNothingAndDamageIsRepaired(t *testing.T) {
	home, repo := newHome(t)
	broken := errors.New("broken")
	_, err := home.Put(snapshot, weights, Source{Path: "evicted", Write: func(w io.Writer) error {
		_, _ = w.Write([]byte("weights"))
		return broken
	}})
	if left, _ := os.ReadDir(filepath.Join(repo, "blobs")); !errors.Is(err, broken) || len(left) > 0 {
		t.Fatalf("%v, left %v", err, left)
	}
	must(t, os.WriteFile(filepath.Join(repo, "blobs/a1"), []byte("wei"), 0o644))
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			if err := fill(home, Bytes([]byte("weights"))); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if got := read(t, repo, "snapshots", testCommit, "sub/w.bin"); got != "weights" {
		t.Error(got)
	}
}

func TestNamesStayInsideTheirFolder(t *testing.T) {
	home, repo := newHome(t)
	for _, name := range []string{"../../../../x", "/x", "a/../../x", "", "."} {
		if errOf(home.Put(snapshot, Entry{Path: name, ETag: "e"}, Bytes(nil))) == nil || errOf(home.Point(snapshot, name, "")) == nil ||
			errOf(home.Put(Snapshot{Kind: "models", ID: "a", Commit: name}, config, Bytes(nil))) == nil {
			t.Errorf("%q was taken", name)
		}
		must(t, errOf(home.Put(snapshot, Entry{Path: "odd", Size: int64(len(name)), ETag: name}, Bytes([]byte(name)))))
	}
	must(t, filepath.WalkDir(filepath.Dir(filepath.Dir(home.dir)), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != receiptsFile && path != filepath.Join(repo, "snapshots", testCommit, "odd") {
			t.Errorf("wrote %s", path)
		}
		return err
	}))
}

func TestScanFollowsLinksOnlyInside(t *testing.T) {
	home, repo := newHome(t)
	must(t, fill(home, Bytes([]byte("weights"))))
	outside, shared, files := filepath.Join(t.TempDir(), "secret"), filepath.Join(home.dir, "blobs/ab/xet"), filepath.Join(repo, "snapshots", testCommit)
	must(t, errors.Join(
		os.WriteFile(outside, []byte("secret"), 0o644), os.MkdirAll(filepath.Dir(shared), 0o755), os.WriteFile(shared, []byte("weights"), 0o644),
		os.Remove(filepath.Join(repo, "blobs/a1")), os.Symlink("../../blobs/ab/xet", filepath.Join(repo, "blobs/a1")),
		os.Symlink(outside, filepath.Join(files, "out")), os.Symlink("../../blobs/gone", filepath.Join(files, "dangling")),
		syscall.Mkfifo(filepath.Join(files, "pipe"), 0o644), os.WriteFile(filepath.Join(repo, "refs/main"), []byte("junk"), 0o644),
	))
	repos, err := Scan(home.dir)
	must(t, err)
	if len(repos) != 1 || len(repos[0].Files) != 2 || len(repos[0].Problems) != 4 || repos[0].Files[1].ETag != "a1" || filepath.Base(repos[0].Files[1].Source) != "xet" {
		t.Errorf("%+v", repos)
	}
}
