//go:build clients

package clients

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

func (r *rig) prefetch(flags ...string) {
	r.t.Helper()
	harness.Run(r.t, slices.Concat([]string{"prefetch", "--endpoint", r.cache.URL, r.repo.ID()}, flags)...).OK(r.t)
	r.reset()
}

func (r *rig) wantHubLeftAlone() {
	r.t.Helper()
	if requests := r.hub.Requests(hubtest.Match{}); len(requests) > 0 {
		r.t.Errorf("after a prefetch the job still asked the Hub: %v", requests)
	}
}

func TestPrefetchedJobLeavesTheHubAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "--ref-ttl", "1h", "--auth-ttl", "1h")
	r.prefetch()
	wantTransformers(r.job(), hub2, r.repo.ID())
	for _, c := range []client{hub2.withXet(), hub2.cli(), hub2.filesystem("get", true), hub1.plain(), hub0.withXet()} {
		r.fetch(c, r.job())
	}
	r.wantHubLeftAlone()
}

func TestWeightlessJobLeavesTheHubAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "--ref-ttl", "1h", "--auth-ttl", "1h")
	r.prefetch("--load-format", "dummy")
	wantTransformers(r.job(), hub2, r.repo.ID())
	if got := printed[[]string](t, hub2.run(r.job(), "tensor_names", r.repo.ID())); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("the shards' headers name %q", got)
	}
	r.wantHubLeftAlone()
}

// offlineJob has only what `prefetch --hf-home` wrote: no cache and no Hub.
func offlineJob(t *testing.T, flags ...string) (*job, *hubtest.Repo) {
	hub := hubtest.Start(t)
	repo := hub.AddRepo("org/Model", model)
	j := newJob(t, hub.URL).with("HF_HUB_OFFLINE=1")
	harness.Run(t, slices.Concat([]string{"prefetch", "--upstream", hub.URL, "--hf-home", j.home, repo.ID()}, flags)...).OK(t)
	hub.Down()
	return j, repo
}

func TestOfflineFromFullHFHome(t *testing.T) {
	t.Parallel()
	j, repo := offlineJob(t)
	wantTransformers(j, hub2, repo.ID())
	for _, p := range []python{hub2, hub1, hub0} {
		for _, revision := range []string{"main", repo.Head("main")} {
			wantFiles(t, printed[string](t, p.run(j, "snapshot", repo.ID(), revision)), model)
		}
	}
}

func TestOfflineFromWeightlessHFHome(t *testing.T) {
	t.Parallel()
	j, repo := offlineJob(t, "--load-format", "dummy")
	wantTransformers(j, hub2, repo.ID())
	want := maps.Clone(model)
	maps.DeleteFunc(want, func(name string, _ *hubtest.File) bool { return filepath.Ext(name) != ".json" })
	for _, p := range []python{hub2, hub1, hub0} {
		folder := printed[string](t, p.run(j, "snapshot", repo.ID(), "main", "*.json"))
		wantFiles(t, folder, want)
		if _, err := os.Lstat(filepath.Join(folder, bigShard)); !os.IsNotExist(err) {
			t.Errorf("a weightless snapshot has weights: %v", err)
		}
	}
}

func TestSnapshotAfterPrefetchFromMirrorWithoutTree(t *testing.T) {
	t.Parallel()
	for _, etag := range []hubtest.ETagForm{hubtest.HubETag, hubtest.OpaqueETag} {
		mirror := hubtest.StartMirror(t, hubtest.Mirror{ETag: etag, MissingStatus: 404, MissingRoutes: []string{"tree", "paths-info"}})
		repo := mirror.AddRepo("org/Model", model)
		cache := harness.Serve(t, "--upstream", mirror.URL, "--min-free", "0")
		harness.Run(t, "prefetch", "--endpoint", cache.URL, repo.ID()).OK(t)
		wantFiles(t, printed[string](t, hub2.run(newJob(t, cache.URL), "snapshot", repo.ID(), "main")), model)
	}
}
