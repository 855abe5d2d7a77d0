package prefetch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/hub"
	"hfcache/storage/dir"
)

func entryFor(n int) []lockEntry {
	return []lockEntry{{Repo: hub.Repo{Kind: hub.Model, ID: fmt.Sprint("org/m", n)}, Revision: "main", Commit: strings.Repeat("a", 40)}}
}

func TestUpdatesOfALockFileAtOnceAllStay(t *testing.T) {
	const jobs = 16
	path := filepath.Join(t.TempDir(), "new folder", "models.lock")
	var all sync.WaitGroup
	for n := range jobs {
		all.Go(func() {
			if theirs, _, err := updateLock(t.Context(), path, lock{}, entryFor(n)); err != nil || len(theirs) > 0 {
				t.Error(theirs, err)
			}
		})
	}
	all.Wait()
	if l, err := readLock(path); err != nil || len(l) != jobs {
		t.Errorf("%d of %d entries are left: %v", len(l), jobs, err)
	}
}

func TestWaitingForALockFileCanBeInterrupted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "models.lock")
	held, err := lockForUpdate(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer held()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, _, err := updateLock(ctx, path, lock{}, entryFor(1)); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func TestAWaiterHoldsTheLockFileThatReplacedTheOld(t *testing.T) {
	path := filepath.Join(t.TempDir(), "models.lock")
	first, err := lockForUpdate(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	time.AfterFunc(50*time.Millisecond, func() {
		defer first()
		if _, err := writeLock(path, lock{}); err != nil {
			t.Error(err)
		}
	})
	second, err := lockForUpdate(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer second()
	if _, err := dir.LockFile(path, 0); !errors.Is(err, dir.ErrLocked) {
		t.Error("it holds a file that a third job would not wait for")
	}
}

func TestALockFileIsKeptAsideOnlyIfSomethingWouldBeLost(t *testing.T) {
	for text, wantKept := range map[string]bool{
		`{"version": 1, "repos": []}`:                                false,
		"\ufeff{\"repos\": [],\r\n\"version\": 1}":                   false,
		`{"version": 1, "why": "the release's models", "repos": []}`: true,
	} {
		path := filepath.Join(t.TempDir(), "models.lock")
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		_, kept, err := updateLock(t.Context(), path, lock{}, entryFor(1))
		if old, _ := os.ReadFile(kept); err != nil || (string(old) == text) != wantKept {
			t.Errorf("%s: kept %q, %v", text, old, err)
		}
	}
}

func TestALinkToALockFileIsFollowedOnlyInItsFolder(t *testing.T) {
	folder, outside := t.TempDir(), t.TempDir()
	for i, target := range []string{folder + "/real", outside + "/real", outside + "/absent"} {
		link := filepath.Join(folder, fmt.Sprint("link", i))
		if err := errors.Join(os.WriteFile(filepath.Dir(target)+"/real", nil, 0o644), os.Symlink(target, link)); err != nil {
			t.Fatal(err)
		}
		_, _, err := updateLock(t.Context(), link, lock{}, entryFor(1))
		written, _ := os.ReadFile(target)
		if inside := i == 0; (err == nil) != inside || (len(written) > 0) != inside {
			t.Errorf("%s holds %q: %v", target, written, err)
		}
	}
	if left, _ := os.ReadDir(outside); len(left) != 1 {
		t.Error(left)
	}
}
