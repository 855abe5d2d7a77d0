package main

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/catalog"
	"hfcache/internal/hub"
	"hfcache/proxy"
	"hfcache/storage"
	"hfcache/storage/s3"
)

const (
	defaultUpstream = "https://huggingface.co"
	minSecretLength = 16
	maxConnections  = 128
)

// dirFlags are for every command that touches the cache directory.
type dirFlags struct {
	dir              string
	maxSize, minFree amountFlag
}

func (f *dirFlags) register(cmd *cobra.Command) {
	f.registerDir(cmd)
	cmd.Flags().Var(&f.maxSize, "max-size", "most disk space that the directory may use, like 500GB or 80% (default no limit)")
	cmd.Flags().Var(&f.minFree, "min-free", "space to leave free on the volume (default 5%, at most 10GiB)")
}

func (f *dirFlags) registerDir(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.dir, "dir", "", "cache directory (default $HF_HOME/hfcache)")
	_ = cmd.MarkFlagDirname("dir") // the flag exists
}

func (f *dirFlags) path() (string, error) {
	if f.dir != "" {
		return filepath.Abs(f.dir)
	}
	if home := hfHome(); home != "" {
		return filepath.Abs(filepath.Join(home, "hfcache"))
	}
	return "", usagef("there is no home directory: set --dir or HF_HOME")
}

func (f *dirFlags) storeConfig(log *slog.Logger) (storage.Config, error) {
	dir, err := f.path()
	cfg := storage.Config{Dir: dir, MaxSize: f.maxSize.Amount, Log: log}
	if f.minFree.text != "" {
		cfg.MinFree = &f.minFree.Amount
	}
	if cfg.MaxSize.Bytes > 0 && cfg.MaxSize.Bytes < 1<<20 {
		err = usagef("--max-size %s is %d bytes, too little for a cache: give a unit, like 500GB", f.maxSize.text, cfg.MaxSize.Bytes)
	}
	return cfg, err
}

// cacheFlags are for every command that may run a cache.
type cacheFlags struct {
	dirFlags
	upstreams                           []string
	refTTL, authTTL, authGrace, maxKeep time.Duration
	maxKeepSize                         amountFlag
	connections                         int
	offline                             bool
	bucket, secretFile, lendTokenFile   string
	allow, deny, lend                   []string
	xet                                 *choice
}

func (f *cacheFlags) register(cmd *cobra.Command) {
	f.dirFlags.register(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.upstreams, "upstream", nil, "`URL` of the Hub, a mirror or another hfcache; repeat it for a fallback (default "+defaultUpstream+")")
	durationVar(cmd, &f.refTTL, "ref-ttl", time.Minute, "how long a branch's commit is used before upstream is asked again")
	durationVar(cmd, &f.authTTL, "auth-ttl", 5*time.Minute, "how long a caller's access holds before upstream is asked again")
	durationVar(cmd, &f.authGrace, "auth-grace", 24*time.Hour, "how long a token's access holds while upstream cannot be asked")
	durationVar(cmd, &f.maxKeep, "max-keep", 24*time.Hour, "longest time that a prefetch may shield its files from eviction")
	f.maxKeepSize = amountFlag{storage.Amount{Percent: 90}, "90%"}
	flags.Var(&f.maxKeepSize, "max-keep-size", "most that prefetches may shield together, as a size or a share of the capacity")
	flags.IntVar(&f.connections, "connections", 16, "parallel connections to upstream for each file")
	flags.BoolVar(&f.offline, "offline", false, "never contact upstream")
	flags.StringVar(&f.bucket, "bucket", "", "`s3://name/prefix` of a bucket that caches share")
	flags.StringVar(&f.secretFile, "secret-file", "", "`file` with the secret that a fleet shares (or set HFCACHE_SECRET)")
	flags.StringArrayVar(&f.allow, "allow", nil, "serve only repos that match this `pattern`, like 'meta-llama/*' (repeatable)")
	flags.StringArrayVar(&f.deny, "deny", nil, "never serve repos that match this `pattern` (repeatable)")
	flags.StringArrayVar(&f.lend, "lend", nil, "let anyone download repos that match this `pattern` with the lent token (repeatable)")
	flags.StringVar(&f.lendTokenFile, "lend-token-file", "", "`file` with the token for --lend (or set HFCACHE_LEND_TOKEN)")
	f.xet = newChoice("on", "off")
	flags.Var(f.xet, "xet", "offer large files over Xet")
}

func (f *cacheFlags) policy() (policy catalog.Policy, err error) {
	for _, set := range []struct {
		patterns []string
		into     *hub.Patterns
	}{{f.allow, &policy.Allow}, {f.deny, &policy.Deny}, {f.lend, &policy.Lend}} {
		var lowered []string
		for _, list := range set.patterns {
			// No repo has a comma in its name.
			for pattern := range strings.SplitSeq(strings.ToLower(list), ",") {
				lowered = append(lowered, strings.TrimSpace(pattern))
			}
		}
		if *set.into, err = hub.CompilePatterns(lowered...); err != nil {
			return policy, usagef("%v", err)
		}
	}
	if len(f.lend) == 0 {
		return policy, nil
	}
	if policy.LendToken, err = secretFrom(f.lendTokenFile, "HFCACHE_LEND_TOKEN"); err != nil {
		return policy, usagef("the token for --lend: %v", err)
	}
	if policy.LendToken == "" {
		return policy, usagef("--lend needs a token of its own, from HFCACHE_LEND_TOKEN or --lend-token-file; HF_TOKEN is never lent")
	}
	return policy, nil
}

// cache is a wired-up proxy and what it stands on.
type cache struct {
	server  *proxy.Server
	catalog *catalog.Catalog
	store   *storage.Store
	hub     *hub.Client
	bucket  *s3.Bucket
	log     *slog.Logger
	dir     string
}

func (f *cacheFlags) open(log *slog.Logger, publicURL *url.URL, accessLog bool) (*cache, error) {
	if f.connections < 1 || f.connections > maxConnections {
		return nil, usagef("--connections must be between 1 and %d", maxConnections)
	}
	policy, err := f.policy()
	if err != nil {
		return nil, err
	}
	secret, err := secretFrom(f.secretFile, "HFCACHE_SECRET")
	if err == nil && secret != "" && len(secret) < minSecretLength {
		err = errors.New("it is too short: make one with `openssl rand -hex 32`")
	}
	if err != nil {
		return nil, usagef("the fleet's secret: %v", err)
	}
	storeConfig, err := f.storeConfig(log)
	if err != nil {
		return nil, err
	}
	storeConfig.Connections, storeConfig.MaxKept = f.connections, f.maxKeepSize.Amount
	if len(f.upstreams) == 0 {
		f.upstreams = []string{defaultUpstream}
	}

	c := &cache{log: log, dir: storeConfig.Dir}
	c.hub, err = hub.New(hub.Config{Upstreams: f.upstreams, Offline: f.offline, UserAgent: "hfcache/" + currentVersion(), Permit: policy.Screen})
	if err != nil {
		return nil, usagef("--upstream: %v", err)
	}
	if f.bucket != "" {
		if c.bucket, err = s3.Open(s3.Config{URL: f.bucket, Log: log}); err != nil {
			return nil, usagef("--bucket: %v", err)
		}
	}
	if c.store, err = storage.Open(storeConfig); err != nil {
		return nil, err
	}
	key := c.store.Secret()
	if secret != "" {
		key = []byte(secret)
	}
	c.catalog = catalog.New(catalog.Config{
		Store: c.store, Hub: c.hub, Bucket: c.bucket, Policy: policy, Secret: key, Log: log,
		RefTTL: f.refTTL, AuthTTL: f.authTTL, AuthGrace: f.authGrace, MaxKeep: f.maxKeep,
	})
	c.server = proxy.New(proxy.Config{
		Catalog: c.catalog, Store: c.store, Hub: c.hub, PublicURL: publicURL, Xet: f.xet.value == "on",
		Secret: key, AccessLog: accessLog, Version: currentVersion(), Log: log,
	})
	return c, nil
}

// close stops the server, waits for uploads until ctx ends, and releases everything.
func (c *cache) close(ctx context.Context) {
	c.server.Close()
	c.store.Settle(ctx)
	if err := c.catalog.Flush(ctx); err != nil {
		c.log.Warn("not everything has reached the bucket", "err", err)
	}
	c.catalog.Close()
	c.store.Close()
	if c.bucket != nil {
		c.bucket.Close()
	}
	c.hub.Close()
}

const (
	maintainEvery = time.Hour
	maintainCheck = 15 * time.Second
)

// maintain collects garbage until ctx ends. It works only on the heels of
// downloads, so that an idle cache leaves the disk alone.
func (c *cache) maintain(ctx context.Context) {
	tick := time.NewTicker(maintainCheck)
	defer tick.Stop()
	var last time.Time
	var fetched int64
	space := c.store.Space()
	for due := space.Used > space.Capacity; ; {
		if due {
			last = time.Now()
			_, sweepErr := c.catalog.Sweep(false)
			if _, err := c.store.Collect(false); (err != nil || sweepErr != nil) && ctx.Err() == nil {
				c.log.Warn("cannot collect all garbage", "err", errors.Join(sweepErr, err))
			}
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		before := fetched
		fetched = c.catalog.Fetches()
		due = fetched != before && time.Since(last) > maintainEvery
	}
}
