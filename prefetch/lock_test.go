package prefetch

import (
	"context"
	"errors"
	"fmt"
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
			if theirs, err := updateLock(t.Context(), path, lock{}, entryFor(n)); err != nil || len(theirs) > 0 {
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
	held, err := holdFile(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := updateLock(ctx, path, lock{}, entryFor(1)); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func TestAWaiterHoldsTheLockFileThatReplacedTheOld(t *testing.T) {
	path := filepath.Join(t.TempDir(), "models.lock")
	first, err := holdFile(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	time.AfterFunc(50*time.Millisecond, func() {
		defer first.Close()
		if err := writeLock(path, lock{}); err != nil {
			t.Error(err)
		}
	})
	second, err := holdFile(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	if !dir.IsAt(second, path) {
		t.Error("it holds a file that a third job would not wait for")
	}
}
