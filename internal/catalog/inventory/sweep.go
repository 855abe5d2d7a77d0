package inventory

import (
	"cmp"
	"context"
	"errors"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// A commit's records outlive its last blob by unusedRecordsAfter, or by
// unusedUnderPressure on a volume that is short of inodes.
const (
	unusedRecordsAfter  = 30 * 24 * time.Hour
	unusedUnderPressure = time.Minute
)

// graceRecord holds the last server's --auth-grace, if that is longer than grants stay anyway.
const graceRecord = "auth-grace"

// RememberGrace has every later Sweep of the directory, in any process, keep grants for authGrace.
func (inv *Inventory) RememberGrace(authGrace time.Duration) error {
	if authGrace <= unusedRecordsAfter {
		return inv.store.DeleteRecords(graceRecord)
	}
	return inv.store.PutRecord(graceRecord, []byte(authGrace.String()))
}

func (inv *Inventory) rememberedGrace() time.Duration {
	text, _ := inv.store.Record(graceRecord) // most directories have none
	grace, _ := time.ParseDuration(string(text))
	return grace
}

// Sweep removes the records that serve no purpose any more, and counts them:
// ended scopes, long-ended grants, and old commits of which nothing is cached.
// A grant stays for at least authGrace, and for the server's.
func (inv *Inventory) Sweep(ctx context.Context, authGrace time.Duration, dryRun bool) (removed int, err error) {
	grantsAfter := max(unusedRecordsAfter, authGrace, inv.rememberedGrace())
	unusedAfter := unusedRecordsAfter
	if inv.store.Disk.ShortOfInodes() {
		unusedAfter = unusedUnderPressure
	}
	old := func(name string, age time.Duration) bool {
		changed, ok := inv.store.RecordTime(name)
		return ok && time.Since(changed) > age
	}
	var errs []error
	drop := func(remove func() error) {
		removed++
		if !dryRun {
			errs = append(errs, remove())
		}
	}
	dropOld := func(folder string, age time.Duration) {
		entries, err := inv.store.Records(folder)
		errs = append(errs, err)
		for _, entry := range entries {
			if name := folder + "/" + entry.Name; time.Since(entry.Modified) > age {
				drop(func() error { return inv.store.DeleteRecords(name) })
			}
		}
	}
	dropOld(records.ScopesFolder, records.ScopeLife)
	err = inv.eachRepo(func(key hub.Repo) error {
		dropOld(records.GrantsFolder(key), grantsAfter)
		commits, err := inv.commitsOf(key)
		left, unused := len(commits), old(records.RepoFolder(key), unusedAfter)
		for _, c := range commits {
			if !c.Pinned && old(records.CommitFolder(key, c.Commit), unusedAfter) && !inv.hasContent(c) {
				left--
				drop(func() error { return inv.forget(c) })
			}
		}
		if err == nil && left == 0 && unused {
			drop(func() error { return inv.store.DeleteRecords(records.RepoFolder(key)) })
		}
		return cmp.Or(err, ctx.Err())
	})
	return removed, errors.Join(append(errs, err)...)
}

// hasContent reports whether any content of a commit is cached, be it only the
// start of a file. It stops at the first, since a sweep visits every commit.
func (inv *Inventory) hasContent(c api.Commit) (found bool) {
	inv.eachFile(c, func(e records.Entry) bool {
		info, _ := inv.cachedOf(c, e)
		found = info.Key != ""
		return !found
	})
	return found
}
