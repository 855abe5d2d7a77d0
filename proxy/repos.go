package proxy

import (
	"errors"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog/inventory"
	"hfcache/internal/hub"
)

// A look at all repos is reused for surveyReuse times as long as it took.
const surveyReuse = 30

// serveRepos lists the commits of one repo or of all. A repo that the caller
// may not read looks like one that is not cached.
func serveRepos(x *exchange) error {
	space, visible := x.store.Disk.Usage(), x.visibility()
	listing := api.Listing{Commits: []api.Commit{}, UsedBytes: space.Used, CapacityBytes: space.Capacity}
	x.set("Cache-Control", "no-store")
	if name := string(x.wire.QueryArgs().Peek("repo")); name != "" {
		repo, err := hub.ParseRepo(name)
		var commits []api.Commit
		if err == nil && visible(repo) {
			commits, err = x.inventory.List(repo, string(x.wire.QueryArgs().Peek("revision")))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return hub.Errorf(http.StatusBadRequest, "%v", err)
		}
		listing.Commits = append(listing.Commits, commits...)
		x.addPeerCopies(&listing)
		return x.sendJSON(listing)
	}
	commits, _, err := x.survey.get(x.inventory)
	if err != nil {
		return err
	}
	hidden := map[hub.Repo]bool{}
	for _, commit := range commits {
		if visible(commit.Repo) {
			listing.Commits = append(listing.Commits, commit)
		} else {
			hidden[commit.Repo] = true
		}
	}
	listing.HiddenRepos = len(hidden)
	return x.sendJSON(listing)
}

// survey is the last result of Inventory.Survey.
type survey struct {
	mu      sync.Mutex
	until   time.Time
	commits []api.Commit
	repos   []api.Repo
}

func (s *survey) get(inv *inventory.Inventory) (commits []api.Commit, repos []api.Repo, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := time.Now()
	if start.Before(s.until) {
		return s.commits, s.repos, nil
	}
	commits, repos, err = inv.Survey()
	if err == nil {
		s.commits, s.repos, s.until = commits, repos, time.Now().Add(surveyReuse*time.Since(start))
	}
	return commits, repos, err
}
