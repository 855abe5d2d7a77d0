package prefetch_test

import (
	"maps"
	"strings"
	"testing"

	"hfcache/internal/testkit/hubtest"
)

func TestListsOfEvaluationsAndWorkloads(t *testing.T) {
	w := newWorld(t)
	for _, id := range []string{"org/small", "org/large", "org/draft", "org/words"} {
		w.hub.AddRepo(id, model(id)).Tag("v2", "main")
	}
	w.write("evals/models.txt", "small.yaml\r\n")
	w.write("evals/small.yaml", "model_name: org/small\ntasks:\n- name: sums\n")
	w.write("workloads/large.yaml", "vllm:\n  model: org/large\n  serve_args: >-\n    --revision=v2 --tokenizer org/words\n    --speculative-config.model org/draft\n")
	for _, args := range [][]string{
		{"--from", "evals/models.txt", "--from", "workloads/large.yaml"},
		{"--benchmark-configs-dir", "."},
	} {
		got := w.report(0, args...)
		if !maps.Equal(got.selected(), map[string]string{"org/small": allLoaded, "org/large": allLoaded, "org/draft": allLoaded, "org/words": smallFiles}) {
			t.Errorf("%q: %q", args, got.selected())
		}
		w.contains(strings.Join(got.Warnings, "\n"), "lm-eval tasks sums are not known")
	}
}

func TestNamesAsOtherToolsWriteThem(t *testing.T) {
	w := newWorld(t)
	small := hubtest.Text("x")
	w.hub.AddRepo("datasets/o/d", hubtest.Files{"data/a.parquet": small, "data/b/c.parquet": small, "data/d.csv": small, "e.parquet": small})
	w.hub.AddRepo("o/g", hubtest.Files{"m.Q4_K_M.gguf": small, "m.Q8_0.gguf": small})
	moved := w.hub.AddRepo("o/m", hubtest.Files{"old": small})
	first := moved.Head("main")
	moved.Commit("main", hubtest.Files{"new": small})
	got := w.report(0, "hf://datasets/o/d/data/**/*.parquet", "o/g:Q4_K_M", "hf://o/m:"+first).selected()
	if !maps.Equal(got, map[string]string{"datasets/o/d": "data/a.parquet data/b/c.parquet", "o/g": "m.Q4_K_M.gguf", "o/m": "old"}) {
		t.Errorf("%q", got)
	}
	w.contains(w.prefetch(1, "o/d").Stderr, "write datasets/o/d")
}

func TestEngineFlag(t *testing.T) {
	w := newWorld(t)
	w.hub.AddRepo("org/m", model("m"))
	w.contains(w.report(0, "org/m", "--load-format=auto", "--engine=SGLang").selected()["org/m"], shard1, "original/model.safetensors")
	w.contains(w.prefetch(2, "org/m", "--engine=tgi").Stderr, "use vllm or sglang")
}
