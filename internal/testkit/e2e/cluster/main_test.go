//go:build cluster && linux

package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
)

// setupVariable passes the setup to the test binary inside the namespaces.
const setupVariable = "E2E_CLUSTER_SETUP"

type setup struct {
	tools
	Repository string
	Work       string // removed at the end: logs, images, the nodes' disks
}

func (s setup) script(name string) string {
	return filepath.Join(s.Repository, "internal/testkit/e2e/cluster/testdata", name)
}

func TestMain(m *testing.M) {
	if os.Getenv(setupVariable) != "" {
		os.Exit(m.Run()) // each script checks for itself that it is isolated
	}
	if err := runIsolated(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runIsolated runs this binary again in namespaces of its own, and removes what is left of it.
func runIsolated() (err error) {
	if _, err := os.Stat("/sys/fs/cgroup/memory"); err != nil || os.Geteuid() != 0 {
		return errors.New("the cluster needs root and cgroup v1: use a virtual machine booted with systemd.unified_cgroup_hierarchy=0")
	}
	var s setup
	if s.Repository, err = harness.Root(); err != nil {
		return err
	}
	if s.tools, err = installTools(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if s.Work, err = os.MkdirTemp("/tmp", "hfcache-cluster-"); err != nil {
		return err
	}
	name := filepath.Base(s.Work)
	defer func() { err = errors.Join(err, removeCgroups(name), os.RemoveAll(s.Work)) }()
	if err := buildStatic(s.Repository, s.Work); err != nil {
		return err
	}
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, s.script("isolate.sh"), append([]string{name}, os.Args...)...)
	cmd.Env = append(s.environ(), setupVariable+"="+string(encoded), "HOME="+s.Work, "TMPDIR=/run",
		"KUBECONFIG="+s.Work+"/kubeconfig", "API_TOKEN="+rand.Text())
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.Work, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

// removeCgroups removes the child of this process's cgroup with that name, in
// each hierarchy. It waits for processes that are still ending.
func removeCgroups(name string) error {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	var groups []string
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		root := filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(fields[1], "name="), fields[2], name)
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				groups = append(groups, path)
			} else if err == nil && entry.Name() == "freezer.state" {
				err = os.WriteFile(path, []byte("THAWED"), 0) // runc freezes a container to update it, and a frozen one cannot end
			}
			return err
		})
	}
	deadline := time.Now().Add(time.Minute)
	for _, group := range slices.Backward(groups) {
		for errors.Is(os.Remove(group), syscall.EBUSY) {
			if time.Now().After(deadline) {
				return fmt.Errorf("the cgroup %s still has processes", group)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	return nil
}

// TestIsolationIsChecked spoils one thing at a time, in namespaces that hold nothing but the check.
func TestIsolationIsChecked(t *testing.T) {
	check := readSetup(t).script("isolated.sh")
	for spoil, want := range map[string]string{
		`unset OUTSIDE`: "not started by isolate.sh",
		`OUTSIDE+=" $(readlink /proc/self/ns/net) "`:                         "net namespace",
		`OUTSIDE+=" $(readlink /proc/self/ns/pid) "`:                         "pid namespace",
		`OUTSIDE+=" $(stat -c device:%d /run) "`:                             "/run is not our own",
		`mount --make-shared /run`:                                           "mounts propagate",
		`mount --bind /dev/zero /dev/kmsg`:                                   "/dev/kmsg",
		`mount --bind /dev/null /proc/sys/kernel/panic`:                      "panic is not read-only",
		`mount -t tmpfs none /sys/fs/cgroup/memory`:                          "not rooted at our own cgroup",
		`mount --bind /dev/null /sys/fs/cgroup/memory/memory.limit_in_bytes`: "memory has no limit",
		`ip link set lo up; ip route add default dev lo`:                     "route out",
		`true`: "/var is not a disk image",
	} {
		result := harness.Exec(t, exec.Command("unshare", "--mount", "--net", "bash", "-ec", spoil+`; "$0" node`, check))
		if result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("after %s, want a refusal with %q: %v", spoil, want, result)
		}
	}
}

func readSetup(t *testing.T) (s setup) {
	if err := json.Unmarshal([]byte(os.Getenv(setupVariable)), &s); err != nil {
		t.Fatal(err)
	}
	return s
}

// TestCluster runs its cases in order on one cluster. Each also runs alone.
func TestCluster(t *testing.T) {
	c := startCluster(t)
	for _, test := range []struct {
		name string
		run  func(cluster)
	}{
		{"upgrade from the release", testUpgradeFromRelease},
		{"node tier", testNodeTier},
		{"admission", testAdmission},
		{"upgrade during downloads", testUpgradeDuringDownloads},
		{"node without a cache", testNodeWithoutCache},
		{"sidecar manifest", testSidecarManifest},
		{"link label", testLinkLabel},
		{"Buildkite", testBuildkite},
		{"secret without a fleet key", testSecretWithoutFleetKey},
		{"peers", testPeers},
		{"joining during a prefetch", testNodeJoinsDuringPrefetch},
		{"scheduled prefetch", testScheduledPrefetch},
		{"central tier", testCentralTier},
		// Last, because a kubelet under pressure deletes images that nothing can pull again.
		{"disk pressure", testDiskPressure},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(c.in(t)) })
	}
}
