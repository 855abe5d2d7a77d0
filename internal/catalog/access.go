package catalog

import (
	"hfcache/internal/catalog/access"
	"hfcache/internal/hub"
)

// Policy is the operator's say over repos.
type Policy = access.Policy

// CheckAccess returns nil if the caller may download all of a repo from this cache.
func (c *Catalog) CheckAccess(req *Request, repo hub.Repo) error {
	a := c.attempt(req, repo, "")
	a.check.Recheck, a.check.Wait = true, true
	_, err := answer(a, func(a *attempt) (none struct{}, _ error) { return none, a.pass.Explain() })
	return err
}

// Permit applies the policy to a request that passes through, given the repos
// that its path may name.
func (c *Catalog) Permit(req *Request, candidates []hub.Repo) error {
	if !c.cfg.Policy.Restricts() {
		return nil
	}
	for _, repo := range candidates {
		if !repo.Kind.Cached() {
			return c.cfg.Policy.Permit(repo) // upstream cannot be asked for another name of it
		}
		if err := c.cfg.Policy.Screen(repo); err != nil {
			return err
		}
	}
	// The first candidate that upstream knows is the one that is meant.
	var first error
	for i, repo := range candidates {
		_, err := answer(c.attempt(req, repo, ""), func(*attempt) (none struct{}, _ error) { return none, nil })
		if c.gate.Known(repo) || hub.IsOutage(err) {
			return err
		}
		if i == 0 {
			first = err
		}
	}
	return first
}

// Visible reports whether a caller may be shown a repo's name and files: if it
// is known to be public, or to be open to that caller. It does not ask upstream.
func (c *Catalog) Visible(token string, repo hub.Repo) bool { return c.gate.Visible(token, repo) }

// Given reports whether upstream has given a token one file of a commit, or with no path the
// commit's info or listing. That is all that a mirror without auth-check shows. It does not ask upstream.
func (c *Catalog) Given(token string, repo hub.Repo, commit, path string) bool {
	if path == "" {
		return c.gate.Given(token, repo, commit, access.Info) || c.gate.Given(token, repo, commit, access.Listing)
	}
	return c.gate.Given(token, repo, commit, path)
}

// Restricted reports whether a repo is known to be private or gated. It does not ask upstream.
func (c *Catalog) Restricted(repo hub.Repo) bool {
	return c.gate.Known(repo) && !c.gate.Visible("", repo)
}

// OpenToAll reports whether the Hub itself is known to give a repo to anyone. It does not ask upstream.
func (c *Catalog) OpenToAll(repo hub.Repo) bool {
	record, _ := c.records.AccessOf(repo)
	return record.OpenToAll()
}
