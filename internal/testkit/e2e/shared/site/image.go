package site

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"hfcache/internal/testkit/e2e/harness"
)

// MountImage makes Root a new file system of a kind, such as ext4 or xfs, until
// the test ends, or skips the test. XFS has reflinks by default.
func (s *Site) MountImage(kind string) {
	s.t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		s.t.Skip("mounting an image takes root on Linux")
	}
	image := filepath.Join(s.t.TempDir(), "image")
	Must(s.t, os.WriteFile(image, nil, 0o600))
	Must(s.t, os.Truncate(image, 1024*MiB))
	for _, step := range [][]string{{"mkfs." + kind, "-q", image}, {"mount", "-o", "loop", image, s.Root}} {
		if output, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			s.t.Skipf("cannot mount %s: %v: %s", kind, err, output)
		}
	}
	s.t.Cleanup(func() { harness.Exec(s.t, exec.Command("umount", "--lazy", s.Root)).OK(s.t) })
}
