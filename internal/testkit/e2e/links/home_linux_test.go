package links

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
)

func (c client) wantStored(s *site.Site, m site.Model) {
	c.t.Helper()
	own, err := os.Stat(c.path(m))
	must(c.t, err)
	if stored, err := os.Stat(s.BlobPath(m.File)); err != nil || !os.SameFile(own, stored) {
		c.t.Errorf("%s is a second copy (%v)", m.Repo.ID(), err)
	}
}

func (c client) wantGone(m site.Model) {
	c.t.Helper()
	if _, err := os.Lstat(c.folder(m)); err == nil {
		c.t.Errorf("left of %s:\n%s", m.Repo.ID(), site.Fingerprint(c.t, c.folder(m)))
	}
}

// fillHome has one job after another load a model.
func fillHome(t *testing.T, s *site.Site, flags []string, models ...site.Model) (c client) {
	for _, m := range models {
		j := startJob(t, s, flags...)
		j.load(m)
		j.end()
		c = j.client
	}
	return c
}

func homeFlags(s *site.Site, server ...string) []string {
	return []string{"--endpoint", s.Serve(server...).URL, "--hf-home", filepath.Join(s.Root, "home")}
}

func TestJobsShareAHomeThatLasts(t *testing.T) {
	s := site.New(t)
	weights, config, flags := s.Model("org/weights", 4*mib), s.Model("org/config", 1000), homeFlags(s)
	first, second := startJob(t, s, flags...), startJob(t, s, flags...)
	first.head(weights)
	second.wantLinked(weights)
	first.wantLinked(weights)
	first.wantDownloaded(config)
	first.end()
	second.end()
	if first.cache != filepath.Join(s.Root, "home", "hub") || first.view != "" {
		t.Errorf("HF_HUB_CACHE is %s; a container must not be given it with HFCACHE_VIEW=%s", first.cache, first.view)
	}
	first.wantWhole(weights, config)
	first.wantStored(s, weights)
	if used := list(s).Used; used/mib != 4 {
		t.Errorf("%d bytes count", used)
	}
	wantNoViews(t, s)

	squeeze(s).OK(t)
	s.Run("gc", "--max-size", "1KiB")
	first.wantGone(weights)
	first.wantGone(config)
}

func TestHomeIsEvictedByLastUse(t *testing.T) {
	s := site.New(t)
	first, second, third := s.Model("org/first", 4*mib), s.Model("org/second", 4*mib), s.Model("org/third", 4*mib)
	flags := homeFlags(s, "--max-size", "10MiB")
	fillHome(t, s, flags, first, second)
	silent := startJob(t, s, flags...)
	silent.wantWhole(first) // with no request
	silent.end()
	c := fillHome(t, s, flags, third)
	c.wantStored(s, first)
	c.wantGone(second)
	c.wantStored(s, third)
}

func TestNothingIsEvictedUnderARunningJob(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(j *job, m site.Model){
		"asks for the repo": func(j *job, m site.Model) { j.send("GET", m.Repo.APIPath()) },
		"asks for a file":   func(j *job, m site.Model) { j.head(m) },
		"reads a file":      func(j *job, m site.Model) { j.wantWhole(m) },
		"reads a ref":       func(j *job, m site.Model) { _, _ = os.ReadFile(filepath.Join(j.folder(m), "refs", "main")) },
		"is offline":        nil,
	} {
		t.Run(name, func(t *testing.T) {
			s := site.New(t)
			used, idle, flags := s.Model("org/used", 2*mib), s.Model("org/idle", 2*mib), homeFlags(s)
			fillHome(t, s, flags, used, idle)
			offline := s.With(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, fmt.Sprint("HF_HUB_OFFLINE=", use == nil)) })
			j := startJob(t, offline, flags...)
			if use != nil {
				use(j, used)
			}
			harness.Eventually(t, "the use to be noted", func() bool {
				journal, _ := os.Stat(s.Glob("views/*/uses.jsonl")[0])
				return journal.Size() > 0
			})
			type home struct {
				Spare int64 `json:"spare_bytes"`
			}
			if homes := site.JSON[struct{ Homes []home }](s, 0, "ls").Homes; len(homes) != 1 || homes[0].Spare > idle.Size()+mib {
				t.Errorf("ls calls the job's files spare: %+v", homes)
			}
			squeeze(s)
			s.WantCached(true, used)
			s.WantCached(use == nil, idle)
			j.wantWhole(used)
			j.end()
			squeeze(s).OK(t)
			j.wantGone(used)
		})
	}
}

func TestOnlyWhatJobsBroughtIsEvictedFromAHome(t *testing.T) {
	s := site.New(t)
	own, prefetched, listed := s.Model("org/own", 2*mib), s.Model("org/prefetched", 2*mib), s.Model("org/listed", 2*mib)
	flags := homeFlags(s)
	c := client{t: t, endpoint: flags[1], cache: filepath.Join(flags[3], "hub")}
	c.wantDownloaded(own)
	s.Run("prefetch", "--keep", "0", "--hf-home", flags[3], "org/prefetched").OK(t)
	fillHome(t, s, append(flags, "--from", write(t, s, "list.txt", "org/listed")), own, prefetched)
	c.wantStored(s, listed)
	squeeze(s)
	c.wantWhole(own, prefetched)
	c.wantGone(listed)
}

func TestEvictionTakesWhatDatasetsHasPrepared(t *testing.T) {
	s := site.New(t)
	m, home := s.Model("datasets/org/images", 2*mib), filepath.Join(s.Root, "home")
	startJob(t, s, "--hf-home", home, "--from", write(t, s, "list.txt", "datasets/org/images")).end()
	prepared := write(t, s, "home/datasets/org___images/default/0.0.0/"+m.Repo.Head("main")+"/train.arrow", "paths")
	other := write(t, s, "home/datasets/org___other/default/0.0.0/abc/train.arrow", "rows")
	squeeze(s).OK(t)
	if _, err := os.Stat(prepared); err == nil {
		t.Error("a later job would look for images that have gone")
	}
	must(t, os.Remove(other))
}

func TestSilentUseOfChangedWeightsFails(t *testing.T) {
	s := site.New(t)
	m, flags := s.Model("org/model", 2*mib), homeFlags(s)
	c := fillHome(t, s, flags, m)
	changes["content"](t, c.path(m))
	j := startJob(t, s, flags...)
	_, err := os.ReadFile(j.path(m))
	must(t, err)
	j.wantFailure(m)
	fillHome(t, s, flags, m)
}

// The service may write only its own directory.
func TestHomeThatTheCacheCannotReach(t *testing.T) {
	s := sharedSite(t)
	s.Run("init", "--group", fmt.Sprint(group)).OK(t)
	m, private := s.Model("org/model", 2*mib), filepath.Join(s.Root, "private")
	must(t, os.Mkdir(private, 0o700))
	must(t, os.Chown(private, 61302, 61302))
	service, agent := asUser(s, 61301), asUser(s, 61302)
	flags := []string{"--endpoint", service.Serve().URL, "--hf-home", filepath.Join(private, "home")}
	c := fillHome(t, agent, flags, m, m)
	c.wantStored(s, m)
	squeeze(service).OK(t)
	c.wantGone(m)

	t.Log("a home that has files already stays where it is")
	flags[3] = filepath.Dir(filepath.Dir(write(t, s, "private/full/hub/version.txt", "1")))
	must(t, os.Chmod(filepath.Join(flags[3], "hub"), 0o777))
	j := startJob(t, agent, flags...)
	j.wantDownloaded(m)
	if report := j.end(); len(report.NotLinked) == 0 {
		t.Errorf("the report gives no reason: %+v", report)
	}
}

func TestJobInAHomeKeepsItsLogin(t *testing.T) {
	s := site.New(t)
	login, home := write(t, s, "usual/token", token), filepath.Join(s.Root, "home")
	for _, s.Dir = range []string{s.Dir, login} { // the second cannot be a cache
		cmd := runCommandOf(s, []string{"--hf-home", home}, `test "$HF_HOME $HF_TOKEN_PATH" = "`+home+" "+login+`"`)
		cmd.Env = append(cmd.Env, "HF_HOME="+filepath.Dir(login))
		harness.Exec(t, cmd).OK(t)
	}
}

func TestHomeIsNoMoreOpenThanTheJobsUmask(t *testing.T) {
	s := site.New(t)
	fresh, inOpenFolders, config := s.Model("org/fresh", 2*mib), s.Model("org/open", 2*mib), s.Model("org/config", 1000)
	warm(t, s, fresh, inOpenFolders, config)
	flags := homeFlags(s)
	write(t, s, "home/hub/models--org--open/blobs/other", "")
	j := startJob(t, s.With(func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `umask 077 && exec "$@"`, "sh"}, cmd.Args...)
	}), flags...)
	j.wantLinked(fresh, config)
	j.wantDownloaded(inOpenFolders)
	for _, path := range []string{j.folder(fresh), j.blob(config)} {
		if info, err := os.Stat(path); err != nil || info.Mode()&0o077 != 0 {
			t.Errorf("%s is open to others: %v, %v", path, info, err)
		}
	}
	wantReason(t, j.end(), "umask")
}
