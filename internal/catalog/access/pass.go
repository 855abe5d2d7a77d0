package access

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"time"

	"hfcache/internal/catalog/lookups"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// Items that are not files. No path starts with a slash.
const (
	Info    = "/info"
	Listing = "/listing"
)

// Pass is what one caller may read of one repo, for one attempt at a request.
// It may be copied, and each copy is for one goroutine.
type Pass struct {
	// Caller is on whose behalf to ask upstream: the request's, unless a token is lent.
	Caller hub.Caller
	// Asked says that upstream was needed, Stale that it could not confirm the
	// access, and Silent that it has not answered within the request's patience.
	Asked, Stale, Silent bool
	// Admitted is when upstream last confirmed the access that has been used.
	Admitted time.Time

	gate      *Gate
	repo, key hub.Repo
	start     time.Time
	identity  string // the repo's ID, if it is known
	verdict
	pending *lookups.Lookup // the check, if it has failed or is taking long
	failure error           // of that check, if it was waited for
}

// Start is when the pass was asked for. The age of an answer counts from then.
func (p *Pass) Start() time.Time { return p.start }

// Full reports whether the caller may read all of the repo.
func (p *Pass) Full() bool { return p.full }

// Trusted returns a pass with full access on the operator's word. It is only for what
// the operator has imported, and nothing may be asked upstream with it.
func (p *Pass) Trusted() Pass {
	trusted := *p
	trusted.verdict, trusted.pending, trusted.failure = verdict{full: true}, nil, nil
	return trusted
}

// Refusal is upstream's, if it has refused the caller the repo's files. It may still give a few, such as a README.
func (p *Pass) Refusal() error { return p.refusal }

// Explain returns nil for full access, and else why not. It needs Request.Wait.
func (p *Pass) Explain() error {
	if p.full {
		return nil
	}
	return cmp.Or(p.failure, p.refusal, p.doubt, error(hub.Errorf(http.StatusNotFound, "upstream has no auth-check route")))
}

// Canonical is the repo's name as upstream gives it, as far as that is known.
func (p *Pass) Canonical() hub.Repo {
	if record, ok := p.gate.records.Repos.Get(p.key, nil); ok {
		return record.Repo
	}
	return p.repo
}

// Spelling is the name to ask upstream by: the caller's, in upstream's upper and
// lower case. Any other costs a redirect, which counts against the quota.
func (p *Pass) Spelling() hub.Repo {
	if canonical := p.Canonical(); canonical.Is(p.repo) {
		return canonical
	}
	return p.repo
}

func (p *Pass) known() bool {
	_, ok := p.gate.records.Repos.Get(p.key, nil)
	return ok
}

// May reports whether the caller may have one item of a commit: a file, Info or Listing.
func (p *Pass) May(commit, item string, r lookups.Reach) bool {
	if p.full {
		return true
	}
	items, key, epoch := p.gate.records.Items, records.ItemKey{GrantKey: p.grantKey(), Commit: commit, Item: item}, p.epoch(r)
	valid := func(i records.Item) bool { return i.Epoch == epoch && p.holds(i.Checked, r) }
	granted, ok := items.Get(key, valid)
	if !ok && r == lookups.LastKnown && epoch != "" {
		granted, ok = items.Recover(key, valid)
	}
	if ok {
		p.Admitted = granted.Checked
	}
	return ok
}

// Given notes that upstream has given the caller one item of a commit.
func (p *Pass) Given(commit, item string, origin hub.Origin) {
	if p.refusal != nil && hub.CodeOf(p.refusal) != hub.CodeGatedRepo {
		p.gate.limited.Delete(p.grantKey()) // that refusal is over, and the next check learns which repo this is
	}
	if !p.full {
		p.gate.records.Items.Put(records.ItemKey{GrantKey: p.grantKey(), Commit: commit, Item: item}, records.Item{Epoch: p.ensureEpoch(), Checked: origin.Admitted})
	}
}

// MayFallBack reports whether what was last known may stand in for upstream's answer, which was err.
func (p *Pass) MayFallBack(err error) bool {
	return hub.IsOutage(err) || hub.IsDoubtful(err) && p.public
}

// Audience names those who may share a reply that upstream has given the caller:
// all with full access, or else this token for as long as it is not refused.
func (p *Pass) Audience(r lookups.Reach) string {
	if p.full {
		return "*" + p.identity
	}
	return p.gate.records.TokenName(p.Caller.Token) + p.epoch(r)
}

// GivenReply notes that upstream has given the caller a reply, which is about to be
// kept for its Audience. It starts a grant, so that a later refusal can end the caller's use of that reply.
func (p *Pass) GivenReply() {
	if !p.full {
		p.ensureEpoch()
	}
}

// MayReuse reports whether the caller may have a reply that was kept for its Audience at a time.
func (p *Pass) MayReuse(given time.Time, r lookups.Reach) bool { return p.full || p.holds(given, r) }

// Refused ends what the caller was granted, if upstream's answer was a refusal.
func (p *Pass) Refused(err error) {
	if !hub.IsRefusal(err) || hub.CodeOf(err) == hub.CodeNotServed {
		return
	}
	if p.provesClosed(err) {
		p.closeRepo()
	}
	p.endGrant()
}

// NotFound is Refused for the answer to a request for an item. Some mirrors hide a
// repo behind a bare 404, which for an item that they once gave can mean nothing else.
func (p *Pass) NotFound(commit, item string, err error) {
	if hub.StatusOf(err) == http.StatusNotFound && hub.CodeOf(err) == "" && !hub.IsDoubtful(err) && !p.full && p.May(commit, item, lookups.LastKnown) {
		p.endGrant()
	}
}

// provesClosed reports whether a refusal shows that the repo is not public. A bad
// token is refused a public repo too.
func (p *Pass) provesClosed(err error) bool {
	return deniesRepo(err) && hub.CodeOf(err) != hub.CodeNotServed &&
		(p.Caller.Token == "" || hub.CodeOf(err) == hub.CodeGatedRepo || hub.StatusOf(err) != http.StatusUnauthorized)
}

// Share puts the records that admit the caller into the bucket.
func (p *Pass) Share() {
	p.gate.records.Repos.Share(p.key)
	p.gate.records.Repos.Share(p.Canonical().Key())
	p.gate.records.Grants.Share(p.grantKey())
}

func (p *Pass) fresh(at time.Time) bool {
	return p.gate.cfg.Clock.Fresh(p.key, p.start, at, p.gate.cfg.TTL)
}

// holds reports whether what upstream allowed a token at a time still counts.
func (p *Pass) holds(at time.Time, r lookups.Reach) bool {
	cfg := &p.gate.cfg
	return p.fresh(at) || r == lookups.LastKnown && cfg.Clock.Within(cfg.Clock.Now(), at, max(cfg.Grace, cfg.TTL))
}

// closeRepo records at once that a repo is no longer public.
func (p *Pass) closeRepo() {
	key := p.key
	for range 2 { // the name, and the canonical one
		record, known := p.gate.records.Repos.Recover(key, nil)
		if !known {
			return
		}
		if record.Public {
			p.gate.records.Repos.Revoke(key, records.Repo{Repo: record.Repo, ID: record.ID})
		}
		key = record.Repo.Key()
	}
}

// grantKey uses the canonical name, so that a refusal holds under every other.
func (p *Pass) grantKey() records.GrantKey {
	return records.GrantKey{Repo: p.Canonical().Key(), Token: p.Caller.Token}
}

// grant returns the caller's grant unless accept, which may be nil, rejects it. One
// from the bucket counts only if it is newer than a refusal that this cache has seen.
func (p *Pass) grant(r lookups.Reach, accept func(records.Grant) bool) (records.Grant, bool) {
	grants, key := p.gate.records.Grants, p.grantKey()
	if r == lookups.Current {
		return grants.Get(key, accept)
	}
	own, _ := grants.Read(key)
	repo, _ := p.gate.records.Repos.Get(key.Repo, nil)
	return grants.Recover(key, func(g records.Grant) bool {
		if g.RepoID != "" && repo.ID != "" && g.RepoID != repo.ID {
			return false // it is for an earlier repo of this name
		}
		return (accept == nil || accept(g)) && (own.Refused.IsZero() || g.Epoch == own.Epoch || g.Full.After(own.Refused))
	})
}

// changeGrant stores the caller's grant as change leaves it, starting one if there is none.
func (p *Pass) changeGrant(change func(*records.Grant)) records.Grant {
	p.gate.grantMu.Lock()
	defer p.gate.grantMu.Unlock()
	grant, _ := p.gate.records.Grants.Read(p.grantKey())
	before := grant
	grant.Refused = time.Time{}
	if grant.Epoch == "" {
		grant.Epoch = rand.Text()
	}
	change(&grant)
	if grant != before {
		p.gate.records.Grants.Put(p.grantKey(), grant)
	}
	return grant
}

// endGrant ends all that the caller was granted, here and in the bucket. Tokens
// that never had anything leave no record.
func (p *Pass) endGrant() {
	if grant, ok := p.grant(lookups.LastKnown, nil); ok && grant.Refused.IsZero() {
		at := p.gate.cfg.Clock.Now()
		if at.Before(grant.Full) {
			at = grant.Full // the clock has been set back
		}
		p.gate.records.Grants.Revoke(p.grantKey(), records.Grant{Refused: at, Epoch: rand.Text()})
	}
}

// epoch returns that of the caller's grant, or "" if there is none.
func (p *Pass) epoch(r lookups.Reach) string {
	grant, _ := p.grant(r, nil)
	return grant.Epoch
}

// ensureEpoch is epoch, starting a grant if there is none.
func (p *Pass) ensureEpoch() string { return p.changeGrant(func(*records.Grant) {}).Epoch }
