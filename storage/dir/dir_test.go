package dir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, root string) *Dir {
	t.Helper()
	d, err := Open(root, slog.New(slog.DiscardHandler))
	must(t, err)
	return d
}

func TestFormatAndSecretReturnAfterADeletion(t *testing.T) {
	root := filepath.Join(t.TempDir(), "cache")
	d := open(t, root)
	for _, gone := range []string{d.Path("format"), d.Path("secret"), root} {
		must(t, os.RemoveAll(gone))
		must(t, d.ReplaceFile(d.Path("records", "a", "b"), nil, SharedMode))
		if format, _ := os.ReadFile(d.Path("format")); string(format) != "hfcache format 2\n" {
			t.Errorf("without %s: the format is %q", gone, format)
		}
		if !bytes.Equal(open(t, root).Secret(), d.Secret()) {
			t.Errorf("without %s: another process has another secret", gone)
		}
	}
}

func TestRefusesWhatItDoesNotUnderstand(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"format", "hfcache format 3\n", "newer hfcache"},
		{"format", "ext4\n", "not an hfcache format file"},
		{"thesis.tex", "", "not a cache directory"},
	} {
		root := t.TempDir()
		must(t, os.WriteFile(filepath.Join(root, c.name), []byte(c.text), 0o600))
		_, err := Open(root, nil)
		if left, _ := os.ReadDir(root); err == nil || !strings.Contains(err.Error(), c.want) || len(left) != 1 {
			t.Errorf("%s with %q: %v, leaving %v", c.name, c.text, err, left)
		}
	}
}

func TestSecretThatSomeoneWroteIsKeptAside(t *testing.T) {
	d := open(t, t.TempDir())
	must(t, os.WriteFile(d.Path("secret"), []byte("the fleet's"), 0))
	if secret := open(t, d.Path()).Secret(); len(secret) != secretSize {
		t.Errorf("the secret is %q", secret)
	}
	wantFile(t, d.Path("secret.kept-1"), "the fleet's")
}

func TestProcessesHaveOneWinner(t *testing.T) {
	root := t.TempDir()
	var all sync.WaitGroup
	var winners sync.Map
	for i := range 4 {
		d := open(t, root)
		all.Go(func() {
			winner, err := d.CreateOnce(d.Path("once"), fmt.Append(nil, i), SharedMode)
			winners.Store(fmt.Sprint(string(winner), err), true)
		})
	}
	all.Wait()
	count := 0
	for range winners.Range {
		count++
	}
	if count != 1 {
		t.Errorf("%d winners", count)
	}
}

func TestIndexLockHasOneHolder(t *testing.T) {
	d := open(t, t.TempDir())
	lock, err := d.LockIndex(d.Path("index", "a"))
	must(t, err)
	if _, err := d.LockIndex(d.Path("index", "a")); !errors.Is(err, syscall.EWOULDBLOCK) {
		t.Errorf("a second lock gave %v", err)
	}
	must(t, lock.Close())
	lock, err = d.LockIndex(d.Path("index", "a"))
	must(t, err)
	must(t, lock.Close())
}

func TestLockNameLocksTheFileThatHasTheName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	create := func() error { return os.WriteFile(path, nil, 0o600) }
	holder, err := LockName(path, create)
	must(t, err)
	answers := []error{nil, io.ErrNoProgress}
	once := func() (err error) {
		err, answers = answers[0], answers[1:]
		return err
	}
	if _, err := LockName(path, once); !errors.Is(err, io.ErrNoProgress) {
		t.Fatalf("while another holds it: %v", err)
	}
	// Each holder removes the file and then lets go, as a collector does.
	var holders atomic.Int32
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range 50 {
				f, err := LockName(path, create)
				if err != nil {
					t.Error(err)
					return
				}
				if holders.Add(1) > 1 {
					t.Error("two hold the lock")
				}
				time.Sleep(100 * time.Microsecond)
				holders.Add(-1)
				_, _ = os.Remove(path), f.Close()
			}
		})
	}
	must(t, holder.Close())
	group.Wait()
}
