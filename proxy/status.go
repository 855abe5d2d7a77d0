package proxy

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/internal/report"
)

const (
	// noRoomFor is how long a file that did not fit stays among the alerts.
	noRoomFor = time.Hour
)

func serveStatus(x *exchange) error {
	x.cfg.Hub.Check(x.Server.ctx)
	space, viewer := x.store.Disk.Usage(), x.viewer()
	status := api.Status{
		Version: x.cfg.Version, Endpoint: x.base(), PublicURL: x.cfg.PublicURL != nil, Started: x.started, Now: time.Now(),
		Totals: x.usage.Totals(), History: x.usage.History(), Failed: report.First(x.usage.RecentFailures(viewer), api.StatusRows),
		Disk:    api.Disk{Used: space.Used, Capacity: space.Capacity, Free: space.Free, Stalled: x.store.Stalled()},
		Offline: x.cfg.Hub.Offline(), Upstreams: []api.Upstream{}, Downloads: x.runningDownloads(viewer.Visible),
	}
	for _, health := range x.cfg.Hub.Health() {
		status.Upstreams = append(status.Upstreams, api.Upstream{URL: health.URL, State: health.State, At: health.At, Cause: health.Cause})
	}
	status.Disk.Refetched, status.Disk.Needed = x.store.Disk.Shortage()
	status.Alerts = alerts(status, x.downloads.lastOversized.Load())
	for _, m := range x.cfg.Fetcher.Mounts() {
		if problem := m.Problem(); problem != "" {
			status.Alerts = append(status.Alerts, api.Alert{Title: "A source " + problem, Text: "Files that " + m.Name() + " has are fetched from elsewhere."})
		}
	}

	_, repos, err := x.survey.get(x.inventory)
	if err != nil {
		return err
	}
	var readable []api.Repo
	for _, repo := range repos {
		if viewer.Visible(repo.Repo) {
			readable = append(readable, repo)
			continue
		}
		status.HiddenRepos++
		status.HiddenBytes += repo.AllBytes
		if !x.catalog.Restricted(repo.Repo) {
			status.UnconfirmedRepos++
		}
	}
	status.Search(string(x.wire.QueryArgs().Peek("q")), readable, x.usage.Jobs.Summaries())
	x.set("Cache-Control", "no-store")
	return x.sendJSON(status)
}

// alerts puts the most severe first.
func alerts(status api.Status, oversized *oversizedFile) []api.Alert {
	all := []api.Alert{}
	var failing []string
	title := "Upstream is rate-limiting"
	for _, up := range status.Upstreams {
		if !status.Offline && !(hub.Health{State: up.State}).Up() {
			failing = append(failing, up.URL+": "+cmp.Or(up.Cause, up.State)+".")
			if up.State == hub.StateDown {
				title = "Upstream is down"
			}
		}
	}
	if text := strings.Join(failing, " "); len(failing) > 0 && len(failing) == len(status.Upstreams) {
		all = append(all, api.Alert{Severe: true, Title: title, Text: text + " What is cached is still served; anything else fails."})
	} else if len(failing) > 0 {
		all = append(all, api.Alert{Title: "An upstream is failing", Text: text + " The others are used."})
	}
	if status.Disk.Stalled {
		all = append(all, api.Alert{Title: "The disk takes no writes", Text: "What is cached is still served; anything else passes through uncached."})
	}
	const wayOut = " Raise --max-size, free the volume, or release what is pinned, kept or linked."
	if disk := status.Disk; disk.Used > disk.Capacity {
		all = append(all, api.Alert{Title: "The disk is full", Text: fmt.Sprintf("The cache uses %s where its limits allow %s, and the volume has %s free.",
			report.Size(disk.Used), report.Size(disk.Capacity), report.Size(disk.Free)) + wayOut})
	} else if oversized != nil && status.Now.Sub(oversized.at) < noRoomFor {
		all = append(all, api.Alert{Title: "Files do not fit", Text: fmt.Sprintf("A file of %s passed through uncached %s.",
			report.Size(oversized.size), report.Ago(oversized.at, status.Now)) + wayOut})
	}
	all = append(all, report.TooSmall(status.Disk)...)
	if len(status.Failed) > 0 {
		all = append(all, api.Alert{Title: "Requests have failed", Text: "This cache's latest failure was " + report.Ago(status.Failed[0].Last, status.Now) + "."})
	}
	return all
}
