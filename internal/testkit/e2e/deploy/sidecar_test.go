//go:build deploy

package deploy

import (
	"os"
	"testing"

	"hfcache/internal/testkit/e2e/harness"
)

func TestSidecarManifest(t *testing.T) {
	job := decode[object](t, readFile(t, inRepo(t, "deploy/kubernetes/sidecar.yaml")))
	testSidecar(t, job.Spec.Template.Spec, "first")
}

// testSidecar runs two pods on one hostPath and one network, as with hostNetwork.
func testSidecar(t *testing.T, spec podSpec, job string) {
	w, hostPath := newWorld(t), openDir(t)
	first, second := w.newPod("first", spec, hostPath), w.newPod("second", spec, hostPath)
	first.initialize()
	var result harness.Result
	w.wantWarm(func() harness.Result { result = first.run(); return result }, "from http://127.0.0.1:")
	wantText(t, result.Stdout, "/-/jobs/"+job)
	w.wantWarm(func() harness.Result { second.initialize(); return second.run() }, "from http://127.0.0.1:")

	info, err := os.Stat(hostPath)
	check(t, err)
	if info.Mode().Perm()&0o007 != 0 {
		t.Errorf("the hostPath is open to everyone: %v", info.Mode())
	}

	first.servers[0].Kill()
	wantFallback(t, first.run())

	// The kubelet restarts a sidecar, and the job's HF_ENDPOINT must still be right.
	first.serve(spec.InitContainers[1])
	if again := first.run().OK(t); again.Stdout != result.Stdout {
		t.Errorf("before the restart: %safter it: %s", result.Stdout, again.Stdout)
	}
	second.servers[0].Stop().OK(t)
}
