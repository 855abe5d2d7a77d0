package mount

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"hfcache/internal/retry"
	"hfcache/internal/worker"
)

// maxSocketPath is below the limit of both Linux and macOS.
const maxSocketPath = 100

// Host offers a job's usual cache at a socket. It passes each connection that begins with its key to the reader.
type Host struct {
	socket  *net.UnixListener
	key     string
	reader  *worker.Worker
	passing sync.WaitGroup
}

// Listen starts a Host, for Dial. command is as for Open. The caller must call Close, and removes the socket.
func Listen(socket, key string, cfg Config, command []string) (*Host, error) {
	if key == "" {
		return nil, errors.New("the job has no key, so anyone could read its files")
	}
	h := &Host{key: key, reader: newReader(cfg, command)}
	err := withShortPath(socket, func(path string) (err error) {
		h.socket, err = net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	if err != nil {
		return nil, err
	}
	h.socket.SetUnlinkOnClose(false)
	// The cache may be another user. The key keeps out everyone else.
	if err := os.Chmod(socket, 0o666); err != nil {
		return nil, errors.Join(err, h.socket.Close())
	}
	h.passing.Go(h.accept)
	return h, nil
}

// accept goes on through a lack of descriptors, until the socket is closed.
func (h *Host) accept() {
	isOpen := func(err error, _ time.Duration) bool { return !errors.Is(err, net.ErrClosed) }
	policy := retry.Policy{First: 10 * time.Millisecond, Longest: 100 * time.Millisecond, Allow: isOpen}
	for {
		conn, err := retry.Do(context.Background(), policy, h.socket.AcceptUnix)
		if err != nil {
			return
		}
		h.passing.Go(func() { h.pass(conn) })
	}
}

func (h *Host) pass(conn *net.UnixConn) {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(frozenAfter)) // the read fails too if this does
	key := make([]byte, len(h.key))
	if _, err := io.ReadFull(conn, key); err != nil || subtle.ConstantTimeCompare(key, []byte(h.key)) != 1 {
		return
	}
	socket, err := conn.File()
	if err != nil {
		return
	}
	defer socket.Close()
	_ = h.reader.Pass(socket) // the Mount sees its connection close
}

// Close ends the reader. It does not wait for a frozen one.
func (h *Host) Close() {
	_ = h.socket.Close()
	h.passing.Wait()
	h.reader.Close()
}

// dialHost connects to the reader behind a Host.
func dialHost(socket, key string) (conn net.Conn, err error) {
	err = withShortPath(socket, func(path string) error {
		conn, err = net.DialTimeout("unix", path, frozenAfter)
		return err
	})
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, key); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// withShortPath calls use with a path to a socket that fits in a socket's address.
func withShortPath(socket string, use func(path string) error) error {
	if len(socket) <= maxSocketPath || runtime.GOOS != "linux" {
		return use(socket)
	}
	folder, err := os.Open(filepath.Dir(socket))
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(socket)))
}
