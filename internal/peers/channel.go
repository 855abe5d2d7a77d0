package peers

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// Members talk on the port that clients use. A request for ConnectPath upgrades
// the connection to TLS, in which both sides prove a key that is derived from the
// fleet's secret. So whoever inherits a member's address learns no token and no
// content, and can neither replay nor forge a request. All other routes here
// exist only within such a connection.
const (
	Prefix      = "/-/peer/"
	ConnectPath = Prefix + "connect"
	Protocol    = "hfcache-peer/1" // the value of Upgrade

	PingPath      = Prefix + "ping"
	JoinPath      = Prefix + "join"      // a Join, answered by a Placement
	LeavePath     = Prefix + "leave"     // a Leave
	ProgressPath  = Prefix + "progress"  // a digest.Blob, answered by a Progress
	BindPath      = Prefix + "bind"      // a Binding, answered by the one that counts
	TaintsPath    = Prefix + "taints"    // Taints, answered by Taints
	ResumePath    = Prefix + "resume"    // a digest.Key, answered by a ResumeAnswer
	WatchPath     = Prefix + "watch"     // an Unchecked
	UncheckedPath = Prefix + "unchecked" // a list of digest.Key, answered by an Unchecked
	BlobPath      = Prefix + "blob"      // ?key=&size=, with a Range
)

const (
	// A member is dead if nothing at all has come from it while a ping is out: for shortSilence, or for silenceLimit
	// if this host is short of CPU. One that is only slow gets up to callTimeout for an answer from its memory.
	shortSilence, silenceLimit, callTimeout = 2 * time.Second, 3 * time.Second, 8 * time.Second
	// A member is pinged once a request to it has taken pingAfter, and then every pingEvery.
	pingAfter, pingEvery = 100 * time.Millisecond, time.Second
	handshakeTimeout     = 10 * time.Second
	maxCallReply         = 1 << 20
	// maxHandshakes for questions run at a time with one member. A handshake costs it more
	// than many answers do, and at a cold start the whole fleet calls it at once.
	maxHandshakes = 2
)

// ErrOtherUpstream refuses a cache that has the secret. The side that calls logs it, once.
var ErrOtherUpstream = errors.New("it has another --upstream, or is an older hfcache that does not say which")

var (
	errOtherSecret = errors.New("it does not have this cache's HFCACHE_SECRET")
	errSilent      = fmt.Errorf("nothing has come from it for %s or more", shortSilence)
	errLate        = errors.New("it is alive, but has not answered in time")
)

// identity is the fleet's key, in a certificate whose serial number is this process's,
// and whose subject stands for its upstreams.
type identity struct {
	tls       *tls.Config
	serial    *big.Int
	upstreams string
}

func newIdentity(secret []byte, upstreams []string) *identity {
	seed := hmac.New(sha256.New, secret)
	seed.Write([]byte(Protocol))
	key := ed25519.NewKeyFromSeed(seed.Sum(nil))
	public := key.Public().(ed25519.PublicKey)
	template := &x509.Certificate{SerialNumber: new(big.Int).SetBytes([]byte(rand.Text()[:16]))}
	// Anyone may see the certificate, so the subject is a keyed hash.
	subject := hmac.New(sha256.New, secret)
	subject.Write(fmt.Appendf(nil, "upstreams %q", upstreams))
	template.Subject.CommonName = fmt.Sprintf("%.16x", subject.Sum(nil))
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		panic(err) // nothing in it comes from outside
	}
	return &identity{serial: template.SerialNumber, upstreams: template.Subject.CommonName, tls: &tls.Config{
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		MinVersion:             tls.VersionTLS13,
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // the key is checked, in place of a chain and a name
		VerifyConnection: func(state tls.ConnectionState) error {
			if !public.Equal(state.PeerCertificates[0].PublicKey) {
				return errOtherSecret
			}
			return nil
		},
	}}
}

// sharesUpstreams reports whether the other end of a connection has the same upstreams, in the
// same order. If not, the same names may stand for other repos there, and for other access to them.
func (id *identity) sharesUpstreams(conn *tls.Conn) bool {
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName == id.upstreams
}

// Conn is a connection whose other end has proved the fleet's secret, and has the same upstreams.
type Conn struct{ *tls.Conn }

// Accept takes over a connection whose request for ConnectPath has been answered.
func (f *Fleet) Accept(raw net.Conn) (*Conn, error) {
	ctx, cancel := context.WithTimeout(f.ctx, handshakeTimeout)
	defer cancel()
	conn := tls.Server(raw, f.identity.tls)
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	if !f.identity.sharesUpstreams(conn) {
		return nil, ErrOtherUpstream
	}
	return &Conn{conn}, nil
}

// A contact is what all connections to one member share.
type contact struct {
	received   atomic.Int64 // bytes, which show that it is alive
	handshakes *semaphore.Weighted
	// otherUpstream is set while the member is known to have one, so that the log says so once.
	otherUpstream atomic.Bool
}

func (f *Fleet) contact(addr string) *contact {
	return f.contacts.Ensure(addr, func() *contact { return &contact{handshakes: semaphore.NewWeighted(maxHandshakes)} })
}

// waitingKey gives a dial a context that lasts as long as its request waits.
// The transport passes on a request's values, but not its end.
type waitingKey struct{}

// send returns a member's response. A new connection for it waits for its turn, and is
// not made if another serves the request meanwhile. Ranges of content do not come this
// way: each needs a connection of its own, and a wait would count against the parent.
func (f *Fleet) send(req *http.Request) (*http.Response, error) {
	waiting, done := context.WithCancel(req.Context())
	defer done()
	return f.transport.RoundTrip(req.WithContext(context.WithValue(req.Context(), waitingKey{}, waiting)))
}

func (f *Fleet) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	member := f.contact(addr)
	if waiting, ok := ctx.Value(waitingKey{}).(context.Context); ok {
		if member.handshakes.Acquire(waiting, 1) != nil {
			return nil, context.Cause(waiting)
		}
		defer member.handshakes.Release(1)
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	detach := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, err := f.upgrade(countingConn{raw, &member.received}, addr)
	if !detach() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	if !f.identity.sharesUpstreams(conn) {
		_ = raw.Close()
		if !member.otherUpstream.Swap(true) {
			f.log.Warn("going on without a peer", "peer", addr, "err", ErrOtherUpstream)
		}
		return nil, ErrOtherUpstream
	}
	member.otherUpstream.Store(false)
	if conn.ConnectionState().PeerCertificates[0].SerialNumber.Cmp(f.identity.serial) == 0 {
		f.ReachedAt(addr)
	}
	return conn, nil
}

// countingConn counts the bytes that it reads.
type countingConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}

func (f *Fleet) upgrade(raw net.Conn, addr string) (*tls.Conn, error) {
	if f.cfg.TLS {
		// This outer layer is not verified, since its certificate is for the name that clients use. The inner one is.
		raw = tls.Client(raw, &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS12})
	}
	if _, err := fmt.Fprintf(raw, "GET %s HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", ConnectPath, addr, Protocol); err != nil {
		return nil, err
	}
	// A member sends nothing more before our handshake, so the buffer cannot swallow any of it.
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(raw, maxCallReply)), nil)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusSwitchingProtocols {
		return nil, fmt.Errorf("it answered %d: it is an older hfcache, runs without --peers, or is no hfcache", resp.StatusCode)
	}
	conn := tls.Client(raw, f.identity.tls)
	return conn, conn.Handshake()
}

// call is post, and marks a member that fails as down, unless it is only late.
func call[T any](ctx context.Context, f *Fleet, addr, path string, question any) (T, error) {
	answer, err := post[T](ctx, f, addr, path, question)
	if err != nil && ctx.Err() == nil && !errors.Is(err, errLate) {
		f.markDown(addr, err)
	}
	return answer, err
}

// post sends JSON to a member, and waits for the answer while that member is alive.
func post[T any](ctx context.Context, f *Fleet, addr, path string, question any) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errLate)
	defer cancel()
	ctx, done := f.whileAlive(ctx, addr)
	defer done()
	return exchangeJSON[T](ctx, f, addr, path, question)
}

// exchangeJSON fails with the cause of ctx if that ends first.
func exchangeJSON[T any](ctx context.Context, f *Fleet, addr, path string, question any) (answer T, err error) {
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	body, err := json.Marshal(question)
	if err != nil {
		return answer, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+path, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header["Idempotency-Key"] = nil // it may be sent again if an idle connection has been closed
	resp, err := f.send(req)
	if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("it answered %s with %d", path, resp.StatusCode)
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxCallReply)).Decode(&answer)
	return answer, err
}
