package harness

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// releaseCommit is the release that upgrades are tested from.
const releaseCommit = "556d62b"

// Release builds that release once from the repository's history, and returns what
// makes a Command run it. It skips the test in a checkout without the history.
func Release(t testing.TB) func(*exec.Cmd) {
	t.Helper()
	root, err := Root()
	if err != nil || RunTool(root, "git", "cat-file", "-e", releaseCommit) != nil {
		t.Skipf("the repository's history lacks the release, %s", releaseCommit)
	}
	dir, err := Install("release", []string{releaseCommit}, func(dir string) error {
		return RunTool(root, "sh", "-ec", `mkdir "$0"; git archive "$1" | tar -xC "$0"; cd "$0"; go build -buildvcs=false -o bin/hfcache ./cmd/hfcache`, dir, releaseCommit)
	})
	if err != nil {
		t.Fatal(err)
	}
	return func(cmd *exec.Cmd) { cmd.Path = filepath.Join(dir, "bin", "hfcache") }
}
