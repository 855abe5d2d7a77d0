//go:build clients && linux

package differential

import (
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

var chosen = flag.String("programs", "", "run only the programs whose names match this")

func TestMain(m *testing.M) { site.Main(m) }

const ordinaryUser = 1000

// outcome is what one program returned, or its traceback.
type outcome struct {
	Result json.RawMessage
	Error  string
}

// comparison holds the results on a plain cache, for one set of libraries and one user.
type comparison struct {
	python
	uid   int
	hub   *hubtest.Hub
	repos map[string]hubtest.Files
	plain map[string]outcome
}

func TestQuick(t *testing.T) { compareAll(t, quickPython(t)) }

func TestModels(t *testing.T) { compareAll(t, modelsPython(t)) }

// compareAll pairs each set of libraries with one user under -short, and else with both.
func compareAll(t *testing.T, newest python) {
	repos := newest.repos(t)
	for _, tc := range []struct {
		name  string
		old   bool
		uid   int
		short bool
	}{
		{"newest-root", false, 0, true},
		{"newest-user", false, ordinaryUser, false},
		{"old-root", true, 0, false},
		{"old-user", true, ordinaryUser, true},
	} {
		if testing.Short() && !tc.short {
			continue
		}
		t.Run(tc.name, func(t *testing.T) {
			s := site.New(t)
			c := &comparison{python: newest, uid: tc.uid, hub: s.Hub, repos: repos}
			if tc.old {
				c.python = newest.with(t, "links-old", oldClients)
			}
			for name, files := range repos {
				c.hub.AddRepo(name, files)
			}
			c.compare(t, s)
		})
	}
}

func (c *comparison) compare(t *testing.T, s *site.Site) {
	c.plain = c.runPlain(t, t.TempDir(), *chosen)
	for name, got := range c.plain {
		if got.Error != "" {
			t.Fatalf("%s fails on a plain cache:\n%s", name, got.Error)
		}
	}
	if len(c.plain) == 0 {
		t.Skip("no program matches")
	}
	// These jobs share an HF_HOME, as the jobs of one runner do.
	usualHome := t.TempDir()
	t.Run("cold", func(t *testing.T) { c.wantSame(t, s, usualHome, "", "--link") })
	t.Run("warm", func(t *testing.T) { c.wantSame(t, s, usualHome, "", "--link") })
	t.Run("plain-afterwards", func(t *testing.T) {
		c.check(t, c.runPlain(t, usualHome, c.among("^dataset_|remote")))
	})
	t.Run("listed-offline", func(t *testing.T) {
		list := filepath.Join(t.TempDir(), "list.txt")
		must(t, os.WriteFile(list, []byte(c.list()), 0o644))
		c.wantSame(t, s, t.TempDir(), "HF_HUB_OFFLINE=1", "--link", "--strict", "--from", list)
	})
	t.Run("home", func(t *testing.T) {
		s := site.New(t)
		home := filepath.Join(s.Root, "home")
		c.runLinked(t, s, t.TempDir(), "", c.among("^load_"), "--hf-home", home)
		c.wantSame(t, s, t.TempDir(), "HF_HUB_OFFLINE=1", "--hf-home", home)
		if !testing.Short() {
			c.wantSame(t, s, t.TempDir(), "", "--hf-home", home)
		}
	})
	t.Run("noexec", func(t *testing.T) {
		if c.among("library") == none {
			t.Skip("no program loads a library")
		}
		s := site.New(t)
		s.Mount(256 * site.MiB)
		harness.Exec(t, exec.Command("mount", "-o", "remount,noexec", s.Root)).OK(t)
		c.runLinked(t, s, t.TempDir(), "", c.among("library|archive"), "--link")
		if !testing.Short() {
			c.runLinked(t, s, t.TempDir(), "", c.among("library|branch"), "--hf-home", t.TempDir()) // on another volume
		}
	})
}

// none is a pattern that matches no program.
const none = "^()$"

// among returns a pattern for those of the chosen programs that match another.
func (c *comparison) among(pattern string) string {
	matches := regexp.MustCompile(pattern).MatchString
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(c.plain)), func(name string) bool { return !matches(name) })
	return "^(" + strings.Join(names, "|") + ")$"
}

// list names all files of all repos.
func (c *comparison) list() (text string) {
	for repo := range c.repos {
		text += repo + "\n"
	}
	return text
}

// wantSame runs all programs, or offline those that only load.
func (c *comparison) wantSame(t *testing.T, s *site.Site, usualHome, offline string, flags ...string) {
	programs := c.among("")
	if offline != "" {
		programs = c.among("^load_")
	}
	c.runLinked(t, s, usualHome, offline, programs, flags...)
}

func (c *comparison) runPlain(t *testing.T, home, programs string) map[string]outcome {
	// The fake Hub has no Xet store.
	env := append(c.environment(t), "HF_HOME="+home, "HF_ENDPOINT="+c.hub.URL, "HF_HUB_DISABLE_XET=1")
	outcomes, _ := c.run(t, c.command(t, "run", programs), env)
	return outcomes
}

// runLinked also wants the weights to have come as links, since a job that downloads would pass too.
func (c *comparison) runLinked(t *testing.T, s *site.Site, usualHome, offline, programs string, flags ...string) {
	run := []string{harness.Binary(t), "run", "--json", "--upstream", c.hub.URL, "--dir", s.Dir, "--min-free", "0"}
	args := slices.Concat(run, flags, []string{"--"}, c.command(t, "run", programs))
	env := append(c.environment(t), "HF_HOME="+usualHome)
	outcomes, log := c.run(t, args, append(env, strings.Fields(offline)...))
	c.check(t, outcomes)

	var report api.Report
	must(t, json.NewDecoder(strings.NewReader(log[strings.LastIndex("\n"+log, "\n{\n"):])).Decode(&report))
	for _, file := range report.Used {
		downloads := slices.Contains([]string{"acme/local", "acme/forced", "acme/wiped"}, file.Repo.ID)
		if strings.HasSuffix(file.Path, ".safetensors") && file.Size > site.MiB && file.Whole() && !file.Linked && !downloads {
			t.Errorf("%s of %s was downloaded: %q", file.Path, file.Repo, report.NotLinked)
		}
	}
}

// run uses a user namespace, in which this user's files belong to c.uid. So both
// kinds of user can be had, whoever runs the test and wherever Python is installed.
func (c *comparison) run(t *testing.T, args, env []string) (outcomes map[string]outcome, log string) {
	cmd := command(args, env)
	if c.uid != os.Geteuid() {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: c.uid, HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: c.uid, HostID: os.Getegid(), Size: 1}},
		}
	}
	// On a busy machine, torch takes longer than harness.Exec waits.
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err := errors.Join(err, json.Unmarshal(stdout, &outcomes)); err != nil {
		t.Fatal(err, harness.Result{Command: cmd.String(), Code: cmd.ProcessState.ExitCode(), Stderr: stderr.String()})
	}
	return outcomes, stderr.String()
}

func (c *comparison) check(t *testing.T, outcomes map[string]outcome) {
	for name, got := range outcomes {
		if want := c.plain[name].Result; got.Error != "" {
			t.Errorf("%s fails:\n%s", name, got.Error[max(0, len(got.Error)-600):])
		} else if string(got.Result) != string(want) {
			t.Errorf("%s gives\n%s\nand on a plain cache\n%s", name, got.Result, want)
		}
	}
}
