//go:build clients && allclients

package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"hfcache/internal/api"
	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
)

func TestLinksWithMoreClients(t *testing.T) {
	t.Parallel()
	for _, p := range []python{hub14, hub121, hub1} {
		t.Run(string(p), func(t *testing.T) { testRunLinks(t, p) })
	}
	for _, p := range []python{hub034, hub2} {
		t.Run(string(p)+"+transformers", func(t *testing.T) { testRunLinks(t, p, "transformers") })
	}
}

func TestLinksInContainers(t *testing.T) {
	t.Parallel()
	for _, p := range []python{hub0, hub1, hub2} {
		for _, volume := range []string{"ext4", "xfs"} {
			t.Run("docker/"+string(p)+"/"+volume, func(t *testing.T) { testDockerRecipe(t, p, volume, "0", "0", "61400") })
			t.Run("sidecar/"+string(p)+"/"+volume, func(t *testing.T) { testSidecarLinks(t, p, volume, "61400", "0", "61400") })
		}
	}
}

// testSidecarLinks has a pod's mounts: the job's folder is on another volume, and at other paths than in the sidecar.
func testSidecarLinks(t *testing.T, p python, volume string, users ...string) {
	s, repo := containerSite(t, volume)
	c := newContainers(t, p, repo)
	for i, user := range users {
		pod, emptyDir := "pod-"+strconv.Itoa(i), t.TempDir()
		site.Must(t, os.Chmod(emptyDir, 0o777))
		server := s.Serve("--link-into", emptyDir, "--link-view", pod, "--link-view-at", "/cache/views/own/files")
		endpoint := server.URL + api.JobPrefix + pod
		cmd := exec.Command(testdata(t, "bin/docker"), "run", "--user", user, "-e", "HF_ENDPOINT", "-e", "HF_TOKEN", "-e", "HF_HUB_CACHE",
			"-v", emptyDir+":/hf/hub", "-v", filepath.Join(s.Dir, "views", pod, "files")+":/cache/views/own/files:ro")
		cmd.Env = harness.CleanEnv("HF_ENDPOINT="+endpoint, "HF_HUB_CACHE=/hf/hub")
		if c.run(cmd); i > 0 {
			wantAllLinked(t, reportIn(t, harness.Run(t, "report", "--json", "--endpoint", endpoint).OK(t).Stdout))
		}
		server.Stop().OK(t)
	}
}
