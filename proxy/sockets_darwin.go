package proxy

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// sendQueue reports nothing: on macOS the network outlives the process, so the kernel delivers what is left.
func sendQueue(*net.TCPConn) (queued bool, idle time.Duration) { return false, 0 }

// The states of a TCP connection, from netinet/tcp_fsm.h.
const tcpClosed, tcpCloseWait = 0, 5

// hasEnded reports whether the client has closed or reset conn. If the kernel does not say, it has not.
func hasEnded(conn *net.TCPConn) (ended bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(socket uintptr) {
		info, err := unix.GetsockoptTCPConnectionInfo(int(socket), unix.IPPROTO_TCP, unix.TCP_CONNECTION_INFO)
		ended = err == nil && (info.State == tcpCloseWait || info.State == tcpClosed)
	})
	return ended
}

// msgMore does nothing: macOS has no such flag.
const msgMore = 0
