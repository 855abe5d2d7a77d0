package runner

import (
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

const week = 7 * 24 * time.Hour

var recordedTime = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`)

// age makes all times in a cache directory earlier, but for those of the blobs, which say that they are unchanged.
func age(t *testing.T, dir string, by time.Duration) {
	site.Walk(dir, func(path string, info fs.FileInfo) {
		if info.Mode().IsRegular() && strings.Contains(path, "/records/") {
			text, err := os.ReadFile(path)
			site.Must(t, err)
			site.Must(t, os.WriteFile(path, recordedTime.ReplaceAllFunc(text, func(match []byte) []byte {
				at, _ := time.Parse(time.RFC3339, string(match))
				return at.Add(-by).AppendFormat(nil, time.RFC3339Nano)
			}), 0))
		}
		if !strings.Contains(path, "/blobs/") || strings.HasSuffix(path, ".use") {
			site.Must(t, os.Chtimes(path, time.Time{}, info.ModTime().Add(-by)))
		}
	})
}

// carry takes an export by tar to another path, and as root to another user, eight weeks later.
func (m *machine) carry(format string, flags ...string) (there *machine, key string) {
	export, archive := filepath.Join(m.Root, "export"), filepath.Join(m.Root, "export.tar")
	key = m.Run("export", append([]string{export}, flags...)...).OK(m.t).Stdout
	age(m.t, export, 8*week)
	run(m.t, "tar", "--format="+format, "-cf", archive, "-C", export, ".")
	site.Must(m.t, os.RemoveAll(export))
	site.Must(m.t, os.RemoveAll(m.Dir))

	there = &machine{Site: m.With(nil), t: m.t, repo: m.repo}
	folder := filepath.Join(m.Root, "elsewhere")
	site.Must(m.t, os.MkdirAll(folder, 0o755))
	if os.Geteuid() == 0 {
		there = m.as(61003)
		site.Must(m.t, os.Chown(folder, 61003, 61003))
	}
	there.Dir, there.home = filepath.Join(folder, "cache"), filepath.Join(folder, "home")
	unpack := exec.Command("/bin/sh", "-c", `mkdir "$0" && tar -xf "$1" -C "$0"`, there.Dir, archive)
	if there.Adjust != nil {
		there.Adjust(unpack)
	}
	harness.Exec(m.t, unpack).OK(m.t)
	return there, key
}

func TestAnExportServesWeeksLaterUnderARateLimit(t *testing.T) {
	// GNU's format keeps only whole seconds of a file's time.
	for _, format := range []string{"posix", "gnu"} {
		t.Run(format, func(t *testing.T) {
			m := newMachine(t)
			m.repo.Alias("short")
			dummy := m.Hub.AddRepo("org/dummy", hubtest.Files{"config.json": hubtest.Text("{ }"), weights: m.newWeights()})
			gated := m.Model("org/gated", modelSize)
			gated.Repo.SetVisibility(hubtest.Gated).Grant("hf_member")
			server := m.Serve()
			m.Run("prefetch", "--endpoint", server.URL, "org/m").OK(t)
			m.Run("prefetch", "--endpoint", server.URL, "org/dummy", "--load-format=dummy").OK(t)
			short := site.Model{File: m.repo.Files("main")[weights], Path: "/short/resolve/main/" + weights}
			site.Must(t, short.Get(server.URL).Finish())
			site.Must(t, gated.Get(server.URL, site.Bearer("hf_member")...).Finish())
			server.Stop()

			there, key := m.carry(format)
			m.Hub.Inject(hubtest.Match{}, hubtest.RateLimited(time.Hour))
			there.prefetch(0, "org/m")
			there.wantCurrent()
			server = there.Serve()
			site.Must(t, short.Get(server.URL).Finish())
			header := site.Model{File: dummy.Files("main")[weights], Path: dummy.ResolvePath("main", weights)}
			site.Must(t, header.GetRange(server.URL, 0, 10).Finish())
			for _, headers := range [][]string{nil, site.Bearer("hf_member")} {
				if got := gated.Get(server.URL, headers...); got.Status != http.StatusTooManyRequests || there.Has(gated) {
					t.Errorf("the gated model: %d", got.Status)
				}
			}
			server.Stop()
			if again := there.Run("export", there.Dir+"2").OK(t).Stdout; again != key || len(key) != 33 {
				t.Errorf("the key was %q, and is %q", key, again)
			}
		})
	}
}

func TestAnAirGapGetsGatedModelsOnlyWhenAsked(t *testing.T) {
	m := newMachine(t)
	gated := m.Model("org/gated", modelSize)
	gated.Repo.SetVisibility(hubtest.Gated).Grant("hf_member")
	setting := func(variable string) *site.Site {
		return m.With(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, variable) })
	}
	setting("HF_TOKEN=hf_member").Run("prefetch", "org/m", "org/gated").OK(t)

	dest := filepath.Join(m.Root, "refused")
	for _, refused := range []struct {
		harness.Result
		code int
		text string
	}{
		{setting("HFCACHE_INCLUDE_RESTRICTED=true").Run("export", dest), 2, "on the command line"},
		{m.Run("export", dest, "org/absent"), 1, "not in the cache"},
		{m.Run("export", dest, "org/gated"), 1, "--include-restricted"},
		{m.Run("export", dest), 1, "not empty"},
		{m.Run("export", m.Dir), 1, "not empty"},
	} {
		if refused.Code != refused.code || !strings.Contains(refused.Stderr, refused.text) {
			t.Errorf("want %d and %q: %v", refused.code, refused.text, refused.Result)
		}
	}

	there, _ := m.carry("gnu", "--include-restricted", "org/gated")
	m.Hub.Down()
	there.Run("verify").OK(t)
	server := there.Serve("--offline", "--auth-grace=365d")
	site.Must(t, gated.Get(server.URL, site.Bearer("hf_member")...).Finish())
	if gated.Get(server.URL).Finish() == nil || gated.Get(server.URL, site.Bearer("hf_other")...).Finish() == nil || len(there.ls().Commits) != 1 {
		t.Error("the gated model opens without its token, or what was not named came along")
	}
}

func TestAnExportFromAMirrorServes(t *testing.T) {
	for name, mirror := range map[string]hubtest.Mirror{"plain": hubtest.PlainMirror(), "opaque": {ETag: hubtest.OpaqueETag, MissingStatus: 404, MissingRoutes: []string{"tree", "paths-info"}}} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.Hub = hubtest.StartMirror(t, mirror)
			model := m.Model("org/mirrored", modelSize)
			server := m.Serve()
			site.Must(t, model.Get(server.URL).Finish())
			server.Stop()
			there, _ := m.carry("gnu")
			site.Must(t, model.Get(there.Serve("--offline").URL).Finish())
		})
	}
}
