package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"hfcache/internal/testkit/hubtest"
)

// watchedListener passes on the server's end of each connection.
type watchedListener struct {
	net.Listener
	accepted chan net.Conn
}

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted <- conn
	}
	return conn, err
}

func TestAConnectionThatWasLongIdleGetsItsFirstReply(t *testing.T) {
	t.Parallel()
	ln := watchedListener{must(net.Listen("tcp", "127.0.0.1:0")), make(chan net.Conn, 8)}
	start(t, hubtest.Start(t).URL, options{listener: ln})
	<-ln.accepted // of the check that it is ready
	for want, header := range map[int]string{
		http.StatusContinue:                    "Expect: 100-continue",
		http.StatusRequestHeaderFieldsTooLarge: "Cookie: " + strings.Repeat("x", 17<<10),
	} {
		conn := must(net.Dial("tcp", ln.Addr().String()))
		defer conn.Close()
		replies := bufio.NewReader(conn)
		must(io.WriteString(conn, "HEAD /healthz HTTP/1.1\r\nHost: cache\r\n\r\n"))
		must(http.ReadResponse(replies, &http.Request{Method: http.MethodHead}))
		// That reply's deadline passes, as it does after a minute.
		time.Sleep(200 * time.Millisecond)
		if err := (<-ln.accepted).SetWriteDeadline(time.Now()); err != nil {
			t.Fatal(err)
		}
		must(fmt.Fprintf(conn, "POST /v1/telemetry HTTP/1.1\r\nHost: cache\r\nContent-Length: 2\r\n%s\r\n\r\n", header))
		if line, err := replies.ReadString('\n'); !strings.HasPrefix(line, fmt.Sprint("HTTP/1.1 ", want)) {
			t.Errorf("want %d, got %q (%v)", want, line, err)
		}
	}
}
