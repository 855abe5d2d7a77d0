package disk

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

type imported struct {
	Repos, Linked, Copied     int
	AlreadyCached             int `json:"already_cached"`
	Bytes                     int64
	Failed, Skipped, Filtered []string
	Unconfirmed               []struct{ Repo, Revision, Reason string }
}

// clientCache lays models out as huggingface_hub does, and returns the folder
// and the path of each model's large file.
func clientCache(t *testing.T, models ...site.Model) (dir string, blobs []string) {
	dir = t.TempDir()
	for _, m := range models {
		repo, commit := filepath.Join(dir, "models--"+strings.ReplaceAll(m.Repo.ID(), "/", "--")), m.Repo.Head("main")
		for _, folder := range []string{"blobs", "refs", "snapshots/" + commit} {
			site.Must(t, os.MkdirAll(filepath.Join(repo, folder), 0o755))
		}
		site.Must(t, os.WriteFile(filepath.Join(repo, "refs", "main"), []byte(commit), 0o644))
		for name, file := range m.Repo.Files("main") {
			blob := filepath.Join(repo, "blobs", file.ETag())
			site.Must(t, errors.Join(os.WriteFile(blob, file.Bytes(), 0o644), os.Chmod(blob, 0o644), os.Chtimes(blob, time.Time{}, time.Now().Add(-90*day))))
			site.Must(t, os.Symlink("../../blobs/"+file.ETag(), filepath.Join(repo, "snapshots", commit, name)))
		}
		blobs = append(blobs, filepath.Join(repo, "blobs", m.ETag()))
	}
	return dir, blobs
}

// importLinked leaves a model as earlier releases imported it: as a hard link to the client's file.
func importLinked(t *testing.T, s *site.Site, m site.Model) (theirs string) {
	source, blobs := clientCache(t, m)
	s.Run("import", source).OK(t)
	ours := s.BlobPath(m.File)
	site.Must(t, errors.Join(os.Remove(ours), os.Link(blobs[0], ours)))
	s.Run("verify").OK(t)
	s.Run("ls").OK(t) // its scan finds the link
	return blobs[0]
}

func TestImport(t *testing.T) {
	s := site.New(t)
	good, bad := s.Model("org/good", 2*mib), s.Model("org/bad", 2*mib)
	good.Repo.Commit("main", hubtest.Files{"config.json": hubtest.Text("{}")})
	source, blobs := clientCache(t, good, bad)
	flipByte(t, blobs[1], mib)
	before := site.Fingerprint(t, source)

	if r := site.JSON[imported](s, 1, "import", source); r.Repos != 1 || r.Linked+r.Copied != 2 || r.Bytes != good.Size()+2 || len(r.Failed) != 1 || !strings.Contains(r.Failed[0], "org/bad") {
		t.Errorf("%+v", r)
	}
	if r := site.JSON[imported](s, 1, "import", source); r.AlreadyCached != 2 || r.Linked+r.Copied != 0 {
		t.Errorf("again: %+v", r)
	}
	if ran := s.Run("import", source); strings.Count(ran.Stdout+ran.Stderr, "org/bad/") != 1 {
		t.Errorf("the failure is not given once: %s", ran)
	}
	s.WantCached(false, bad)
	if rows := site.JSON[listing](s, 0, "ls").Commits; len(rows) != 1 || rows[0].Files != 2 || len(rows[0].Refs) != 1 {
		t.Errorf("ls: %+v", rows)
	}
	s.Fill(s.Serve(), good, bad)
	if fetched := s.Hub.FileBytes(); fetched != bad.Size() {
		t.Errorf("upstream sent %d bytes, not just the bad file", fetched)
	}
	s.Run("verify").OK(t)
	s.Run("rm", "org/good").OK(t)
	if after := site.Fingerprint(t, source); after != before {
		t.Errorf("the source was\n%s\nand is now\n%s", before, after)
	}
	if ran := s.Run("import", t.TempDir()); ran.Code != 1 || !strings.Contains(ran.Stderr, "models--") {
		t.Error(ran)
	}
}

func TestImportCopiesFromAnotherFileSystem(t *testing.T) {
	s := site.New(t)
	s.Mount(8 * mib)
	fits, large := s.Model("org/fits", 2*mib), s.Model("org/large", 9*mib)
	source, _ := clientCache(t, fits, large)
	if r := site.JSON[imported](s, 1, "import", source); r.Copied != 1 || r.Linked != 0 || len(r.Failed) != 1 || !strings.Contains(r.Failed[0], "not enough room") {
		t.Errorf("%+v", r)
	}
	s.WantCached(true, fits)
	if used := site.JSON[listing](s, 0, "ls").Used; used < 2*mib || used > 3*mib {
		t.Errorf("%d bytes are said to be used", used)
	}
}

func TestImportCopiesWhatOthersCouldNotRead(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", mib)
	source, blobs := clientCache(t, m)
	site.Must(t, os.Chmod(blobs[0], 0o600))
	before := site.Fingerprint(t, source)
	s.Run("import", source).OK(t)
	if info, err := os.Stat(s.BlobPath(m.File)); err != nil || info.Mode() != 0o444 || site.Fingerprint(t, source) != before {
		t.Errorf("the blob is %v (%v), or the source has changed", info, err)
	}
}

func TestImportKeepsAGatedModelGated(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/gated", 2*mib)
	m.Repo.SetVisibility(hubtest.Gated).Grant("hf_alice")
	source, _ := clientCache(t, m)
	s.Run("import", source).OK(t)

	offline, online := s.Serve("--offline"), s.Serve()
	byCommit := site.Model{File: m.File, Path: m.Repo.ResolvePath(m.Repo.Head("main"), site.Weights)}
	refused := func(when string) {
		for _, d := range []*site.Download{m.Get(offline.URL), byCommit.Get(offline.URL), m.Get(online.URL), byCommit.Get(online.URL, site.Bearer("hf_mallory")...)} {
			if d.Close(); d.Status < 400 {
				t.Errorf("%s: status %d without a grant", when, d.Status)
			}
		}
	}
	refused("after the import")
	site.Must(t, m.Get(online.URL, site.Bearer("hf_alice")...).Finish())
	refused("after a download")
	if fetched := s.Hub.FileBytes(); fetched > 0 {
		t.Errorf("upstream sent %d bytes", fetched)
	}
}

func TestOtherOwnerChangesALinkedBlob(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*testing.T, string){
		"touched":   func(t *testing.T, path string) { site.Must(t, os.Chtimes(path, time.Time{}, time.Now())) },
		"edited":    func(t *testing.T, path string) { flipByte(t, path, 20*mib) },
		"truncated": func(t *testing.T, path string) { site.Must(t, os.Truncate(path, mib)) },
	} {
		t.Run(name, func(t *testing.T) {
			s := site.New(t)
			m := s.Model("org/model", 40*mib)
			theirs := importLinked(t, s, m)
			server := s.Serve()
			reading := m.Get(server.URL)
			site.Must(t, reading.ReadTo(1))
			change(t, theirs)
			before := site.Fingerprint(t, theirs)

			if err := reading.Finish(); errors.Is(err, site.ErrWrong) || (err == nil) != (name == "touched") {
				t.Errorf("the running download ended with %v", err)
			}
			site.Must(t, m.Get(server.URL).Finish())
			if fetched := s.Hub.FileBytes(); (fetched == 0) != (name == "touched") {
				t.Errorf("upstream sent %d bytes", fetched)
			}
			if d := m.Resume(server.URL, reading.Off-1); reading.Wrong && d.Status != http.StatusConflict {
				t.Errorf("bad bytes were resumed with status %d", d.Status)
			}
			if site.Fingerprint(t, theirs) != before {
				t.Error("the other owner's file has been changed")
			}
		})
	}
}

func TestLinkedBlobCountsOnceItIsOurs(t *testing.T) {
	s := site.New(t)
	linked, own := s.Model("org/linked", 8*mib), s.Model("org/own", 2*mib)
	theirs := importLinked(t, s, linked)
	server := s.Serve("--max-size", "4MiB")
	s.Fill(server, own)
	server.Stop().OK(t) // or a scan of its own could overtake those below
	if done := site.JSON[collected](s, 0, "gc", "--max-size", "4MiB"); done.Evicted > 0 || site.JSON[listing](s, 0, "ls").Used > 3*mib {
		t.Errorf("a linked blob was counted: %+v", done)
	}
	site.Must(t, os.Remove(theirs))
	if used := site.JSON[listing](s, 0, "ls").Used; used < 10*mib {
		t.Errorf("%d bytes are said to be used", used)
	}
	s.Run("gc", "--max-size", "4MiB").OK(t)
	s.WantCached(false, linked)
	s.WantCached(true, own)
}
