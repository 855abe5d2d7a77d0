package harness

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	// patience bounds a wait for something that takes moments on an idle machine.
	patience = time.Minute
	// runLimit bounds a whole command.
	runLimit = 5 * time.Minute
	// shownOutput is how much of a stream's end a failure shows.
	shownOutput = 8 << 10
)

// Command is hfcache with args, not yet started. It has a CleanEnv with an empty
// HF_HOME of its own, and so its own default --dir, and NoInternet, so that a test
// that forgets --upstream never reaches the Hub. Append to Env to override these.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Binary(t), args...)
	cmd.Env = CleanEnv("HF_HOME=" + t.TempDir())
	cmd.Env = append(cmd.Env, NoInternet(t)...)
	return cmd
}

// Run runs hfcache with args to its end.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return Exec(t, Command(t, args...))
}

// Exec runs any program to its end.
func Exec(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	return Start(t, cmd).Wait()
}

// Result is how a process ended.
type Result struct {
	Command        string
	Code           int // -1 if a signal ended it
	Stdout, Stderr string
}

// OK ends the test unless the exit code is 0.
func (r Result) OK(t testing.TB) Result {
	t.Helper()
	if r.Code != 0 {
		t.Fatal(r)
	}
	return r
}

func (r Result) String() string {
	return fmt.Sprintf("%s: exit %d\nstdout:\n%s\nstderr:\n%s", r.Command, r.Code, tail(r.Stdout), tail(r.Stderr))
}

func tail(s string) string {
	if len(s) > shownOutput {
		return "..." + s[len(s)-shownOutput:]
	}
	return s
}

// Process is a running child.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
}

// Start starts any program, capturing each stream that cmd does not direct
// elsewhere. When the test ends the child is killed; a data race that it reported
// fails the test, and a failed test shows the end of its log.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = 5 * time.Second // for a grandchild that keeps the pipes open
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // Result has the exit code
	}()
	t.Cleanup(func() {
		running := !p.Exited()
		p.Kill()
		if _, report, raced := strings.Cut(p.Log(), "WARNING: DATA RACE"); raced {
			t.Errorf("%s reported a data race:%.8000s", cmd, report)
		} else if t.Failed() && running {
			t.Logf("log of %s:\n%s", cmd, tail(p.Log()))
		}
	})
	return p
}

// PID is the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout is the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Log is the standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// WaitLog waits until Log contains text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(p.Log(), text) })
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal, such as SIGSTOP, and does not wait.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("send %v to %s: %v\n%s", signal, p.cmd, err, tail(p.Log()))
	}
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() Result {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill sends SIGKILL, unless the process has ended, and waits.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// Wait waits for the process to end, and ends the test if it hangs.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(runLimit):
		p.t.Fatalf("%s is still running after %v", p.cmd, runLimit)
	}
	return Result{Command: p.cmd.String(), Code: p.cmd.ProcessState.ExitCode(), Stdout: p.Stdout(), Stderr: p.Log()}
}

// Eventually polls until holds, and ends the test if that takes a minute.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}

// output is a buffer that is read while a child writes to it.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}
