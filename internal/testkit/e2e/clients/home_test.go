//go:build clients

package clients

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// longLived is a machine that prefetches into one home again and again.
type longLived struct {
	t         *testing.T
	hub       *hubtest.Hub
	repo      *hubtest.Repo
	dir, home string
}

// smallModel is model with one small file of weights, and with changes.
func smallModel(changes hubtest.Files) hubtest.Files {
	files := maps.Clone(model)
	maps.DeleteFunc(files, func(name string, _ *hubtest.File) bool { return strings.Contains(name, "safetensors") })
	files["model.safetensors"] = shard(1, "a", 1<<20)
	maps.Copy(files, changes)
	return files
}

func newLongLived(t *testing.T, changes hubtest.Files) *longLived {
	t.Parallel()
	hub := hubtest.Start(t)
	return &longLived{t, hub, hub.AddRepo("org/Model", smallModel(changes)), t.TempDir(), t.TempDir()}
}

func (m *longLived) prefetch(args ...string) {
	m.t.Helper()
	harness.Run(m.t, slices.Concat([]string{"prefetch", "--upstream", m.hub.URL, "--dir", m.dir, "--hf-home", m.home, "--ref-ttl=0", "--keep=0"}, args)...).OK(m.t)
}

func (m *longLived) job(env ...string) *job {
	j := newJob(m.t, m.hub.URL).with(env...)
	j.home = m.home
	return j
}

// wantWeights has clients ask offline for what vLLM asks for, and compares one file.
func (m *longLived) wantWeights(id, name string, want *hubtest.File, clients ...python) {
	m.t.Helper()
	for _, p := range clients {
		folder := printed[string](m.t, p.run(m.job("HF_HUB_OFFLINE=1"), "snapshot", id, "main", "*.safetensors", "*.json"))
		wantFile(m.t, filepath.Join(folder, name), want)
	}
}

func TestOfflineWithSomeOfTheSafetensors(t *testing.T) {
	t.Parallel()
	for _, unused := range []string{"original/model.safetensors", "consolidated.safetensors"} {
		t.Run(unused, func(t *testing.T) {
			m := newLongLived(t, hubtest.Files{
				unused:                         hubtest.Stated(2, 1<<30, strings.Repeat("a", 64)),
				"params.json":                  hubtest.Text("{}"),
				"model.safetensors.index.json": hubtest.Text(`{"weight_map": {"a": "model.safetensors"}}`),
			})
			m.prefetch(m.repo.ID(), "--load-format=auto", "--max-size=8MiB") // the unused file does not fit
			m.wantWeights(m.repo.ID(), "model.safetensors", m.repo.Files("main")["model.safetensors"], hub2, hub1)
		})
	}
}

func TestOfflineWithTheSpellingThatMatrixPrints(t *testing.T) {
	m, configs := newLongLived(t, nil), t.TempDir()
	writeFile(t, filepath.Join(configs, "cuda/serving-tests.json"),
		[]byte(`[{"test_name": "serving", "server_parameters": {"model": "org/Model", "tensor_parallel_size": 1}}]`))
	jobs := printed[struct{ Include []struct{ Models string } }](t, harness.Run(t, "matrix", "--benchmark-configs-dir", configs, "--runners=h100"))
	m.prefetch("--benchmark-configs-dir", configs, "--runners=h100")
	for _, id := range []string{jobs.Include[0].Models, "org/Model"} {
		m.wantWeights(id, "model.safetensors", m.repo.Files("main")["model.safetensors"], hub2)
	}
}

// The team's own client filled the home first. Then main moves, a dummy prefetch
// comes between, and old snapshots are evicted.
func TestOfflineFromAHomeThatHasLivedLong(t *testing.T) {
	m := newLongLived(t, nil)
	first := m.repo.Files("main")
	own := printed[string](t, hub2.run(m.job(noXet), "snapshot", m.repo.ID()))
	m.hub.Reset()
	if m.prefetch(m.repo.ID()); m.hub.FileBytes() > 0 {
		t.Errorf("the team's files were fetched again: %v", m.hub.Requests(hubtest.Match{}))
	}
	var commits []string
	var weights *hubtest.File
	for seed := range uint64(3) {
		weights = shard(10+seed, "a", 1<<20)
		commits = append(commits, m.repo.Commit("main", hubtest.Files{"model.safetensors": weights}))
		m.prefetch(m.repo.ID(), "--max-size=3MiB")
	}
	m.repo.Commit("main", hubtest.Files{"model.safetensors": shard(20, "a", 1<<20)})
	m.prefetch(m.repo.ID(), "--max-size=3MiB", "--load-format=dummy")

	m.wantWeights(m.repo.ID(), "model.safetensors", weights, hub2, hub0)
	wantFiles(t, own, first)
	if _, err := os.Stat(filepath.Join(filepath.Dir(own), commits[0])); err == nil {
		t.Error("an old snapshot is still there")
	}
	if warnings := printed[[]string](t, hub2.run(m.job("HF_HUB_OFFLINE=1"), "scan_warnings")); len(warnings) > 0 {
		t.Error(warnings)
	}
}

// No list says what the job needs, as on a hosted runner.
func TestAnExportReplaysAJobUnderARateLimit(t *testing.T) {
	m := newLongLived(t, nil)
	rows := filepath.Join(t.TempDir(), "train.parquet")
	want := printed[string](t, hub2.run(m.job(), "make_parquet", rows))
	parquet, err := os.ReadFile(rows)
	if err != nil {
		t.Fatal(err)
	}
	m.hub.AddRepo("datasets/org/rows", hubtest.Files{"README.md": hubtest.Text("# Rows\n"), "data/train.parquet": hubtest.LFS(parquet)})
	dir, keys := filepath.Join(m.dir, "0"), map[string]bool{}
	for range 2 {
		cache := harness.Serve(t, "--upstream", m.hub.URL, "--dir", dir, "--ref-ttl=0", "--auth-ttl=0")
		wantTransformers(newJob(t, cache.URL), hub2, m.repo.ID())
		if got := printed[string](t, hub2.run(newJob(t, cache.URL), "dataset", "org/rows", "whole")); got != want {
			t.Errorf("the rows hash to %s, want %s", got, want)
		}
		cache.Stop()
		if log := cache.Log(); strings.Contains(log, "status=429") || !strings.Contains(log, "status=200") {
			t.Errorf("the job was told to wait:\n%s", log)
		}
		keys[harness.Run(t, "export", "--dir", dir, dir+"0").OK(t).Stdout] = true
		dir += "0"
		m.hub.Inject(hubtest.Match{}, hubtest.RateLimited(time.Second))
	}
	if len(keys) != 1 {
		t.Errorf("the key changed: %v", keys)
	}
}
