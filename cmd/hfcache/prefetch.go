package main

import (
	"io"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"hfcache/prefetch"
)

const defaultKeep = 6 * time.Hour

// warmFlags say what to fetch, for prefetch and for run.
type warmFlags struct {
	input  prefetchInput
	lock   string
	update bool
	keep   time.Duration
	noWait bool // only for run
}

func (f *warmFlags) register(cmd *cobra.Command) {
	f.input.register(cmd)
	cmd.Flags().StringVar(&f.lock, "lock", "", "use the commits in this `file`, and record those that it lacks")
	cmd.Flags().BoolVar(&f.update, "update", false, "renew the commits in --lock")
}

func (f *warmFlags) read(cmd *cobra.Command, names []string) (prefetch.Input, error) {
	if f.update && f.lock == "" {
		return prefetch.Input{}, usagef("--update renews a lock file: name it with --lock")
	}
	return f.input.read(cmd, names)
}

// fetch prefetches through t until it is done or a signal comes.
func (f *warmFlags) fetch(cmd *cobra.Command, input prefetch.Input, t *target, opts prefetch.Options) (result *prefetch.Result, interrupted bool) {
	local, closeLocal := t.store(opts.HFHome)
	defer closeLocal()
	ctx, stop := untilSignal(cmd.Context())
	defer stop()
	opts.Store, opts.Remote = local, t.own == nil
	result = prefetch.Run(ctx, input, f.options(cmd, t, opts))
	return result, ctx.Err() != nil
}

// options completes opts, which hold what only one of the commands sets.
func (f *warmFlags) options(cmd *cobra.Command, t *target, opts prefetch.Options) prefetch.Options {
	opts.Client, opts.CacheDir = t.client, t.dir
	opts.Keep, opts.Lock, opts.Update = f.keep, f.lock, f.update
	opts.Log, opts.Terminal = newLogger(cmd), progressTerminal(cmd)
	return opts
}

type prefetchFlags struct {
	warm   warmFlags
	output prefetchOutput
	target targetFlags

	hfHome           string
	dryRun, allPeers bool
}

func newPrefetchCommand() *cobra.Command {
	f := &prefetchFlags{}
	cmd := &cobra.Command{
		Use:   "prefetch [REPO[@REV]...]",
		Short: "Cache repos, lists or a benchmark matrix's needs before a job starts",
		Long: `Cache what a job will load, so that it never waits for the Hub.

A REPO is owner/name, datasets/owner/name, an hf:// name or a URL of the Hub.
With no filter it means all its files. From benchmark configs, only what the
tests load is fetched: no weights for load_format dummy.

With an endpoint, that cache does the fetching. Without one, prefetch works
alone on --dir. It uses your HF_TOKEN. One bad repo does not stop the others,
and the exit status is 0 only if everything is cached and verified.`,
		Example: `  hfcache prefetch sentence-transformers/all-MiniLM-L6-v2
  hfcache prefetch Qwen/Qwen3-8B --load-format auto --hf-home /mnt/hf_cache
  hfcache prefetch --from models.yaml --lock models.lock --job nightly-42
  hfcache prefetch --benchmark-configs-dir vllm-benchmarks/benchmarks --runners h100 --dry-run`,
		Args: cobra.ArbitraryArgs,
		RunE: f.run,
	}
	f.warm.register(cmd)
	f.output.register(cmd)
	f.target.register(cmd)
	flags := cmd.Flags()
	durationVar(cmd, &f.warm.keep, "keep", defaultKeep, "how long the files are safe from eviction")
	flags.StringVar(&f.hfHome, "hf-home", "", "also write the clients' own cache under `DIR`/hub, for offline jobs")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check ids, access and room, and show the plan; fetch no weights")
	flags.BoolVar(&f.allPeers, "all-peers", false, "warm every member of the cache's fleet too, and fail if one cannot be")
	return cmd
}

func (f *prefetchFlags) run(cmd *cobra.Command, names []string) error {
	input, err := f.warm.read(cmd, names)
	if err != nil {
		return err
	}
	maxSize := f.sizeToJudge(cmd)
	cache, err := f.target.open(cmd)
	if err != nil {
		return err
	}
	defer cache.close()
	result, _ := f.warm.fetch(cmd, input, cache, prefetch.Options{
		DryRun: f.dryRun, MaxSize: maxSize, AllPeers: f.allPeers, HFHome: expand(f.hfHome),
		AnyDisk: cache.own != nil && f.target.maxSize.Percent == 0 && !slices.ContainsFunc([]string{"dir", "min-free", "hf-home"}, cmd.Flags().Changed),
	})
	if cache.own == nil {
		return f.output.write(cmd, result, cache.client.Endpoint())
	}
	// The caller has named this bucket, and so should hear if it is unusable. A server's is its operator's concern.
	if err := cache.own.UnusableBucket(); err != nil {
		result.OK, result.Errors = false, append(result.Errors, "nothing can be stored in "+err.Error())
	}
	return f.output.write(cmd, result, "") // the cache ends with this command, so its endpoint is of no use
}

// sizeToJudge returns the --max-size of a dry run, or 0. One that is typed is only a question,
// so it is taken from the flags: it must not evict from the cache that is on this machine.
func (f *prefetchFlags) sizeToJudge(cmd *cobra.Command) int64 {
	size := f.target.maxSize.Bytes
	if !f.dryRun || size < minMaxSize {
		return 0
	}
	if onCommandLine(cmd, "max-size") {
		f.target.maxSize, cmd.Flag("max-size").Changed = amountFlag{}, false
	}
	return size
}

// progressTerminal is nil unless a person is watching. Buildkite runs steps on
// a terminal too, but keeps every frame in its log.
func progressTerminal(cmd *cobra.Command) io.Writer {
	if !term.IsTerminal(int(os.Stderr.Fd())) || os.Getenv("CI") != "" || os.Getenv("TERM") == "dumb" || logsJSON(cmd) ||
		!newLogger(cmd).Enabled(cmd.Context(), slog.LevelInfo) {
		return nil
	}
	return os.Stderr
}
