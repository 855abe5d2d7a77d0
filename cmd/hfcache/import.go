package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hfcache/internal/hub"
	"hfcache/internal/importer"
	"hfcache/internal/report"
	"hfcache/prefetch"
	"hfcache/storage"
	"hfcache/storage/hfhome"
)

type importFlags struct {
	cache  cacheFlags // only some are registered
	trust  []string
	dryRun bool
}

func newImportCommand() *cobra.Command {
	f := &importFlags{}
	cmd := directoryCommand(&cobra.Command{
		Use:   "import [HF_HUB_CACHE]",
		Short: "Copy the files of an existing Hugging Face cache",
		Long: `Copy the files of a huggingface_hub cache (by default this user's). The source is not changed.

Each repo is confirmed with upstream, using your HF_TOKEN, and its files are checked against
upstream's digests. It then serves in an outage too. Repos that cannot be confirmed are listed:
their files save a download once upstream names them.

Limits, --upstream, --offline, --allow and --deny default to those of the directory's last server.`,
		Example: `  hfcache import ~/.cache/huggingface/hub
  hfcache import --dry-run --allow 'meta-llama/*' /mnt/hf_cache
  hfcache import --trust runwayml/stable-diffusion-v1-5 /mnt/hf_cache`,
		Args:        cobra.MaximumNArgs(1),
		Annotations: map[string]string{withoutCache: createsOne},
	}, f.run)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.cache.upstreams, "upstream", nil, "`URL` that confirms the repos (default the last server's, else HF_ENDPOINT, else "+defaultUpstream+")")
	flags.BoolVar(&f.cache.offline, "offline", false, "never contact upstream")
	flags.StringVar(&f.cache.secretFile, "secret-file", "", "`file` with the secret that a fleet shares (or set HFCACHE_SECRET)")
	flags.StringArrayVar(&f.cache.allow, "allow", nil, "import only repos that match this `pattern` (repeatable)")
	flags.StringArrayVar(&f.cache.deny, "deny", nil, "import no repos that match this `pattern` (repeatable)")
	flags.StringArrayVar(&f.trust, "trust", nil, "serve this `repo` to everyone as the source has it, if upstream does not confirm it (repeatable)")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show what would be imported, and what upstream confirms; store nothing")
	return cmd
}

func (f *importFlags) run(d *directory, args []string) error {
	d.store.Disk.RecallLimits()
	source := hubCache()
	if len(args) > 0 {
		source = args[0]
	}
	repos, err := hfhome.Scan(source)
	if err == nil && len(repos) == 0 {
		err = fmt.Errorf("%s holds no folder like models--owner--name: name the hub folder, usually $HF_HOME/hub", source)
	}
	if err != nil {
		return err
	}
	cfg := importer.Config{Store: d.store, DryRun: f.dryRun, Log: newLogger(d.cmd)}
	if cfg.Trust, err = f.trusted(d.cmd, repos); err != nil {
		return err
	}
	if err := f.chooseUpstream(d); err != nil {
		return err
	}
	if cfg.Policy, err = f.cache.policy(); err != nil {
		return err
	}
	records := d.store
	if f.dryRun {
		scratch, err := os.MkdirTemp("", "hfcache-import-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(scratch)
		if records, err = storage.Open(storage.Config{Dir: scratch, MinFree: &storage.Amount{}}); err != nil {
			return err
		}
		defer records.Close()
	}
	if cfg.Upstream, err = f.openUpstream(records, cfg.Log); err != nil {
		return err
	}
	defer cfg.Upstream.Close()
	ctx, stop := untilSignal(d.cmd.Context())
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal does not wait for the files that are being copied
	result, err := importer.Run(ctx, repos, cfg)
	if err != nil {
		return errors.New("interrupted: what was imported stays, and another import goes on from there")
	}
	return reportImport(d, result)
}

// trusted reads --trust. A name that the source lacks is a typing error.
func (f *importFlags) trusted(cmd *cobra.Command, source []hfhome.Repo) (repos []hub.Repo, err error) {
	if len(f.trust) > 0 && !onCommandLine(cmd, "trust") {
		return nil, usagef("%s would open repos to everyone: give --trust on the command line", variableOf("trust"))
	}
	for _, name := range f.trust {
		repo, revision, err := prefetch.ParseName(name)
		if err != nil || revision != "" {
			return nil, usagef("--trust %q: name one repo, like owner/name or datasets/owner/name", name)
		}
		if !slices.ContainsFunc(source, func(s hfhome.Repo) bool { return repo.Is(hub.Repo{Kind: hub.Kind(s.Kind), ID: s.ID}) }) {
			return nil, usagef("--trust: the source has no %s", repo)
		}
		repos = append(repos, repo)
	}
	return repos, nil
}

// chooseUpstream prefers the server's, since a cache believes only what its own upstreams have said.
func (f *importFlags) chooseUpstream(d *directory) error {
	named := len(f.cache.upstreams) > 0 && !d.cmd.Flags().Changed("offline")
	if err := recallServer(d.cmd, d.store.Dir.Path()); err != nil {
		tell(d.cmd, slog.LevelWarn, "nothing can be confirmed for this directory's server, since "+err.Error())
		f.cache.offline = true
	}
	if named {
		f.cache.offline = false
	}
	if len(f.cache.upstreams) > 0 {
		return nil
	}
	endpoint, err := hfEndpoint()
	f.cache.upstreams = []string{cmp.Or(endpoint, defaultUpstream)}
	return err
}

func (f *importFlags) openUpstream(records *storage.Store, log *slog.Logger) (*importer.Upstream, error) {
	token, err := callerToken()
	if err != nil {
		return nil, err
	}
	secret, err := f.cache.secret()
	if err != nil {
		return nil, err
	}
	upstream, err := importer.OpenUpstream(records, importer.UpstreamConfig{Hub: f.cache.hubConfig(), Token: token, Secret: secret, Log: log})
	if err != nil {
		return nil, usagef("--upstream: %v", err)
	}
	return upstream, nil
}

func reportImport(d *directory, r importer.Result) error {
	for _, failure := range r.Failed {
		tell(d.cmd, slog.LevelError, "not imported: "+failure)
	}
	for _, name := range r.Skipped {
		tell(d.cmd, slog.LevelWarn, "not imported: "+name+" is not in upstream's commit")
	}
	if err := d.print(r, "%s", importText(r)); err != nil {
		return err
	}
	switch {
	case len(r.Failed) > 0:
		return errors.New("not everything was imported; a job that needs the rest fetches it")
	case r.Repos == 0 && len(r.Filtered) > 0:
		return errors.New("nothing was imported: see --allow and --deny, also those of the directory's last server")
	}
	return nil
}

func importText(r importer.Result) string {
	var text strings.Builder
	verb := "imported"
	if r.DryRun {
		verb = "would import"
	}
	fmt.Fprintf(&text, "%s %s from %s: %d files linked, %d copied, %d cached already\n",
		verb, report.Size(r.Bytes), report.Count(r.Repos, "repo", "repos"), r.Linked, r.Copied, r.AlreadyCached)
	if len(r.Filtered) > 0 {
		fmt.Fprintf(&text, "--allow and --deny leave out %s\n", report.Count(len(r.Filtered), "repo", "repos"))
	}
	// An outage is the reason for every repo, and is given once.
	var reasons []string
	names, advise := map[string][]string{}, false
	for _, u := range r.Unconfirmed {
		if names[u.Reason] == nil {
			reasons = append(reasons, u.Reason)
		}
		name := report.PlainText(u.Repo.String() + "@" + u.Revision)
		if u.Trusted {
			name += " (trusted, and served to everyone)"
		}
		names[u.Reason], advise = append(names[u.Reason], name), advise || !u.Trusted
	}
	for _, reason := range reasons {
		fmt.Fprintf(&text, "not confirmed: %s\n  %s\n", report.PlainText(reason), strings.Join(names[reason], "\n  "))
	}
	if advise {
		text.WriteString("What is not confirmed is not served in an outage, nor exported. Import again when upstream answers,\n" +
			"with an HF_TOKEN that may read it; or add --trust REPO to serve a repo to everyone as it is.\n")
	}
	return text.String()
}
