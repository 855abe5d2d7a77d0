// Package node opens, runs, maintains and closes one cache, for every command
// that has one and for the tests alike.
package node

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"hfcache/internal/catalog"
	"hfcache/internal/fetch"
	"hfcache/internal/hub"
	"hfcache/internal/mount"
	"hfcache/internal/peers"
	"hfcache/proxy"
	"hfcache/storage"
	"hfcache/storage/bucket"
	"hfcache/storage/fill"
	"hfcache/storage/index"
	"hfcache/storage/migrate"
)

// Config holds the settings of each part. Open fills in what joins the parts:
// their references to each other, the secret and the log.
type Config struct {
	Store   storage.Config
	Fill    fill.Config
	Hub     hub.Config
	Catalog catalog.Config
	Fetch   fetch.Config
	Proxy   proxy.Config
	Peers   peers.Config
	Bucket  string   // s3://name/prefix, file:///path, or ""
	Sources []string // clients' caches to fill from
	// FolderCommand is as in bucket.Config, and SourceCommand as in mount.Open.
	FolderCommand, SourceCommand []string
	Secret                       string // that a fleet shares; "" for the directory's own
	Log                          *slog.Logger
}

// SettingError is a setting that cannot be used, as opposed to a failure to start.
type SettingError struct {
	Name string // as its flag is spelt
	Err  error
}

func (e *SettingError) Error() string { return e.Name + ": " + e.Err.Error() }

// Node is one cache.
type Node struct {
	Server *proxy.Server
	Store  *storage.Store
	Filler *fill.Filler

	index   *index.Index
	catalog *catalog.Catalog
	fetcher *fetch.Fetcher
	hub     *hub.Client
	bucket  *bucket.Bucket // may be nil
	fleet   *peers.Fleet   // may be nil
	log     *slog.Logger

	stopUpkeep context.CancelFunc
	upkeep     sync.WaitGroup
}

// Open opens the directory and joins the parts. The caller must call Close.
func Open(cfg Config) (n *Node, err error) {
	n = &Node{log: cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))}
	for _, upstream := range cfg.Hub.Upstreams {
		if _, err := hub.ParseUpstream(upstream); err != nil { // before the directory is made
			return nil, &SettingError{"upstream", err}
		}
	}
	if cfg.Bucket != "" {
		if n.bucket, err = bucket.Open(bucket.Config{URL: cfg.Bucket, FolderCommand: cfg.FolderCommand, Log: n.log}); err != nil {
			return nil, &SettingError{"bucket", err}
		}
	}
	cfg.Store.Log = n.log
	if n.Store, err = migrate.Open(cfg.Store); err != nil {
		return nil, err
	}
	cfg.Hub.Permit, cfg.Hub.Records, cfg.Hub.Log = cfg.Catalog.Policy.Screen, storage.TimedRecords{Store: n.Store}, n.log
	if n.hub, err = hub.New(cfg.Hub); err != nil {
		n.Store.Close()
		return nil, err
	}
	secret := n.Store.Dir.Secret()
	if cfg.Secret != "" {
		secret = []byte(cfg.Secret)
	}
	cfg.Fill.Store, cfg.Fill.Log = n.Store, n.log
	n.Filler, n.index = fill.New(cfg.Fill), index.Open(n.Store, n.log)
	n.fleet = n.joinFleet(cfg)

	c := cfg.Catalog
	c.Index, c.Peers = n.index, n.fleet
	c.Store, c.Hub, c.Bucket, c.Secret, c.Log = n.Store, n.hub, n.bucket, secret, n.log
	n.catalog = catalog.New(c)
	if n.fleet != nil {
		n.hub.UseFleet(n.fleet, n.catalog.WasWritten)
	}

	f := cfg.Fetch
	for _, source := range cfg.Sources {
		f.Mounts = append(f.Mounts, mount.Open(source, cfg.SourceCommand, n.log))
	}
	f.Filler, f.Peers = n.Filler, n.fleet
	f.Store, f.Hub, f.Bucket, f.Catalog, f.Log = n.Store, n.hub, n.bucket, n.catalog, n.log
	n.fetcher = fetch.New(f)

	p := cfg.Proxy
	p.Filler, p.Index, p.Peers = n.Filler, n.index, n.fleet
	p.Store, p.Hub, p.Catalog, p.Fetcher, p.Secret, p.Log = n.Store, n.hub, n.catalog, n.fetcher, secret, n.log
	n.Server = proxy.New(p)

	var ctx context.Context
	ctx, n.stopUpkeep = context.WithCancel(context.Background())
	n.upkeep.Go(func() { n.maintain(ctx, c.AuthGrace) })
	return n, nil
}

// Upstreams returns the URLs of the upstreams, without their logins.
func (n *Node) Upstreams() (urls []string) {
	for _, health := range n.hub.Health() {
		urls = append(urls, health.URL)
	}
	return urls
}

// UnusableBucket returns why the bucket can store nothing as it is set up, or nil.
func (n *Node) UnusableBucket() error {
	if n.bucket == nil {
		return nil
	}
	return n.bucket.Unusable()
}

// CheckSources warns of sources that cannot be opened. It does not wait for them.
func (n *Node) CheckSources() {
	for _, m := range n.fetcher.Mounts() {
		m.Check()
	}
}

// Close stops the server, waits for uploads until ctx ends, and releases everything.
func (n *Node) Close(ctx context.Context) {
	n.stopUpkeep()
	n.Server.Close()
	n.Filler.Settle(ctx)
	if err := n.fetcher.Flush(ctx, time.Time{}); err != nil {
		n.log.Warn("not everything has reached the bucket", "err", err)
	}
	n.catalog.Close()
	n.Filler.Close()
	for _, m := range n.fetcher.Mounts() {
		m.Close()
	}
	if n.fleet != nil {
		n.fleet.Close()
	}
	n.index.Close()
	n.Store.Close() // also ends a scan
	n.upkeep.Wait()
	if n.bucket != nil {
		n.bucket.Close()
	}
	n.hub.Close()
}

// joinFleet returns the cache's fleet, or nil if it runs alone.
func (n *Node) joinFleet(cfg Config) *peers.Fleet {
	p := cfg.Peers
	if len(p.Entries) == 0 {
		return nil
	}
	if cfg.Secret == "" {
		n.log.Warn("running without peers: they need a secret to share, in HFCACHE_SECRET or --secret-file")
		return nil
	}
	p.Secret, p.Log = []byte(cfg.Secret), n.log
	p.Has, p.Filling, p.UpstreamBytes = n.Store.Has, n.Filler.Filling, n.hub.Total.Upstream.Bytes.Load
	p.Taints, p.Upstreams = n.Store, n.hub.UpstreamIDs()
	fleet := peers.New(p)
	n.Store.OnTaint = fleet.TellTaint
	return fleet
}
