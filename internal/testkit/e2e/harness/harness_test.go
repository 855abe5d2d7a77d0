package harness

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

func TestInstallRunsOnceAndRecoversFromAFailure(t *testing.T) {
	t.Setenv("TOOLS_DIR", t.TempDir())
	broken := errors.New("interrupted")
	if _, err := Install("tool", []string{"1"}, func(dir string) error { return errors.Join(os.Mkdir(dir, 0o755), broken) }); !errors.Is(err, broken) {
		t.Fatalf("a failed install gave %v", err)
	}
	var runs atomic.Int32
	var callers sync.WaitGroup
	for _, pin := range []string{"1", "1", "1", "2", "2"} {
		callers.Go(func() {
			if _, err := Install("tool", []string{pin}, func(dir string) error { runs.Add(1); return os.Mkdir(dir, 0o755) }); err != nil {
				t.Error(err)
			}
		})
	}
	if callers.Wait(); runs.Load() != 2 {
		t.Errorf("%d installs for two versions", runs.Load())
	}
}

func TestCleanEnvDropsSettingsAndSecrets(t *testing.T) {
	dropped := []string{"HF_TOKEN", "HF_HUB_DISABLE_XET", "HFCACHE_DIR", "AWS_SECRET_ACCESS_KEY", "https_proxy"}
	for _, name := range append(dropped, "KEPT") {
		t.Setenv(name, "x")
	}
	env := CleanEnv()
	for _, name := range append(dropped, "KEPT") {
		if kept := slices.Contains(env, name+"=x"); kept != (name == "KEPT") {
			t.Errorf("%s kept: %v", name, kept)
		}
	}
}

func TestProcessIsObservedAndStopped(t *testing.T) {
	p := Start(t, exec.Command("sh", "-c", `trap 'echo bye; exit 3' TERM; echo ready >&2; while :; do sleep 0.05; done`))
	p.WaitLog("ready")
	if result := p.Stop(); result.Code != 3 || result.Stdout != "bye\n" {
		t.Error(result)
	}
}
