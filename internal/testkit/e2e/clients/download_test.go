//go:build clients

package clients

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

func TestDownload(t *testing.T) {
	each(t, []client{
		hub2.withXet(), hub2.plain(), hub2.cli(), hub2.filesystem("get", true), hub2.filesystem("read", false),
		hub1.withXet(), hub1.plain(),
		hub0.withXet(), hub0.plain(), hub0.withTransfer(),
		javascript(), curl(), wget(), aria2c(),
	}, testDownload)
}

func testDownload(t *testing.T, c client) {
	r := c.rig(t)
	r.coldWarmDown(func() { r.fetch(c, r.job()) })
}

// The other tests mean something only if a client that skips the cache is noticed.
func TestBypassIsNoticed(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	hub2.run(newJob(t, hub.URL), "file", hub.AddRepo("org/model", model).ID(), bigShard)
	for _, class := range []hubtest.Class{hubtest.Resolve, hubtest.API, hubtest.CAS} {
		if !slices.ContainsFunc(bypasses(hub), func(r hubtest.Request) bool { return r.Class == class }) {
			t.Errorf("no bypass of class %d among %v", class, hub.Requests(hubtest.Match{}))
		}
	}
}

func wantTransformers(j *job, p python, repo string) {
	j.t.Helper()
	got := printed[struct {
		HiddenSize int `json:"hidden_size"`
		IDs        []int
	}](j.t, p.run(j, "transformers", repo))
	if got.HiddenSize != 64 || !slices.Equal(got.IDs, []int{1, 3, 2}) {
		j.t.Errorf("transformers loaded %+v", got)
	}
}

func TestTransformers(t *testing.T) { testTransformers(t, hub2) }

func testTransformers(t *testing.T, p python) {
	t.Parallel()
	r := newRig(t)
	r.coldWarmDown(func() { wantTransformers(r.job(), p, r.repo.ID()) })
}

func TestDatasets(t *testing.T) { testDatasets(t, hub2) }

func testDatasets(t *testing.T, p python) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "train.parquet")
	want := printed[string](t, p.run(newJob(t, "http://127.0.0.1"), "make_parquet", path))
	parquet, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, mode := range []string{"whole", "streaming"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			repo := r.hub.AddRepo("datasets/org/rows", hubtest.Files{
				"README.md":                         hubtest.Text("---\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n    path: data/train-*\n---\n"),
				"data/train-00000-of-00001.parquet": hubtest.LFS(parquet),
			})
			r.coldWarmDown(func() {
				if got := printed[string](t, p.run(r.job(), "dataset", repo.ID(), mode)); got != want {
					t.Errorf("the rows hash to %s, want %s", got, want)
				}
			})
		})
	}
}

func TestOtherNamesAndRevisions(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.repo.Alias("ownerless").Rename("org/Renamed")
	r.repo.Commit("refs/pr/1", hubtest.Files{"config.json": hubtest.Text("{}")})
	r.coldWarmDown(func() {
		for name, revision := range map[string]string{"ownerless": "main", "ORG/model": "refs/pr/1"} {
			wantFiles(t, printed[string](t, hub2.run(r.job(), "snapshot", name, revision)), r.repo.Files(revision))
		}
	})
}

func TestUpload(t *testing.T) {
	t.Parallel()
	for _, p := range []python{hub2, hub0} {
		t.Run(string(p), func(t *testing.T) {
			t.Parallel()
			// With a long TTL, only the upload itself can make the cache see the new commit.
			r, folder := newRig(t, "--ref-ttl", "1h"), t.TempDir()
			for seed := range uint64(2) {
				files := hubtest.Files{"notes.txt": hubtest.Generated(seed, 100), "weights.bin": hubtest.Generated(seed, 1<<20)}
				for name, f := range files {
					writeFile(t, filepath.Join(folder, name), f.Bytes())
				}
				commit := printed[string](t, p.run(r.job().as(member).with(noXet), "upload", "me/new", folder, r.hub.URL))
				if head := r.hub.Repo("me/new").Head("main"); commit != head {
					t.Errorf("the client made commit %s, the Hub is at %s", commit, head)
				}
				wantFiles(t, printed[string](t, p.run(r.job(), "snapshot", "me/new")), files)
			}
		})
	}
}

// The fake Hub stores nothing in Xet, so the upload fails, but only after it has
// been sent to the Hub's own store with the Hub's own token.
func TestXetUploadGoesToTheHubsStore(t *testing.T) {
	t.Parallel()
	r, folder := newRig(t), t.TempDir()
	writeFile(t, filepath.Join(folder, "weights.bin"), hubtest.Generated(1, 1<<20).Bytes())
	result := hub2.run(r.job().as(member), "upload", "me/new", folder, r.hub.URL)
	if r.hub.Count(hubtest.Match{Class: hubtest.CAS, Method: "POST", Path: "/xorb", Token: "xet-store-token"}) == 0 {
		t.Errorf("no data reached the Xet store: %v\n%v", r.hub.Requests(hubtest.Match{}), result)
	}
	r.hub.Reset()
}
