// Package worker keeps the calls that touch a shared folder in another process. On a frozen
// mount such a call blocks in the kernel, and even an open file can keep its process from exiting.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// exitWait is how long Close waits for a worker, which may be stuck on a frozen mount.
const exitWait = 200 * time.Millisecond

// A Worker runs a server in another process. That starts at the first Dial, and again
// if it has died. It ends when its control socket closes, so also when this process is killed.
type Worker struct {
	command []string
	arg     string
	serve   func(control *os.File, arg string) error

	mu      sync.Mutex
	control *net.UnixConn // nil while there is no process
	ended   chan struct{}
}

// New starts nothing yet. command must call serve with its standard input and with arg,
// which is added to it. Without a command, serve runs in this process.
func New(command []string, arg string, serve func(control *os.File, arg string) error) *Worker {
	return &Worker{command: command, arg: arg, serve: serve}
}

// Dial returns a connection to the worker's HTTP server. It is one end of a
// socket pair, so there is no address that anyone else could connect to.
func (w *Worker) Dial() (net.Conn, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := w.Pass(theirs); err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("reach the process that works on the folder: %w", err)
	}
	return ours, nil
}

// Pass gives the worker a connection to serve. The caller closes its own copy.
func (w *Worker) Pass(socket *os.File) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.control != nil {
		err := w.send(socket)
		if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		_ = w.control.Close()
		w.control = nil
	}
	if err := w.start(); err != nil {
		return err
	}
	return w.send(socket)
}

// send fails with os.ErrDeadlineExceeded if the worker's queue stays full. The time runs only
// once it is full, since this process may itself be held up. The caller holds w.mu.
func (w *Worker) send(socket *os.File) error {
	raw, err := w.control.SyscallConn()
	if err != nil {
		return err
	}
	// The write fails too if a deadline cannot be set.
	_ = w.control.SetWriteDeadline(time.Time{})
	beginWait := sync.OnceFunc(func() { _ = w.control.SetWriteDeadline(time.Now().Add(exitWait)) })
	waitErr := raw.Write(func(control uintptr) bool {
		err = syscall.Sendmsg(int(control), []byte{0}, syscall.UnixRights(int(socket.Fd())), nil, 0)
		full := errors.Is(err, syscall.EAGAIN)
		if full {
			beginWait()
		}
		return !full
	})
	return cmp.Or(waitErr, err)
}

func (w *Worker) start() error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	run := func() error { return w.serve(theirs, w.arg) }
	if len(w.command) > 0 {
		defer theirs.Close()
		// It gets no output of ours, since a CI step lasts until all who hold its output have ended.
		// It has its own process group, so that uploads can finish after a Ctrl-C.
		cmd := exec.Command(w.command[0], w.command[1:]...)
		cmd.Args = append(cmd.Args, w.arg)
		cmd.Stdin, cmd.Env, cmd.Dir = theirs, []string{}, "/"
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		if err := cmd.Start(); err != nil {
			_ = ours.Close()
			return err
		}
		run = cmd.Wait
	}
	ended := make(chan struct{})
	go func() {
		_ = run() // its requests fail, and say why
		close(ended)
	}()
	w.control, w.ended = ours, ended
	return nil
}

// Close ends the worker.
func (w *Worker) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.control == nil {
		return
	}
	_ = w.control.Close()
	w.control = nil
	select {
	case <-w.ended:
	case <-time.After(exitWait):
	}
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock() // so that no job inherits them
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(pair[1]), "socket")
	if ours, err = toConn(os.NewFile(uintptr(pair[0]), "socket")); err != nil {
		_ = theirs.Close()
	}
	return ours, theirs, err
}

// toConn closes socket.
func toConn(socket *os.File) (*net.UnixConn, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	local, ok := conn.(*net.UnixConn)
	if !ok {
		_ = conn.Close()
		return nil, errors.New("not a Unix socket")
	}
	return local, nil
}

// Serve is the worker's side. It answers requests until the other end of control closes,
// and then gives those that are running a grace to end. It closes control.
func Serve(control *os.File, handler http.Handler, grace time.Duration) error {
	conn, err := toConn(control)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler}
	defer server.Close()
	err = server.Serve(passedSockets{conn})
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = server.Shutdown(ctx) // what is still running is stuck on a frozen mount
	if errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// CloseInherited closes what a worker's parent has left open for a job, such as a view's
// lock or a CI agent's pipe. A stuck worker would hold those for as long as its mount is frozen.
func CloseInherited() {
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if fd > syscall.Stderr && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

// passedSockets is a listener that accepts what Dial passes over the control socket.
type passedSockets struct{ *net.UnixConn }

func (l passedSockets) Addr() net.Addr { return l.LocalAddr() }

func (l passedSockets) Accept() (net.Conn, error) {
	rights := make([]byte, syscall.CmsgSpace(4))
	_, n, _, _, err := l.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	messages, err := syscall.ParseSocketControlMessage(rights[:n])
	if err != nil || len(messages) == 0 {
		return nil, errors.Join(net.ErrClosed, err)
	}
	descriptors, err := syscall.ParseUnixRights(&messages[0])
	if err != nil || len(descriptors) == 0 {
		return nil, errors.Join(net.ErrClosed, err)
	}
	return toConn(os.NewFile(uintptr(descriptors[0]), "socket"))
}
