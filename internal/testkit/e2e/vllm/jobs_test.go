//go:build vllm

package vllm

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

const token = "hf_benchmark"

type parameters map[string]any

// benchmark is a test of a suite, as its config has it.
type benchmark struct {
	Name       string     `json:"test_name"`
	Parameters parameters `json:"parameters"`
	suite      string
	// weights are the safetensors files that the job ends up with, by repo.
	weights map[string]string
	// offlineWeights, if set, replace them in an offline job.
	offlineWeights map[string]string
}

var benchmarks = []benchmark{
	{
		Name: "gated-shards-lora-dataset", suite: "throughput",
		Parameters: parameters{
			"model": "Acme/Gated-Shards", "enable_lora": "", "lora_path": "Acme/Adapter",
			"dataset_name": "hf", "dataset_path": "openai/gsm8k",
		},
		weights: map[string]string{
			"Acme/Gated-Shards": "model-00001-of-00003.safetensors model-00002-of-00003.safetensors model-00003-of-00003.safetensors",
			"Acme/Adapter":      "adapter_model.safetensors",
		},
	},
	{
		Name: "dummy-tokenizer-draft", suite: "latency",
		Parameters: parameters{
			"model": "Acme/Dummy", "load_format": "dummy", "tokenizer": "Acme/Words",
			"speculative_config": parameters{
				"model": "Acme/Draft", "method": "draft_model", "num_speculative_tokens": 1,
				"draft_load_config": parameters{"load_format": "auto"},
			},
		},
		weights: map[string]string{"Acme/Dummy": "", "Acme/Draft": "model.safetensors"},
	},
	{
		Name: "mistral-layout", suite: "latency",
		Parameters: parameters{"model": "Acme/Native"},
		weights:    map[string]string{"Acme/Native": "consolidated.safetensors"},
	},
	{
		Name: "both-layouts", suite: "latency",
		Parameters:     parameters{"model": "Acme/Two-Layouts"},
		weights:        map[string]string{"Acme/Two-Layouts": "consolidated.safetensors"},
		offlineWeights: map[string]string{"Acme/Two-Layouts": "model-00001-of-00002.safetensors model-00002-of-00002.safetensors"},
	},
}

// suites has the least work that each kind of benchmark can do, and the line that ends it.
var suites = map[string]struct {
	parameters parameters
	result     string
}{
	"latency":    {parameters{"input_len": 8, "batch_size": 1, "num_iters_warmup": 0, "num_iters": 1}, "Avg latency:"},
	"throughput": {parameters{"num_prompts": 2}, "Throughput:"},
}

// offline is b as far as it can run without a Hub, which the datasets library cannot.
func (b benchmark) offline() benchmark {
	if b.Parameters = maps.Clone(b.Parameters); b.Parameters["dataset_path"] != nil {
		delete(b.Parameters, "dataset_path")
		b.Parameters["dataset_name"], b.Parameters["input_len"] = "random", 8
	}
	if b.offlineWeights != nil {
		b.weights = b.offlineWeights
	}
	return b
}

func (b benchmark) complete() benchmark {
	all := parameters{"enforce_eager": "", "dtype": "float32", "max_model_len": 128, "output_len": 2}
	maps.Copy(all, suites[b.suite].parameters)
	maps.Copy(all, b.Parameters)
	b.Parameters = all
	return b
}

// args turns keys into flags, as the benchmark scripts do.
func (b benchmark) args() []string {
	args := []string{"bench", b.suite}
	for key, value := range b.complete().Parameters {
		text := fmt.Sprint(value)
		if nested, ok := value.(parameters); ok {
			encoded, _ := json.Marshal(nested)
			text = string(encoded)
		}
		args = append(args, strings.Fields("--"+strings.ReplaceAll(key, "_", "-")+" "+text)...)
	}
	return args
}

// writeConfigs writes a tree of configs in which, as in PyTorch's, dummy serving
// tests make the jobs and the other suites need the weights.
func writeConfigs(t *testing.T, benchmarks []benchmark) string {
	files := map[string][]any{}
	for _, b := range benchmarks {
		server := parameters{"model": b.Parameters["model"], "load_format": "dummy", "tensor_parallel_size": 1}
		files["serving"] = append(files["serving"], parameters{"test_name": b.Name, "server_parameters": server})
		files[b.suite] = append(files[b.suite], b.complete())
	}
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "cpu"), 0o755))
	for suite, tests := range files {
		content, err := json.Marshal(tests)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, "cpu", suite+"-tests-cpu.json"), content, 0o644))
	}
	return dir
}

// startHub serves the repos that testdata/repos.py has written to dir.
func startHub(t *testing.T, dir string) *hubtest.Hub {
	repos := map[string]hubtest.Files{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		folder, name, _ := strings.Cut(path, "/")
		if repos[folder] == nil {
			repos[folder] = hubtest.Files{}
		}
		content, err := os.ReadFile(filepath.Join(dir, path))
		if repos[folder][name] = hubtest.LFS(content); slices.Contains([]string{".json", ".jinja", ".md"}, filepath.Ext(name)) {
			repos[folder][name] = hubtest.Git(content)
		}
		return err
	}))
	hub := hubtest.Start(t)
	for folder, files := range repos {
		hub.AddRepo(strings.ReplaceAll(folder, "--", "/"), files)
	}
	hub.Repo("Acme/Gated-Shards").SetVisibility(hubtest.Gated).Grant(token)
	return hub
}

// TestJobs takes a matrix from its configs to `vllm bench`. Choose among the ways and
// the benchmarks with -run TestJobs/WAY/BENCHMARK.
func TestJobs(t *testing.T) {
	repos, generate := t.TempDir(), python(t, "repos.py")
	must(t, harness.RunTool("", generate[0], append(generate[1:], repos)...))

	for _, way := range []string{"hub-down", "link", "offline"} {
		t.Run(way, func(t *testing.T) {
			benchmarks := slices.Clone(benchmarks)
			for i := 0; way == "offline" && i < len(benchmarks); i++ {
				benchmarks[i] = benchmarks[i].offline()
			}
			configs := writeConfigs(t, benchmarks)
			jobs := harness.Run(t, "matrix", "--benchmark-configs-dir", configs, "--runners", "gnr").OK(t).Stdout

			hub, home := startHub(t, repos), t.TempDir()
			cache := []string{"--upstream", hub.URL, "--dir", t.TempDir(), "--min-free", "0"}
			prefetch := harness.Command(t, append([]string{"prefetch", "--strict", "--benchmark-configs-dir", configs, "--matrix", "-"}, cache...)...)
			if way == "offline" {
				prefetch.Args = append(prefetch.Args, "--hf-home", home)
			}
			prefetch.Env, prefetch.Stdin = append(prefetch.Env, "HF_TOKEN="+token), strings.NewReader(jobs)
			harness.Exec(t, prefetch).OK(t)

			// A Hub that answers nothing but errors still shows what it was asked for.
			hub.Reset()
			hub.Inject(hubtest.Match{}, hubtest.Status(http.StatusServiceUnavailable))
			command, env := python(t, "bench.py"), append(engineEnv(t, home, hub.URL), "HF_TOKEN="+token)
			if way == "offline" {
				env = append(env, "HF_HUB_OFFLINE=1")
			} else {
				run := []string{harness.Binary(t), "run", "--json", "--fail-on-miss", fmt.Sprint("--link=", way == "link")}
				command = slices.Concat(run, cache, []string{"--"}, command)
			}
			job := exec.Command(command[0], command[1:]...)
			if job.Env = env; way != "offline" {
				// For hfcache, that variable would name a running cache.
				job.Env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "HF_ENDPOINT=") })
			}
			vllm := startDriver(t, job)
			ran := false
			for _, b := range benchmarks {
				t.Run(b.Name, func(t *testing.T) {
					b.run(t, vllm)
					ran = true
				})
			}
			result := vllm.end().OK(t)
			for _, request := range hub.Requests(hubtest.Match{Class: hubtest.Resolve | hubtest.CDN | hubtest.CAS}) {
				// Once its TTL is over, the cache may ask where the branch points.
				if way == "offline" || request.Method != http.MethodHead || !strings.Contains(request.Path, "/resolve/main/") {
					t.Errorf("the Hub was asked: %s %s", request.Method, request.Path)
				}
			}
			if ran && way != "offline" {
				checkReport(t, result.Stderr, way == "link")
			}
		})
	}
}

func (b benchmark) run(t *testing.T, vllm *driver) {
	logPath := filepath.Join(t.TempDir(), "log")
	var answer struct{ Cache string } // the job's HF_HUB_CACHE
	failure := vllm.ask(t, map[string]any{"args": b.args(), "log": logPath}, &answer)
	log, err := os.ReadFile(logPath)
	must(t, err)
	_, figures, finished := strings.Cut(string(log), suites[b.suite].result)
	if failure != "" || !finished {
		t.Fatalf("vllm %q:\n%s\n%s", b.args(), log[max(len(log)-8000, 0):], failure)
	}
	figures, _, _ = strings.Cut(figures, "\n")
	t.Log(suites[b.suite].result + figures)

	for repo, want := range b.weights {
		got := slices.DeleteFunc(snapshotFiles(t, answer.Cache, repo), func(name string) bool { return !strings.HasSuffix(name, ".safetensors") })
		if strings.Join(got, " ") != want {
			t.Errorf("the job has the weights %q of %s, want %q", got, repo, want)
		}
	}
}

// snapshotFiles lists what a client's cache holds of a model.
func snapshotFiles(t *testing.T, cache, repo string) (names []string) {
	snapshots := os.DirFS(filepath.Join(cache, "models--"+strings.ReplaceAll(repo, "/", "--"), "snapshots"))
	must(t, fs.WalkDir(snapshots, ".", func(path string, entry fs.DirEntry, err error) error {
		if _, name, _ := strings.Cut(path, "/"); err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}

// checkReport reads the report that ends the log of `hfcache run`.
func checkReport(t *testing.T, log string, link bool) {
	var report struct {
		Hits, Misses, Failures int
		Used                   []struct {
			Path                   string
			Linked, Probed, Unread bool
		}
	}
	must(t, json.NewDecoder(strings.NewReader(log[strings.LastIndex("\n"+log, "\n{"):])).Decode(&report))
	if report.Hits == 0 || report.Misses+report.Failures > 0 {
		t.Errorf("%d hits, %d misses and %d failures", report.Hits, report.Misses, report.Failures)
	}
	for _, file := range report.Used {
		if strings.HasSuffix(file.Path, ".safetensors") && !file.Probed && !file.Unread && file.Linked != link {
			t.Errorf("%s: linked is %t", file.Path, file.Linked)
		}
	}
}
