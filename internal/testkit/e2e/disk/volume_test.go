package disk

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"hfcache/internal/testkit/e2e/shared/site"
)

// keeper mounts an image in a mount namespace of its own, and freezes and thaws it
// on command. When its input ends, as it does if the test dies, or after five quiet
// minutes, it thaws the volume and exits, which unmounts it.
const keeper = `
set -e
mount -o loop "$1" "$2"
mountpoint -q "$2"
trap 'fsfreeze --unfreeze "$2" 2>/dev/null' EXIT
echo ok
while read -r -t 300 command; do
	fsfreeze "--$command" "$2"
	echo ok
done`

// volume is a real ext4 file system that only one test uses.
type volume struct {
	t       *testing.T
	command func(string)
}

// mountExt4 moves a site onto a new volume, or skips the test.
func mountExt4(t *testing.T, s *site.Site, size int64, mkfsFlags ...string) volume {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		t.Skip("mounting an image takes root on Linux")
	}
	image := filepath.Join(t.TempDir(), "image")
	if output, err := exec.Command("mkfs.ext4", append(mkfsFlags, "-q", "-m0", "-b4096", image, fmt.Sprint(size>>10, "k"))...).CombinedOutput(); err != nil {
		t.Skipf("cannot make an ext4 image: %v: %s", err, output)
	}
	cmd := exec.Command("unshare", "--mount", "--propagation=private", "bash", "-c", keeper, "keeper", image, s.Root)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // so that a signal for the test's group spares it
	in, err := cmd.StdinPipe()
	site.Must(t, err)
	out, err := cmd.StdoutPipe()
	site.Must(t, err)
	if err := cmd.Start(); err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { _, _ = in.Close(), cmd.Wait() })
	answers := bufio.NewScanner(out)
	if !answers.Scan() {
		t.Skip("cannot mount a loop image here")
	}
	s.Root = fmt.Sprintf("/proc/%d/root%s", cmd.Process.Pid, s.Root)
	s.Dir = filepath.Join(s.Root, "cache")
	return volume{t, func(command string) {
		if _, err := fmt.Fprintln(in, command); err != nil || !answers.Scan() {
			t.Errorf("cannot %s the volume", command)
		}
	}}
}

// frozen runs do while the volume takes no writes.
func (v volume) frozen(do func()) {
	v.command("freeze")
	defer v.command("unfreeze")
	do()
}
