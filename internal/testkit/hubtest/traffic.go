package hubtest

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Class is a kind of request. Classes combine with |.
type Class int

// The classes.
const (
	API     Class = 1 << iota // under /api/, except resolve-cache
	Resolve                   // resolve, and the resolve-cache URLs that serve git files
	CDN                       // LFS downloads and uploads; the path ends in the file's
	CAS                       // the Xet store
	Other                     // LFS batches, mounted handlers and unknown routes
)

// Anonymous, as Match.Token, selects requests without a token.
const Anonymous = "(anonymous)"

// Match selects requests, for a fault or from the log. Zero fields select all.
type Match struct {
	Class  Class
	Method string
	Path   string // a substring of the unescaped path
	Token  string
	Skip   int // leaves out the first so many
	Count  int // and then takes so many
}

func (m Match) selects(r Request) bool {
	return (m.Class == 0 || m.Class&r.Class != 0) &&
		(m.Method == "" || m.Method == r.Method) &&
		strings.Contains(r.Path, m.Path) &&
		(m.Token == "" || m.Token == r.Token || m.Token == Anonymous && r.Token == "")
}

// takes applies Skip and Count to the nth selected request, counting from 1.
func (m Match) takes(n int) bool { return n > m.Skip && (m.Count == 0 || n <= m.Skip+m.Count) }

// Request is an entry of the log, made as the request arrives.
type Request struct {
	Time      time.Time
	Class     Class
	Method    string
	Path      string // unescaped, without a mirror's prefix
	Query     string
	Range     string
	Token     string
	UserAgent string
	Header    http.Header
	Status    int   // 0 until the headers are sent, and from a mounted handler
	FileBytes int64 // of file content, sent so far
}

func (r Request) String() string {
	target := r.Path
	if r.Query != "" && r.Class == API {
		target += "?" + r.Query
	}
	return strings.Join(strings.Fields(fmt.Sprintln(r.Method, target, r.Range, "->", r.Status)), " ")
}

type traffic struct {
	mu           sync.Mutex
	log          []*Request
	fileBytes    int64
	active, peak int
}

func (t *traffic) begin(r Request) *Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.log = append(t.log, &r)
	t.active++
	t.peak = max(t.peak, t.active)
	return &r
}

func (t *traffic) answered(r *Request, status int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.Status = status
}

func (t *traffic) sent(r *Request, n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.FileBytes += n
	t.fileBytes += n
}

func (t *traffic) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.active--
}

// Requests returns the requests since Reset that m selects, oldest first.
func (h *Hub) Requests(m Match) []Request {
	h.traffic.mu.Lock()
	defer h.traffic.mu.Unlock()
	var found []Request
	n := 0
	for _, r := range h.traffic.log {
		if m.selects(*r) {
			if n++; m.takes(n) {
				found = append(found, *r)
			}
		}
	}
	return found
}

// Count is the length of Requests(m).
func (h *Hub) Count(m Match) int { return len(h.Requests(m)) }

// FileBytes is the file content sent since Reset, by the Hub and the CDN. It
// includes what a client that hung up left in its socket.
func (h *Hub) FileBytes() int64 {
	h.traffic.mu.Lock()
	defer h.traffic.mu.Unlock()
	return h.traffic.fileBytes
}

// Active is the number of connections that are in the middle of a request.
func (h *Hub) Active() int {
	h.traffic.mu.Lock()
	defer h.traffic.mu.Unlock()
	return h.traffic.active
}

// PeakConnections is the highest value of Active since Reset.
func (h *Hub) PeakConnections() int {
	h.traffic.mu.Lock()
	defer h.traffic.mu.Unlock()
	return h.traffic.peak
}

// LeakedTokens returns the requests since Reset that showed the CDN an
// Authorization header.
func (h *Hub) LeakedTokens() []Request {
	var leaks []Request
	for _, r := range h.Requests(Match{Class: CDN}) {
		if r.Header.Get("Authorization") != "" {
			leaks = append(leaks, r)
		}
	}
	return leaks
}

// XetBypasses returns the requests since Reset for a Xet read token or to the
// Xet store. A proxy needs neither: each shows a download going round it.
func (h *Hub) XetBypasses() []Request {
	return append(h.Requests(Match{Class: API, Path: "/xet-read-token/"}), h.Requests(Match{Class: CAS})...)
}

// Reset forgets the log, the bytes and the peak. Repos and faults stay.
func (h *Hub) Reset() {
	h.traffic.mu.Lock()
	defer h.traffic.mu.Unlock()
	h.traffic.log, h.traffic.fileBytes, h.traffic.peak = nil, 0, h.traffic.active
}
