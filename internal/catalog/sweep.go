package catalog

import (
	"cmp"
	"errors"
	"time"

	"hfcache/internal/hub"
	"hfcache/storage/digest"
)

// unusedRecordsAfter is how long a commit's records outlive its last blob.
const unusedRecordsAfter = 30 * 24 * time.Hour

// Sweep removes the records that serve no purpose any more, and counts them:
// ended scopes, long-ended grants, and old commits of which nothing is cached.
func (c *Catalog) Sweep(dryRun bool) (removed int, err error) {
	old := func(name string, age time.Duration) bool {
		changed, ok := c.store.RecordTime(name)
		return ok && time.Since(changed) > age
	}
	var errs []error
	drop := func(remove func() error) {
		if removed++; !dryRun {
			errs = append(errs, remove())
		}
	}
	dropOld := func(folder string, age time.Duration) {
		entries, err := c.store.Records(folder)
		errs = append(errs, err)
		for _, entry := range entries {
			if name := folder + "/" + entry.Name; time.Since(entry.Modified) > age {
				drop(func() error { return c.store.DeleteRecords(name) })
			}
		}
	}
	dropOld(scopesFolder, ScopeLife)
	err = c.eachRepo(func(key hub.Repo) error {
		dropOld(repoFolder(key)+"/grants", max(unusedRecordsAfter, c.cfg.AuthGrace))
		holdings, err := c.commitsOf(key)
		left, unused := len(holdings), old(repoFolder(key), unusedRecordsAfter)
		for _, h := range holdings {
			if !h.Pinned && old(commitFolder(key, h.Commit), unusedRecordsAfter) && !c.holdsAny(h) {
				left--
				drop(func() error { return c.forget(h) })
			}
		}
		if err == nil && left == 0 && unused {
			drop(func() error { return c.store.DeleteRecords(repoFolder(key)) })
		}
		return cmp.Or(err, c.ctx.Err())
	})
	return removed, errors.Join(append(errs, err)...)
}

// holdsAny reports whether any content of a commit is cached, be it only the
// start of a file. It stops at the first, since a sweep visits every commit.
func (c *Catalog) holdsAny(h Holding) bool {
	entries, _ := c.knownFiles(h)
	seen := map[digest.Key]bool{}
	for _, e := range entries {
		if c.countFile(&h, e, seen); len(h.Blobs) > 0 {
			return true
		}
	}
	return false
}
