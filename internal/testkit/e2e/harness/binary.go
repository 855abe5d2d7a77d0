// Package harness runs the real hfcache binary, and the programs that it is
// tested with, as child processes with a clean environment.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	hub := hubtest.Start(t)
//	cache := harness.Serve(t, "--upstream", hub.URL, "--ref-ttl", "1s")
//	harness.Run(t, "prefetch", "--endpoint", cache.URL, "org/model").OK(t)
//
// For anything unusual, adjust a Command and hand it to Exec, Start or
// StartServer. Build, CleanEnv and the installers need no test.
package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// BinaryVariable names a ready hfcache binary to use in place of a fresh build.
const BinaryVariable = "E2E_BINARY"

// built is the one build of this process.
var built struct {
	once sync.Once
	dir  string
	err  error
}

// Main runs a package's tests, removes the binary that they built, and exits.
func Main(m *testing.M) {
	code := m.Run()
	if built.dir != "" {
		_ = os.RemoveAll(built.dir)
	}
	os.Exit(code)
}

// Binary is the path of hfcache, which any user may run. It is built on the
// first call, with the race detector if the test has it.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv(BinaryVariable); path != "" {
		return path
	}
	built.once.Do(func() {
		if built.dir, built.err = os.MkdirTemp("", "hfcache-binary-"); built.err == nil {
			built.err = errors.Join(os.Chmod(built.dir, 0o755), Build(filepath.Join(built.dir, "hfcache")))
		}
	})
	if built.err != nil {
		t.Fatal(built.err)
	}
	return filepath.Join(built.dir, "hfcache")
}

// Build compiles hfcache to path, with the race detector if this process has it.
func Build(path string) error {
	root, err := Root()
	if err != nil {
		return err
	}
	args := []string{"build", "-buildvcs=false", "-o", path}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	return RunTool(root, "go", append(args, "./cmd/hfcache")...)
}

// Root is the top of the repository that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(errors.New("no go.mod above the working directory: run this inside the repository"), err)
}

// RunTool runs a build or an installer in dir. It keeps the whole environment, which may
// say how to reach a package registry.
func RunTool(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// CleanEnv is this process's environment without anything that configures a Hub
// client, hfcache, a bucket, a proxy or a CI report, plus extra ("NAME=value").
func CleanEnv(extra ...string) []string {
	prefixes := []string{
		"HF_", "HFCACHE_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_", "AWS_", "MINIO_",
		"GITHUB_", "BUILDKITE", "XDG_CACHE_HOME=", "CI=",
		"HTTP_PROXY=", "HTTPS_PROXY=", "ALL_PROXY=", "NO_PROXY=",
	}
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(strings.ToUpper(entry), prefix) })
	})
	return append(env, extra...)
}
