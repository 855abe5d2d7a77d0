//go:build clients && allclients

package clients

import (
	"os"
	"path/filepath"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

func TestAListReplaysASuiteThatOnlyAsks(t *testing.T) {
	t.Parallel()
	const suite = `
import huggingface_hub as hub, sys
repo = sys.argv[1]
assert hub.model_info(repo).sha and hub.model_info(repo, expand=["sha"]).sha and hub.model_info(repo, files_metadata=True).siblings[0].size
assert "config.json" in hub.list_repo_files(repo) and hub.list_repo_refs(repo).branches
assert all(entry.last_commit for entry in hub.list_repo_tree(repo, expand=True))
`
	for _, p := range []python{hub0, hub1, hub2} {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			recordAndReplay(newRig(t), func(j *job, repo *hubtest.Repo) { j.run(p.program(t, "python"), "-c", suite, repo.ID()).OK(t) })
		})
	}
}

func TestAListReplaysADatasetFromAWarmHome(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "train.parquet")
	want := printed[string](t, hub2.run(newJob(t, "http://127.0.0.1"), "make_parquet", path))
	parquet, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	r := newRig(t)
	r.repo = r.hub.AddRepo("datasets/org/rows", hubtest.Files{"README.md": hubtest.Text("# Rows\n"), "data/train-00000-of-00001.parquet": hubtest.LFS(parquet)})
	recordAndReplay(r, func(j *job, repo *hubtest.Repo) {
		if got := printed[string](t, hub2.run(j, "dataset", repo.ID(), "whole")); got != want {
			t.Errorf("the rows hash to %s, want %s", got, want)
		}
	})
}
