package runner

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/internal/testkit/hubtest"
)

func TestMain(m *testing.M) { site.Main(m) }

const (
	kib       = 1 << 10
	modelSize = 1 << 20
	// roomForTwo holds two models and their records, but not three.
	roomForTwo = "--max-size=2800KiB"
	weights    = "model.safetensors"
	repoFolder = "hub/models--org--m"
)

// machine has a cache and a home on one volume, and a Hub with the repo org/m.
type machine struct {
	*site.Site
	t     *testing.T
	repo  *hubtest.Repo
	home  string
	seeds uint64
}

func newMachine(t *testing.T) *machine {
	m := &machine{Site: site.New(t), t: t}
	m.home = filepath.Join(m.Root, "home")
	m.repo = m.Hub.AddRepo("org/m", hubtest.Files{"config.json": hubtest.Text("{}"), weights: m.newWeights()})
	return m
}

func (m *machine) newWeights() *hubtest.File {
	m.seeds++
	return hubtest.Generated(m.seeds, modelSize).WithPrefix([]byte("\x02\x00\x00\x00\x00\x00\x00\x00{}"))
}

// retrain moves main to new weights, and returns the commit that it leaves.
func (m *machine) retrain() (old string) {
	old = m.repo.Head("main")
	m.repo.Commit("main", hubtest.Files{weights: m.newWeights()})
	return old
}

// result is prefetch's JSON, spelled out apart from the product's types.
type result struct {
	FetchedBytes     int64 `json:"fetched_bytes"`
	Errors, Warnings []string
	Home             struct {
		Linked, Copied, Present, Mended int
		NotLinked                       string `json:"not_linked"`
		RemovedBytes                    int64  `json:"removed_bytes"`
	} `json:"hf_home"`
}

// prefetch fills the home, and keeps nothing unless args say so.
func (m *machine) prefetch(code int, args ...string) result {
	m.t.Helper()
	return site.JSON[result](m.Site, code, "prefetch", append([]string{"--hf-home", m.home, "--keep=0", "--ref-ttl=0", "--min-free=0"}, args...)...)
}

type listing struct {
	Used    int64 `json:"used_bytes"`
	Commits []struct {
		Commit    string
		KeptUntil string `json:"kept_until"`
	}
	Keeps []struct {
		ID, Job    string
		Files      int
		TotalFiles int `json:"total_files"`
		Commits    []string
	}
	Homes []struct {
		Path      string
		Counted   bool
		Snapshots int
		Bytes     int64
		Spare     int64 `json:"spare_bytes"`
	}
}

func (m *machine) ls() listing {
	m.t.Helper()
	return site.JSON[listing](m.Site, 0, "ls")
}

func (m *machine) ref() string {
	commit, _ := os.ReadFile(filepath.Join(m.home, repoFolder, "refs/main"))
	return string(commit)
}

func (m *machine) path(commit, name string) string {
	return filepath.Join(m.home, repoFolder, "snapshots", commit, name)
}

// has reports whether the home has every file of a commit, with the right bytes.
func (m *machine) has(commit string) bool {
	for name, f := range m.repo.Files(commit) {
		if got, err := os.ReadFile(m.path(commit, name)); err != nil || !bytes.Equal(got, f.Bytes()) {
			return false
		}
	}
	return true
}

// wantCurrent fails the test unless an offline job would get all of the Hub's main.
func (m *machine) wantCurrent() {
	m.t.Helper()
	if head := m.repo.Head("main"); m.ref() != head || !m.has(head) {
		m.t.Errorf("main is %q in the home and %s on the Hub; complete: %v", m.ref(), head, m.has(head))
	}
}

// largeFiles counts the models on the volume, whatever the number of their links.
func (m *machine) largeFiles() int {
	inodes := map[uint64]bool{}
	site.Walk(m.Root, func(_ string, info os.FileInfo) {
		if info.Size() == modelSize {
			inodes[info.Sys().(*syscall.Stat_t).Ino] = true
		}
	})
	return len(inodes)
}

// as runs the machine's commands under another uid in a common group, with umask 022.
func (m *machine) as(uid uint32) *machine {
	if os.Geteuid() != 0 {
		m.t.Skip("running as other users takes root")
	}
	other := *m
	other.Site = m.With(func(cmd *exec.Cmd) {
		cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `umask 022 && exec "$@"`, "sh"}, cmd.Args...)
		cmd.Dir, cmd.Env = "/", append(cmd.Env, "HF_HOME="+filepath.Join(m.Root, "no-home"))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid, Groups: []uint32{group}}}
	})
	return &other
}

const group = 61000

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	harness.Exec(t, exec.Command(program, args...)).OK(t)
}

func wantText(t *testing.T, texts []string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if text := strings.Join(texts, "\n"); !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}
