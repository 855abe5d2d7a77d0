//go:build bench

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// A netns is a network namespace. It has no link but those that a lan gives it.
type netns struct{ file *os.File }

func (b *bench) netns() netns {
	var n netns
	if err := onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			n.file, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	}); err != nil {
		panic(fmt.Sprintf("cannot make a network namespace, so run this as root or under `unshare -r`: %v", err))
	}
	b.Cleanup(func() { _ = n.file.Close() })
	n.sh("ip link set lo up")
	return n
}

// onOwnThread runs f on a thread that ends with it, so that no other goroutine meets its namespace.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("%v", cause)
			}
		}()
		done <- f()
	}()
	return <-done
}

// do runs f in the namespace. The sockets and processes that it makes stay there.
func (n netns) do(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

func (n netns) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd()) }

func (n netns) sh(lines ...string) {
	check(n.do(func() error {
		if output, err := exec.Command("sh", "-ec", strings.Join(lines, "\n")).CombinedOutput(); err != nil {
			return fmt.Errorf("%q: %w: %s", lines, err, output)
		}
		return nil
	}))
}

func (n netns) dial(ctx context.Context, network, address string) (net.Conn, error) {
	var conn net.Conn
	err := n.do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// A lan is hosts on a switch with no route out. The switch has two addresses
// of its own, which no limit applies to.
type lan struct {
	netns
	hosts []netns
}

const lanHubIP, lanCDNIP = "192.0.2.201", "192.0.2.202"

func hostIP(i int) string { return fmt.Sprint("192.0.2.", i+1) }

func (b *bench) lan(hosts, mbit int) *lan {
	l := &lan{netns: b.netns()}
	l.sh("ip link add name switch type bridge", "ip link set switch up",
		"ip address add "+lanHubIP+"/24 dev switch", "ip address add "+lanCDNIP+"/24 dev switch")
	for i := range hosts {
		host := b.netns()
		l.hosts = append(l.hosts, host)
		l.sh(fmt.Sprintf("ip link add name port%d type veth peer name eth0 netns %s", i, host.path()), fmt.Sprintf("ip link set port%d master switch up", i))
		host.sh("ip address add "+hostIP(i)+"/24 dev eth0", "ip link set eth0 up")
		l.limit(i, mbit, mbit)
	}
	return l
}

// limit holds a host's link to a rate in each direction, in Mbit/s.
func (l *lan) limit(host, in, out int) {
	const shape = "tc qdisc replace dev %s root tbf rate %dmbit burst 256kb latency 50ms"
	l.sh(fmt.Sprintf(shape, fmt.Sprint("port", host), in))
	l.hosts[host].sh(fmt.Sprintf(shape, "eth0", out))
}
