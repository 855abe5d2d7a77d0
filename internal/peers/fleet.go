// Package peers lets the caches of a fleet fill from each other. Someone else
// keeps the membership, as a DNS name or a list. For each blob, repo and job,
// rendezvous hashing names the member in charge, which keeps what it knows in
// memory. Members that disagree about that cost a second copy, never a wrong
// byte: each checks hashes itself.
package peers

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"hfcache/internal/lru"
	"hfcache/storage/digest"
)

const (
	// maxMembers is far above any fleet that one DNS answer can name.
	maxMembers = 4096

	resolveEvery   = 5 * time.Second
	resolveTimeout = time.Second
)

// Config configures a Fleet.
type Config struct {
	Entries []Entry
	Secret  []byte
	// Upstreams stands for this cache's upstreams, in order. A cache with others is no member.
	Upstreams []string
	Listen    netip.AddrPort // where this cache listens
	TLS       bool           // the members serve HTTPS
	// Has reports whether this cache holds a blob, and Filling how much of it has arrived if it is being stored now.
	Has     func(digest.Blob) bool
	Filling func(digest.Blob) (bytes int64, ok bool)
	// UpstreamBytes counts the content that this cache has had from upstream.
	UpstreamBytes func() int64
	Taints        TaintStore
	Log           *slog.Logger

	resolve    func(ctx context.Context, host string) ([]netip.Addr, error) // tests replace DNS
	overloaded func() bool                                                  // and the host's load
	firstRetry time.Duration                                                // and the wait for a member that is down
}

// Entry is a host, which stands for all its addresses, and a port.
type Entry struct {
	Host string
	Port uint16
}

// ParseEntries reads host:port entries, separated by commas or white space.
func ParseEntries(list string) ([]Entry, error) {
	var entries []Entry
	for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		host, port, _ := net.SplitHostPort(text)
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 || host == "" || strings.ContainsAny(host, `/@"'`) {
			return nil, fmt.Errorf("%q is not HOST:PORT: write entries like hfcache-peers:8484,10.0.0.7:8484,[fd00::7]:8484, with no http://", text)
		}
		entries = append(entries, Entry{host, uint16(number)})
	}
	if len(entries) > maxMembers {
		return nil, fmt.Errorf("%d entries are more than the limit of %d", len(entries), maxMembers)
	}
	return entries, nil
}

// Fleet is one cache's view of its fleet. It is safe for concurrent use. A
// member is named by its address, as ip:port.
type Fleet struct {
	// Received and Sent count content, and Failures the members that were given up.
	Received, Sent, Failures atomic.Int64

	cfg       Config
	log       *slog.Logger
	identity  *identity
	transport *http.Transport
	tracker   *tracker
	watched   watchList
	pings     singleflight.Group // by member

	avoided  *lru.Map[string, time.Time]      // a member → until when
	late     *lru.Map[string, time.Time]      // a member → until when it is not asked about repos
	left     *lru.Map[string, bool]           // members that the list no longer has
	contacts *lru.Map[string, *contact]       // by member
	supplied *lru.Map[digest.Blob, time.Time] // until when; see Supplied
	rejected *lru.Map[digest.Blob, rejection]
	// The most bytes a second that upstream has given this cache, and what its last parent said of that.
	upstreamRate, toldRate atomic.Int64

	resolveMu  sync.Mutex // held during a lookup, and guards the three below
	resolvedAt time.Time
	addresses  [][]string // of each entry
	members    []string

	mu        sync.Mutex
	own       []string // this cache's addresses; the first is the one that it gives
	down      map[string]bool
	downloads map[digest.Blob]*download
	// memberStarted is closed and replaced when a member that may count as down has called.
	memberStarted chan struct{}

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// New returns a Fleet. It sends nothing until it is used. The caller closes it.
func New(cfg Config) *Fleet {
	if cfg.resolve == nil {
		cfg.resolve = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	if cfg.overloaded == nil {
		cfg.overloaded = hostIsOverloaded
	}
	f := &Fleet{
		cfg: cfg, log: cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)), identity: newIdentity(cfg.Secret, cfg.Upstreams),
		avoided: lru.New[string, time.Time](maxMembers), left: lru.New[string, bool](4 * maxMembers),
		late:     lru.New[string, time.Time](maxMembers),
		contacts: lru.New[string, *contact](2 * maxMembers), supplied: lru.New[digest.Blob, time.Time](4096),
		rejected:  lru.New[digest.Blob, rejection](1024),
		addresses: make([][]string, len(cfg.Entries)), down: map[string]bool{}, downloads: map[digest.Blob]*download{},
	}
	f.memberStarted = make(chan struct{})
	f.watched.since = map[Process]map[digest.Key]time.Time{}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.tracker = newTracker(f.findHolders)
	// No proxy: the variables that name one are meant for the way to upstream.
	f.transport = &http.Transport{DialContext: f.dial, DisableCompression: true, MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second}
	return f
}

// Close ends all requests to members.
func (f *Fleet) Close() {
	f.mu.Lock()
	f.stop()
	f.mu.Unlock()
	f.tasks.Wait()
	f.transport.CloseIdleConnections()
}

// start runs a task that Close waits for. The caller holds mu.
func (f *Fleet) start(task func()) (started bool) {
	if f.ctx.Err() != nil {
		return false
	}
	f.tasks.Go(task)
	return true
}

// Members returns every member, sorted, with this cache among them.
func (f *Fleet) Members() []string {
	members := f.listed()
	if self := f.self(members); !slices.Contains(members, self) {
		return slices.Sorted(slices.Values(append(slices.Clone(members), self)))
	}
	return members
}

// listed returns the addresses of the entries. A name that cannot be looked up
// keeps those that it had.
func (f *Fleet) listed() []string {
	f.resolveMu.Lock()
	defer f.resolveMu.Unlock()
	if time.Since(f.resolvedAt) < resolveEvery {
		return f.members
	}
	ctx, cancel := context.WithTimeout(f.ctx, resolveTimeout)
	defer cancel()
	var lookups sync.WaitGroup
	for i, entry := range f.cfg.Entries {
		lookups.Go(func() {
			ips, err := f.cfg.resolve(ctx, entry.Host)
			if err != nil {
				if f.resolvedAt.IsZero() {
					f.log.Warn("a name in --peers has no address yet", "err", err)
				}
				return
			}
			f.addresses[i] = nil
			for _, ip := range ips {
				f.addresses[i] = append(f.addresses[i], netip.AddrPortFrom(ip.Unmap(), entry.Port).String())
			}
		})
	}
	lookups.Wait()
	members := first(maxMembers, slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.addresses...)))))
	fresh := slices.DeleteFunc(slices.Clone(members), func(addr string) bool { return slices.Contains(f.members, addr) })
	// Behind address translation a cache finds itself in the list only by connecting.
	if !slices.Contains(members, f.self(members)) {
		f.poll(fresh, silenceLimit, func(addr string) bool { return f.ping(addr) == nil && f.IsSelf(addr) })
	}
	f.catchUp(fresh)
	for _, addr := range f.members {
		if _, stays := slices.BinarySearch(members, addr); !stays {
			f.left.Put(addr, true, 1)
		}
	}
	for _, addr := range members {
		f.left.Delete(addr)
	}
	f.members, f.resolvedAt = members, time.Now()
	return f.members
}

// poll asks members in parallel. It waits until all have answered, one has given what is
// looked for, or limit has passed. A question that takes longer goes on.
func (f *Fleet) poll(members []string, limit time.Duration, ask func(addr string) (found bool)) (found bool) {
	answers := make(chan bool, len(members))
	f.mu.Lock()
	for _, addr := range members {
		if !f.start(func() { answers <- ask(addr) }) {
			answers <- false
		}
	}
	f.mu.Unlock()
	late := time.After(limit)
	for range members {
		select {
		case found := <-answers:
			if found {
				return true
			}
		case <-late:
			return false
		}
	}
	return false
}

// self returns the address at which the others reach this cache. Until one of
// them has, it is the listening port at the address that the routes to them give.
func (f *Fleet) self(members []string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.own) > 0 {
		return f.own[0]
	}
	ip := f.cfg.Listen.Addr().Unmap()
	for i := 0; ip.IsUnspecified() && i < len(members); i++ {
		if route, err := net.Dial("udp", members[i]); err == nil { // sends nothing
			ip = route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
			_ = route.Close()
		}
	}
	self := netip.AddrPortFrom(ip, f.cfg.Listen.Port()).String()
	if !ip.IsUnspecified() {
		f.own = []string{self}
	}
	return self
}

// ReachedAt notes an address at which a member has reached this cache.
func (f *Fleet) ReachedAt(addr string) {
	if _, err := netip.ParseAddrPort(addr); err != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(f.own, addr) {
		f.own = slices.Insert(first(15, f.own), 0, addr)
	}
}

// IsSelf reports whether addr is known to be this cache's.
func (f *Fleet) IsSelf(addr string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Contains(f.own, addr) || addr == netip.AddrPortFrom(f.cfg.Listen.Addr().Unmap(), f.cfg.Listen.Port()).String()
}

// rank orders the members that are not down by their claim to be in charge of key.
func (f *Fleet) rank(key string) []string {
	members := f.Members()
	scores := make(map[string][]byte, len(members))
	for _, addr := range members {
		score := sha256.Sum256([]byte(addr + " " + key))
		scores[addr] = score[:]
	}
	members = slices.DeleteFunc(slices.Clone(members), f.isDown)
	slices.SortFunc(members, func(a, b string) int { return bytes.Compare(scores[a], scores[b]) })
	return members
}

// others returns a copy of members without this cache.
func (f *Fleet) others(members []string) []string {
	return slices.DeleteFunc(slices.Clone(members), f.IsSelf)
}

// first returns up to n addresses.
func first(n int, addrs []string) []string { return addrs[:min(len(addrs), n)] }

// Count returns how many members there are, and how many of them are down.
func (f *Fleet) Count() (members, down int) {
	all := f.Members()
	return len(all), len(all) - len(slices.DeleteFunc(slices.Clone(all), f.isDown))
}

// pending reports whether the time that m holds for key is still to come.
func pending[K comparable](m *lru.Map[K, time.Time], key K) bool {
	until, _ := m.Get(key)
	return time.Now().Before(until)
}
