//go:build live

package live

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	upstream      = "https://huggingface.co"
	miniLM        = "sentence-transformers/all-MiniLM-L6-v2"
	upstreamBytes = "hfcache_upstream_bytes_total"
	hubPin        = "huggingface_hub==2.8.0"
)

// The repos also hold their weights in other formats, which would add only time.
var files = []string{"config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"}

func TestPrefetchThenDownload(t *testing.T) {
	cache := serve(t)
	prefetch := harness.Command(t, slices.Concat([]string{"prefetch", miniLM}, includes())...)
	prefetch.Env = environment(t, cache.URL)
	t.Log(harness.Exec(t, prefetch).OK(t).Stdout)
	wantWarm(t, cache, miniLM, download(t, upstream, miniLM))
}

func TestColdThenWarmDownload(t *testing.T) {
	const repo = "openai-community/gpt2"
	cache := serve(t)
	want := download(t, upstream, repo)
	if got := download(t, cache.URL, repo); !maps.Equal(got, want) {
		t.Errorf("cold: %v\ndirect: %v", got, want)
	}
	wantWarm(t, cache, repo, want)
}

func TestTransformersLoadsWeights(t *testing.T) {
	python, cache := torchPython(t), serve(t)
	embed := func() float64 {
		cmd := exec.Command(python, "testdata/embed.py", miniLM)
		cmd.Env = environment(t, cache.URL)
		t.Log(harness.Exec(t, cmd).OK(t).Stdout)
		return cache.Metric(upstreamBytes)
	}
	if cold, warm := embed(), embed(); cold == 0 || warm != cold {
		t.Errorf("file bytes from upstream: %.0f cold, %.0f warm", cold, warm-cold)
	}
}

// wantWarm wants a download with these hashes, and no file byte from upstream.
func wantWarm(t *testing.T, cache *harness.Server, repo string, want map[string]string) {
	before := cache.Metric(upstreamBytes)
	if got := download(t, cache.URL, repo); !maps.Equal(got, want) {
		t.Errorf("warm: %v\ndirect: %v", got, want)
	}
	if after := cache.Metric(upstreamBytes); before == 0 || after != before {
		t.Errorf("file bytes from upstream: %.0f to fill the cache, %.0f more for a warm download", before, after-before)
	}
	t.Logf("%s: %.0f bytes filled the cache; sha256 %v", repo, before, want)
}

// environment is this machine's, since it may need proxies or HF_HUB_* settings to
// reach the Hub, but with no token and an empty cache.
func environment(t *testing.T, endpoint string) []string {
	env := harness.CleanEnv()
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		if strings.HasPrefix(name, "HF_HUB_") && name != "HF_HUB_CACHE" || strings.HasSuffix(name, "_PROXY") {
			env = append(env, entry)
		}
	}
	return append(env, "HF_HOME="+t.TempDir(), "HF_ENDPOINT="+endpoint, "HF_HUB_DISABLE_UPDATE_CHECK=1")
}

func serve(t *testing.T) *harness.Server {
	cmd := harness.ServeCommand(t, "--upstream", upstream)
	cmd.Env = environment(t, upstream)
	cache := harness.StartServer(t, cmd)
	t.Cleanup(func() { t.Logf("the cache's log:\n%s", cache.Log()) })
	return cache
}

func includes() (flags []string) {
	for _, name := range files {
		flags = append(flags, "--include", name)
	}
	return flags
}

// download runs `hf download`, and returns the sha256 of each file.
func download(t *testing.T, endpoint, repo string) map[string]string {
	bin, err := harness.Venv("hf", hubPin)
	if err != nil {
		t.Fatal(err)
	}
	folder := t.TempDir()
	cmd := exec.Command(filepath.Join(bin, "hf"), slices.Concat([]string{"download", repo, "--local-dir", folder}, includes())...)
	cmd.Env = environment(t, endpoint)
	harness.Exec(t, cmd).OK(t)
	hashes := map[string]string{}
	for _, name := range files {
		if hashes[name], err = hashFile(os.DirFS(folder), name); err != nil {
			t.Fatal(err)
		}
	}
	return hashes
}

func hashFile(folder fs.FS, name string) (string, error) {
	f, err := folder.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return fmt.Sprintf("%x", h.Sum(nil)), err
}

// torchPython has transformers and conda-forge's torch for CPUs, a download of
// 200 MB; the default wheel brings gigabytes of CUDA.
func torchPython(t *testing.T) string {
	bin, err := harness.Conda("torch", "python=3.12", "pip", "pytorch=2.13.0=cpu_generic*")
	if err != nil {
		t.Fatal(err)
	}
	python := filepath.Join(bin, "python")
	if err := harness.RunTool("", python, "-m", "pip", "install", "--quiet", "--no-compile", hubPin, "transformers==5.27.1"); err != nil {
		t.Fatal(err)
	}
	return python
}
