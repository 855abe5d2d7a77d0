package proxy

import (
	"cmp"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// tcpInfo returns the kernel's state of conn.
func tcpInfo(conn *net.TCPConn) (info *unix.TCPInfo, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(socket uintptr) {
		info, err = unix.GetsockoptTCPInfo(int(socket), unix.IPPROTO_TCP, unix.TCP_INFO)
	})
	return info, cmp.Or(closed, err)
}

// sendQueue reports whether conn holds bytes that its client has not acknowledged,
// and for how long none have moved. A closed or broken connection holds none.
func sendQueue(conn *net.TCPConn) (queued bool, idle time.Duration) {
	info, err := tcpInfo(conn)
	if err != nil || info.State == unix.BPF_TCP_CLOSE {
		return false, 0
	}
	// A client that has stopped reading still acknowledges, and one that is gone is still sent to.
	idle = time.Duration(max(info.Last_data_sent, info.Last_ack_recv)) * time.Millisecond
	return info.Unacked > 0 || info.Notsent_bytes > 0, idle
}

// hasEnded reports whether the client has closed or reset conn. If the kernel does not say, it has not.
func hasEnded(conn *net.TCPConn) bool {
	info, err := tcpInfo(conn)
	return err == nil && (info.State == unix.BPF_TCP_CLOSE_WAIT || info.State == unix.BPF_TCP_CLOSE)
}

// msgMore tells the kernel that more bytes follow at once.
const msgMore = unix.MSG_MORE
