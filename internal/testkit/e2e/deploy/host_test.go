//go:build deploy

package deploy

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
)

// testService runs a server's command line and its health check, which are
// configured by variables alone, and prefetches through it.
func testService(t *testing.T, serve, health []string) {
	w, address := newWorld(t), freeAddress(t)
	env := []string{"HFCACHE_DIR=" + t.TempDir(), "HFCACHE_LISTEN=" + address, "HFCACHE_UPSTREAM=" + w.hub.URL}
	server := harness.Start(t, w.command(env, serve...))
	harness.Exec(t, w.command(env, health...)).OK(t)
	w.useCache(harness.Binary(t), "http://"+address)
	server.Stop().OK(t)
}

// useCache prefetches the model with a binary, and loads it from the cache.
func (w *world) useCache(binary, endpoint string) {
	w.t.Helper()
	env := []string{"HF_ENDPOINT=" + endpoint, "HF_TOKEN=" + token, "HF_HOME=" + w.t.TempDir()}
	prefetch := w.command(env, binary, "prefetch", model)
	prefetch.Dir = w.t.TempDir()
	harness.Exec(w.t, prefetch).OK(w.t)
	w.wantWarm(func() harness.Result {
		return harness.Exec(w.t, w.command(env, "vllm", "bench", "latency", "--model", model))
	}, "from "+endpoint)
}

func TestSystemdUnit(t *testing.T) {
	text := strings.ReplaceAll(readFile(t, inRepo(t, "deploy/systemd/hfcache.service")), "=/usr/local/bin/hfcache", "="+harness.Binary(t))
	unit := assignments(text)
	testService(t, strings.Fields(unit["ExecStart"]), strings.Fields(unit["ExecStartPost"]))

	t.Run("verify", func(t *testing.T) {
		if _, err := exec.LookPath("systemd-analyze"); err != nil {
			t.Skip("no systemd-analyze on PATH")
		}
		path := filepath.Join(t.TempDir(), "hfcache.service")
		writeFile(t, path, text)
		// An unknown key is only a warning.
		if result := harness.Exec(t, exec.Command("systemd-analyze", "verify", path)).OK(t); strings.Contains(result.Stderr, "hfcache.service") {
			t.Error(result)
		}
	})
}

func TestComposeFile(t *testing.T) {
	config := harness.Exec(t, tool(t, "docker-compose", "-f", inRepo(t, "deploy/compose.yaml"), "config")).OK(t).Stdout
	service := decode[struct {
		Services map[string]struct {
			Command []string
			Build   struct{ Context, Dockerfile string }
			Ports   []struct {
				HostIP string `yaml:"host_ip"`
			}
		}
	}](t, config).Services["hfcache"]
	if len(service.Ports) != 1 || service.Ports[0].HostIP == "" {
		t.Errorf("the port must be published on the bridge alone: %v", service.Ports)
	}
	dockerfile := readFile(t, filepath.Join(service.Build.Context, service.Build.Dockerfile))
	_, health, _ := strings.Cut(dockerfile, "\nHEALTHCHECK ")
	_, health, _ = strings.Cut(health, " CMD ")
	health, _, _ = strings.Cut(health, "\n")
	testService(t, append([]string{"hfcache"}, service.Command...), decode[[]string](t, health))
}

func TestModalApp(t *testing.T) {
	w := newWorld(t)
	env := []string{
		"PYTHONPATH=testdata/python", "PYTHONDONTWRITEBYTECODE=1",
		"VOLUME=" + t.TempDir(), "HF_TOKEN=" + token, "HFCACHE_UPSTREAM=" + w.hub.URL,
	}
	run := func(model string) harness.Result {
		return harness.Exec(t, w.command(env, "python3", "-m", "modal", inRepo(t, "deploy/modal/benchmark.py"), model))
	}
	result := run(model)
	w.wantLoaded(result, "offline")
	wantText(t, result.Stdout, "committed\nstarted H100")
	w.wantWarm(func() harness.Result { return run(model) }, "offline")
	if result := run("org/mistyped"); result.Code == 0 || strings.Contains(result.Stdout, "started H100") {
		t.Errorf("a failed prefetch must not start the GPU: %v", result)
	}
}

// Defining the app contacts nobody, and checks its arguments.
func TestModalLibraryAcceptsTheApp(t *testing.T) {
	slow(t)
	bin, err := harness.Venv("modal", "modal==1.7.1")
	check(t, err)
	cmd := exec.Command(filepath.Join(bin, "python"), "-B", "-W", "error", "-c", "import benchmark; print(benchmark.app.name)")
	cmd.Dir, cmd.Env = inRepo(t, "deploy/modal"), harness.CleanEnv(append(harness.NoInternet(t), "HOME="+t.TempDir())...)
	wantText(t, harness.Exec(t, cmd).OK(t).Stdout, "hfcache-benchmark")
}
