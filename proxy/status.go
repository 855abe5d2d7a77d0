package proxy

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog"
	"hfcache/internal/catalog/inventory"
	"hfcache/internal/hub"
	"hfcache/storage/digest"
)

const (
	statusRows = 50
	// The repos' sizes are reused for sizesReuse times as long as they took to add up.
	sizesReuse = 30
)

func (x *exchange) serveStatus() error {
	space, visible := x.store.Space(), x.visibility()
	status := api.Status{
		Version: x.cfg.Version, Endpoint: x.base(), Started: x.started, Offline: x.cfg.Hub.Offline(),
		Totals: x.usage.Totals(), History: x.usage.History(), Jobs: x.usage.RecentJobs(),
		Disk:      api.Disk{Used: space.Used, Capacity: space.Capacity, Free: space.Free},
		Upstreams: []api.Upstream{}, Downloads: []api.Download{}, Repos: []api.RepoSize{},
	}
	for _, health := range x.cfg.Hub.Health() {
		status.Upstreams = append(status.Upstreams, api.Upstream{URL: health.URL, State: health.State})
	}
	for _, fill := range x.cfg.Filler.Fills() {
		download := api.Download{Size: fill.Size, Bytes: fill.Bytes}
		if name, ok := fill.Name.(catalog.Name); ok && visible(name.Repo) {
			download.Name = name.Repo.String() + "/" + name.Path
		}
		status.Downloads = append(status.Downloads, download)
	}
	slices.SortFunc(status.Downloads, func(a, b api.Download) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), strings.Compare(a.Name, b.Name))
	})
	repos, err := x.repos.get(x.inventory)
	if err != nil {
		return err
	}
	for _, repo := range repos {
		if !visible(repo.Repo) {
			status.HiddenRepos++
			status.HiddenBytes += repo.Bytes
		} else if len(status.Repos) < statusRows {
			status.Repos = append(status.Repos, repo)
		}
	}
	x.set("Cache-Control", "no-store")
	return x.sendJSON(status)
}

// repoSizes is what the cache holds of each repo, the largest first.
type repoSizes struct {
	mu    sync.Mutex
	until time.Time
	sizes []api.RepoSize
}

func (r *repoSizes) get(c *inventory.Inventory) ([]api.RepoSize, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	start := time.Now()
	if start.Before(r.until) {
		return r.sizes, nil
	}
	var sizes []api.RepoSize
	var repo hub.Repo
	var counted map[digest.Blob]bool
	err := c.Holdings(func(h inventory.Holding) {
		if len(h.Blobs) == 0 {
			return
		}
		// A repo's commits come together, the most recently used first.
		if h.Repo != repo {
			repo, counted = h.Repo, map[digest.Blob]bool{}
			sizes = append(sizes, api.RepoSize{Repo: repo, LastUsed: h.LastUsed})
		}
		for _, blob := range h.Blobs {
			if size := &sizes[len(sizes)-1]; !counted[blob] {
				counted[blob] = true
				size.Files++
				size.Bytes += blob.Size
			}
		}
	})
	slices.SortStableFunc(sizes, func(a, b api.RepoSize) int { return cmp.Compare(b.Bytes, a.Bytes) })
	r.sizes, r.until = sizes, time.Now().Add(sizesReuse*time.Since(start))
	return sizes, err
}
