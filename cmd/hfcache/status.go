package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hfcache/internal/api"
	"hfcache/internal/report"
	"hfcache/internal/usage"
)

const (
	// statusRows are shown of each table, unless there is a search.
	statusRows = 10
	// speedsAfter so long, a second look has the speeds of the running downloads.
	speedsAfter = time.Second
)

func newStatusCommand() *cobra.Command {
	var where inspectFlags
	var output jsonFlag
	cmd := &cobra.Command{
		Use:   "status [SEARCH]",
		Short: "Show how a cache is doing",
		Long: `Show what the status page shows: alerts, totals, upstream's state, recent failures,
running downloads, and the repos and jobs whose names hold SEARCH.

A server names private and gated repos only if HF_TOKEN has access to them.
With no server, --dir reads the repos, jobs and totals from the cache's directory.`,
		Example: "  hfcache status --endpoint http://cache:8484\n  hfcache status --json nightly",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			search := strings.Join(args, "")
			status, err := inspect(cmd, &where,
				func(endpoint string) (api.Status, error) { return askStatus(cmd, endpoint, search) },
				func(d *directory, tracker *usage.Tracker) (api.Status, error) { return d.status(tracker, search) })
			if err != nil {
				return err
			}
			rows := statusRows
			if len(args) > 0 {
				rows = api.StatusRows
			}
			return output.print(cmd, status, report.StatusText(status, rows))
		},
	}
	where.register(cmd)
	output.register(cmd)
	return cmd
}

func askStatus(cmd *cobra.Command, endpoint, search string) (api.Status, error) {
	return askCache(cmd, endpoint, func(ctx context.Context, client *api.Client) (api.Status, error) {
		status, err := client.Status(ctx, search)
		if err == nil && slices.ContainsFunc(status.Downloads, func(d api.Download) bool { return d.BytesPerSecond == nil }) {
			time.Sleep(speedsAfter)
			return client.Status(ctx, search)
		}
		return status, err
	})
}

// status returns those parts of the status that a directory holds.
func (d *directory) status(tracker *usage.Tracker, search string) (api.Status, error) {
	space := d.store.Disk.Measure()
	status := api.Status{
		Version: currentVersion(), Dir: d.store.Dir.Path(), Now: time.Now(), History: tracker.History(),
		Disk:   api.Disk{Used: space.Used, Capacity: space.Capacity, Free: space.Free},
		Alerts: []api.Alert{}, Upstreams: []api.Upstream{}, Downloads: []api.Download{}, Failed: []api.Failure{},
	}
	status.Disk.Refetched, status.Disk.Needed = d.store.Disk.Shortage()
	status.Alerts = append(status.Alerts, report.TooSmall(status.Disk)...)
	for _, minute := range status.History {
		status.Totals = status.Totals.Plus(minute.Usage)
	}
	_, repos, err := d.inventory.Survey()
	status.Search(search, repos, tracker.Jobs.Summaries())
	return status, err
}

// askCache puts a question to a running cache, with the caller's token once the
// endpoint is known to be one.
func askCache[T any](cmd *cobra.Command, endpoint string, ask func(context.Context, *api.Client) (T, error)) (answer T, err error) {
	token, err := callerToken()
	if err != nil {
		return answer, err
	}
	client := api.NewClient(endpoint, token)
	defer client.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), reportTimeout)
	defer cancel()
	if _, err = client.Info(ctx); err == nil {
		answer, err = ask(ctx, client)
	}
	if err != nil {
		err = fmt.Errorf("no answer from %s: %w", endpoint, err)
	}
	return answer, err
}
