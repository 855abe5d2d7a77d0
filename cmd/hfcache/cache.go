package main

import (
	"errors"
	"log/slog"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/catalog"
	"hfcache/internal/fetch"
	"hfcache/internal/hub"
	"hfcache/internal/node"
	"hfcache/internal/peers"
	"hfcache/proxy"
	"hfcache/storage"
	"hfcache/storage/fill"
)

const (
	defaultUpstream = "https://huggingface.co"
	minSecretLength = 16
	maxConnections  = 128
	minMaxSize      = 1 << 20 // a smaller --max-size has lost its unit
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
	if cfg.MaxSize.Bytes > 0 && cfg.MaxSize.Bytes < minMaxSize {
		err = usagef("--max-size %s is %d bytes, too little for a cache: give a unit, like 500GB", f.maxSize.text, cfg.MaxSize.Bytes)
	}
	return cfg, err
}

// cacheFlags are for every command that may run a cache.
type cacheFlags struct {
	dirFlags
	upstreams, sources                  []string
	refTTL, authTTL, authGrace, maxKeep time.Duration
	maxKeepSize                         amountFlag
	connections                         int
	offline                             bool
	bucket, secretFile, lendTokenFile   string
	allow, deny, lend                   []string
	xet                                 *choice
	fleet                               peers.Config // only serve has one
	maxPrefetchFiles                    int          // likewise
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
	flags.IntVar(&f.connections, "connections", 0, "parallel connections for each file (default 16, and up to 64 while more help)")
	flags.BoolVar(&f.offline, "offline", false, "never contact upstream")
	flags.StringArrayVar(&f.sources, "source", nil, "`DIR` of a client's cache or an HF_HOME to fill from first; it is only read (repeatable)")
	_ = cmd.MarkFlagDirname("source") // the flag exists
	flags.StringVar(&f.bucket, "bucket", "", "`URL` of a bucket that caches share: s3://name/prefix, or file:///path for a folder")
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

// secret returns the fleet's, or "".
func (f *cacheFlags) secret() (string, error) {
	secret, err := secretFrom(f.secretFile, "HFCACHE_SECRET")
	if err != nil {
		return "", usagef("the fleet's secret: %v", err)
	}
	if secret != "" && len(secret) < minSecretLength {
		return "", usagef("the fleet's secret: it is too short: make one with `openssl rand -hex 32`")
	}
	return secret, nil
}

func (f *cacheFlags) hubConfig() hub.Config {
	return hub.Config{Upstreams: f.upstreams, Offline: f.offline, UserAgent: "hfcache/" + currentVersion()}
}

// sourcePaths does not touch the folders, which may be frozen.
func (f *cacheFlags) sourcePaths() (paths []string, err error) {
	for _, source := range f.sources {
		if strings.TrimSpace(source) == "" || strings.Contains(source, "://") {
			return nil, usagef("--source %q: give the path of a folder, such as the HF_HOME that your jobs share", source)
		}
		path, err := filepath.Abs(expand(source))
		if err != nil {
			return nil, err
		}
		byDefault, _ := f.path() // open reports its error
		if f.dir == "" && strings.HasPrefix(byDefault, path+"/") {
			return nil, usagef("the cache would be written to %s, inside --source %s: give it a folder on a local disk with --dir", byDefault, source)
		}
		if !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

func (f *cacheFlags) open(log *slog.Logger, publicURL *url.URL, accessLog bool) (*node.Node, error) {
	if f.connections < 0 || f.connections > maxConnections {
		return nil, usagef("--connections must be between 1 and %d, or 0 to let hfcache choose", maxConnections)
	}
	policy, err := f.policy()
	if err != nil {
		return nil, err
	}
	secret, err := f.secret()
	if err != nil {
		return nil, err
	}
	storeConfig, err := f.storeConfig(log)
	if err != nil {
		return nil, err
	}
	sources, err := f.sourcePaths()
	if err != nil {
		return nil, err
	}
	storeConfig.MaxKept = f.maxKeepSize.Amount
	if len(f.upstreams) == 0 {
		f.upstreams = []string{defaultUpstream}
	}
	cfg := node.Config{
		Store:   storeConfig,
		Fill:    fill.Config{Connections: f.connections},
		Hub:     f.hubConfig(),
		Catalog: catalog.Config{Policy: policy, RefTTL: f.refTTL, AuthTTL: f.authTTL, AuthGrace: f.authGrace},
		Fetch:   fetch.Config{MaxKeep: f.maxKeep},
		Proxy:   proxy.Config{PublicURL: publicURL, Xet: f.xet.value == "on", AccessLog: accessLog, Version: currentVersion(), MaxPrefetchFiles: f.maxPrefetchFiles},
		Peers:   f.fleet,
		Bucket:  f.bucket, FolderCommand: workerCommand(folderWorker), Secret: secret, Log: log,
		Sources: sources, SourceCommand: workerCommand(sourceWorker),
	}
	n, err := node.Open(cfg)
	if bad, ok := errors.AsType[*node.SettingError](err); ok {
		return nil, usagef("--%s: %v", bad.Name, bad.Err)
	}
	return n, err
}
