package proxy_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/fetch"
	"hfcache/internal/hub"
	"hfcache/internal/node"
	"hfcache/internal/testkit/hubtest"
	"hfcache/proxy"
	"hfcache/storage"
	"hfcache/storage/fill"
	"hfcache/storage/layout"
)

const (
	mib = 1 << 20
	// brief is a TTL that has passed after expire.
	brief = 40 * time.Millisecond
)

func expire() { time.Sleep(brief + 10*time.Millisecond) }

// options are what a test changes about a cache. Zero values are the defaults.
type options struct {
	dir                        string
	refTTL, authTTL, authGrace time.Duration
	fallback                   string
	offline, noXet             bool
	policy                     catalog.Policy
	publicURL                  string
	connections                int
	maxSize                    int64
	maxFiles                   int
	secret                     string
	bucket                     string
	listener                   net.Listener
}

var shortTTLs = options{refTTL: brief, authTTL: brief}

// cache is the whole product inside the test process, on a real socket.
type cache struct {
	t      *testing.T
	URL    string
	dir    string
	node   *node.Node
	store  *storage.Store
	server *proxy.Server
	log    *lockedBuffer
	client *http.Client
	stop   func()
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, upstream string, o options) *cache {
	t.Helper()
	c := &cache{t: t, dir: cmp.Or(o.dir, t.TempDir()), log: &lockedBuffer{}}
	log := slog.New(slog.NewTextHandler(c.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	cfg := node.Config{
		Store: storage.Config{
			Dir: c.dir, MinFree: &storage.Amount{},
			MaxSize: storage.Amount{Bytes: o.maxSize}, MaxKept: storage.Amount{Percent: 90},
		},
		Fill: fill.Config{Connections: o.connections},
		Hub:  hub.Config{Upstreams: strings.Fields(upstream + " " + o.fallback), Offline: o.offline, UserAgent: "hfcache/test"},
		Catalog: catalog.Config{
			Policy: o.policy, RefTTL: cmp.Or(o.refTTL, time.Hour), AuthTTL: cmp.Or(o.authTTL, time.Hour), AuthGrace: cmp.Or(o.authGrace, time.Hour),
		},
		Fetch:  fetch.Config{MaxKeep: time.Hour},
		Proxy:  proxy.Config{Xet: !o.noXet, AccessLog: true, MaxPrefetchFiles: o.maxFiles},
		Bucket: o.bucket, Secret: o.secret, Log: log,
	}
	if o.publicURL != "" {
		cfg.Proxy.PublicURL = must(hub.ParseBaseURL(o.publicURL))
	}
	n := must(node.Open(cfg))
	c.node, c.server, c.store = n, n.Server, n.Store
	ln := o.listener
	if ln == nil {
		ln = must(net.Listen("tcp", "127.0.0.1:0"))
	}
	c.URL = "http://" + ln.Addr().String()
	go func() { _ = c.server.Serve(ln) }()
	c.client = &http.Client{
		Transport:     &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 32},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       2 * time.Minute,
	}
	c.stop = sync.OnceFunc(func() {
		c.client.CloseIdleConnections()
		n.Close(context.Background())
	})
	t.Cleanup(func() {
		if c.stop(); t.Failed() {
			text := c.log.String()
			t.Log(text[max(0, len(text)-4000):])
		}
	})
	c.get("/readyz").is(200)
	return c
}

// setup is a fake Hub with one public model, and a cache in front of it.
func setup(t *testing.T, o options, files hubtest.Files) (*hubtest.Hub, *hubtest.Repo, *cache) {
	t.Helper()
	t.Parallel()
	upstream := hubtest.Start(t)
	return upstream, upstream.AddRepo("org/model", files), start(t, upstream.URL, o)
}

func smallModel() hubtest.Files {
	return hubtest.Files{
		"README.md":         hubtest.Text("# model"),
		"config.json":       hubtest.Text(`{"layers": 2}`),
		"sub/vocab.txt":     hubtest.Text("a b c"),
		"model.safetensors": hubtest.Generated(1, 2*mib),
	}
}

func one(f *hubtest.File) hubtest.Files { return hubtest.Files{"w.bin": f} }

const weights = "/org/model/resolve/main/w.bin"

type response struct {
	*http.Response
	t       *testing.T
	what    string
	body    []byte
	readErr error
}

// open sends a request and leaves its body unread. headers are names and values in turn.
func (c *cache) open(method, target, body string, headers ...string) *http.Response {
	c.t.Helper()
	if strings.HasPrefix(target, "/") {
		target = c.URL + target
	}
	req := must(http.NewRequest(method, target, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := c.client.Do(req)
	if err != nil {
		c.t.Errorf("%s %s: %v", method, target, err)
		return &http.Response{Body: http.NoBody, Header: http.Header{}}
	}
	c.t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func (c *cache) do(method, target, body string, headers ...string) response {
	c.t.Helper()
	resp := c.open(method, target, body, headers...)
	defer resp.Body.Close()
	// A body that is copied as it grows costs the race detector more than all else.
	var data bytes.Buffer
	if method != "HEAD" {
		data.Grow(int(min(resp.ContentLength, 64*mib)) + bytes.MinRead)
	}
	_, err := data.ReadFrom(resp.Body)
	return response{resp, c.t, method + " " + target, data.Bytes(), err}
}

func (c *cache) get(target string, headers ...string) response {
	c.t.Helper()
	return c.do("GET", target, "", headers...)
}

func (c *cache) head(target string, headers ...string) response {
	c.t.Helper()
	return c.do("HEAD", target, "", headers...)
}

func as(token string) []string {
	if token == "" {
		return nil
	}
	return []string{"Authorization", "Bearer " + token}
}

func (r response) is(status int) response {
	r.t.Helper()
	if r.StatusCode != status {
		r.t.Errorf("%s: status %d, want %d: %s", r.what, r.StatusCode, status, r.Header.Get("X-Error-Message"))
	}
	return r
}

func (r response) has(name, value string) response {
	r.t.Helper()
	if got := r.Header.Get(name); got != value {
		r.t.Errorf("%s: %s is %q, want %q", r.what, name, got, value)
	}
	return r
}

func (r response) holds(want []byte) response {
	r.t.Helper()
	if r.readErr != nil || !bytes.Equal(r.body, want) {
		r.t.Errorf("%s: got %d bytes (status %d, %v), which are not the %d wanted", r.what, len(r.body), r.StatusCode, r.readErr, len(want))
	}
	return r
}

func (r response) says(text string) response {
	r.t.Helper()
	if !strings.Contains(string(r.body), text) {
		r.t.Errorf("%s: %.300q lacks %q", r.what, r.body, text)
	}
	return r
}

func (r response) denied() {
	r.t.Helper()
	if r.StatusCode != 401 && r.StatusCode != 403 && r.StatusCode != 404 {
		r.t.Errorf("%s: status %d, want a refusal", r.what, r.StatusCode)
	}
}

// offline stops the cache and starts it again without upstream.
func (c *cache) offline(o options) *cache {
	c.stop()
	o.dir, o.offline = c.dir, true
	return start(c.t, "http://127.0.0.1:1", o)
}

// another is a second client of the same cache, with connections of its own.
func (c *cache) another() *cache {
	other := *c
	other.client = &http.Client{Transport: &http.Transport{}}
	c.t.Cleanup(other.client.CloseIdleConnections)
	return &other
}

func (r response) succeeded() bool { return r.StatusCode/100 == 2 && r.readErr == nil }

func decoded[T any](r response) (value T) {
	r.t.Helper()
	if err := json.Unmarshal(r.is(200).body, &value); err != nil {
		r.t.Fatalf("%s: %v", r.what, err)
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (c *cache) settle() {
	c.t.Helper()
	eventually(c.t, "no fill is running", func() bool { return len(c.node.Filler.Fills()) == 0 })
}

func (c *cache) blobs() (n int) {
	c.settle()
	_ = c.store.Blobs.Each(func(layout.BlobInfo) error { n++; return nil })
	return n
}

func quiet(t *testing.T, upstream *hubtest.Hub) {
	t.Helper()
	if requests := upstream.Requests(hubtest.Match{}); len(requests) > 0 {
		t.Errorf("upstream was asked: %v", requests)
	}
}

// prefetch warms a whole repo, as the command does.
func (c *cache) prefetch(name, token string) (api.Snapshot, error) {
	client := api.NewClient(c.URL, token)
	defer client.Close()
	repo := must(hub.ParseRepo(name))
	snapshot, err := client.Snapshot(c.t.Context(), api.SnapshotRequest{Repo: repo})
	if err != nil {
		return snapshot, err
	}
	sel := api.Selection{Repo: repo, Commit: snapshot.Commit}
	for _, f := range snapshot.Files {
		sel.Files = append(sel.Files, f.Path)
	}
	var failure error
	err = client.Warm(c.t.Context(), sel, func(e api.WarmEvent) {
		if e.Error != nil {
			failure = e.Error
		}
	})
	return snapshot, cmp.Or(err, failure)
}
