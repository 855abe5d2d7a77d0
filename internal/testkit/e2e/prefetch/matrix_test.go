package prefetch_test

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"hfcache/internal/testkit/hubtest"
)

func TestMatrixFeedsPrefetch(t *testing.T) {
	w := newWorld(t)
	for _, id := range []string{"Qwen/Qwen3-0.6B", "Qwen/Qwen3-1.7B", "Qwen/Qwen3-32B"} {
		w.hub.AddRepo(id, model(id))
	}
	w.hub.AddRepo("datasets/openai/gsm8k", hubtest.Files{"main/test-0.parquet": hubtest.Generated(1, 10), "main/train-0.parquet": hubtest.Generated(2, 10)})
	configs := "--benchmark-configs-dir=" + w.abs(examples+"benchmarks")
	w.write("output", "earlier=1\n")
	w.env = []string{"GITHUB_OUTPUT=output"}
	printed := w.run("matrix", configs, "--runner-config", w.abs(examples+"runners.yaml"), "--runners", " GPU, ,tpu", "--models", "").OK(t)
	const want = `{"include":[{"runner":"gpu-small","models":"qwen/qwen3-0.6b"},{"runner":"gpu-large","models":"qwen/qwen3-32b"}]}` + "\n"
	if printed.Stdout != want || w.read("output") != "earlier=1\nbenchmark_matrix="+want {
		t.Errorf("%s\n%s", printed, w.read("output"))
	}
	w.contains(printed.Stderr, "tpu", "matches no job")

	w.stdin = strings.ReplaceAll(printed.Stdout, `"`, "'")
	got := w.report(0, configs, "--matrix", "-").selected()
	if !maps.Equal(got, map[string]string{
		"Qwen/Qwen3-0.6B": allLoaded, "Qwen/Qwen3-1.7B": smallFiles, "Qwen/Qwen3-32B": smallFiles, "datasets/openai/gsm8k": "main/test-0.parquet main/train-0.parquet",
	}) {
		t.Errorf("%q", got)
	}
}

func TestReposThatConfigsName(t *testing.T) {
	w := newWorld(t)
	target := model("target")
	target["config.json"] = hubtest.Text(`{"auto_map": {"AutoModel": "org/code--m.Model"}, "speculators_config": {"verifier": {"name_or_path": "org/draft"}}}`)
	draft := model("draft")
	draft["config.json"] = hubtest.Text(`{"speculators_config": {"verifier": {"name_or_path": "org/target"}}}`)
	w.hub.AddRepo("org/target", target)
	w.hub.AddRepo("org/draft", draft)
	w.hub.AddRepo("org/lora", hubtest.Files{"adapter_model.safetensors": hubtest.Generated(1, 10)})
	w.hub.AddRepo("datasets/org/flat", hubtest.Files{"all.jsonl": hubtest.Generated(2, 3e6)})
	const test = `[{"parameters": {"model": "org/draft", "load_format": "dummy", "lora_modules": "l=org/lora", "dataset_name": "hf", "dataset_path": "org/flat"}}]`
	w.write("plain.json", test)
	w.write("trusting.json", strings.Replace(test, `"model"`, `"trust_remote_code": "", "model"`, 1))

	w.contains(strings.Join(w.report(0, "--benchmark-configs-dir", "plain.json").Warnings, "\n"), "org/code: repo not found")
	w.contains(w.prefetch(1, "--benchmark-configs-dir", "trusting.json").Stderr, "org/code: repo not found", "through org/target")
	w.hub.AddRepo("org/code", hubtest.Files{"m.py": hubtest.Text("pass"), "w.bin": hubtest.Generated(3, 10)})
	w.cache = t.TempDir()
	w.serve()
	got := w.report(0, "--benchmark-configs-dir", "trusting.json").selected()
	if !maps.Equal(got, map[string]string{
		"org/draft": smallFiles, "org/target": smallFiles, "org/code": "m.py", "org/lora": "adapter_model.safetensors", "datasets/org/flat": "all.jsonl",
	}) {
		t.Errorf("%q", got)
	}
}

func TestReportsNameTheCauseAndKeepTextInert(t *testing.T) {
	w := newWorld(t)
	w.hub.AddRepo("org/m", model("m"))
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("[\r\n" +
		`{"test_name": "good", "parameters": {"model": " org/m "}},` + "\r\n" +
		`{"test_name": "x|<img>\n::error::\u001b[2J##[error]\nfailures=0", "parameters": {"model": "org/typo"}}]`)
	w.must(err)
	w.write("configs/a.json", saved)
	w.write("configs/b.json", "[\n\n{oops}]")
	w.env = []string{"GITHUB_OUTPUT=output", "GITHUB_STEP_SUMMARY=summary"}

	dry := w.prefetch(1, "--benchmark-configs-dir", "configs", "--dry-run")
	w.contains(dry.Stdout, w.hub.Repo("org/m").Head("main")[:12], "4.0 MiB", "2 repos", "model, tokenizer by configs/a.json, test good")
	w.contains(dry.Stderr, "org/typo: repo not found", "configs/a.json, test x|", "configs/b.json:3")
	if w.weightBytes() > 0 {
		t.Errorf("a dry run fetched %d bytes of weights", w.weightBytes())
	}
	markdown := w.prefetch(1, "--benchmark-configs-dir", "configs", "--markdown", "--benchmark-records", "new/records.json").Stdout
	w.contains(w.read("summary"), markdown, "| org/m |", `x\|&lt;img&gt;`)
	if all := dry.Stdout + dry.Stderr + w.read("summary"); regexp.MustCompile(`(?m)^\s*::|\x1b|##\[`).MatchString(all) || strings.Contains(w.read("summary"), "<img") {
		t.Errorf("live text in:\n%s", all)
	}
	if outputs := w.read("output"); !regexp.MustCompile(`^(endpoint=\nbytes=\d+\ncached_bytes=\d+\nfetched_bytes=\d+\nfailures=2\nplan=\[.*\]\n){2}$`).MatchString(outputs) {
		t.Errorf("outputs:\n%s", outputs)
	}

	var records []struct {
		Benchmark, Model struct {
			Name  string
			Extra map[string]string `json:"extra_info"`
		}
		Metric struct {
			Name   string
			Values []float32 `json:"benchmark_values"`
		}
	}
	w.must(json.Unmarshal([]byte(w.read("new/records.json")), &records))
	fetched := map[string]float32{}
	for _, record := range records {
		if record.Benchmark.Name == "hfcache prefetch" && record.Metric.Name == "fetched_bytes" {
			fetched[record.Model.Name] = record.Metric.Values[0]
		}
	}
	if len(fetched) != 2 || fetched["org/m"] < 2*shardSize {
		t.Errorf("records: %+v", records)
	}
}

func TestWholeRealMatrix(t *testing.T) {
	w := newWorld(t)
	configs := w.abs("../../../../../shared/matrix/configs")
	paths, _ := filepath.Glob(configs + "/*/*.json")
	if len(paths) == 0 {
		t.Skip("the real configs are not beside the repository")
	}
	const typo = "Qwen/Qwen-3-8B"
	for _, path := range paths {
		content, err := os.ReadFile(path)
		w.must(err)
		for _, m := range regexp.MustCompile(`"(?:model|tokenizer)": *"([^"]+)"`).FindAllStringSubmatch(string(content), -1) {
			if m[1] != typo && w.hub.Repo(m[1]) == nil {
				w.hub.AddRepo(m[1], model(m[1]))
			}
		}
	}
	dry := w.report(1, "--benchmark-configs-dir", configs, "--dry-run")
	if len(dry.Errors) != 1 || w.weightBytes() > 0 {
		t.Fatalf("%q, and %d bytes of weights", dry.Errors, w.weightBytes())
	}
	w.contains(dry.Errors[0], typo, "hpu/serving-tests-hpu.json, test serving_qwen3_8b")

	w.hub.AddRepo(typo, model(typo))
	w.serve("--ref-ttl", "1ms") // so that the 404 above is forgotten
	counts := map[string]int{}
	for _, files := range w.report(0, "--benchmark-configs-dir", configs).selected() {
		counts[files]++
	}
	if !maps.Equal(counts, map[string]int{allLoaded: 6, smallFiles: 15}) {
		t.Errorf("repos by selection: %v", counts)
	}

	// With every shard overwritten in place, any hashing would show as a new download.
	spoiled := 0
	w.must(filepath.Walk(w.cache, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Size() == shardSize && info.Mode()&0o222 == 0 {
			spoiled++
			w.must(os.Chmod(path, 0o644))
			w.must(os.WriteFile(path, make([]byte, shardSize), 0o644))
			w.must(os.Chmod(path, info.Mode()))
			w.must(os.Chtimes(path, info.ModTime(), info.ModTime()))
		}
		return nil // the server's temporary files come and go
	}))
	w.hub.Reset()
	w.serve()
	if again := w.report(0, "--benchmark-configs-dir", configs); spoiled != 12 || again.CachedBytes != again.Bytes || w.hub.FileBytes() > 0 {
		t.Errorf("%d shards; %d of %d bytes were cached, and the Hub sent %d", spoiled, again.CachedBytes, again.Bytes, w.hub.FileBytes())
	}
}
