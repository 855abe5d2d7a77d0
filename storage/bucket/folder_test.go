package bucket

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/retry"
	"hfcache/storage/dir"
)

func openFolder(t *testing.T, path string) *Bucket {
	cfg := patient()
	cfg.URL = (&url.URL{Scheme: "file", Path: path}).String()
	b, err := Open(cfg)
	must(t, err)
	t.Cleanup(b.Close)
	return b
}

func TestFolderKeepsTheContract(t *testing.T) {
	runContract(t, func(t *testing.T) place {
		path := filepath.Join(t.TempDir(), "my bucket #1")
		return place{
			open: func() *Bucket { return openFolder(t, path) },
			get:  func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(path, "v1", name)) },
			put: func(name string, data []byte) error {
				return os.WriteFile(filepath.Join(path, "v1", name), data, 0o600)
			},
			remove: func(name string) error { return os.Remove(filepath.Join(path, "v1", name)) },
		}
	})
}

func TestParseFolderURL(t *testing.T) {
	for _, raw := range []string{"file:///mnt/a b", "file:///mnt/a%20b/", "file://localhost/mnt//a b", "file:/mnt/a b"} {
		if path, err := parseFolderURL(raw); path != "/mnt/a b" || err != nil {
			t.Errorf("%s: got %q, %v", raw, path, err)
		}
	}
	for _, raw := range []string{"file://", "file://mnt/a", "file:a", "file://~/a", "file:///a?b", "file:///a#b", "file:///100%", "/mnt/a"} {
		_, err := Open(Config{URL: raw})
		wantError(t, err, "file:///")
	}
}

// walk returns the modes of all below path.
func walk(t *testing.T, path string) map[string]fs.FileMode {
	modes := map[string]fs.FileMode{}
	must(t, filepath.Walk(path, func(name string, info fs.FileInfo, err error) error {
		if name != path && errors.Is(err, fs.ErrNotExist) {
			return nil // the folder's process has just removed it
		}
		if err == nil && name != path {
			modes[name] = info.Mode()
		}
		return err
	}))
	return modes
}

func TestFolderIsClosedToOthersWhateverTheUmask(t *testing.T) {
	for given, want := range map[fs.FileMode][]fs.FileMode{
		0o777:                 {0o600, fs.ModeDir | 0o700},
		0o775 | fs.ModeSetgid: {0o660, fs.ModeDir | fs.ModeSetgid | 0o770},
	} {
		for _, umask := range []int{0, 0o077} {
			path, blob := t.TempDir(), newBlob(t, 10)
			must(t, os.Chmod(path, given))
			b := openFolder(t, path)
			before := syscall.Umask(umask)
			upload(t, b, blob)
			b.PutRecord("a/b/c", []byte("x"))
			err := b.Flush(t.Context(), time.Time{})
			syscall.Umask(before)
			must(t, err)
			for name, mode := range walk(t, path) {
				if !slices.Contains(want, mode) {
					t.Errorf("in a folder of %v with umask %o, %s has %v", given, umask, name, mode)
				}
			}
		}
	}
}

func TestSomeoneElsesFolderIsLeftAlone(t *testing.T) {
	for _, theirs := range []string{"notes.txt", "v1", "v1/train.csv", "hub/models--a--b/refs/main"} {
		path := t.TempDir()
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(path, theirs)), 0o755))
		must(t, os.WriteFile(filepath.Join(path, theirs), []byte("mine"), 0o644))
		before := len(walk(t, path))
		b, blob := openFolder(t, path), newBlob(t, 10)
		b.PutBlob(blob.key, blob.open)
		b.PutRecord("a", []byte("x"))
		wantError(t, b.Flush(t.Context(), time.Time{}), "holds other files")
		wantError(t, b.Unusable(), "choose a new or empty folder")
		if after := walk(t, path); len(after) != before {
			t.Errorf("beside %s there is now %v", theirs, after)
		}
	}
}

func TestMissingMountIsNotMade(t *testing.T) {
	b := openFolder(t, filepath.Join(t.TempDir(), "team", "bucket"))
	b.PutRecord("a", []byte("x"))
	wantError(t, b.Flush(t.Context(), time.Time{}), "is it mounted?")
}

func TestLinksAndPipesInTheFolderLeadNowhere(t *testing.T) {
	path, outside := t.TempDir(), t.TempDir()
	b := openFolder(t, path)
	b.retryDelay = time.Microsecond
	b.PutRecord("first", []byte("x"))
	must(t, b.Flush(t.Context(), time.Time{}))
	must(t, syscall.Mkfifo(filepath.Join(path, "v1/records/pipe"), 0o600))
	for _, name := range []string{"pipe", "first/below", strings.Repeat("a", 300)} {
		if _, err := b.Record(t.Context(), name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v", name, err)
		}
	}
	must(t, os.WriteFile(filepath.Join(outside, "old"), nil, 0o600))
	must(t, os.Symlink(outside, filepath.Join(path, "v1/records/link")))
	b.PutRecord("link/new", []byte("x"))
	b.PutRecord("link/old", nil)
	wantError(t, b.Flush(t.Context(), time.Time{}), "2 failed")
	if left := walk(t, outside); len(left) != 1 || left[filepath.Join(outside, "old")] == 0 {
		t.Errorf("outside there is %v", left)
	}
}

func TestCutUploadLeavesNothingAndOldLeftoversAreCleared(t *testing.T) {
	path := t.TempDir()
	temp := filepath.Join(path, "v1/tmp")
	must(t, os.MkdirAll(temp, 0o700))
	dead, live, foreign := dir.TempIn(temp), dir.TempIn(temp), filepath.Join(temp, "notes")
	for name, age := range map[string]time.Duration{dead: 2 * time.Hour, live: time.Minute, foreign: 2 * time.Hour} {
		must(t, os.WriteFile(name, nil, 0o600))
		must(t, os.Chtimes(name, time.Time{}, time.Now().Add(-age)))
	}
	client := newFolderClient(path, nil)
	defer client.close()
	ctx, cancel := context.WithCancel(t.Context())
	body, sender := io.Pipe()
	go func() {
		_, _ = sender.Write(make([]byte, 8<<20)) // more than any buffer holds, so the file has been begun
		cancel()
		_ = sender.Close()
	}()
	req := folderRequest(ctx, http.MethodPut, "blobs/cut")
	req.Body, req.ContentLength = body, 9<<20
	if client.do(req) == nil {
		t.Fatal("a part of an object was accepted")
	}
	for deadline := time.Now().Add(time.Minute); len(walk(t, temp)) > 2 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	left := walk(t, temp)
	if len(left) != 2 || left[live] == 0 || left[foreign] == 0 || len(walk(t, filepath.Join(path, "v1/blobs"))) > 0 {
		t.Errorf("left: %v", walk(t, path))
	}
}

func TestReadingRenewsAnObjectsAge(t *testing.T) {
	path, blob := t.TempDir(), newBlob(t, 10)
	b := openFolder(t, path)
	upload(t, b, blob)
	objects := []string{filepath.Join(path, "v1", blobPath(blob.key)), filepath.Join(path, "v1", sumsPath(blob.key))}
	for _, name := range objects {
		must(t, os.Chtimes(name, time.Time{}, time.Now().AddDate(0, 0, -2)))
	}
	wantBlob(t, b, blob)
	for _, name := range objects {
		if info, err := os.Stat(name); err != nil || time.Since(info.ModTime()) > time.Hour {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
}

func TestFolderLeavesRoomOnItsVolume(t *testing.T) {
	path := t.TempDir()
	client := newFolderClient(path, nil)
	defer client.close()
	req := folderRequest(t.Context(), http.MethodPut, "blobs/large")
	body, writer := io.Pipe() // the refusal needs none of it
	defer writer.Close()
	req.Body, req.ContentLength = body, dir.VolumeOf(path).Size
	err := client.do(req)
	wantError(t, err, "nearly full")
	if _, transient := retry.Transient(err); transient {
		t.Error("it would be tried again")
	}
}
