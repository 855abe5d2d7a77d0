package catalog

import (
	"slices"

	"hfcache/internal/api"
	"hfcache/internal/catalog/records"
	"hfcache/storage"
)

// earlierCommits of a repo, the latest, are searched for another version of a missed file.
const earlierCommits = 8

// WhyMissed says why a file's content is not cached. It does not ask upstream.
func (c *Catalog) WhyMissed(f File) api.Miss {
	if !c.store.Disk.Fits(f.Blob) {
		return api.Miss{Reason: api.MissNoRoom}
	}
	left, wasCached := c.store.Disk.LastDeparture(f.Key)
	if left.Evicted {
		return api.Miss{Reason: api.MissEvicted, At: left.At}
	}
	if wasCached {
		return api.Miss{Reason: api.MissRemoved, At: left.At}
	}
	if commit := c.otherVersion(f); commit != "" {
		return api.Miss{Reason: api.MissNewCommit, Had: commit}
	}
	return api.Miss{Reason: api.MissNeverSeen}
}

// otherVersion returns a commit at which the cache has or has had f's path with other content, or "".
func (c *Catalog) otherVersion(f File) string {
	key := f.Repo.Key()
	commits, _ := c.store.Records(records.CommitsFolder(key)) // what cannot be read explains nothing
	slices.SortFunc(commits, func(a, b storage.RecordEntry) int { return b.Modified.Compare(a.Modified) })
	for _, commit := range commits[:min(len(commits), earlierCommits)] {
		if commit.Name == f.Commit {
			continue
		}
		entry, _ := c.records.Files.Read(records.FileKey{Repo: key, Commit: commit.Name, Path: f.Path})
		listing, listed := c.records.Listings.Get(records.RevisionKey{Repo: key, Revision: commit.Name}, nil)
		if listed && entry.Path == "" {
			entry, _ = listing.File(f.Path)
		}
		blob := entry.Blob(f.Repo, commit.Name)
		if entry.Path == "" || blob.Key == f.Key {
			continue
		}
		if _, left := c.store.Disk.LastDeparture(blob.Key); left || c.store.Has(blob) {
			return commit.Name
		}
	}
	return ""
}
