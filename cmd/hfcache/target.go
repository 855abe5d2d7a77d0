package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/job"
	"hfcache/internal/keyless"
	"hfcache/internal/node"
	"hfcache/storage"
	"hfcache/storage/migrate"
)

const (
	// identifyTimeout is how long an endpoint has to say what it is.
	identifyTimeout = 15 * time.Second
	// ownCacheDrain bounds the wait for uploads to a bucket when a command's own cache stops.
	// An upload that stalls ends long before; this is time for 800 GiB at 40 MB/s.
	ownCacheDrain = 6 * time.Hour
)

// noServerError says that the cache which the flags name is not running.
type noServerError struct{ error }

// endpointFlags name a running cache.
type endpointFlags struct{ endpoint, endpointFile string }

func (f *endpointFlags) register(cmd *cobra.Command, byDefault string) {
	cmd.Flags().StringVar(&f.endpoint, "endpoint", "", "`URL` of a running cache (default "+byDefault+")")
	cmd.Flags().StringVar(&f.endpointFile, "endpoint-file", "", "`file` that holds that URL, as serve writes it")
}

// named returns the endpoint that the flags name, or "".
func (f *endpointFlags) named(cmd *cobra.Command) (string, error) {
	if f.endpointFile == "" || f.endpoint != "" && !onCommandLine(cmd, "endpoint-file") {
		return checkEndpoint("--endpoint", f.endpoint)
	}
	endpoint, err := readLine(f.endpointFile)
	if err != nil || endpoint == "" {
		return "", &noServerError{fmt.Errorf("no cache has written its URL to %s: %w", f.endpointFile, cmp.Or(err, errors.New("the file is empty")))}
	}
	return checkEndpoint(f.endpointFile, endpoint)
}

func checkEndpoint(source, endpoint string) (string, error) {
	if strings.TrimSpace(endpoint) == "" {
		return "", nil
	}
	u, err := hub.ParseBaseURL(endpoint)
	if err != nil {
		return "", usagef("%s: %v", source, err)
	}
	return u.String(), nil
}

// hfEndpoint returns HF_ENDPOINT, or "".
func hfEndpoint() (string, error) { return checkEndpoint("HF_ENDPOINT", os.Getenv("HF_ENDPOINT")) }

// running returns the endpoint of a command that cannot work without a server.
func (f *endpointFlags) running(cmd *cobra.Command) (string, error) {
	endpoint, err := f.named(cmd)
	if endpoint == "" && err == nil {
		endpoint, err = hfEndpoint()
	}
	if endpoint != "" || err != nil {
		return endpoint, err
	}
	local, err := listenURL(cmp.Or(os.Getenv(variableOf("listen")), defaultListen))
	if err != nil {
		return "", err
	}
	if os.Getenv(variableOf("tls-cert")) != "" {
		local.Scheme = "https"
	}
	return local.String(), nil
}

// inJob puts a client into the scope of --job, if that is set.
func inJob(client *api.Client, id string) (*api.Client, error) {
	if id == "" {
		return client, nil
	}
	if err := api.CheckJobID(id); err != nil {
		return nil, usagef("--job: %v", err)
	}
	return client.InJob(id), nil
}

// targetFlags are for commands that use a running cache, or else start their own.
type targetFlags struct {
	endpointFlags
	cacheFlags
	job  string
	bind net.IP // of the command's own cache; nil for loopback

	audience string // of a keyless login
}

// ownHost is the address at which the command's own cache listens.
func (f *targetFlags) ownHost() string {
	if f.bind == nil {
		return "127.0.0.1"
	}
	return f.bind.String()
}

func (f *targetFlags) register(cmd *cobra.Command) {
	f.endpointFlags.register(cmd, "HF_ENDPOINT, unless --upstream is given; without one, the command runs its own cache")
	cmd.Flags().StringVar(&f.job, "job", "", "`id` of the job scope")
	cmd.Flags().StringVar(&f.audience, "oidc-audience", "", "the Hub's `URL`, for the keyless login with HF_OIDC_RESOURCE (default the first --upstream, else "+defaultUpstream+")")
	f.cacheFlags.register(cmd)
}

// target is the cache that a command works through.
type target struct {
	client *api.Client
	dir    string     // the local cache directory, which may not exist
	own    *node.Node // if the command has started it

	login *keyless.Session // if HF_OIDC_RESOURCE is set

	authGrace time.Duration // of own
	runKey    string        // that the cache has offered, for `run`
}

func (f *targetFlags) open(cmd *cobra.Command) (*target, error) {
	if _, err := inJob(api.NewClient("", ""), f.job); err != nil {
		return nil, err
	}
	endpoint, err := f.choose(cmd)
	if err != nil {
		return nil, err
	}
	f.warnOfOtherTarget(cmd, endpoint)
	return f.connect(cmd, endpoint)
}

// connect uses the cache at endpoint. It starts one if endpoint is "" or a plain mirror.
func (f *targetFlags) connect(cmd *cobra.Command, endpoint string) (*target, error) {
	token, err := callerToken()
	if err != nil {
		return nil, err
	}
	t := &target{authGrace: f.authGrace}
	t.dir, _ = f.path() // only a cache of our own needs one, and reports its absence
	if endpoint != "" {
		t.client = api.NewClient(endpoint, token)
		ctx, cancel := context.WithTimeout(cmd.Context(), identifyTimeout)
		defer cancel()
		info, err := t.client.Info(ctx)
		if errors.Is(err, api.ErrNotCache) {
			t.client.Close()
			f.upstreams, endpoint = []string{endpoint}, ""
		} else if err != nil {
			return nil, &noServerError{fmt.Errorf("the endpoint %s is unreachable (%w): start the cache there, or pass --upstream to work on the local directory", endpoint, err)}
		}
		t.runKey = info.RunKey
	}
	if endpoint != "" {
		for _, name := range []string{"upstream", "offline", "max-size", "min-free", "source", "bucket", "allow", "deny", "lend", "xet", "connections"} {
			if onCommandLine(cmd, name) {
				tell(cmd, slog.LevelWarn, fmt.Sprintf("--%s has no effect, since the cache at %s does the work: set it there", name, endpoint))
			}
		}
	} else {
		if t.own, endpoint, err = f.start(cmd); err != nil {
			return nil, err
		}
		t.client, t.runKey = api.NewClient(endpoint, token), job.NewRunKey()
	}
	if err := f.logIn(cmd, t); err != nil {
		t.close()
		return nil, err
	}
	t.client, err = inJob(t.client, f.job)
	// A command inside `run` speaks for that job, however it names the cache.
	if outer := api.NewClient(os.Getenv(variableOf("endpoint")), ""); err == nil && outer.Job() == t.client.Job() {
		t.client = t.client.InRun(outer.RunKey())
	}
	return t, err
}

// choose returns the endpoint to use, or "" to work alone. What is typed counts
// for more than a variable.
func (f *targetFlags) choose(cmd *cobra.Command) (string, error) {
	typed := func(one, other string) bool { return onCommandLine(cmd, one) || onCommandLine(cmd, other) }
	if typed("upstream", "offline") && !typed("endpoint", "endpoint-file") {
		return "", nil
	}
	if endpoint, err := f.named(cmd); endpoint != "" || err != nil || len(f.upstreams) > 0 || f.offline {
		return endpoint, err
	}
	return hfEndpoint()
}

// start runs a cache inside this process, so that there is one download path.
func (f *targetFlags) start(cmd *cobra.Command) (*node.Node, string, error) {
	ln, err := listen(net.JoinHostPort(f.ownHost(), "0"))
	if err != nil {
		return nil, "", err
	}
	log := newLogger(cmd)
	c, err := f.cacheFlags.open(log, nil, cmd.Flag("log-level").Value.String() == "debug")
	if err != nil {
		return nil, "", errors.Join(err, ln.Close())
	}
	go func() {
		if err := c.Server.Serve(ln); err != nil {
			log.Error("the cache has stopped", "err", err)
		}
	}()
	return c, "http://" + ln.Addr().String(), nil
}

// close stops the command's own cache. Its clients are gone, so nothing is
// drained but uploads to a bucket. No server may ever run on the directory, so
// garbage is collected here.
func (t *target) close() {
	if t.login != nil {
		t.login.Close()
	}
	t.client.Close()
	if t.own != nil {
		ctx, stop := untilSignal(context.Background())
		defer stop()
		ctx, cancel := context.WithTimeout(ctx, ownCacheDrain)
		defer cancel()
		t.own.CollectIfDue(ctx, t.authGrace)
		t.own.Close(ctx)
	}
}

// store returns the cache's directory for a prefetch into a home, or nil if
// there is none here that this user may write.
func (t *target) store(hfHome string) (store *storage.Store, release func()) {
	if t.own != nil {
		return t.own.Store, func() {}
	}
	if hfHome != "" && holdsCache(t.dir) {
		// The limits are the server's, so this handle has none.
		if store, err := migrate.Open(storage.Config{Dir: t.dir, MinFree: &storage.Amount{}}); err == nil {
			return store, store.Close
		}
	}
	return nil, func() {}
}
