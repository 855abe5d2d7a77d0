package main

import (
	"os"
	"path/filepath"

	"hfcache/storage"
	"hfcache/storage/migrate"
)

// store returns the cache's directory for a prefetch into a home, or nil if
// there is none here that this user may write.
func (t *target) store(hfHome string) (store *storage.Store, release func()) {
	if t.own != nil {
		return t.own.Store, func() {}
	}
	if _, err := os.Stat(filepath.Join(t.dir, "format")); err == nil && hfHome != "" {
		// The limits are the server's, so this handle has none.
		if store, err := migrate.Open(storage.Config{Dir: t.dir, MinFree: &storage.Amount{}}); err == nil {
			return store, store.Close
		}
	}
	return nil, func() {}
}
