package disk

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

const day = 24 * time.Hour

type row struct {
	Repo, Commit     string
	Refs             []string
	Files            int
	TotalFiles       int `json:"total_files"`
	Complete, Pinned bool
	Bytes            int64
	LastUsed         time.Time `json:"last_used"`
}

type listing struct {
	Commits []row
	Used    int64 `json:"used_bytes"`
}

type changed struct {
	Removed, Pinned, Unpinned []row
	Freed                     int64 `json:"freed_bytes"`
}

type collected struct {
	Evicted            int `json:"evicted_files"`
	Leftovers, Records int
	Freed              int64 `json:"freed_bytes"`
	Over               int64 `json:"over_limit_bytes"`
}

type verified struct {
	Files int
	Bad   []string
}

func TestLs(t *testing.T) {
	s := site.New(t)
	whole, part := s.Model("datasets/org/whole", 2*mib), s.Model("org/Part", 3*mib)
	part.Repo.Commit("main", hubtest.Files{"config.json": hubtest.Text("{}")})
	server := s.Serve()
	if rows := site.JSON[listing](s, 0, "ls").Commits; rows == nil || len(rows) > 0 {
		t.Errorf("an empty cache lists %v", rows)
	}
	start := time.Now().Add(-time.Second)
	s.Run("prefetch", "datasets/org/whole").OK(t)
	s.Run("prefetch", "org/Part", "--include", "*.bin").OK(t)
	s.Hit(server, whole)

	rows := site.JSON[listing](s, 0, "ls").Commits
	if len(rows) != 2 {
		t.Fatalf("%+v", rows)
	}
	for i, m := range []site.Model{whole, part} {
		r := rows[i]
		if r.Repo != m.Repo.Name() || r.Commit != m.Repo.Head("main") || !slices.Equal(r.Refs, []string{"main"}) || r.Bytes != m.Size() ||
			r.Files != 1 || r.TotalFiles != i+1 || r.Complete != (i == 0) || r.LastUsed.Before(start) {
			t.Errorf("%s: %+v", m.Repo.Name(), r)
		}
	}
	if !rows[0].LastUsed.After(rows[1].LastUsed) {
		t.Errorf("a hit did not count as use: %+v", rows)
	}
	if text := s.Run("ls", "org/part").OK(t).Stdout; !strings.Contains(text, "partial") || strings.Contains(text, "org/whole") {
		t.Error(text)
	}
	if ran := s.Run("ls", "org/none"); ran.Code != 1 || !strings.Contains(ran.Stderr, "not in the cache") {
		t.Error(ran)
	}
}

func TestRmAndPins(t *testing.T) {
	s := site.New(t)
	m, extra := s.Model("org/model", 2*mib), hubtest.Generated(100, 3*mib)
	first, second := m.Repo.Head("main"), m.Repo.Commit("main", hubtest.Files{"extra.bin": extra})
	s.Run("prefetch", "org/model@"+first, "org/model").OK(t)

	if pinned := site.JSON[changed](s, 0, "pin", "org/model@"+first[:8]).Pinned; len(pinned) != 1 || pinned[0].Commit != first || !pinned[0].Pinned {
		t.Errorf("pin: %+v", pinned)
	}
	// The pinned commit stays, and with it the file that both have.
	if rm := site.JSON[changed](s, 1, "rm", "org/model"); len(rm.Removed) != 1 || rm.Removed[0].Commit != second || rm.Freed != extra.Size() {
		t.Errorf("rm: %+v", rm)
	}
	s.WantCached(true, m)
	if rows := site.JSON[listing](s, 0, "ls").Commits; len(rows) != 1 || !rows[0].Pinned || !rows[0].Complete {
		t.Errorf("ls: %+v", rows)
	}
	if unpinned := site.JSON[changed](s, 0, "unpin", "org/model").Unpinned; len(unpinned) != 1 || unpinned[0].Pinned {
		t.Errorf("unpin: %+v", unpinned)
	}
	if rm := site.JSON[changed](s, 0, "rm", "org/model"); rm.Freed != m.Size() || len(s.Glob("blobs/*/*/*")) > 0 {
		t.Errorf("rm: %+v, leaving %v", rm, s.Glob("blobs/*/*/*"))
	}
	site.JSON[changed](s, 1, "rm", "org/model")
	site.JSON[changed](s, 1, "pin", "org/model")
}

func TestRmBesideAServer(t *testing.T) {
	s := site.New(t)
	m := s.Model("org/model", 24*mib)
	server := s.Serve()
	s.Fill(server, m)
	reading := m.Get(server.URL)
	site.Must(t, reading.ReadTo(1))
	s.Run("rm", "org/model").OK(t)
	s.WantCached(false, m)
	site.Must(t, reading.Finish())

	s.Fill(server, m)
	if rows := site.JSON[listing](s, 0, "ls").Commits; len(rows) != 1 || rows[0].Bytes != m.Size() || len(rows[0].Refs) != 1 {
		t.Errorf("what was fetched again is listed as %+v", rows)
	}
}

func TestGCEvicts(t *testing.T) {
	s := site.New(t)
	m := models(s, 4, 2*mib)
	server := s.Serve()
	s.Fill(server, m...)
	s.Fill(server, m[0])
	server.Stop().OK(t)
	site.Must(t, os.RemoveAll(filepath.Join(s.Dir, "index")))

	planned := site.JSON[collected](s, 0, "gc", "--max-size", "5MiB", "--dry-run")
	s.WantCached(true, m...)
	if done := site.JSON[collected](s, 0, "gc", "--max-size", "5MiB"); done != planned || done.Evicted != 2 || done.Freed < 4*mib {
		t.Errorf("planned %+v, done %+v", planned, done)
	}
	s.WantCached(false, m[1], m[2])
	s.WantCached(true, m[0], m[3])
	if used := s.DiskUse(); used > 5*mib {
		t.Errorf("du says %d bytes", used)
	}
}

// abandon leaves half of a model in a partial file.
func abandon(t *testing.T, s *site.Site, m site.Model) {
	killed := s.Serve()
	gate := s.Hub.Inject(cdnGets, hubtest.HoldAt(m.Size()/2))
	defer gate.Remove()
	d := m.Get(killed.URL + "/-/jobs/build-1")
	defer d.Close()
	site.Must(t, d.ReadTo(1))
	killed.Kill()
}

func TestGCCollectsLeftovers(t *testing.T) {
	s := site.New(t)
	cached := s.Model("org/cached", 2*mib)
	s.Run("prefetch", "org/cached").OK(t)
	abandon(t, s, s.Model("org/abandoned", 4*mib))
	site.Must(t, os.MkdirAll(filepath.Join(s.Dir, "index", "0-0"), 0o770))
	site.Must(t, os.WriteFile(filepath.Join(s.Dir, "index", "0-0", "MANIFEST"), nil, 0o600))
	stray, foreign := filepath.Join(s.Dir, "tmp", strings.Repeat("A", 26)), filepath.Join(s.Dir, "tmp", "notes.txt")
	site.Must(t, os.WriteFile(stray, []byte("x"), 0o600))
	site.Must(t, os.WriteFile(foreign, []byte("x"), 0o600))
	if young := site.JSON[collected](s, 0, "gc"); young != (collected{}) {
		t.Errorf("recent things were collected: %+v", young)
	}

	site.Age(t, s.Dir, 31*day)
	garbage := func() []string {
		return slices.Concat(s.Glob("partial/*"), s.Glob("tmp/A*"), s.Glob("records/jobs/*"), s.Glob("records/catalog/*abandoned"), s.Glob("index/*/*"))
	}
	before := garbage()
	planned := site.JSON[collected](s, 0, "gc", "--dry-run")
	if !slices.Equal(garbage(), before) || len(before) < 4 {
		t.Errorf("a dry run turned %v into %v", before, garbage())
	}
	if done := site.JSON[collected](s, 0, "gc"); done != planned || done.Freed < 4*mib || done.Records == 0 || len(garbage()) > 0 {
		t.Errorf("planned %+v, done %+v, left %v", planned, done, garbage())
	}
	if _, err := os.Stat(foreign); err != nil {
		t.Errorf("someone else's file: %v", err)
	}
	site.Must(t, cached.Get(s.Serve("--offline").URL).Finish())
}

func TestAbandonedFillMakesWayFirst(t *testing.T) {
	s := site.New(t)
	m := models(s, 3, 4*mib)
	s.Run("prefetch", "--keep=0", m[0].Repo.Name()).OK(t) // so that eviction may take it
	abandon(t, s, m[1])
	// No server runs while the files age, as its last scan would not age with them.
	site.Age(t, filepath.Join(s.Dir, "partial"), 2*time.Minute)
	s.Fill(s.Serve("--max-size", "11MiB"), m[2])
	s.WantCached(true, m[0])
}

func TestVerify(t *testing.T) {
	s := site.New(t)
	m := models(s, 2, 2*mib)
	server := s.Serve()
	s.Fill(server, m...)
	if good := site.JSON[verified](s, 0, "verify"); good.Files != 2 || good.Bad == nil || len(good.Bad) > 0 {
		t.Errorf("%+v", good)
	}
	// Rot changes neither size nor time.
	path := s.BlobPath(m[0].File)
	info, err := os.Stat(path)
	site.Must(t, err)
	flipByte(t, path, 5)
	site.Must(t, os.Chtimes(path, time.Time{}, info.ModTime()))

	if bad := site.JSON[verified](s, 1, "verify").Bad; !slices.Equal(bad, []string{"sha256-" + m[0].SHA256()}) {
		t.Errorf("bad: %v", bad)
	}
	s.WantCached(false, m[0])
	s.WantCached(true, m[1])
	s.Fill(server, m[0])
	site.JSON[verified](s, 0, "verify")
}

func flipByte(t *testing.T, path string, off int64) {
	t.Helper()
	site.Must(t, os.Chmod(path, 0o644))
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	site.Must(t, err)
	defer f.Close()
	one := make([]byte, 1)
	_, err = f.ReadAt(one, off)
	site.Must(t, err)
	_, err = f.WriteAt([]byte{^one[0]}, off)
	site.Must(t, err)
}

func TestCommandsLeaveOtherDirectoriesAlone(t *testing.T) {
	s := site.New(t)
	if ran := s.Run("ls"); ran.Code != 1 || !strings.Contains(ran.Stderr, "no cache") {
		t.Error(ran)
	}
	site.Must(t, os.MkdirAll(filepath.Join(s.Dir, "thesis"), 0o755))
	before := site.Fingerprint(t, s.Dir)
	for _, command := range []string{"ls", "gc", "verify", "init"} {
		if ran := s.Run(command); ran.Code != 1 || !strings.Contains(ran.Stderr, "not a cache") {
			t.Error(ran)
		}
	}
	if after := site.Fingerprint(t, s.Dir); after != before {
		t.Errorf("the directory was\n%s\nand is now\n%s", before, after)
	}
}
