package harness

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// releaseCommit is the release that upgrades are tested from.
const releaseCommit = "556d62b"

// ReleaseTree builds that release once from the repository's history, and returns the
// directory of its source, with a static binary in bin. It is "" in a checkout without the history.
func ReleaseTree() (string, error) {
	root, err := Root()
	if known := err == nil && RunTool(root, "git", "cat-file", "-e", releaseCommit) == nil; !known {
		return "", nil
	}
	const build = `mkdir "$0"; git archive "$1" | tar -xC "$0"; cd "$0"; CGO_ENABLED=0 go build -buildvcs=false -o bin/hfcache ./cmd/hfcache`
	return Install("release", []string{releaseCommit, build}, func(dir string) error {
		return RunTool(root, "sh", "-ec", build, dir, releaseCommit)
	})
}

// Release returns what makes a Command run that release. It skips the test in a checkout without the history.
func Release(t testing.TB) func(*exec.Cmd) {
	t.Helper()
	dir, err := ReleaseTree()
	if err != nil {
		t.Fatal(err)
	} else if dir == "" {
		t.Skipf("the repository's history lacks the release, %s", releaseCommit)
	}
	return func(cmd *exec.Cmd) { cmd.Path = filepath.Join(dir, "bin", "hfcache") }
}
