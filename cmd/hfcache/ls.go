package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/report"
	"hfcache/prefetch"
)

func newLsCommand() *cobra.Command {
	var where endpointFlags
	cmd := directoryCommand(&cobra.Command{
		Use:   "ls [REPO[@REV]...]",
		Short: "List the cached repos and commits, and the keeps, homes and jobs that hold them",
		Long: `List the commits in a cache directory, and the keeps, homes and jobs that hold them.

With --endpoint, or with HF_ENDPOINT and no local cache, list those of a running cache.
It names private and gated repos only if HF_TOKEN has access to them.`,
		Example:     "  hfcache ls\n  hfcache ls --json --endpoint http://cache:8484 openai-community/gpt2",
		Annotations: map[string]string{withoutCache: goesOn},
	}, func(d *directory, args []string) error {
		if d.store != nil {
			return d.list(args)
		}
		if d.absent != nil && d.flags.dir != "" {
			return d.listNothing(args)
		}
		endpoint, err := where.named(d.cmd)
		if endpoint == "" && err == nil {
			endpoint, err = checkEndpoint("HF_ENDPOINT", os.Getenv("HF_ENDPOINT"))
		}
		if endpoint != "" {
			err = d.listServer(endpoint, args)
		}
		// HF_ENDPOINT may name a mirror.
		if endpoint == "" && err == nil || errors.Is(err, api.ErrNotCache) && where == (endpointFlags{}) {
			return d.listNothing(args)
		}
		return err
	})
	where.register(cmd, "HF_ENDPOINT, if there is no local cache")
	return cmd
}

// listing is the JSON output of ls on a directory.
type listing struct {
	api.Listing
	*holders
}

func (d *directory) list(names []string) error {
	result := listing{Listing: api.Listing{Commits: []api.Commit{}}}
	d.store.Disk.RecallLimits()
	commits, err := findEach(names, d.inventory.List)
	if isUsage(err) {
		return err
	}
	var held string
	if len(names) == 0 {
		commits, _, err = d.inventory.Survey()
		all, holdersErr := d.holders()
		result.holders, held, err = &all, all.text(), errors.Join(holdersErr, err)
	}
	result.Commits = append(result.Commits, commits...)
	space := d.store.Disk.Measure()
	result.UsedBytes, result.CapacityBytes = space.Used, space.Capacity
	return errors.Join(err, d.print(result, "%s%s%s", report.CommitsText(result.Listing, time.Now()), held, report.SpaceText(result.Listing)))
}

func (d *directory) listNothing(names []string) error {
	if d.absent == nil {
		return usagef("--endpoint is empty")
	}
	if len(names) > 0 {
		return d.absent
	}
	return d.printNothing(listing{api.Listing{Commits: []api.Commit{}}, new(noHolders())})
}

func (d *directory) listServer(endpoint string, names []string) error {
	var refs []api.Ref
	for _, name := range names {
		repo, revision, err := prefetch.ParseName(name)
		if err != nil {
			return usagef("%v", err)
		}
		refs = append(refs, api.Ref{Repo: repo, Revision: revision})
	}
	var missing error
	result, err := askCache(d.cmd, endpoint, func(ctx context.Context, client *api.Client) (all api.Listing, err error) {
		if len(refs) == 0 {
			return client.Listing(ctx, hub.Repo{}, "")
		}
		all.Commits = []api.Commit{}
		for _, ref := range refs {
			one, err := client.Listing(ctx, ref.Repo, ref.Revision)
			if err != nil {
				return all, err
			}
			if len(one.Commits) == 0 {
				missing = errors.Join(missing, fmt.Errorf("%s is not in the cache, or HF_TOKEN has not been seen to read it",
					strings.TrimSuffix(ref.Repo.String()+"@"+ref.Revision, "@")))
			}
			all.Commits = append(all.Commits, slices.DeleteFunc(one.Commits, func(c api.Commit) bool {
				return slices.ContainsFunc(all.Commits, func(other api.Commit) bool { return other.Repo == c.Repo && other.Commit == c.Commit })
			})...)
			all.UsedBytes, all.CapacityBytes, all.SilentPeers = one.UsedBytes, one.CapacityBytes, one.SilentPeers
		}
		return all, nil
	})
	if err != nil {
		return err
	}
	return cmp.Or(d.print(result, "%s%s", report.CommitsText(result, time.Now()), report.SpaceText(result)), missing)
}
