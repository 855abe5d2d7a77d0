package proxy

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sys/unix"
)

// sender writes to a client for as long as it keeps reading. Over plain TCP a
// file's bytes go by sendfile, at explicit offsets, so that readers can share a
// descriptor.
type sender struct {
	wire    *fasthttp.RequestCtx
	raw     syscall.RawConn // nil over TLS
	renewed time.Time
	buf     []byte // where sendfile cannot be used
}

func newSender(wire *fasthttp.RequestCtx) *sender {
	s := &sender{wire: wire}
	if tcp, ok := wire.Conn().(plainSocket); ok {
		s.raw, _ = tcp.SyscallConn() // without it, bytes are copied
	}
	return s
}

// renew gives the client another stallTimeout.
func (s *sender) renew() {
	if now := time.Now(); now.Sub(s.renewed) > time.Second {
		s.renewed = now
		_ = s.wire.SetWriteDeadline(now.Add(stallTimeout)) // a closed connection fails the write
	}
}

// once makes one system call that moves bytes, waiting until the socket takes some.
func (s *sender) once(call func(socket int) (int, error)) (n int, err error) {
	s.renew()
	waitErr := s.raw.Write(func(socket uintptr) bool {
		for {
			// On macOS a call may move some bytes and still report that it would block.
			n, err = call(int(socket))
			if n > 0 {
				err = nil
			}
			if !errors.Is(err, unix.EINTR) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	})
	if waitErr != nil {
		return 0, waitErr
	}
	return max(0, n), err
}

// sendBytes writes p. With more, it need not leave before what follows.
func (s *sender) sendBytes(p []byte, more bool) error {
	for more && s.raw != nil && len(p) > 0 {
		n, err := s.once(func(socket int) (int, error) { return unix.SendmsgN(socket, p, nil, nil, msgMore) })
		if err != nil {
			return err
		}
		p = p[n:]
	}
	if len(p) == 0 {
		return nil
	}
	s.renew()
	_, err := s.wire.Conn().Write(p)
	return err
}

func (s *sender) sendFile(f *os.File, off, n int64) (sent int64, err error) {
	for source := int(f.Fd()); sent < n && s.raw != nil; {
		moved, err := s.once(func(socket int) (int, error) {
			at := off + sent
			return unix.Sendfile(socket, source, &at, int(n-sent))
		})
		sent += int64(moved)
		switch {
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EOPNOTSUPP):
			s.raw = nil // this file system cannot
		case err != nil:
			return sent, err
		case moved == 0:
			return sent, io.ErrUnexpectedEOF
		}
	}
	for sent < n {
		if s.buf == nil {
			s.buf = make([]byte, 64<<10)
		}
		p := s.buf[:min(n-sent, int64(len(s.buf)))]
		if _, err := f.ReadAt(p, off+sent); err != nil {
			return sent, err
		}
		if err := s.sendBytes(p, false); err != nil {
			return sent, err
		}
		sent += int64(len(p))
	}
	return sent, nil
}
