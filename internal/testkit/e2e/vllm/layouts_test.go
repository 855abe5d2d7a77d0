//go:build vllm

package vllm

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

var (
	layoutCount = flag.Int("layouts.count", 200, "how many repos to generate")
	layoutSeed  = flag.Uint64("layouts.seed", 1, "which repos to generate")
)

const (
	shards       = "model-00001-of-00002.safetensors model-00002-of-00002.safetensors"
	nativeShards = "consolidated-00001-of-00002.safetensors consolidated-00002-of-00002.safetensors"
)

// A repo has one of mainParts, one of nativeParts, and some of otherParts. An index
// names the files after it.
var (
	mainParts = []string{
		"", "model.safetensors", "model.safetensors.index.json " + shards, "model.safetensors.index.json " + shards, shards,
		"model.safetensors.index.json tensors/a.safetensors tensors/b.safetensors", "weights.safetensors",
		"pytorch_model.bin", "pytorch_model-00001-of-00002.bin pytorch_model-00002-of-00002.bin", "model.pt",
	}
	nativeParts = []string{"", "", "", "", "params.json consolidated.safetensors", "params.json consolidated.safetensors.index.json " + nativeShards}
	otherParts  = []string{
		"pytorch_model.bin", "model.safetensors", "model.fp16.safetensors", "training_args.bin", "mtp.safetensors", "colbert_linear.pt sparse_linear.pt",
		"original/model.safetensors", "original/deep/model.safetensors", "original/consolidated.00.pth original/params.json", "metal/model.bin",
		"onnx/model.onnx onnx/model.onnx_data onnx/config.json", "openvino/openvino_model.bin openvino/openvino_model.xml", "tf_model.h5 flax_model.msgpack", "model.Q4_K_M.gguf",
		"paper.pdf assets/logo.svg data.jsonl.gz", "assets/a.png assets/B.PNG demo.mp4 demo.mov", "code.tar.gz notes.ipynb", "model.keras model.engine",
		"tokenizer.model tokenizer.model.v3 additional_chat_templates/tools.jinja", "modeling.py LICENSE .gitattributes",
		"modules.json 2_Dense_1024/config.json 2_Dense_1024/model.safetensors", "modules.json 2_Dense_1024/config.json 2_Dense_1024/pytorch_model.bin",
		"eagle3/config.json eagle3/model.safetensors eagle3/figure.png",
	}
	loadFormats = map[string][]string{
		"vllm":   {"auto", "auto", "auto", "auto", "dummy", "dummy", "hf", "safetensors", "mistral", "pt", "npcache", "sharded_state"},
		"sglang": {"auto", "auto", "auto", "auto", "safetensors", "mistral", "pt", "npcache"},
	}
	// wholeModel matches what stands for gigabytes, and so must not be fetched for nothing.
	wholeModel = regexp.MustCompile(`^(original/.*|metal/|onnx/|tensors/)?(model|pytorch_model|consolidated|tf_model|flax_model)[^/]*\.(safetensors|bin|pth?|onnx|gguf|h5|msgpack)$`)
)

// layout is a generated repo, and how a job loads it.
type layout struct {
	Engine      string `json:"engine"`
	Repo        string `json:"repo"`
	LoadFormat  string `json:"load_format"`
	DraftFolder string `json:"draft_folder"`
	Cache       string `json:"cache"`
	Offline     bool   `json:"offline"`
	files       hubtest.Files
}

func generate(n int) layout {
	random := rand.New(rand.NewPCG(*layoutSeed, uint64(n)))
	one := func(of ...string) string { return of[random.IntN(len(of))] }
	l := layout{Engine: one("vllm", "vllm", "sglang"), Repo: fmt.Sprintf("acme/%s-%d", one("plain", "plain", "Mistral-Small-4"), n), files: hubtest.Files{}}
	l.LoadFormat = one(loadFormats[l.Engine]...)
	parts := []string{"config.json tokenizer.json", one(mainParts...), one(nativeParts...)}
	if l.Engine == "sglang" { // it looks only at the root, and would take a head there for the model
		parts[1] = strings.ReplaceAll(parts[1], " tensors/", " ")
	}
	for range random.IntN(6) {
		parts = append(parts, one(otherParts...))
	}
	for _, part := range parts {
		names := strings.Fields(part)
		for i, name := range names {
			l.files[name] = content(l.Repo, name, names[i+1:])
		}
	}
	if l.LoadFormat == "sharded_state" { // whose download succeeds even with no weights
		l.files["weights.safetensors"] = content(l.Repo, "weights.safetensors", nil)
	}
	if l.Engine == "vllm" && l.files["eagle3/config.json"] != nil {
		l.DraftFolder = one("", "eagle3")
	}
	return l
}

// content is different for every file, so that a miss cannot hide behind another's bytes.
func content(repo, name string, following []string) *hubtest.File {
	encode := func(v any) []byte {
		text, _ := json.Marshal(v)
		return text
	}
	own := parameters{"file": repo + "/" + name}
	switch {
	case name == "modules.json":
		return hubtest.Git(encode([]parameters{{"type": "sentence_transformers.models.Dense", "path": "2_Dense_1024", "name": repo}}))
	case strings.HasSuffix(name, ".index.json"):
		index := map[string]string{}
		for _, shard := range following {
			index[shard+".weight"] = shard
		}
		return hubtest.Git(encode(parameters{"metadata": own, "weight_map": index}))
	case strings.HasSuffix(name, ".safetensors"):
		// Larger than what a client reads to get at the header.
		const floats = 1 << 16
		header := encode(parameters{"__metadata__": own, "weight": parameters{"dtype": "F32", "shape": []int{floats}, "data_offsets": []int{0, 4 * floats}}})
		return hubtest.LFS(slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, make([]byte, 4*floats)))
	case strings.HasSuffix(name, ".json"):
		return hubtest.Git(encode(own))
	}
	return hubtest.LFS(encode(own))
}

func (l layout) String() string {
	return fmt.Sprintf("%s loads %s as %s from %s", l.Engine, l.Repo, l.LoadFormat, slices.Sorted(maps.Keys(l.files)))
}

func (l layout) test() parameters {
	server := parameters{"model": l.Repo, "load_format": l.LoadFormat}
	if l.DraftFolder != "" {
		server["speculative_config"] = parameters{"subfolder": l.DraftFolder}
	}
	return parameters{l.Engine + "_server_parameters": server}
}

// planned is a repo of prefetch's report.
type planned struct {
	Repo, Status, Error string
	Paths               []string
}

func prefetchAll(t *testing.T, args ...string) map[string]planned {
	var report struct{ Repos []planned }
	result := harness.Run(t, append([]string{"prefetch", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatal(result)
	}
	repos := map[string]planned{}
	for _, repo := range report.Repos {
		repos[repo.Repo] = repo
	}
	return repos
}

// TestLayouts holds the selection against the engines' download functions. The Hub
// stays up, so that an engine fails only where it would without a cache.
func TestLayouts(t *testing.T) {
	hub := hubtest.Start(t)
	var layouts []layout
	var tests []parameters
	for n := range *layoutCount {
		l := generate(n)
		hub.AddRepo(l.Repo, l.files)
		layouts, tests = append(layouts, l), append(tests, l.test())
	}
	config, home := filepath.Join(t.TempDir(), "tests.json"), t.TempDir()
	encoded, err := json.Marshal(tests)
	must(t, err)
	must(t, os.WriteFile(config, encoded, 0o644))

	cache := harness.Serve(t, "--upstream", hub.URL, "--min-free", "0", "--ref-ttl", "2h", "--auth-ttl", "2h")
	online := prefetchAll(t, "--from", config, "--endpoint", cache.URL)
	offline := prefetchAll(t, "--from", config, "--upstream", hub.URL, "--dir", t.TempDir(), "--min-free", "0", "--hf-home", home)

	command := python(t, "download.py")
	job := exec.Command(command[0], command[1:]...)
	job.Env = engineEnv(t, t.TempDir(), cache.URL)
	engines := startDriver(t, job)
	loaded := map[string]int{}
	for n, l := range layouts {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Log(l)
				}
			})
			hub.Reset()
			l.Cache = t.TempDir()
			if failure := engines.ask(t, l, nil); failure != "" {
				if l.LoadFormat == "dummy" {
					t.Fatalf("a dummy run needs no weights, so the driver is at fault: %s", failure)
				}
				t.Skipf("the engine cannot load it, and prefetch says %q: %s\n%s", online[l.Repo].Status, lastLine(failure), l)
			}
			loaded[l.Engine]++
			l.checkOnline(t, online[l.Repo], hub)

			l.Cache, l.Offline = filepath.Join(home, "hub"), true
			if failure := engines.ask(t, l, nil); failure != "" {
				t.Errorf("offline, with %s: %s", offline[l.Repo], lastLine(failure))
			}
		})
	}
	t.Logf("loaded: %v", loaded)
	if flag.Lookup("test.run").Value.String() == "" && loaded["vllm"]*loaded["sglang"] == 0 {
		t.Errorf("an engine loaded nothing, so the driver no longer fits it")
	}
}

func (l layout) checkOnline(t *testing.T, plan planned, hub *hubtest.Hub) {
	if plan.Status != "cached" {
		t.Errorf("the engine loads it, but prefetch fails: %s", plan.Error)
	}
	for _, request := range hub.Requests(hubtest.Match{}) {
		t.Errorf("cold: %s %s", request.Method, request.Path)
	}
	downloaded := snapshotFiles(t, l.Cache, l.Repo)
	for _, path := range plan.Paths {
		if wholeModel.MatchString(path) && !slices.Contains(downloaded, path) {
			t.Errorf("%s is fetched, and the engine does not download it", path)
		}
	}
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}
