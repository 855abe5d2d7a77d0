package catalog

import (
	"hfcache/internal/catalog/lookups"
	"hfcache/internal/catalog/records"
)

// reach is how old an answer may be: within its TTL, or the last one known.
type reach = lookups.Reach

const current, lastKnown = lookups.Current, lookups.LastKnown

// find returns a record whose age does not matter.
func find[K comparable, V any](t *records.Table[K, V], key K, r reach) (V, bool) {
	value, ok := t.Get(key, nil)
	if !ok && r == lastKnown {
		return t.Recover(key, nil)
	}
	return value, ok
}
