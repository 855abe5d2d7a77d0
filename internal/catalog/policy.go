package catalog

import (
	"net/http"

	"hfcache/internal/hub"
)

// Policy is the operator's say over repos. Its patterns are in lower case, and
// match names as hub.ParseRepo reads them.
type Policy struct {
	Allow, Deny hub.Patterns
	// Downloads from repos that match Lend use LendToken.
	Lend      hub.Patterns
	LendToken string
}

func (p Policy) restricts() bool { return !p.Allow.Empty() || !p.Deny.Empty() }

func matches(patterns hub.Patterns, repo hub.Repo) bool {
	if patterns.Empty() {
		return false
	}
	key := repo.Key()
	return patterns.Match(key.String()) || patterns.Match(string(key.Kind)+"/"+key.ID)
}

// Screen refuses a repo that Deny names. Allow is applied once the canonical name is known.
func (p Policy) Screen(repo hub.Repo) error {
	if matches(p.Deny, repo) {
		return notServed(repo)
	}
	return nil
}

func (p Policy) permit(canonical hub.Repo) error {
	if !p.Allow.Empty() && !matches(p.Allow, canonical) {
		return notServed(canonical)
	}
	return p.Screen(canonical)
}

// codeNotServed marks the operator's refusals, which say nothing about the caller.
const codeNotServed = "RepoNotServed"

func notServed(repo hub.Repo) error {
	e := hub.Errorf(http.StatusForbidden, "this cache does not serve %s: its operator limits repos with --allow and --deny", repo)
	e.Code = codeNotServed
	return e
}

// Permit applies the policy to a request that passes through, given the repos
// that its path may name.
func (c *Catalog) Permit(req *Request, candidates []hub.Repo) error {
	if !c.cfg.Policy.restricts() || len(candidates) == 0 {
		return nil
	}
	for _, repo := range candidates {
		if err := c.cfg.Policy.Screen(repo); err != nil {
			return err
		}
	}
	// The first candidate that upstream knows is the one that is meant.
	var first error
	for i, repo := range candidates {
		_, err := answer(c.view(req, repo, ""), func(*view) (none struct{}, _ error) { return none, nil })
		if _, exists := find(c.records.Repos, repo.Key(), current); exists || hub.IsOutage(err) {
			return err
		}
		if i == 0 {
			first = err
		}
	}
	return first
}
