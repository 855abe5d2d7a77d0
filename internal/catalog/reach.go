package catalog

import "hfcache/internal/catalog/records"

// reach is how far a lookup goes for a record.
type reach int

const (
	// current accepts what is within its TTL, from memory or the disk.
	current reach = iota
	// lastKnown accepts any age and also looks in the bucket, for upstream is down.
	lastKnown
)

// find returns a record whose age does not matter.
func find[K comparable, V any](t *records.Table[K, V], key K, r reach) (V, bool) {
	value, ok := t.Get(key, nil)
	if !ok && r == lastKnown {
		return t.Recover(key, nil)
	}
	return value, ok
}
