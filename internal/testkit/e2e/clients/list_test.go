//go:build clients

package clients

import (
	"path/filepath"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// recordAndReplay writes the list of a job whose HF_HOME is warm. It then runs the
// job on an empty HF_HOME, with the Hub down, through a new cache that has only that list.
func recordAndReplay(r *rig, job func(*job, *hubtest.Repo)) {
	t := r.t
	j := r.job()
	job(j, r.repo)
	j.endpoint += "/-/jobs/warm"
	job(j, r.repo)
	list := filepath.Join(t.TempDir(), "list.yaml")
	if warnings := j.run(harness.Binary(t), "report", "--write-list", list, "--fail-on-miss").OK(t).Stderr; warnings != "" {
		t.Errorf("the list has doubts: %s", warnings)
	}

	fresh := harness.Serve(t, "--upstream", r.hub.URL, "--ref-ttl", ttl.String())
	harness.Run(t, "prefetch", "--endpoint", fresh.URL, "--from", list).OK(t)
	r.outage()
	j = newJob(t, fresh.URL+"/-/jobs/replay")
	job(j, r.repo)
	j.run(harness.Binary(t), "report", "--fail-on-miss").OK(t)
}

func TestAListFromAWarmHomeReplaysTheJob(t *testing.T) {
	t.Parallel()
	for _, p := range []python{hub0, hub2} {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			recordAndReplay(newRig(t), func(j *job, repo *hubtest.Repo) {
				wantFiles(t, printed[string](t, p.run(j, "snapshot", repo.ID())), repo.Files("main"))
			})
		})
	}
	t.Run("transformers", func(t *testing.T) {
		t.Parallel()
		recordAndReplay(newRig(t), func(j *job, repo *hubtest.Repo) { wantTransformers(j, hub2, repo.ID()) })
	})
}
