package catalog

import (
	"crypto/rand"
	"time"

	"hfcache/internal/hub"
)

// Items that are not files. No path starts with a slash.
const (
	infoItem    = "/info"
	listingItem = "/listing"
)

func anyGrant(grantRecord) bool { return true }

// grant returns the caller's grant if it is good. One from the bucket counts
// only if it is newer than a refusal that this cache has seen.
func (v *view) grant(r reach, good func(grantRecord) bool) (grantRecord, bool) {
	key := v.grantKey()
	if r == current {
		return v.grants.get(key, good)
	}
	own, _ := v.grants.reread(key)
	return v.grants.recall(key, func(g grantRecord) bool {
		return good(g) && (own.Refused.IsZero() || g.Epoch == own.Epoch || g.Whole.After(own.Refused))
	})
}

// changeGrant stores the caller's grant as change leaves it, starting one if there is none.
func (v *view) changeGrant(change func(*grantRecord)) grantRecord {
	v.grantMu.Lock()
	defer v.grantMu.Unlock()
	grant, _ := v.grants.reread(v.grantKey())
	before := grant
	if grant.Refused = (time.Time{}); grant.Epoch == "" {
		grant.Epoch = rand.Text()
	}
	if change(&grant); grant != before {
		v.grants.put(v.grantKey(), grant)
	}
	return grant
}

// endGrant ends all that the caller was granted, here and in the bucket. Tokens
// that never had anything leave no record.
func (v *view) endGrant() {
	if grant, ok := v.grant(lastKnown, anyGrant); ok && grant.Refused.IsZero() {
		v.grants.revoke(v.grantKey(), grantRecord{Refused: time.Now(), Epoch: rand.Text()})
	}
}

// epoch returns the caller's grant's epoch, which is "" if there is no grant.
func (v *view) epoch(r reach) string {
	grant, _ := v.grant(r, anyGrant)
	return grant.Epoch
}

// ensureEpoch is epoch, starting a grant if there is none.
func (v *view) ensureEpoch() string { return v.changeGrant(func(*grantRecord) {}).Epoch }

// may reports whether the caller may have one item of a commit.
func (v *view) may(commit, item string, r reach) bool {
	if v.whole {
		return true
	}
	key, epoch := itemKey{v.grantKey(), commit, item}, v.epoch(r)
	granted, ok := v.items.get(key, func(i itemRecord) bool { return i.Epoch == epoch && v.fresh(i.Checked, v.cfg.AuthTTL) })
	if !ok && r == lastKnown && epoch != "" {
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
