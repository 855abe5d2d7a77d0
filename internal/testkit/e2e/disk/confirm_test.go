package disk

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

func wantRefused(t *testing.T, why string, d *site.Download) {
	t.Helper()
	if d.Close(); d.Status < 400 {
		t.Errorf("%s: status %d", why, d.Status)
	}
}

// snapshotFile is the name under which a client's cache has a model's file.
func snapshotFile(source string, m site.Model, name string) string {
	return filepath.Join(source, "models--"+strings.ReplaceAll(m.Repo.ID(), "/", "--"), "snapshots", m.Repo.Head("main"), name)
}

func TestWhatWasImportedServesInAnOutageAndIsExported(t *testing.T) {
	s := site.New(t)
	m, moved, gated := s.Model("Org/Model", 2*mib), s.Model("org/moved", mib), s.Model("org/gated", mib)
	gated.Repo.SetVisibility(hubtest.Gated).Grant("hf_alice")
	source, _ := clientCache(t, m, moved, gated)
	moved.Repo.Commit("main", hubtest.Files{site.Weights: hubtest.Generated(99, mib)})
	cmd := s.Command("import", source)
	cmd.Env = append(cmd.Env, "HF_TOKEN=hf_alice")
	if ran := harness.Exec(t, cmd).OK(t); strings.Contains(ran.Stdout, "not confirmed") || s.Hub.FileBytes() > 0 {
		t.Error(ran)
	}
	if ls := s.Run("ls", "org/model").OK(t).Stdout; !strings.Contains(ls, "Org/Model") || !strings.Contains(ls, "1/1") || site.JSON[listing](s, 0, "ls").Used < 4*mib {
		t.Error(ls)
	}

	s.Hub.Down()
	if r := site.JSON[imported](s, 0, "import", "--deny", "*/gated", source); len(r.Unconfirmed) > 0 || r.AlreadyCached != 2 {
		t.Errorf("again, in an outage: %+v", r)
	}
	export := filepath.Join(s.Root, "export")
	s.Run("export", export).OK(t)
	server := s.Serve()
	for _, url := range []string{server.URL, s.Serve("--offline").URL, harness.Serve(t, "--offline", "--dir", export).URL} {
		site.Must(t, errors.Join(m.Get(url).Finish(), moved.Get(url).Finish()))
	}
	site.Must(t, gated.Get(server.URL, site.Bearer("hf_alice")...).Finish())
}

func TestImportTakesNoNameFromTheSource(t *testing.T) {
	s := site.New(t)
	m, other, forked := s.Model("org/model", mib), s.Model("org/other", mib), s.Model("org/forked", mib)
	genuine := forked.Repo.Head("main")
	forked.Repo.SetBranch("stranger", "main")
	forked.Repo.Commit("stranger", hubtest.Files{site.Weights: hubtest.Generated(99, mib)})
	forked.Repo.SetBranch("main", "stranger")
	source, blobs := clientCache(t, m, other, forked)
	forked.Repo.SetBranch("main", genuine)
	name := snapshotFile(source, m, site.Weights)
	site.Must(t, errors.Join(os.Remove(name), os.Symlink(blobs[1], name), os.WriteFile(snapshotFile(source, m, "mine.py"), nil, 0o644)))

	s.Run("import", "--offline", source).OK(t)
	s.Fill(s.Serve(), m)
	s.Run("rm", "org/model").OK(t)
	ran := s.Run("import", source)
	if ran.Code != 1 || strings.Count(ran.Stdout+ran.Stderr, "org/model/model.bin") != 1 || !strings.Contains(ran.Stderr, "mine.py") || !strings.Contains(ran.Stdout, "org/forked@main") {
		t.Error(ran)
	}
	offline := s.Serve("--offline")
	wantRefused(t, "another file's bytes", m.Get(offline.URL))
	wantRefused(t, "a commit that was never on the branch", forked.Get(offline.URL))
}

func TestImportWithoutUpstreamAsksOnceAndKeepsWhatItCan(t *testing.T) {
	s := site.New(t)
	a, b := s.Model("Org/A", mib), s.Model("org/b", mib)
	source, _ := clientCache(t, a, b)
	silence := s.Hub.Inject(hubtest.Match{}, hubtest.Silence())
	if r := site.JSON[imported](s, 0, "import", source); r.Repos != 2 || len(r.Unconfirmed) != 2 || silence.Hits() != 1 {
		t.Errorf("%+v after %d requests", r, silence.Hits())
	}
	silence.Remove()
	s.Run("pin", "org/a@main").OK(t)
	if ls := s.Run("ls").OK(t).Stdout; !strings.Contains(ls, "Org/A") || !strings.Contains(ls, "unconfirmed, pinned") {
		t.Error(ls)
	}
	if ran := s.Run("export", filepath.Join(s.Root, "export")); ran.Code != 1 || !strings.Contains(ran.Stderr, "has no file") {
		t.Error(ran)
	}
	site.Must(t, a.Get(s.Serve().URL).Finish())
	if fetched := s.Hub.FileBytes(); fetched > 0 {
		t.Errorf("upstream sent %d bytes", fetched)
	}
}

func TestImportWaitsOutTheRateLimit(t *testing.T) {
	s := site.New(t)
	var models []site.Model
	for i := range 12 {
		models = append(models, s.Model(fmt.Sprint("org/model", i), 10))
	}
	source, _ := clientCache(t, models...)
	s.Hub.SetQuota(hubtest.API, 10, time.Second)
	if r := site.JSON[imported](s, 0, "import", source); r.Repos != len(models) || len(r.Unconfirmed) > 0 {
		t.Errorf("%+v", r)
	}
	if asked := s.Hub.Count(hubtest.Match{}); asked > 2*len(models)+6 {
		t.Errorf("%d requests for %d repos", asked, len(models))
	}
}

func TestARemovedRepoIsServedOnceItIsTrusted(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/removed", 2*mib)
	source, _ := clientCache(t, m)
	commit := m.Repo.Head("main")
	m.Repo.Delete()
	server := s.Serve()
	if r := site.JSON[imported](s, 0, "import", source); len(r.Unconfirmed) != 1 || r.Unconfirmed[0].Revision != commit {
		t.Errorf("%+v", r)
	}
	wantRefused(t, "before it is trusted", m.Get(server.URL))
	if ran := s.Run("import", "--trust", "org/typo", source); ran.Code != 2 {
		t.Error(ran)
	}

	s.Run("import", "--trust", "org/removed", source).OK(t)
	s.Run("import", source).OK(t)
	s.Run("gc", "--max-size", "1MiB")
	for _, url := range []string{server.URL, s.Serve("--offline").URL} {
		site.Must(t, m.Get(url).Finish())
		harness.Run(t, "prefetch", "--endpoint", url, "--keep", "0s", "org/removed").OK(t)
		absent := site.Model{File: m.File, Path: m.Repo.ResolvePath(commit, "absent.json")}.Get(url)
		if absent.Close(); absent.Status != http.StatusNotFound {
			t.Errorf("an absent file gives %d", absent.Status)
		}
	}
	s.Run("unpin", "org/removed").OK(t)
	s.Run("rm", "org/removed").OK(t)
	s.Run("import", source).OK(t)
	wantRefused(t, "after rm and a new import", m.Get(server.URL))
}

func TestTrustOpensOnlyWhatTheSourceHolds(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/private", mib)
	m.Repo.SetVisibility(hubtest.Private).Grant("hf_alice")
	source, _ := clientCache(t, m)
	later := hubtest.Generated(99, mib)
	forged := filepath.Join(source, "models--org--private", "blobs", later.ETag())
	site.Must(t, errors.Join(os.WriteFile(forged, make([]byte, mib), 0o644), os.Symlink(forged, snapshotFile(source, m, "forged.bin"))))
	commit := m.Repo.Commit("main", hubtest.Files{site.Weights: later})
	server := s.Serve()
	site.Must(t, site.Model{File: later, Path: m.Path}.Get(server.URL, site.Bearer("hf_alice")...).Finish())
	site.Idle(t, server)

	if r := site.JSON[imported](s, 1, "import", "--trust", "org/private", source); len(r.Failed) != 1 {
		t.Errorf("%+v", r)
	}
	site.Must(t, m.Get(server.URL).Finish())
	site.Must(t, site.Model{File: later, Path: m.Path}.Get(server.URL, site.Bearer("hf_alice")...).Finish())
	for _, path := range []string{m.Repo.ResolvePath(commit, site.Weights), m.Repo.ResolvePath("main", "forged.bin")} {
		wantRefused(t, path, site.Model{File: later, Path: path}.Get(server.URL))
	}
}

func TestImportKeepsToTheServersLimitAndItsFilters(t *testing.T) {
	s := site.New(t)
	old, recent, denied := s.Model("org/a-old", 3*mib), s.Model("org/recent", 3*mib), s.Model("other/denied", mib)
	source, blobs := clientCache(t, old, recent, denied)
	site.Must(t, os.Chtimes(blobs[1], time.Time{}, time.Now()))
	s.Serve("--max-size", "5MiB", "--source", t.TempDir()).Stop().OK(t)
	for _, dryRun := range []bool{true, false} {
		r := site.JSON[imported](s, 1, "import", "--allow", "org/*", fmt.Sprint("--dry-run=", dryRun), source)
		if r.Repos != 1 || r.Bytes != 3*mib || len(r.Filtered) != 1 || len(r.Unconfirmed) > 0 || len(r.Failed) != 1 || !strings.Contains(r.Failed[0], "org/a-old: not enough room") {
			t.Errorf("%+v", r)
		}
		s.WantCached(!dryRun, recent)
		s.WantCached(false, old, denied)
		if recorded := s.Glob("records/*/models@*"); (len(recorded) == 0) != dryRun {
			t.Errorf("records: %v", recorded)
		}
	}
}

func TestImportLeavesRoomForWhatIsPinned(t *testing.T) {
	s := site.New(t)
	pinned, old, recent := s.Model("org/pinned", 3*mib), s.Model("org/old", 3*mib), s.Model("org/recent", 3*mib)
	server := s.Serve("--max-size", "8MiB")
	s.Fill(server, pinned)
	s.Run("pin", "org/pinned").OK(t)
	server.Stop().OK(t)
	source, blobs := clientCache(t, pinned, old, recent)
	site.Must(t, os.Chtimes(blobs[2], time.Time{}, time.Now()))
	// As on a mount without links, where no name gives the digest.
	for i, m := range []site.Model{pinned, old} {
		site.Must(t, os.Rename(blobs[i], filepath.Join(blobs[i], "../../snapshots", m.Repo.Head("main"), site.Weights)))
	}
	for _, dryRun := range []bool{true, false} {
		r := site.JSON[imported](s, 1, "import", fmt.Sprint("--dry-run=", dryRun), source)
		if r.Repos != 2 || r.AlreadyCached != 1 || len(r.Failed) != 1 || !strings.Contains(r.Failed[0], "org/old: not enough room: it needs") {
			t.Errorf("%+v", r)
		}
	}
	s.WantCached(true, pinned, recent)
}

func TestImportUntiesTheCacheFromItsSource(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", mib)
	theirs := importLinked(t, s, m)
	s.Run("import", filepath.Dir(filepath.Dir(filepath.Dir(theirs)))).OK(t)
	flipByte(t, theirs, 5)
	site.Must(t, m.Get(s.Serve("--offline").URL).Finish())
}
