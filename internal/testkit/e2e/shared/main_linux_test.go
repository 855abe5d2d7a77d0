package shared

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/e2e/shared/site"
)

// withoutLocks, as its first argument, makes the test binary run the rest with
// a flock that always succeeds, as on a network file system mounted without locking.
const withoutLocks = "without-locks"

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == withoutLocks {
		fmt.Fprintln(os.Stderr, execWithoutLocks(os.Args[2:]))
		os.Exit(1)
	}
	site.Main(m)
}

func execWithoutLocks(args []string) error {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FLOCK, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO}, // with errno 0
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	if err := unix.Flock(-1, unix.LOCK_EX); err != nil {
		return fmt.Errorf("flock still reaches the kernel: %w", err)
	}
	return syscall.Exec(args[0], args, os.Environ())
}

func lockless(t *testing.T, s *site.Site) *site.Site {
	self, err := os.Executable()
	site.Must(t, err)
	adjusted := s.With(func(cmd *exec.Cmd) { cmd.Path, cmd.Args = self, append([]string{self, withoutLocks}, cmd.Args...) })
	if probe := harness.Exec(t, exec.Command(self, withoutLocks, "/bin/true")); probe.Code != 0 {
		t.Skipf("cannot disable locks here: %s", probe.Stderr)
	}
	return adjusted
}

func TestLocksThatExcludeNobody(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			s := lockless(t, site.New(t))
			takeOver(t, s, signal, s.Serve(), s.Serve(), s.Serve())
			if indexes := s.Glob("index/*"); len(indexes) > 0 {
				t.Errorf("an index is on disk with nothing to keep others out: %v", indexes)
			}
		})
	}
	t.Run("for the leader only", func(t *testing.T) {
		s := site.New(t)
		takeOver(t, s, syscall.SIGSTOP, lockless(t, s).Serve(), s.Serve())
	})
	t.Run("bad bytes", func(t *testing.T) { resumeBadBytes(t, lockless(t, site.New(t)), 0, true) })
}
