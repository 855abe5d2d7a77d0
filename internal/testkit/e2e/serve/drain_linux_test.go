package serve

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"hfcache/internal/testkit/e2e/harness"
	"hfcache/internal/testkit/hubtest"
)

// A pod is a server whose network can be taken away, as a container's is when it exits.
type pod struct {
	*harness.Server
	t    *testing.T
	file *hubtest.File
}

const podAddress = "192.0.2.1:8484"

// startPod serves a cached file from a new network namespace, and moves the calling
// goroutine into a second one. A veth joins the two and nothing else.
func startPod(t *testing.T, flags ...string) pod {
	hub, f := model(t, 24<<10) // fits a send queue, and not the smallest receive buffer
	if _, err := exec.LookPath("ip"); err != nil {
		t.Skip("needs ip, from iproute2")
	}
	dir := t.TempDir()
	harness.Run(t, "prefetch", "--upstream", hub.URL, "--dir", dir, "org/model").OK(t)
	cmd := harness.Command(t, append([]string{"serve", "--listen", "0.0.0.0:8484", "--offline", "--dir", dir}, flags...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}

	runtime.LockOSThread() // for good: the thread ends with the test
	if err := syscall.Unshare(syscall.CLONE_NEWNET); err != nil {
		t.Skipf("needs root, to make a network namespace: %v", err)
	}
	server := harness.StartServer(t, cmd)
	harness.Exec(t, exec.Command("sh", "-ec", `
		ip link add client type veth peer name pod netns "$0"
		ip address add 192.0.2.2/24 dev client; ip link set client up
		nsenter --net --target "$0" sh -ec 'ip address add 192.0.2.1/24 dev pod; ip link set pod up'`, fmt.Sprint(server.PID()))).OK(t)
	return pod{server, t, f}
}

// get sends a request and reads only the reply's header. Its socket takes little more than that.
func (p pod) get(path, headers string) *http.Response {
	dialer := net.Dialer{Timeout: time.Minute, Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 2048) })
	}}
	conn, err := dialer.Dial("tcp", podAddress)
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", path, podAddress, headers)
	response, err := http.ReadResponse(bufio.NewReaderSize(conn, 16), nil)
	if err != nil {
		p.t.Fatal(err)
	}
	return response
}

// terminate sends SIGTERM once the server has written the whole file, and gives it
// time to exit. If it does, its network goes too.
func (p pod) terminate() {
	p.WaitLog(fmt.Sprint("bytes=", p.file.Size()))
	p.Signal(syscall.SIGTERM)
	p.WaitLog("draining")
	for deadline := time.Now().Add(2 * time.Second); !p.Exited() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	if p.Exited() {
		_ = exec.Command("ip", "link", "delete", "client").Run() // unless it went with the namespace
	}
}

func TestTheDrainWaitsForASlowClient(t *testing.T) {
	t.Parallel()
	for name, headers := range map[string]string{"kept alive": "", "closed": "Connection: close\r\n"} {
		t.Run(name, func(t *testing.T) {
			p := startPod(t)
			download := p.get(weights, headers)
			if download.Close != (headers != "") {
				t.Errorf("before the drain, the reply's Connection is %q", download.Header.Get("Connection"))
			}
			p.terminate()
			if p.Exited() {
				t.Fatal("the server left with bytes in its send queue")
			}
			if !p.get("/healthz", "").Close {
				t.Error("a reply during the drain keeps its connection")
			}
			holds(t, download, p.file)
			p.Wait().OK(t)
		})
	}
}

func TestAClientLearnsThatTheDrainCutItOff(t *testing.T) {
	p := startPod(t, "--drain", "100ms")
	download := p.get(weights, "")
	p.terminate()
	p.Wait().OK(t)
	if _, err := io.ReadAll(download.Body); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the client's read ended with %v", err)
	}
}
