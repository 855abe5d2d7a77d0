package proxy

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// sendQueue reports whether conn holds bytes that its client has not acknowledged,
// and for how long none have moved. A closed or broken connection holds none.
func sendQueue(conn *net.TCPConn) (queued bool, idle time.Duration) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false, 0
	}
	_ = raw.Control(func(socket uintptr) {
		if info, err := unix.GetsockoptTCPInfo(int(socket), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.State != unix.BPF_TCP_CLOSE {
			queued = info.Unacked > 0 || info.Notsent_bytes > 0
			// A client that has stopped reading still acknowledges, and one that is gone is still sent to.
			idle = time.Duration(max(info.Last_data_sent, info.Last_ack_recv)) * time.Millisecond
		}
	})
	return queued, idle
}
