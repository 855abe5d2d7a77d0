package access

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

// Restricts reports whether some repos are not served.
func (p Policy) Restricts() bool { return !p.Allow.Empty() || !p.Deny.Empty() }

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

// Permit refuses a repo that is not served, given its canonical name.
func (p Policy) Permit(canonical hub.Repo) error {
	if !p.Allow.Empty() && !matches(p.Allow, canonical) {
		return notServed(canonical)
	}
	return p.Screen(canonical)
}

func notServed(repo hub.Repo) error {
	e := hub.Errorf(http.StatusForbidden, "this cache does not serve %s: its operator limits repos with --allow and --deny", repo)
	e.Code = hub.CodeNotServed
	return e
}
