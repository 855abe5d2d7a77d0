package plain

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"syscall"
	"testing"
)

// These are the failures that a test cannot cause on loopback. The commands' own test has the others.
func TestErrorsOfTheNetwork(t *testing.T) {
	here, there := &net.TCPAddr{IP: net.IPv6loopback, Port: 5}, &net.TCPAddr{IP: net.IPv6loopback, Port: 443}
	dial := func(err error) error { return &net.OpError{Op: "dial", Net: "tcp", Addr: there, Err: err} }
	lookup := func(problem string) error {
		return &net.OpError{Op: "dial", Net: "tcp", Err: &net.DNSError{Name: "cahce", Server: "10.0.0.2:53", Err: problem}}
	}
	for want, err := range map[string]error{
		"the host name cahce is unknown":                                             lookup("no such host"),
		"the name server 10.0.0.2:53 gives no address for cahce: server misbehaving": lookup("server misbehaving"),
		"[::1]:443: timed out":                                                       dial(os.ErrDeadlineExceeded),
		"[::1]:443: no route to host":                                                dial(os.NewSyscallError("connect", syscall.EHOSTUNREACH)),
		"[::1]:443: connection reset by peer":                                        &net.OpError{Op: "read", Net: "tcp", Source: here, Addr: there, Err: os.NewSyscallError("read", syscall.ECONNRESET)},
		"the proxy in HTTP_PROXY or HTTPS_PROXY fails: nothing listens at [::1]:443 (connection refused)": &net.OpError{
			Op: "proxyconnect", Net: "tcp", Err: dial(os.NewSyscallError("connect", syscall.ECONNREFUSED)),
		},
		"failed to verify certificate: certificate has expired or is not yet valid: today": &tls.CertificateVerificationError{
			Err: x509.CertificateInvalidError{Reason: x509.Expired, Detail: "today"},
		},
		"TLS handshake timeout":  errors.New("net/http: TLS handshake timeout"),
		"interrupted":            context.Canceled,
		"the data ends too soon": io.ErrUnexpectedEOF,
	} {
		err = fmt.Errorf("no answer: %w", &url.Error{Op: "Get", URL: "https://cdn/file?signature=secret", Err: err})
		if got := Error(err.Error()); got != "no answer: "+want {
			t.Errorf("%q became %q, want %q", err, got, want)
		}
	}
}

func TestOtherTextStays(t *testing.T) {
	for _, text := range []string{
		"open an issue: it is not a directory of ours", "org/EOF is not in the cache", "models.json: line 3", "write http://host[:port]", "read the answer: it is empty",
	} {
		if got := Error(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
}

// A transport that is called without a client gives the error bare.
func TestConnectionClosedWithoutAnAnswer(t *testing.T) {
	if got := Error(io.EOF.Error()); got != "the connection was closed without an answer" {
		t.Errorf("got %q", got)
	}
}
