package mount

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"hfcache/internal/testkit/hubtest"
	"hfcache/internal/testkit/mounttest"
	"hfcache/internal/testkit/sourcetest"
	"hfcache/storage/digest"
	"hfcache/storage/hfhome"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// cached returns a hub folder with one file.
func cached(t *testing.T, size int64) (hub string, content *hubtest.File, f File) {
	hub, content = t.TempDir(), hubtest.Generated(1, size)
	repo := hubtest.Start(t).AddRepo("org/model", hubtest.Files{"w.bin": content})
	mounttest.Put(t, hub, repo, mounttest.Links)
	wanted := hfhome.Wanted{Kind: "models", ID: "org/model", Commit: repo.Head("main"), Path: "w.bin", ETag: content.ETag(), Size: size}
	return hub, content, File{Wanted: wanted, Key: digest.SHA256(content.SHA256())}
}

// usual offers a hub folder as `run` does, at a path that is too long for a socket's address.
func usual(t *testing.T, hub, jobHub string) *Mount {
	socket := filepath.Join(t.TempDir(), strings.Repeat("long", 30), "source.sock")
	must(t, os.Mkdir(filepath.Dir(socket), 0o700))
	host, err := Listen(socket, "key", Config{Cache: hfhome.Cache{Dir: hub, Own: true}, HubCache: jobHub}, nil)
	must(t, err)
	t.Cleanup(host.Close)
	return Dial(socket, "key", quiet)
}

func TestNothingIsOfferedWithoutAKey(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "source.sock")
	if host, err := Listen(socket, "", Config{Cache: hfhome.Cache{Dir: t.TempDir()}}, nil); err == nil {
		host.Close()
		t.Error("a socket that anyone may use is listening")
	}
}

func TestAMountKeepsTheContractOfASource(t *testing.T) {
	hub, content, f := cached(t, sourcetest.Size)
	absent := f
	absent.ID = "org/absent"
	for name, m := range map[string]*Mount{"--source": Open(hub, nil, quiet), "the usual cache": usual(t, hub, "")} {
		t.Run(name, func(t *testing.T) {
			defer m.Close()
			sourcetest.Run(t, sourcetest.Subject{File: content, Source: m.Source(f), Lacking: m.Source(absent)})
		})
	}
}

func TestARejectedFileIsNotReadAgain(t *testing.T) {
	hub, _, f := cached(t, 10)
	m := Open(hub, nil, quiet)
	defer m.Close()
	source := m.Source(f)
	source.Reject() // it has given nothing, so the bad bytes were another's
	part, err := source.Open(t.Context(), 0, 10)
	must(t, err)
	must(t, part.Close())
	source.Reject()
	if _, err := m.Source(f).Open(t.Context(), 0, 10); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want it to be lacking", err)
	}
}

func TestAFrozenMountCostsOneShortWaitAndFewThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int64
		m := newMount("frozen", quiet, func() (net.Conn, error) {
			asked.Add(1)
			ours, _ := net.Pipe()
			return ours, nil
		})
		defer m.Close()
		read := func(n int64) {
			if _, err := m.Source(File{}).Open(context.Background(), 0, n); !errors.Is(err, errFrozen) {
				t.Errorf("got %v", err)
			}
		}
		start := time.Now()
		var reads sync.WaitGroup
		for i := range 10 * maxReads {
			reads.Go(func() { read(int64(i%2) << 30) })
		}
		reads.Wait()
		read(1)
		if took := time.Since(start); took > 5*time.Second || asked.Load() > maxReads+1 {
			t.Errorf("the reads took %s, and %d reached the mount", took, asked.Load())
		}
	})
}

func TestASmallReadDoesNotQueueBehindLargeOnes(t *testing.T) {
	hub, _, f := cached(t, 2<<20)
	m := Open(hub, nil, quiet)
	defer m.Close()
	for range maxLargeReads {
		part, err := m.Source(f).Open(t.Context(), 0, f.Size)
		must(t, err)
		defer part.Close()
	}
	part, err := m.Source(f).Open(t.Context(), 0, 1)
	must(t, err)
	must(t, part.Close())
}

func TestOnlyTheRightBlobIsBorrowed(t *testing.T) {
	hub, _, f := cached(t, 10)
	jobHub := t.TempDir()
	m, link := usual(t, hub, jobHub), filepath.Join(jobHub, "models--org--model/blobs", f.ETag)
	wrong := f
	wrong.Key = digest.SHA256(strings.Repeat("0", 64))
	err := m.BorrowBlob(t.Context(), wrong)
	if _, absent := os.Lstat(link); err == nil || absent == nil {
		t.Errorf("a file with another hash was borrowed: %v", err)
	}
	must(t, m.BorrowBlob(t.Context(), f))
	if target, _ := os.Readlink(link); !strings.HasPrefix(target, hub) {
		t.Errorf("the job's blob leads to %q", target)
	}
}

func TestASnapshotIsBorrowedOnlyAtTheJobsCommitAndNeverIntoAHome(t *testing.T) {
	hub, _, f := cached(t, 10)
	main := Snapshot{Kind: "models", ID: "org/model", Revision: "main"}
	locked := main
	locked.Commit = strings.Repeat("c", 40)
	m := usual(t, hub, t.TempDir())
	if found, err := m.Borrow(t.Context(), main); err != nil || found.Commit != f.Commit {
		t.Errorf("got %+v and %v", found, err)
	}
	if _, err := m.Borrow(t.Context(), locked); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("for a job that is locked to another commit: %v", err)
	}
	if _, err := usual(t, hub, "").Borrow(t.Context(), main); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("for a job with a home: %v", err)
	}
}

func TestAPipeInPlaceOfARefIsNoSnapshot(t *testing.T) {
	hub, _, _ := cached(t, 10)
	ref := filepath.Join(hub, "models--org--model", "refs", "main")
	must(t, errors.Join(os.Remove(ref), syscall.Mkfifo(ref, 0o600)))
	writer, err := os.OpenFile(ref, os.O_RDWR, 0)
	must(t, err)
	defer writer.Close()
	if _, err := usual(t, hub, t.TempDir()).Borrow(t.Context(), Snapshot{Kind: "models", ID: "org/model", Revision: "main"}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
