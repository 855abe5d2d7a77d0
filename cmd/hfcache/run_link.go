package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/internal/link"
	"hfcache/internal/mount"
	"hfcache/internal/plain"
	"hfcache/prefetch"
	"hfcache/storage"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
	"hfcache/storage/migrate"
	"hfcache/storage/view"
)

// defaultETagTimeout is how many seconds the Python client waits for a HEAD.
const defaultETagTimeout = 10

// linkFlags choose the client cache of run's command.
type linkFlags struct {
	link bool
	home string // absolute, after check
}

func (f *linkFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.link, "link", false, "link cached files into the command's HF_HUB_CACHE instead of sending them; a running cache must use this --dir")
	flags.StringVar(&f.home, "hf-home", "", "like --link, but with `DIR` as an HF_HOME that lasts, and that jobs may share")
	_ = cmd.MarkFlagDirname("hf-home") // the flag exists
}

func (f *linkFlags) check() (err error) {
	if f.home != "" {
		f.home, err = filepath.Abs(expand(f.home))
	}
	return err
}

// clientCache is where run's command keeps its files. With none of its fields set, that is the usual place.
type clientCache struct {
	home      string      // --hf-home
	job       *link.Job   // set if the cache has a view for the command
	usual     *mount.Host // offers the cache that the command would have had without links
	store     *storage.Store
	notLinked []string // the reasons, for the report
}

// open never fails: without links, the command downloads. listed says that files will be laid out before it starts.
func (f *linkFlags) open(cmd *cobra.Command, where *targetFlags, t *target, listed bool) *clientCache {
	c := &clientCache{home: f.home}
	if !f.link && f.home == "" {
		return c
	}
	err := c.startLinking(cmd, where, t, listed)
	if err == nil {
		err = c.job.NotLinked
	}
	if err != nil {
		c.notLinked = []string{plain.Error(err.Error())}
	}
	return c
}

func isOffline() bool {
	offline := cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(offline))
}

func (c *clientCache) startLinking(cmd *cobra.Command, where *targetFlags, t *target, listed bool) error {
	// Such a client asks nothing, so a new cache of its own would stay empty.
	if isOffline() && !listed && c.home == "" {
		return errors.New("the job is offline, and keeps its usual HF_HUB_CACHE: name its repos with --from, give it a home with --hf-home, " +
			"or unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE")
	}
	config, err := where.storeConfig(newLogger(cmd))
	if err != nil {
		return err
	}
	elsewhere := fmt.Errorf("%w: the one at %s does not use %s; run the job on its host, with its directory as --dir",
		link.ErrOtherDirectory, t.client.Root(), config.Dir)
	if _, err := os.Stat(config.Dir); errors.Is(err, os.ErrNotExist) {
		return elsewhere
	} else if err := dir.Recognize(config.Dir); err != nil {
		return err
	}
	if c.store, err = migrate.Open(config); err != nil {
		return err
	}
	c.job, err = link.StartJob(c.store, link.JobConfig{ID: t.client.Job(), Home: c.home, Offline: isOffline(), Check: func(view string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), identifyTimeout)
		defer cancel()
		err := t.client.InView(view).CheckView(ctx)
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusConflict {
			return elsewhere
		}
		return err
	}})
	if err == nil {
		c.offerUsualCache(cmd, t.client.RunKey())
	}
	return err
}

// offerUsualCache lets the cache fill from the one that the command would have had without links.
func (c *clientCache) offerUsualCache(cmd *cobra.Command, runKey string) {
	usual, err := filepath.Abs(hubCache())
	if err == nil && usual != c.hub() {
		config := mount.Config{Cache: hfhome.Cache{Dir: usual, Own: true}}
		// A home is for other jobs too, so nothing unchecked may be linked into it.
		if c.home == "" {
			config.HubCache = c.hub()
		}
		c.usual, err = mount.Listen(c.job.Socket(), runKey, config, workerCommand(sourceWorker))
	}
	if err != nil {
		tell(cmd, slog.LevelWarn, "files in the job's usual cache are fetched again: "+err.Error())
	}
}

// linked reports whether the command gets links, and so makes no copies of its own.
func (c *clientCache) linked() bool { return c.job != nil && c.job.NotLinked == nil }

// client returns the client whose endpoint the command is to use.
func (c *clientCache) client(scope *api.Client) *api.Client {
	if c.job == nil || errors.Is(c.job.NotLinked, link.ErrOtherDirectory) {
		return scope
	}
	return scope.InView(c.job.Name())
}

// hub is the command's HF_HUB_CACHE.
func (c *clientCache) hub() string {
	switch {
	case c.home != "":
		return hfhome.At(c.home).Dir()
	case c.job != nil:
		return c.job.HubCache()
	}
	return hubCache()
}

// layout returns the options with which a prefetch lays its files out for the command.
func (c *clientCache) layout(scope *api.Client) (opts prefetch.Options) {
	switch {
	case c.home != "":
		opts.HFHome, opts.HomeFor = c.home, hfhome.ForJobs
	case c.job != nil:
		opts.HFHome, opts.HomeFor = filepath.Dir(c.job.HubCache()), hfhome.ForOneJob
	}
	if c.linked() {
		opts.Linking = c.client(scope)
	}
	return opts
}

func (c *clientCache) environment() (env []string) {
	if c.home == "" && c.job == nil {
		return nil
	}
	env = append(env, "HF_HUB_CACHE="+c.hub())
	if os.Getenv("TRANSFORMERS_CACHE") != "" { // transformers 4 prefers it
		env = append(env, "TRANSFORMERS_CACHE="+c.hub())
	}
	if c.home != "" {
		// An outer run's view is not this job's. The user's login stays where it is.
		env = append(env, "HF_HOME="+c.home, "HFCACHE_VIEW=")
		if _, err := os.Stat(filepath.Join(hfHome(), "token")); err == nil && os.Getenv("HF_TOKEN_PATH") == "" {
			env = append(env, "HF_TOKEN_PATH="+filepath.Join(hfHome(), "token"))
		}
	}
	if c.job != nil {
		env = append(env, c.job.Environment()...)
	}
	// A client that gives up sooner would look for the usual cache's files before they are linked.
	seconds, err := strconv.Atoi(os.Getenv("HF_HUB_ETAG_TIMEOUT"))
	if c.usual != nil && err == nil && seconds < defaultETagTimeout {
		env = append(env, "HF_HUB_ETAG_TIMEOUT="+strconv.Itoa(defaultETagTimeout))
	}
	return env
}

// verify fails if a file that the command had a link to was changed.
func (c *clientCache) verify() error {
	if c.job == nil {
		return nil
	}
	return c.job.Verify()
}

func (c *clientCache) close(cmd *cobra.Command) {
	if c.usual != nil {
		c.usual.Close()
	}
	if c.job != nil {
		if err := c.job.Close(); err != nil {
			warn(cmd, err)
		}
	}
	if c.store != nil {
		c.store.Close()
	}
}

// sidecarFlags make serve link for the job beside it.
type sidecarFlags struct{ link.Sidecar }

func (f *sidecarFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Dir, "link-into", "", "link cached files into `DIR`, the HF_HUB_CACHE of the job beside this cache, instead of sending them")
	flags.StringVar(&f.View, "link-view", "", "`name` of the job's view, which is views/NAME/files in the cache directory (default one that belongs to --link-into)")
	flags.StringVar(&f.SeenAt, "link-view-at", "", "`path` at which the job has that folder mounted (default its path here)")
	durationVar(cmd, &f.Grace, "link-grace", 6*time.Hour, "how long the job's links stay whole after this cache is killed")
	_ = cmd.MarkFlagDirname("link-into") // the flag exists
}

func (f *sidecarFlags) check() (err error) {
	switch {
	case f.Dir == "" && f.View+f.SeenAt != "":
		return usagef("--link-view and --link-view-at need the job's HF_HUB_CACHE as --link-into")
	case f.Dir == "":
		return nil
	case f.SeenAt != "" && !filepath.IsAbs(f.SeenAt):
		return usagef("--link-view-at %q: write the absolute path at which the job has the view", f.SeenAt)
	case f.Grace < time.Second:
		return usagef("--link-grace must be at least 1s, and should cover a restart of the cache")
	}
	if err := view.CheckName(f.View); f.View != "" && err != nil {
		return usagef("--link-view: %v", err)
	}
	f.Dir, err = filepath.Abs(expand(f.Dir))
	return err
}
