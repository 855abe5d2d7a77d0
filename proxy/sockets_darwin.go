package proxy

import (
	"net"
	"time"
)

// sendQueue reports nothing: on macOS the network outlives the process, so the kernel delivers what is left.
func sendQueue(*net.TCPConn) (queued bool, idle time.Duration) { return false, 0 }
