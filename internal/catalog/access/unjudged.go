package access

import "hfcache/internal/catalog/records"

// An earlier release took any 200 for upstream's yes, so what it wrote down may
// have come from a firewall or a login page. Its records lack the mark Judged. They
// count, so that an upgrade in an outage loses nothing, unless others contradict them.

// isPublic reports whether a record shows that anyone may read the repo. Tokens
// get grants only on repos that are not public.
func (g *Gate) isPublic(repo records.Repo) bool {
	return repo.Public && (repo.Judged || !g.records.AnyGrant(repo.Repo.Key(), func(grant records.Grant) bool {
		return !grant.Full.IsZero() || !grant.Refused.IsZero()
	}))
}

// believes reports whether an item was upstream's to give. Where upstream tells who
// may read a whole repo, it gives others little more than the README.
func (p *Pass) believes(item records.Item) bool {
	return item.Judged || !p.gate.records.AnyGrant(p.grantKey().Repo, func(grant records.Grant) bool { return !grant.Full.IsZero() })
}
