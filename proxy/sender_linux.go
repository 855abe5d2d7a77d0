package proxy

import "golang.org/x/sys/unix"

const msgMore = unix.MSG_MORE
