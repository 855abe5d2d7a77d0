//go:build browser

package page

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

var (
	screenshots = flag.String("screenshots", "", "`directory` for pictures of the page")
	trafficTime = flag.Duration("traffic", 9*time.Minute, "how long jobs run before the pictures are taken")
)

// TestScreenshots runs jobs against the fake Hub for long enough to fill the
// chart, and takes the picture for docs/reference/reports.md and its dark and narrow variants.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("pass -screenshots DIR")
	}
	hub := hubtest.Start(t)
	var repos []*hubtest.Repo
	for i, name := range []string{"example/chat-small", "example/embedder", "datasets/example/prompts", "example/draft-model", "example/gated-chat"} {
		repos = append(repos, hub.AddRepo(name, hubtest.Files{
			"config.json":       hubtest.Text(fmt.Sprintf(`{"layers": %d}`, i)),
			"model.safetensors": hubtest.Generated(uint64(i), []int64{96, 44, 18, 62, 35}[i]<<20),
		}))
	}
	repos[4].SetVisibility(hubtest.Gated).Grant(token)
	cache := harness.Serve(t, "--upstream", hub.URL, "--max-size", "2GiB", "--min-free", "100MB")

	const jobs = 42
	random := rand.New(rand.NewPCG(1, 2))
	for i := range jobs {
		next := time.After(*trafficTime / jobs)
		scope := fmt.Sprintf("%s/-/jobs/%s-%d", cache.URL, []string{"nightly-serving", "unit-tests", "latency"}[i/7%3], 4170+i/7)
		inUse := repos[:min(len(repos), 2+i/10)]
		for _, repo := range append([]*hubtest.Repo{inUse[len(inUse)-1]}, inUse[:random.IntN(len(inUse))]...) {
			download(t, scope+repo.APIPath(), token)
			for file := range repo.Files("main") {
				download(t, scope+repo.ResolvePath("main", file), token)
			}
		}
		<-next
	}
	b := newTab(t)
	large := hub.AddRepo("example/chat-large", hubtest.Files{
		"config.json":                      hubtest.Text("{}"),
		"model-00001-of-00002.safetensors": hubtest.Generated(10, 160<<20),
		"model-00002-of-00002.safetensors": hubtest.Generated(11, 120<<20),
	})
	download(t, cache.URL+large.ResolvePath("main", "config.json"), "")
	download(t, cache.URL+large.APIPath(), "")
	for file, speed := range map[string]int64{"model-00001-of-00002.safetensors": 900e3, "model-00002-of-00002.safetensors": 350e3} {
		hub.Inject(hubtest.Match{Class: hubtest.CDN, Path: file}, hubtest.Throttle(speed))
		startDownload(t, cache.URL+large.ResolvePath("main", file), "")
	}

	b.open(cache.URL)
	b.waitText("#downloads", "00002-of")
	time.Sleep(7 * time.Second) // the downloads get some way
	b.screenshot(filepath.Join(*screenshots, "status.png"))
	b.look(1200, "dark")
	b.screenshot(filepath.Join(*screenshots, "status-dark.png"))
	b.look(360, "light")
	b.screenshot(filepath.Join(*screenshots, "status-narrow.png"))
}
