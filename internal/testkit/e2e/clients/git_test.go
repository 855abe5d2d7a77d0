//go:build clients

package clients

import (
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// gitJob has git-lfs set up, and gives git the token as a password.
func (r *rig) gitJob(token string) *job {
	j := r.job().with("GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0")
	j.run("git", "lfs", "install", "--skip-repo").OK(r.t)
	if token != "" {
		j.endpoint = strings.Replace(j.endpoint, "://", "://user:"+token+"@", 1)
	}
	return j
}

// serveGit has the Hub offer the repo's main to git, through git's own server.
func (r *rig) serveGit() {
	j := r.job().with("GIT_CONFIG_NOSYSTEM=1") // without git-lfs, which would touch the pointers
	work := filepath.Join(j.home, r.repo.Name())
	for name, f := range r.repo.Files("main") {
		if f.IsLFS() {
			f = hubtest.Text(f.Pointer())
		}
		writeFile(r.t, filepath.Join(work, name), f.Bytes())
	}
	for _, args := range [][]string{{"init", "--initial-branch=main"}, {"add", "."}, {"commit", "--message=Add the model"}} {
		j.run("git", append([]string{"-C", work, "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...).OK(r.t)
	}
	r.hub.Mount("/"+r.repo.Name(), &cgi.Handler{
		Path: must(exec.LookPath("git")), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + j.home, "GIT_HTTP_EXPORT_ALL=1"},
	})
}

func (r *rig) clone(j *job) (string, harness.Result) {
	folder := filepath.Join(j.home, "clone")
	return folder, j.run("git", "clone", j.endpoint+"/"+r.repo.Name(), folder)
}

func (r *rig) wantClone(j *job) {
	r.t.Helper()
	folder, result := r.clone(j)
	result.OK(r.t)
	wantFiles(r.t, folder, model)
}

// pull runs `git lfs pull` in a clone.
type pull func() (folder string, result harness.Result)

// clonePointers clones without the LFS objects, and returns the step that gets them.
func (r *rig) clonePointers(token string) pull {
	folder, result := r.clone(r.gitJob(token).with("GIT_LFS_SKIP_SMUDGE=1"))
	result.OK(r.t)
	wantFile(r.t, filepath.Join(folder, bigShard), hubtest.Text(model[bigShard].Pointer()))
	return func() (string, harness.Result) {
		return folder, r.gitJob(token).run("git", "-C", folder, "lfs", "pull")
	}
}

func TestGit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.serveGit()
	r.wantClone(r.gitJob(""))
	r.reset()

	r.wantClone(r.gitJob(""))
	hub2.run(r.job(), "snapshot", r.repo.ID(), "main", "*.safetensors").OK(t)
	if n := r.hub.FileBytes(); n != 0 {
		t.Errorf("after a clone, %d more bytes of LFS objects came from the Hub", n)
	}

	// Git's own traffic is never cached, so only the LFS half outlasts the Hub.
	pull := r.clonePointers("")
	r.outage()
	folder, result := pull()
	result.OK(t)
	wantFiles(t, folder, model)
	if _, result := r.clone(r.gitJob("")); result.Code == 0 || !strings.Contains(result.Stderr, "502") {
		t.Errorf("want a clone to fail with 502 while the Hub is down: %v", result)
	}
}

func TestGitGatedRepo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.repo.SetVisibility(hubtest.Gated)
	r.serveGit()
	r.wantClone(r.gitJob(member))
	memberPull, otherPulls := r.clonePointers(member), []pull{r.clonePointers(""), r.clonePointers(outsider)}
	wantRefused := func(when string) {
		for _, pull := range otherPulls {
			folder, result := pull()
			if result.Code == 0 {
				t.Errorf("%s, a caller without access pulled a gated repo: %v", when, result)
			}
			wantFile(t, filepath.Join(folder, bigShard), hubtest.Text(model[bigShard].Pointer()))
		}
	}
	wantRefused("with the Hub up")
	r.outage()
	wantRefused("with the Hub down")
	folder, result := memberPull()
	result.OK(t)
	wantFiles(t, folder, model)
}

// Knowing a cached object's digest, and pointing at it from another repo, opens nothing.
func TestGitPointerToAnotherReposObject(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	curl().fetch(r.job().as(member), r.hub.AddRepo("org/private", hubtest.Files{"w": model[smallShard].WithPrefix([]byte("secret"))}).
		SetVisibility(hubtest.Private).Grant(member))
	r.repo.Commit("main", hubtest.Files{"stolen.safetensors": hubtest.Text(r.hub.Repo("org/private").Files("main")["w"].Pointer())})
	r.serveGit()
	if _, result := r.clone(r.gitJob("")); result.Code == 0 || !strings.Contains(result.Stderr, "stolen.safetensors") {
		t.Errorf("want the clone to fail on the borrowed pointer: %v", result)
	}
}
