package shared

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

func getJSON[T any](t *testing.T, url string) (value T) {
	t.Helper()
	response, err := http.Get(url)
	site.Must(t, err)
	defer response.Body.Close()
	site.Must(t, json.NewDecoder(response.Body).Decode(&value))
	return value
}

// histories are the orders in which releases may have used a directory.
var histories = map[string][]string{
	"first":           {harness.FirstRelease},
	"second":          {harness.SecondRelease},
	"first, second":   {harness.FirstRelease, harness.SecondRelease},
	"and first again": {harness.FirstRelease, harness.SecondRelease, harness.FirstRelease},
}

func TestWhatReleasesStoredOpensWholeOffline(t *testing.T) {
	t.Parallel()
	for name, commits := range histories {
		t.Run(name, func(t *testing.T) {
			s := site.New(t)
			home, lock, export := filepath.Join(s.Root, "home"), filepath.Join(s.Root, "lock.json"), filepath.Join(s.Root, "export")
			var models, gated []site.Model
			var names []string
			var release *site.Site
			for i, commit := range commits {
				release = s.With(harness.ReleaseOf(t, commit))
				m, private := s.Model(fmt.Sprint("org/model", i), site.MiB), s.Model(fmt.Sprint("org/gated", i), 1000)
				private.Repo.SetVisibility(hubtest.Gated).Grant("hf_alice")
				models, gated, names = append(models, m), append(gated, private), append(names, m.Repo.Name())
				release.Run("prefetch", "--lock", lock, "--hf-home", home, m.Repo.Name()).OK(t)
				release.Run("pin", m.Repo.Name()).OK(t)
				server := release.Serve()
				site.Must(t, m.Get(server.URL+api.JobPrefix+"job").Finish())
				site.Must(t, private.Get(server.URL, site.Bearer("hf_alice")...).Finish())
				server.Stop().OK(t)
			}
			type listing struct {
				Commits []struct {
					Repo, Commit     string
					Refs             []string
					Files            int
					Complete, Pinned bool
				}
			}
			listed, homeFiles := site.JSON[listing](release, 0, "ls"), site.Fingerprint(t, home)
			locked, err := os.ReadFile(lock)
			site.Must(t, err)
			exported, list := *s, filepath.Join(s.Root, "list.yaml")
			exported.Dir = export
			canExport := commits[len(commits)-1] == harness.SecondRelease
			if canExport {
				release.Run("export", export).OK(t)
			}
			last := release.Serve()
			cmd := harness.Command(t, "report", "--endpoint", last.URL+api.JobPrefix+"job", "--write-list", list)
			release.Adjust(cmd)
			harness.Exec(t, cmd).OK(t)
			last.Stop().OK(t)

			if got := site.JSON[listing](s, 0, "ls"); fmt.Sprint(got) != fmt.Sprint(listed) || len(got.Commits) != 2*len(commits) {
				t.Errorf("ls lists %v, and the release listed %v", got, listed)
			}
			if site.Fingerprint(t, home) != homeFiles {
				t.Error("the home has changed")
			}
			if refused := release.Run("ls"); refused.Code == 0 || !strings.Contains(refused.Stderr, "newer hfcache") {
				t.Errorf("the release has not refused the converted directory: %v", refused)
			}
			s.Run("verify").OK(t)
			server := s.Serve("--offline")
			wantServed(t, server, models...)
			for _, m := range gated {
				site.Must(t, m.Get(server.URL, site.Bearer("hf_alice")...).Finish())
				if m.Get(server.URL).Finish() == nil {
					t.Error("a gated file was served without a token")
				}
			}
			if report := getJSON[api.Report](t, server.URL+api.JobPrefix+"job"+api.ReportPath); report.BytesServed != int64(len(commits))*site.MiB || len(report.Used) != len(commits) {
				t.Errorf("the job's report is %+v", report)
			}
			harness.Run(t, append([]string{"prefetch", "--endpoint", server.URL, "--dir", s.Dir, "--lock", lock, "--hf-home", home}, names...)...).OK(t)
			if now, _ := os.ReadFile(lock); !bytes.Equal(now, locked) {
				t.Errorf("the lock has become %s", now)
			}
			harness.Run(t, "prefetch", "--endpoint", server.URL, "--strict", "--from", list).OK(t)
			if canExport {
				wantServed(t, exported.Serve("--offline"), models...)
			}
		})
	}
}

// wantServed also asks for an absent file, which only the listing answers for.
func wantServed(t *testing.T, server *harness.Server, models ...site.Model) {
	t.Helper()
	for _, m := range models {
		site.Must(t, m.Get(server.URL).Finish())
		response, err := harness.Client.Head(server.URL + m.Path + ".absent")
		site.Must(t, err)
		site.Must(t, response.Body.Close())
		if response.StatusCode != http.StatusNotFound {
			t.Errorf("an absent file of %s is %s", m.Repo.Name(), response.Status)
		}
	}
}

func TestUpgradeBesideAnOldProcess(t *testing.T) {
	t.Parallel()
	for _, commit := range []string{harness.FirstRelease, harness.SecondRelease} {
		t.Run(commit, func(t *testing.T) {
			s := site.New(t)
			old := s.With(harness.ReleaseOf(t, commit)).Serve()
			before, after := s.Model("org/before", site.MiB), s.Model("org/after", site.MiB)
			use := func(server *harness.Server, m site.Model) {
				site.Must(t, m.Get(server.URL+api.JobPrefix+"job").Finish())
				wantServed(t, server, m)
			}
			use(old, before)
			current := s.Serve()
			use(current, before)
			s.Run("gc").OK(t)
			use(old, before)
			use(old, after)
			old.Stop().OK(t)
			current.Stop().OK(t)
			if fetched := s.Hub.FileBytes(); fetched != 2*site.MiB {
				t.Errorf("the Hub has sent %d bytes", fetched)
			}

			server := s.Serve("--offline")
			var history int64
			for _, sample := range getJSON[api.Status](t, server.URL+api.StatusPath).History {
				history += sample.BytesServed
			}
			report := getJSON[api.Report](t, server.URL+api.JobPrefix+"job"+api.ReportPath)
			if report.BytesServed != 4*site.MiB || history < 8*site.MiB {
				t.Errorf("the history has %d bytes, and the job's report is %+v", history, report)
			}
			wantServed(t, server, before, after)
		})
	}
}

// oldDirectory has a release fetch one repo, and then copies its records under other names.
func oldDirectory(t *testing.T, s *site.Site, copies int) (models []site.Model) {
	m := s.Model("org/model", 1000)
	s.With(harness.Release(t)).Run("prefetch", m.Repo.Name()).OK(t)
	original := filepath.Join(s.Dir, "records", "repos", "models@org@model")
	for i := range copies {
		folder, name := fmt.Sprint(original, i), fmt.Sprint("org/model", i)
		site.Must(t, os.CopyFS(folder, os.DirFS(original)))
		site.Must(t, os.WriteFile(filepath.Join(folder, "access"), fmt.Appendf(nil, `{"repo":%q,"public":true}`, name), 0o660))
		models = append(models, site.Model{Repo: m.Repo, File: m.File, Path: strings.Replace(m.Path, m.Repo.Name(), name, 1)})
	}
	return models
}

func TestConversionSurvivesKillsAndCompany(t *testing.T) {
	s := site.New(t)
	models := oldDirectory(t, s, 200)
	converted := func() int { return len(s.Glob("records/*/*/commits/*/tree")) }
	// Each process is killed as soon as it is seen to have got further than the last.
	for range 5 {
		before := converted()
		process := harness.Start(t, s.Command("serve", "--offline"))
		harness.Eventually(t, "the conversion to go on", func() bool { return converted() > before || before > len(models) })
		process.Kill()
		t.Logf("killed after %d listings", converted())
	}
	other := harness.Start(t, s.Command("ls"))
	wantServed(t, s.Serve("--offline"), models...)
	if listed := other.Wait().OK(t); strings.Count(listed.Stdout, "org/model") != len(models)+1 {
		t.Errorf("the other process lists %v", listed)
	}
	if left := s.Glob("records/*/*/commits/*/listing"); len(left) > 0 {
		t.Errorf("%d listings are left", len(left))
	}
}

func TestConversionOnAFullDisk(t *testing.T) {
	s := site.New(t)
	s.Mount(64 * site.MiB)
	models := oldDirectory(t, s, 3)
	filler := filepath.Join(s.Root, "filler")
	if os.WriteFile(filler, make([]byte, 64*site.MiB), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	server := s.Serve("--offline", "--min-free", "0")
	server.WaitLog("the next start tries again")
	wantServed(t, server, models...)
	server.Stop().OK(t)

	site.Must(t, os.Remove(filler))
	wantServed(t, s.Serve("--offline", "--min-free", "0"), models...)
	if format, _ := os.ReadFile(filepath.Join(s.Dir, "format")); string(format) != "hfcache format 2\n" || len(s.Glob("records/*/*/commits/*/listing")) > 0 {
		t.Errorf("the conversion has not been finished: %s", format)
	}
}

func TestReadOnlyDirectoryIsRefusedUnconverted(t *testing.T) {
	s := site.New(t)
	s.Mount(64 * site.MiB)
	oldDirectory(t, s, 0)
	harness.Exec(t, exec.Command("mount", "-o", "remount,ro", s.Root)).OK(t)
	if got := s.Run("gc"); got.Code != 1 || !strings.Contains(got.Stderr, "read-only") {
		t.Errorf("gc: %v", got)
	}
}

func TestLongListingsOfReleasesAreConverted(t *testing.T) {
	s := site.New(t)
	content, files := hubtest.Generated(1, 1000), hubtest.Files{}
	for i := range 17_000 {
		files[fmt.Sprintf("%05d.bin", i)] = content
	}
	var models []site.Model
	for _, commit := range []string{harness.FirstRelease, harness.SecondRelease} {
		repo := s.Hub.AddRepo("org/many"+commit, files)
		s.With(harness.ReleaseOf(t, commit)).Run("prefetch", repo.Name(), "--include", "00000.bin").OK(t)
		// Only the listing tells that this file has the cached content.
		models = append(models, site.Model{Repo: repo, File: content, Path: repo.ResolvePath("main", "12345.bin")})
	}
	wantServed(t, s.Serve("--offline"), models...)
}
