package catalog

import (
	"crypto/rand"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// Items that are not files. No path starts with a slash.
const (
	infoItem    = "/info"
	listingItem = "/listing"
)

func anyGrant(records.Grant) bool { return true }

// grant returns the caller's grant if it is good. One from the bucket counts
// only if it is newer than a refusal that this cache has seen.
func (v *view) grant(r reach, good func(records.Grant) bool) (records.Grant, bool) {
	key := v.grantKey()
	if r == current {
		return v.records.Grants.Get(key, good)
	}
	own, _ := v.records.Grants.Read(key)
	return v.records.Grants.Recover(key, func(g records.Grant) bool {
		return good(g) && (own.Refused.IsZero() || g.Epoch == own.Epoch || g.Whole.After(own.Refused))
	})
}

// changeGrant stores the caller's grant as change leaves it, starting one if there is none.
func (v *view) changeGrant(change func(*records.Grant)) records.Grant {
	v.grantMu.Lock()
	defer v.grantMu.Unlock()
	grant, _ := v.records.Grants.Read(v.grantKey())
	before := grant
	if grant.Refused = (time.Time{}); grant.Epoch == "" {
		grant.Epoch = rand.Text()
	}
	if change(&grant); grant != before {
		v.records.Grants.Put(v.grantKey(), grant)
	}
	return grant
}

// endGrant ends all that the caller was granted, here and in the bucket. Tokens
// that never had anything leave no record.
func (v *view) endGrant() {
	if grant, ok := v.grant(lastKnown, anyGrant); ok && grant.Refused.IsZero() {
		v.records.Grants.Revoke(v.grantKey(), records.Grant{Refused: time.Now(), Epoch: rand.Text()})
	}
}

// epoch returns the caller's grant's epoch, which is "" if there is no grant.
func (v *view) epoch(r reach) string {
	grant, _ := v.grant(r, anyGrant)
	return grant.Epoch
}

// ensureEpoch is epoch, starting a grant if there is none.
func (v *view) ensureEpoch() string { return v.changeGrant(func(*records.Grant) {}).Epoch }

// may reports whether the caller may have one item of a commit.
func (v *view) may(commit, item string, r reach) bool {
	if v.whole {
		return true
	}
	key, epoch := records.ItemKey{GrantKey: v.grantKey(), Commit: commit, Item: item}, v.epoch(r)
	granted, ok := v.records.Items.Get(key, func(i records.Item) bool { return i.Epoch == epoch && v.fresh(i.Checked, v.cfg.AuthTTL) })
	if !ok && r == lastKnown && epoch != "" {
		granted, ok = v.records.Items.Recover(key, func(i records.Item) bool { return i.Epoch == epoch && v.inGrace(i.Checked) })
	}
	if ok {
		v.req.Admitted = granted.Checked
	}
	return ok
}

// grantItem notes that upstream has given the caller one item of a commit.
func (v *view) grantItem(commit, item string, origin hub.Origin) {
	if !v.whole {
		v.records.Items.Put(records.ItemKey{GrantKey: v.grantKey(), Commit: commit, Item: item}, records.Item{Epoch: v.ensureEpoch(), Checked: origin.Admitted})
	}
}
