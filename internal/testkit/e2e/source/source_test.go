package source

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
	"hfcache/internal/testkit/mounttest"
	"hfcache/prefetch"
)

const mib = site.MiB

func TestMain(m *testing.M) { site.Main(m) }

// put stores a model in the HF_HOME at home, and returns the file that has its weights.
func put(t *testing.T, home string, m site.Model, layout mounttest.Layout) string {
	return mounttest.Put(t, filepath.Join(home, "hub"), m.Repo, layout)[site.Weights]
}

func wantFromUpstream(t *testing.T, s *site.Site, bytes int64) {
	t.Helper()
	if got := s.Hub.FileBytes(); got != bytes {
		t.Errorf("upstream has sent %d bytes of files, want %d", got, bytes)
	}
}

func TestEveryLayoutIsReadAndLeftAsItIs(t *testing.T) {
	for _, layout := range []mounttest.Layout{mounttest.Links, mounttest.Flattened, mounttest.SharedBlobs} {
		for _, below := range []string{"", "hub"} {
			t.Run(string(layout)+" "+below, func(t *testing.T) {
				s, home := site.New(t), t.TempDir()
				m := s.Model("org/Model", 9*mib)
				m.Repo.Commit("main", hubtest.Files{"sub dir/config.json": hubtest.Text("{}")})
				weights := put(t, home, m, layout)
				before := site.Fingerprint(t, home)
				result := site.JSON[prefetch.Result](s, 0, "prefetch", "--source", t.TempDir(), "--source", filepath.Join(home, below), "org/Model")
				if result.Sources.Mount.Bytes != result.Bytes || result.Sources.Bytes() != result.Bytes || result.Bytes < m.Size() {
					t.Errorf("of %d bytes, the report says %+v", result.Bytes, result.Sources)
				}
				wantFromUpstream(t, s, 0)
				s.WantCached(true, m)
				info, err := os.Stat(weights)
				site.Must(t, err)
				if site.Fingerprint(t, home) != before || info.Sys().(*syscall.Stat_t).Nlink != 1 {
					t.Error("the source has been changed, or linked to")
				}
			})
		}
	}
}

func TestASharedBlobServesARepoThatTheMountHasNeverSeen(t *testing.T) {
	s, home := site.New(t), t.TempDir()
	m := s.Model("org/model", 9*mib)
	put(t, home, m, mounttest.SharedBlobs)
	s.Hub.AddRepo("org/fork", hubtest.Files{"other.bin": m.File})
	if ran := s.Run("prefetch", "--source", home, "org/fork").OK(t); !strings.Contains(ran.Stdout, "9.0 MiB from mount") {
		t.Error(ran)
	}
	wantFromUpstream(t, s, 0)
}

func TestABadFileCostsAFetchAndALogLine(t *testing.T) {
	overwrite := func(off int64) func(string) error {
		return func(path string) error {
			f, err := os.OpenFile(path, os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			defer f.Close()
			_, err = f.WriteAt([]byte("edited"), off)
			return err
		}
	}
	replace := func(create func(path string) error) func(string) error {
		return func(path string) error {
			if err := os.Remove(path); err != nil {
				return err
			}
			return create(path)
		}
	}
	for name, test := range map[string]struct {
		spoil  func(path string) error
		logged string
	}{
		"first bytes":  {overwrite(0), "does not match its hash"},
		"last bytes":   {overwrite(20*mib - 6), "does not match its hash"},
		"half written": {func(path string) error { return os.Truncate(path, 10*mib) }, "has 10485760 bytes instead of"},
		"a named pipe": {replace(func(path string) error { return syscall.Mkfifo(path, 0o644) }), "is not a regular file"},
		"a loop":       {replace(func(path string) error { return os.Symlink(filepath.Base(path), path) }), "too many levels"},
		// Even the right content is not taken from there.
		"a link that leads out": {func(path string) error {
			outside := filepath.Join(path, "../../../../outside")
			if err := os.Rename(path, outside); err != nil {
				return err
			}
			return os.Symlink(outside, path)
		}, "escapes"},
	} {
		for _, limit := range []string{"1GB", "8MB"} {
			t.Run(name+" "+limit, func(t *testing.T) {
				s, home := site.New(t), t.TempDir()
				m := s.Model("org/model", 20*mib)
				site.Must(t, test.spoil(put(t, home, m, mounttest.Links)))
				server := s.Serve("--source", home, "--max-size", limit)
				site.Must(t, m.Get(server.URL).Finish())
				server.WaitLog(test.logged)
				site.Must(t, m.Resume(server.URL, 5*mib).Finish()) // a taint would refuse it
				if s.Hub.FileBytes() < m.Size() || server.Metric("hfcache_mount_failures_total") == 0 {
					t.Errorf("upstream has sent only %d bytes, or the failure was not counted", s.Hub.FileBytes())
				}
			})
		}
	}
}

func TestAFileThatDoesNotFitComesFromTheMountToo(t *testing.T) {
	s, home := site.New(t), t.TempDir()
	m := s.Model("org/model", 20*mib)
	put(t, home, m, mounttest.Links)
	site.Must(t, m.Get(s.Serve("--source", home, "--max-size", "8MB").URL).Finish())
	wantFromUpstream(t, s, 0)
}

func TestTheMountOpensNoGatedRepo(t *testing.T) {
	s, home := site.New(t), t.TempDir()
	m := s.Model("org/gated", 2*mib)
	m.Repo.SetVisibility(hubtest.Gated).Grant("hf_member")
	put(t, home, m, mounttest.Links)
	server := s.Serve("--source", home)
	refused := func(when string) {
		t.Helper()
		download := m.Get(server.URL)
		if download.Close(); download.Status != http.StatusUnauthorized {
			t.Errorf("%s, a caller without a token gets %d", when, download.Status)
		}
	}
	refused("cold")
	site.Must(t, m.Get(server.URL, site.Bearer("hf_member")...).Finish())
	refused("warm")
	wantFromUpstream(t, s, 0)
}

func TestReportsAndMetricsSayWhereTheBytesCameFrom(t *testing.T) {
	s, home, bucket := site.New(t), t.TempDir(), "file://"+t.TempDir()
	mounted, inBucket, cold := s.Model("org/mounted", 3*mib), s.Model("org/bucket", 2*mib), s.Model("org/cold", mib)
	put(t, home, mounted, mounttest.Links)
	harness.Run(t, "prefetch", "--upstream", s.Hub.URL, "--bucket", bucket, "org/bucket").OK(t)
	server := s.Serve("--source", home, "--bucket", bucket)
	for _, m := range []site.Model{mounted, inBucket, cold} {
		site.Must(t, m.Get(server.URL+"/-/jobs/j").Finish())
	}
	show := func(flags ...string) string {
		return harness.Run(t, append([]string{"report", "--endpoint", server.URL, "--job", "j"}, flags...)...).OK(t).Stdout
	}
	var report api.Report
	site.Must(t, json.Unmarshal([]byte(show("--json")), &report))
	text := strings.Join(strings.Fields(show()), " ")
	for i, want := range []int64{3 * mib, 0, 2 * mib, mib} {
		source := report.Sources.List()[i]
		metric := server.Metric(fmt.Sprintf("hfcache_fetched_bytes_total{source=%q}", source.Name))
		inText := strings.Contains(text, fmt.Sprintf("from %s %d.0 MiB", source.Name, want/mib))
		if source.Bytes != want || int64(metric) != want || inText != (want > 0) {
			t.Errorf("%s: want %d bytes, got %d in JSON, %.0f in the metric, and the text %q", source.Name, want, source.Bytes, metric, text)
		}
	}
	if report.BytesFetched != mib {
		t.Errorf("bytes_fetched is %d, want only upstream's", report.BytesFetched)
	}
	server.Stop().OK(t) // its uploads end before the bucket's folder is removed
}

func TestASourceThatIsNotThereIsNamedAndCostsNoJob(t *testing.T) {
	s := site.New(t)
	home, m := filepath.Join(t.TempDir(), "not-mounted"), s.Model("org/model", mib)
	server := s.Serve("--source", home)
	server.WaitLog("not-mounted/.: no such file")
	site.Must(t, m.Get(server.URL).Finish())
	if ran := harness.Run(t, "status", "--endpoint", server.URL).OK(t); !strings.Contains(ran.Stdout, "A source cannot be opened") {
		t.Error(ran)
	}
	later := s.Model("org/later", mib)
	put(t, home, later, mounttest.Links)
	site.Must(t, later.Get(server.URL).Finish())
	if wantFromUpstream(t, s, m.Size()); server.Metric("hfcache_mount_up") != 1 {
		t.Error("the mount still counts as down")
	}
	if ran := s.Run("prefetch", "--source", "s3://bucket", "org/model"); ran.Code != 2 || !strings.Contains(ran.Stderr, "path of a folder") {
		t.Error(ran)
	}
}

func TestTheDefaultDirectoryIsNeverMadeInsideASource(t *testing.T) {
	s, home := site.New(t), t.TempDir()
	cmd := harness.Command(t, "run", "--upstream", s.Hub.URL, "--source", home, "--", "true")
	cmd.Env = append(cmd.Env, "HF_HOME="+home)
	ran := harness.Exec(t, cmd)
	if made, _ := os.ReadDir(home); ran.Code != 2 || !strings.Contains(ran.Stderr, "--dir") || len(made) > 0 {
		t.Errorf("the source now has %v: %v", made, ran)
	}
}

// Whoever learns the name of a job's view still lacks the key of its run.
func TestOnlyAJobsOwnRequestsReachItsUsualCache(t *testing.T) {
	s, home := site.New(t), t.TempDir()
	own, other := s.Model("org/own", mib), s.Model("org/other", mib)
	put(t, home, own, mounttest.Links)
	put(t, home, other, mounttest.Links)
	server := s.Serve()
	cmd := s.Command("run", "--link", "--endpoint", server.URL, "--", "sh", "-c", `echo "$HF_ENDPOINT"; exec sleep 60`)
	cmd.Env = append(cmd.Env, "HF_HOME="+home)
	job := harness.Start(t, cmd)
	defer job.Stop()
	harness.Eventually(t, "the job's endpoint", func() bool { return strings.HasSuffix(job.Stdout(), "\n") })
	endpoint := strings.TrimSpace(job.Stdout())
	site.Must(t, own.Get(endpoint).Finish())
	wantFromUpstream(t, s, 0)

	info, err := api.NewClient(server.URL, "").Info(t.Context())
	site.Must(t, err)
	_, view, _ := strings.Cut(endpoint, api.ViewPrefix)
	site.Must(t, other.Get(server.URL+api.RunPrefix+info.RunKey+api.ViewPrefix+view).Finish())
	wantFromUpstream(t, s, other.Size())
}

// A CI step under `run` may start a script that has its own `run --link`.
func TestARunInsideAnotherReachesItsUsualCache(t *testing.T) {
	s, home := site.New(t), t.TempDir()
	m := s.Model("org/model", mib)
	put(t, home, m, mounttest.Links)
	inner := s.Command("run", "--link", "--", "sh", "-c", `echo "$HF_ENDPOINT"; exec sleep 60`)
	cmd := s.Command("run", append([]string{"--endpoint", s.Serve().URL, "--"}, inner.Args...)...)
	cmd.Env = append(cmd.Env, "HF_HOME="+home)
	job := harness.Start(t, cmd)
	defer job.Stop()
	harness.Eventually(t, "the job's endpoint", func() bool { return strings.HasSuffix(job.Stdout(), "\n") })
	site.Must(t, m.Get(strings.TrimSpace(job.Stdout())).Finish())
	wantFromUpstream(t, s, 0)
}
