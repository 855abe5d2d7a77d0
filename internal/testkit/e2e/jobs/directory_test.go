package jobs

import (
	"fmt"
	"path/filepath"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// closedEndpoint has a port that the kernel gives to nobody. One that was free a moment ago may be another test's by now.
func closedEndpoint() string { return "http://127.0.0.1:1" }

func TestStatusReadsADirectoryThatHasNoServer(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/model", hubtest.Files{"weights.bin": hubtest.Generated(1, 2<<20)}).Alias("short")
	dir := t.TempDir()
	cache := harness.Serve(t, "--upstream", hub.URL, "--dir", dir, "--max-size", "64MiB")
	get(t, scope(cache, "nightly")+"/short/resolve/main/weights.bin")
	harness.Run(t, "prefetch", "--endpoint", cache.URL, repo.ID()).OK(t)
	statusOf := func(args ...string) api.Status {
		return decode[api.Status](t, []byte(harness.Run(t, append([]string{"status", "--json"}, args...)...).OK(t).Stdout))
	}
	served := statusOf("--endpoint", cache.URL)
	cache.Stop()
	hub.Reset()

	read := statusOf("--dir", dir)
	equal(t, "the repos", fmt.Sprint(read.Repos), fmt.Sprint(served.Repos))
	equal(t, "the totals", untimed(read.Totals), untimed(served.Totals))
	equal(t, "the capacity", read.Disk.Capacity, served.Disk.Capacity)
	equal(t, "repos found by a former name", statusOf("--dir", dir, "SHORT").ReposFound, 1)
	row := "org/model (short) " + repo.Head("main")[:12]
	contains(t, words(harness.Run(t, "status", "--dir", dir).OK(t).Stdout), "directory "+dir, row+" complete", "nightly 0 1 0")
	for _, name := range []string{"short", "org/model"} {
		contains(t, words(harness.Run(t, "ls", "--dir", dir, name).OK(t).Stdout), row+" main 1/1")
	}
	equal(t, "requests to upstream", hub.Count(hubtest.Match{}), 0)

	for _, args := range [][]string{{"--endpoint", closedEndpoint()}, {"--endpoint-file", filepath.Join(dir, "absent")}} {
		refused := runWith(t, []string{"HFCACHE_DIR=" + dir}, append([]string{"status"}, args...)...)
		equal(t, "the exit code with no server", refused.Code, 1)
		contains(t, refused.Stderr, "`hfcache status --dir "+dir+"` reads")
	}
	for _, wrong := range []string{filepath.Join(dir, "typo"), t.TempDir()} {
		contains(t, harness.Run(t, "status", "--dir", wrong).Stderr, "there is no cache")
	}
	equal(t, "the exit code with both", harness.Run(t, "status", "--dir", dir, "--endpoint", cache.URL).Code, 2)
}
