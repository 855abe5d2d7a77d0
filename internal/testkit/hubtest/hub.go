// Package hubtest is a fake Hugging Face Hub for tests and benchmarks. It
// shares no code with the product, so that a mistake there cannot hide here.
//
//	hub := hubtest.Start(t)
//	weights := hubtest.Generated(1, 64<<20)
//	repo := hub.AddRepo("org/model", hubtest.Files{
//		"config.json":       hubtest.Text("{}"),
//		"model.safetensors": weights,
//	})
//	repo.SetVisibility(hubtest.Gated).Grant("hf_alice")
//	hub.Inject(hubtest.Match{Class: hubtest.CDN, Count: 1}, hubtest.CutAt(1<<20))
//	// ... download through hub.URL, then look at hub.Requests and hub.FileBytes.
//
// Every method is safe to call while requests run. Misuse, such as naming a
// revision that does not exist, panics.
package hubtest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Hub is a running fake: the Hub itself, its CDN and its Xet store.
type Hub struct {
	// URL is the endpoint, with a mirror's prefix and no trailing slash.
	URL string
	// CDNURL serves LFS files by signed URL, and takes LFS uploads.
	CDNURL string
	// CASURL is the Xet store. It only records that it was asked.
	CASURL string

	mirror  Mirror
	servers []*server
	traffic traffic

	mu       sync.RWMutex     // guards all below, and every Repo
	repos    map[string]*Repo // by lower-case name, former names included
	tokens   map[string]bool
	objects  map[string]*File // LFS files by sha256
	commits  int
	pageSize int
	urlKey   string
	mounts   map[string]http.Handler
	faults   []*Fault
	quotas   map[Class]*quota
}

// TB is the part of testing.TB that Start needs.
type TB interface {
	Helper()
	Cleanup(func())
	Fatal(args ...any)
}

// Start runs an empty Hub until the test ends.
func Start(t TB) *Hub {
	t.Helper()
	return StartMirror(t, Mirror{})
}

// StartMirror is Start for a Hub that differs from the real one as m says.
func StartMirror(t TB, m Mirror) *Hub {
	t.Helper()
	h, err := newHub(m, "127.0.0.1", "127.0.0.2")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Close)
	return h
}

// NewAt runs an empty Hub on two addresses of this host, for clients in other
// network namespaces. The caller closes it.
func NewAt(hubIP, cdnIP string) (*Hub, error) { return newHub(Mirror{}, hubIP, cdnIP) }

func newHub(m Mirror, hubIP, cdnIP string) (*Hub, error) {
	h := &Hub{
		mirror:   m,
		repos:    map[string]*Repo{},
		tokens:   map[string]bool{},
		objects:  map[string]*File{},
		mounts:   map[string]http.Handler{},
		pageSize: 1000,
		urlKey:   rand.Text(),
		quotas:   map[Class]*quota{API: {limit: ampleQuota, window: 5 * time.Minute}, Resolve: {limit: ampleQuota, window: 5 * time.Minute}},
	}
	for _, host := range []struct {
		url   *string
		ip    string
		class Class
		serve func(*exchange)
	}{
		{&h.CASURL, cdnIP, CAS, h.serveCAS},
		{&h.CDNURL, cdnIP, CDN, h.serveCDN},
		{&h.URL, hubIP, 0, h.serveHub},
	} {
		s, err := listen(host.ip, m.TLS, h.handler(host.class, host.serve))
		if err != nil {
			h.Close()
			return nil, fmt.Errorf("start the fake Hub: %w", err)
		}
		h.servers = append(h.servers, s)
		if *host.url = "http://" + s.addr; m.TLS != nil {
			*host.url = "https://" + s.addr
		}
	}
	h.URL += m.Prefix
	return h, nil
}

// Close drops every connection and waits for the handlers to return.
func (h *Hub) Close() {
	for _, s := range h.servers {
		s.close()
	}
}

// Down drops every connection and refuses new ones, on all hosts, until Up.
func (h *Hub) Down() {
	for _, s := range h.servers {
		s.down()
	}
}

// Up listens again on the same ports.
func (h *Hub) Up() error {
	var errs []error
	for _, s := range h.servers {
		errs = append(errs, s.up())
	}
	return errors.Join(errs...)
}

// AddToken makes a token valid without giving it access to anything.
func (h *Hub) AddToken(token string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tokens[token] = true
}

// RevokeToken makes a token invalid everywhere.
func (h *Hub) RevokeToken(token string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.tokens, token)
}

// SetPageSize sets the entries on a page of a tree: 1,000 at first, and never
// more than 100 with expand.
func (h *Hub) SetPageSize(entries int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pageSize = entries
}

// urlLife is how long a signed CDN URL is good for.
const urlLife = 50 * time.Minute

// ExpireURLs makes the CDN answer 403 to every URL signed so far.
func (h *Hub) ExpireURLs() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.urlKey = rand.Text()
}

// Mount gives handler the requests whose path starts with prefix and that the
// Hub has no route for, such as git's. They are logged and meet faults like any
// other, but no access is checked.
func (h *Hub) Mount(prefix string, handler http.Handler) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mounts[prefix] = handler
}

func (h *Hub) mounted(path string) http.Handler {
	h.mu.RLock()
	defer h.mu.RUnlock()
	best := ""
	for prefix := range h.mounts {
		if strings.HasPrefix(path, prefix) && len(prefix) > len(best) {
			best = prefix
		}
	}
	return h.mounts[best]
}
