package api

import (
	"context"

	"hfcache/internal/hub"
)

// As returns a client that asks token before each request, for a token that is renewed.
func (c *Client) As(token func() string) *Client {
	other := *c
	other.token = token
	return &other
}

// Token returns the token that the next request will carry, or "".
func (c *Client) Token() string { return c.token() }

// Reveal completes the report of a job that has had several tokens in turn. The cache names
// a private repo only to a token that has read it, so each is asked while anything is hidden.
func (c *Client) Reveal(ctx context.Context, r Report, tokens []string) Report {
	for _, token := range tokens {
		if r.HiddenRepos == 0 {
			break
		}
		// After an error, the report still says how much it hides.
		if other, err := c.As(func() string { return token }).Report(ctx); err == nil {
			r = r.withReposOf(other)
		}
	}
	return r
}

// withReposOf adds the repos that only another view of the same report shows.
func (r Report) withReposOf(other Report) Report {
	shown, added := map[hub.Repo]bool{}, map[hub.Repo]bool{}
	for _, used := range r.Repos {
		shown[used.Repo.Key()] = true
	}
	for _, lock := range r.Locked {
		shown[lock.Repo.Key()] = true
	}
	isNew := func(repo hub.Repo) bool {
		if !shown[repo.Key()] {
			added[repo.Key()] = true
		}
		return added[repo.Key()]
	}
	more := Report{
		Used:           filter(other.Used, func(f UsedFile) bool { return isNew(f.Repo) }),
		Repos:          filter(other.Repos, func(used UsedRepo) bool { return isNew(used.Repo) }),
		Stale:          filter(other.Stale, func(ref Ref) bool { return isNew(ref.Repo) }),
		Locked:         filter(other.Locked, func(lock Lock) bool { return isNew(lock.Repo) }),
		NotLinkedRepos: filter(other.NotLinkedRepos, func(u UnlinkedRepo) bool { return isNew(u.Repo) }),
		Queries:        filter(other.Queries, func(q UsedQuery) bool { return isNew(q.Repo) }),
	}
	all := MergeReports(r, more)
	all.HiddenFiles, all.HiddenRepos = max(r.HiddenFiles-len(more.Used), 0), max(r.HiddenRepos-len(added), 0)
	all.SilentPeers = r.SilentPeers
	return all
}

func filter[T any](items []T, keep func(T) bool) (kept []T) {
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
