//go:build deploy

package deploy

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
)

func TestSidecarManifest(t *testing.T) {
	job := decode[object](t, readFile(t, inRepo(t, "deploy/kubernetes/sidecar.yaml")))
	testSidecar(t, job.Spec.Template.Spec, "first")
}

// testSidecar runs two pods on one hostPath. The cluster tests have a real kubelet do so.
func testSidecar(t *testing.T, spec podSpec, job string) {
	wantFitForStrictPods(t, spec)
	w, hostPath := newWorld(t), openDir(t)
	first, second := w.newPod("first", spec, hostPath), w.newPod("second", spec, hostPath)
	first.initialize()
	result := first.run()
	w.wantLoaded(result, "from http://127.0.0.1:")
	wantText(t, result.Stdout, "/-/jobs/"+job)

	second.initialize()
	var warm harness.Result
	w.wantWarm(func() harness.Result { warm = second.run(); return warm }, "from http://127.0.0.1:")
	// The Python client sends a HEAD before it looks for the file in its own cache.
	_, endpoint, _ := strings.Cut(strings.TrimSpace(warm.Stdout), "from ")
	harness.Exec(t, w.command(nil, "curl", "-fsSI", "-H", "Authorization: Bearer "+token, endpoint+"/"+model+"/resolve/main/model.safetensors")).OK(t)
	links, err := filepath.Glob(filepath.Join(second.dir, "*/models--*/blobs", w.weights.SHA256()))
	if err != nil || len(links) != 1 || !bytes.Equal([]byte(readFile(t, links[0])), w.weights.Bytes()) {
		t.Errorf("the job's own cache has no link to the weights: %v %v", links, err)
	}

	info, err := os.Stat(hostPath)
	check(t, err)
	if info.Mode().Perm()&0o007 != 0 {
		t.Errorf("the hostPath is open to everyone: %v", info.Mode())
	}

	// The kubelet restarts a sidecar, and the job's HF_ENDPOINT must still be right.
	first.servers[0].Kill()
	first.serve(spec.InitContainers[1])
	if again := first.run().OK(t); again.Stdout != result.Stdout {
		t.Errorf("before the restart: %safter it: %s", result.Stdout, again.Stdout)
	}
	second.servers[0].Stop().OK(t)
}

// wantFitForStrictPods checks what a ResourceQuota, runAsNonRoot, a Guaranteed pod and
// a limit on the time in Pending ask of the containers that a recipe adds.
func wantFitForStrictPods(t *testing.T, spec podSpec) {
	t.Helper()
	for _, c := range spec.InitContainers {
		if r := c.Resources; r.Requests != nil || r.Limits["cpu"] == "" || r.Limits["memory"] == "" {
			t.Errorf("%s must have limits for CPU and memory, and no requests: %+v", c.Name, r)
		}
		if id := c.SecurityContext; id.User == nil || *id.User == 0 && (id.NonRoot == nil || *id.NonRoot) {
			t.Errorf("%s would not start in a pod with runAsNonRoot", c.Name)
		}
		if c.RestartPolicy != "Always" && c.Args[0] != "init" {
			t.Errorf("%s keeps the pod Pending while it runs %v", c.Name, c.Args)
		}
	}
}
