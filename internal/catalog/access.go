package catalog

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"time"

	"hfcache/internal/hub"
)

// verdict is what upstream has said about a caller and a repo. Without whole,
// each file and reply must be given to that very caller by upstream.
type verdict struct {
	whole   bool
	refusal error // if upstream said no to the repo; a mirror may be unable to say
	outage  error // if it could not be asked
	at      time.Time
}

// admit applies the policy, picks the token and finds the verdict.
func (v *view) admit() error {
	policy := v.cfg.Policy
	if err := policy.Screen(v.repo); err != nil {
		return err
	}
	own := v.caller.Token
	if matches(policy.Lend, v.repo) {
		v.caller.Token = policy.LendToken
		v.verdict = v.judge()
		if !matches(policy.Lend, v.canonical()) || v.refusal != nil {
			v.caller.Token = own
			v.verdict = v.judge()
		}
	} else {
		v.verdict = v.judge()
	}
	if !policy.restricts() {
		return nil
	}
	if hub.CodeOf(v.refusal) == codeNotServed {
		return v.refusal
	}
	// Until upstream has been asked, the name may be an alias of anything.
	if _, known := v.repos.find(v.key, current); !known && v.outage != nil {
		return v.outage
	}
	return policy.permit(v.canonical())
}

func (v *view) canonical() hub.Repo {
	if record, ok := v.repos.find(v.key, current); ok {
		return record.Repo
	}
	return v.repo
}

func (v *view) grantKey() grantKey { return grantKey{v.key, v.caller.Token} }

// standing reports since when the whole repo is known to be open to the caller.
func (v *view) standing(r reach) (time.Time, bool) {
	if r == lastKnown {
		if repo, ok := v.repos.recall(v.key, func(repoRecord) bool { return true }); ok && repo.Public {
			return repo.Checked, true
		}
		grant, ok := v.grants.recall(v.grantKey(), func(g grantRecord) bool { return v.inGrace(g.Whole) })
		return grant.Whole, ok
	}
	if repo, ok := v.repos.get(v.key, func(r repoRecord) bool { return v.fresh(r.Checked, v.cfg.AuthTTL) }); ok && repo.Public {
		return repo.Checked, true
	}
	grant, ok := v.grants.get(v.grantKey(), func(g grantRecord) bool { return v.fresh(g.Whole, v.cfg.AuthTTL) })
	return grant.Whole, ok
}

func (v *view) inGrace(at time.Time) bool {
	return time.Since(at) < max(v.cfg.AuthGrace, v.cfg.AuthTTL)
}

func (v *view) judge() verdict {
	if at, ok := v.standing(current); ok {
		v.req.Admitted = at
		return verdict{whole: true}
	}
	if earlier, ok := v.verdicts.Get(v.grantKey()); ok && !v.thorough && v.fresh(earlier.at, v.cfg.AuthTTL) {
		return earlier
	}
	f := fly(v, "access", checkAccess)
	if !v.await(f) || f.err != nil {
		if at, ok := v.standing(lastKnown); ok {
			v.req.Stale, v.req.Admitted = true, at
			return verdict{whole: true}
		}
		// The question that follows goes upstream with the caller's token, which
		// checks access just as well.
		if !v.thorough && !v.cfg.Policy.restricts() && v.cfg.Policy.Lend.Empty() {
			return verdict{}
		}
	}
	if <-f.done; f.err != nil {
		return verdict{outage: f.err}
	}
	v.req.Asked, v.req.Stale, v.req.Admitted = true, v.req.Stale || f.origin.Stale, f.origin.Admitted
	return f.value.(verdict)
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
	v.grants.delete(v.grantKey())
	// A bad token is refused a public repo too, and proves nothing about it.
	if deniesRepo(err) && (v.caller.Token == "" || hub.CodeOf(err) == hub.CodeGatedRepo || hub.StatusOf(err) == http.StatusNotFound) {
		v.closeRepo(err)
	}
}

// closeRepo records at once that a repo is no longer public.
func (v *view) closeRepo(refusal error) {
	if record, known := v.repos.reread(v.key); known && record.Public && hub.CodeOf(refusal) != codeNotServed {
		v.repos.put(v.key, repoRecord{Repo: record.Repo})
	}
}

// epoch returns the caller's grant's epoch, which is "" if there is no grant.
func (v *view) epoch(r reach) string {
	if r == lastKnown {
		grant, _ := v.grants.recall(v.grantKey(), func(grantRecord) bool { return true })
		return grant.Epoch
	}
	grant, _ := v.grants.find(v.grantKey(), current)
	return grant.Epoch
}

// ensureEpoch is epoch, starting a grant if there is none.
func (v *view) ensureEpoch() string {
	v.epochMu.Lock()
	defer v.epochMu.Unlock()
	grant, ok := v.grants.reread(v.grantKey())
	if !ok {
		grant.Epoch = rand.Text()
		v.grants.put(v.grantKey(), grant)
	}
	return grant.Epoch
}

// may reports whether the caller may have one item of a commit.
func (v *view) may(commit, item string, r reach) bool {
	if v.whole {
		return true
	}
	key, epoch := itemKey{v.grantKey(), commit, item}, v.epoch(r)
	granted, ok := v.items.get(key, func(i itemRecord) bool { return i.Epoch == epoch && v.fresh(i.Checked, v.cfg.AuthTTL) })
	if !ok && r == lastKnown {
		granted, ok = v.items.recall(key, func(i itemRecord) bool { return i.Epoch == epoch && v.inGrace(i.Checked) })
	}
	if ok {
		v.req.Admitted = granted.Checked
	}
	return ok
}

// grantItem notes that upstream has given the caller one item of a commit.
func (v *view) grantItem(commit, item string, origin hub.Origin) {
	if !v.whole {
		v.items.put(itemKey{v.grantKey(), commit, item}, itemRecord{Epoch: v.ensureEpoch(), Checked: origin.Admitted})
	}
}

// Items that are not files. No path starts with a slash.
const (
	infoItem    = "/info"
	listingItem = "/listing"
)

// CheckAccess returns nil if the caller's own token may read all of a repo.
func (c *Catalog) CheckAccess(req *Request, repo hub.Repo) error {
	v := c.view(req, repo, "")
	v.thorough = true
	_, err := answer(v, func(v *view) (struct{}, error) {
		if v.caller.Token != req.Caller.Token {
			v.caller = req.Caller
			v.verdict = v.judge()
		}
		if v.whole {
			return struct{}{}, nil
		}
		return struct{}{}, cmp.Or(v.refusal, v.outage, error(hub.Errorf(http.StatusNotFound, "upstream has no auth-check route")))
	})
	return err
}

// Visible reports whether a caller may be shown a repo's name and files: if it
// is known to be public, or to be open to that caller. It does not ask upstream.
func (c *Catalog) Visible(token string, repo hub.Repo) bool {
	v := view{Catalog: c, req: &Request{}, repo: repo, key: repo.Key(), caller: hub.Caller{Token: token}}
	if record, ok := c.repos.find(v.key, current); ok && record.Public {
		return true
	}
	_, ok := c.grants.get(v.grantKey(), func(g grantRecord) bool { return v.inGrace(g.Whole) })
	return ok
}
