package catalog

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// verdictBytes of verdicts stay in memory, each with verdictWeight beside its token.
const verdictBytes, verdictWeight = 2 << 20, 300

// verdict is what upstream has said about a caller and a repo. Without whole,
// each file and reply must be given to that very caller by upstream.
type verdict struct {
	whole   bool
	refusal error   // if upstream said no to the repo; a mirror may be unable to say
	pending *flight // the check, if it has failed or is taking long
	at      time.Time
}

// admit applies the policy, picks the token and finds the verdict.
func (v *view) admit() error {
	policy := v.cfg.Policy
	if err := policy.Screen(v.repo); err != nil {
		return err
	}
	if lent, err := v.lend(); err != nil {
		return err
	} else if !lent {
		v.judge()
	}
	// A verdict need not be waited for: the question that follows goes upstream
	// with the caller's token, which checks access just as well. But the policy
	// needs the repo's name, and an unknown one may be an alias of anything.
	if v.pending != nil && (v.patient || policy.restricts() && !v.known()) {
		if err := v.awaitVerdict(); err != nil && policy.restricts() && !v.known() {
			return err
		}
	}
	if hub.CodeOf(v.refusal) == codeNotServed {
		return v.refusal
	}
	if !policy.restricts() {
		return nil
	}
	return policy.permit(v.canonical())
}

// lend switches to the lent token if upstream has said that the repo is one of
// the lent ones, and has not refused that token.
func (v *view) lend() (lent bool, err error) {
	patterns := v.cfg.Policy.Lend
	if patterns.Empty() || !matches(patterns, v.repo) && !matches(patterns, v.canonical()) {
		return false, nil
	}
	borrower := *v
	borrower.caller.Token = v.cfg.Policy.LendToken
	if borrower.judge(); borrower.pending != nil {
		if v.judge(); v.whole {
			return false, nil
		}
		if err := borrower.awaitVerdict(); err != nil {
			return false, err // going on would bring a 401 that the Hub does not mean
		}
	}
	if lent = borrower.refusal == nil && v.known() && matches(patterns, v.canonical()); lent {
		*v = borrower
	}
	return lent, nil
}

func (v *view) known() bool {
	_, ok := find(v.records.Repos, v.key, current)
	return ok
}

func (v *view) canonical() hub.Repo {
	if record, ok := find(v.records.Repos, v.key, current); ok {
		return record.Repo
	}
	return v.repo
}

// grantKey uses the canonical name, so that a refusal holds under every other.
func (v *view) grantKey() records.GrantKey {
	return records.GrantKey{Repo: v.canonical().Key(), Token: v.caller.Token}
}

// standing reports since when the whole repo is known to be open to the caller.
func (v *view) standing(r reach) (since time.Time, whole bool) {
	read := func(key hub.Repo) (records.Repo, bool) {
		if r == lastKnown {
			return v.records.Repos.Recover(key, nil)
		}
		return v.records.Repos.Get(key, func(record records.Repo) bool { return v.fresh(record.Checked, v.cfg.AuthTTL) })
	}
	repo, ok := read(v.key)
	if ok && !strings.EqualFold(repo.Repo.ID, v.key.ID) {
		repo, ok = read(repo.Repo.Key())
	}
	if !ok {
		return time.Time{}, false
	}
	if repo.Public {
		v.noteIdentity(repo.ID)
		return repo.Checked, true
	}
	grant, ok := v.grant(r, func(g records.Grant) bool {
		return r == lastKnown && v.inGrace(g.Whole) || v.fresh(g.Whole, v.cfg.AuthTTL)
	})
	if ok {
		v.noteIdentity(cmp.Or(grant.RepoID, repo.ID))
	}
	return grant.Whole, ok
}

func (v *view) inGrace(at time.Time) bool {
	return time.Since(at) < max(v.cfg.AuthGrace, v.cfg.AuthTTL)
}

// judge sets the verdict, waiting for upstream no longer than patience.
func (v *view) judge() {
	if at, ok := v.standing(current); ok {
		v.verdict, v.req.Admitted = verdict{whole: true}, at
		return
	}
	if earlier, ok := v.verdicts.Get(v.grantKey()); ok && !v.recheck && v.fresh(earlier.at, v.cfg.AuthTTL) {
		v.verdict = earlier
		return
	}
	f := fly(v, "access", checkAccess)
	v.verdict = verdict{pending: f}
	if v.await(f) && v.awaitVerdict() == nil {
		return
	}
	if at, ok := v.standing(lastKnown); ok {
		v.verdict, v.req.Stale, v.req.Admitted = verdict{whole: true}, true, at
	}
}

// awaitVerdict waits for the pending check. It fails if upstream is down.
func (v *view) awaitVerdict() error {
	f := v.pending
	if err := v.outwait(f); err != nil {
		return err
	}
	if f.err != nil {
		return f.err
	}
	v.verdict = f.value.(verdict)
	v.req.Asked, v.req.Stale, v.req.Admitted = true, v.req.Stale || f.origin.Stale, f.origin.Admitted
	if record, ok := find(v.records.Repos, v.key, current); ok {
		v.noteIdentity(record.ID)
	}
	return nil
}

// noteIdentity forgets what is in memory when a name has gone to another repo.
// Whichever process found that out has removed the records on the disk.
func (v *view) noteIdentity(id string) {
	if v.identity = id; id == "" {
		return
	}
	if seen, ok := v.identities.Get(v.key); ok && seen == id {
		return
	} else if ok {
		v.records.ForgetNames()
	}
	v.identities.Put(v.key, id, 1)
}

// deniesRepo tells the Hub's refusal from that of a mirror that lacks the route.
func deniesRepo(err error) bool {
	return hub.IsRefusal(err) && (hub.CodeOf(err) != "" || hub.StatusOf(err) == http.StatusUnauthorized)
}

// refused ends what the caller was granted, if upstream's answer was a refusal.
func (v *view) refused(err error) {
	if !hub.IsRefusal(err) || hub.CodeOf(err) == codeNotServed {
		return
	}
	// A bad token is refused a public repo too, and proves nothing about it.
	if deniesRepo(err) && (v.caller.Token == "" || hub.CodeOf(err) == hub.CodeGatedRepo || hub.StatusOf(err) == http.StatusNotFound) {
		v.closeRepo()
	}
	v.endGrant()
}

// closeRepo records at once that a repo is no longer public.
func (v *view) closeRepo() {
	key := v.key
	for range 2 { // the name, and the canonical one
		record, known := v.records.Repos.Recover(key, nil)
		if !known {
			return
		}
		if record.Public {
			v.records.Repos.Revoke(key, records.Repo{Repo: record.Repo, ID: record.ID})
		}
		key = record.Repo.Key()
	}
}

// CheckAccess returns nil if the caller may download all of a repo from this cache.
func (c *Catalog) CheckAccess(req *Request, repo hub.Repo) error {
	v := c.view(req, repo, "")
	v.recheck = true
	_, err := answer(v, func(v *view) (none struct{}, err error) {
		if v.pending != nil {
			err = v.awaitVerdict()
		}
		if err == nil && !v.whole {
			err = cmp.Or(v.refusal, error(hub.Errorf(http.StatusNotFound, "upstream has no auth-check route")))
		}
		return none, err
	})
	return err
}

// Visible reports whether a caller may be shown a repo's name and files: if it
// is known to be public, or to be open to that caller. It does not ask upstream.
func (c *Catalog) Visible(token string, repo hub.Repo) bool {
	record, ok := c.records.Repos.Read(repo.Key())
	if ok && record.Repo.Key() != repo.Key() {
		record, ok = c.records.Repos.Read(record.Repo.Key())
	}
	if !ok || record.Public {
		return ok
	}
	grant, _ := c.records.Grants.Read(records.GrantKey{Repo: record.Repo.Key(), Token: token})
	return (&view{Catalog: c}).inGrace(grant.Whole)
}

// Restricted reports whether a repo is known to be private or gated. It does not ask upstream.
func (c *Catalog) Restricted(repo hub.Repo) bool {
	_, known := c.records.Repos.Read(repo.Key())
	return known && !c.Visible("", repo)
}
