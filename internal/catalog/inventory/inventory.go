// Package inventory manages a cache directory by repo and commit: it lists, pins and
// removes commits, notes imported ones, and sweeps old records. It never asks upstream.
package inventory

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/fill"
	"hfcache/storage/hfhome"
	"hfcache/storage/layout"
	"hfcache/storage/space"
)

// Inventory is safe for concurrent use, and beside other processes.
type Inventory struct {
	store  *storage.Store
	tables *records.Tables
	// confirmedOnly leaves out the files that only an import names.
	confirmedOnly bool
}

// New returns the inventory of a store.
func New(store *storage.Store, log *slog.Logger) *Inventory {
	return &Inventory{store: store, tables: records.Open(context.Background(), records.Config{Store: store, Log: log})}
}

// ownerOf names a commit in pins and keeps.
func ownerOf(c api.Commit) string { return c.Repo.Key().String() + "@" + c.Commit }

// eachRepo visits the repos that have records.
func (inv *Inventory) eachRepo(visit func(key hub.Repo) error) error {
	folders, err := inv.store.Records(records.ReposFolder)
	slices.SortFunc(folders, func(a, b storage.RecordEntry) int { return strings.Compare(a.Name, b.Name) })
	for _, folder := range folders {
		if key, parseErr := records.RepoOfFolder(folder.Name); parseErr == nil && err == nil {
			err = visit(key)
		}
	}
	return err
}

// Commits visits every known commit with its cached content, once for each name of
// its repo: in the order of the names, and for each the most recently used first.
func (inv *Inventory) Commits(visit func(api.Commit, []digest.Blob)) error {
	kept := inv.kept()
	return inv.eachRepo(func(key hub.Repo) error { return inv.eachCommit(key, kept, visit) })
}

// spelling is a key in upstream's upper and lower case, if that is known.
func (inv *Inventory) spelling(key hub.Repo) hub.Repo {
	if record, ok := inv.tables.Repos.Read(key); ok && record.Repo.Key() == key {
		return record.Repo
	}
	return key
}

// commitsOf returns the commits that are known under one name, with their files not yet counted.
func (inv *Inventory) commitsOf(key hub.Repo) ([]api.Commit, error) {
	folders, err := inv.store.Records(records.CommitsFolder(key))
	name := inv.spelling(key)
	refs := map[string][]string{}
	for _, ref := range inv.tables.RefsOf(key) {
		refs[ref.Commit] = append(refs[ref.Commit], ref.Revision)
	}
	var commits []api.Commit
	for _, folder := range folders {
		if hub.IsCommit(folder.Name) {
			c := api.Commit{Repo: name, Commit: folder.Name, Refs: append([]string{}, refs[folder.Name]...)}
			slices.Sort(c.Refs)
			c.Pinned = inv.store.Disk.Pinned(ownerOf(c))
			commits = append(commits, c)
		}
	}
	inv.markImported(key, commits)
	return commits, err
}

// kept maps commits, named as the owners of pins are, to the end of their keeps.
func (inv *Inventory) kept() map[string]time.Time {
	until := map[string]time.Time{}
	keeps, _ := inv.store.Disk.Holds(space.Keep) // what cannot be read shields nothing
	for _, keep := range keeps {
		for _, commit := range keep.Commits {
			until[commit] = keep.Until // the last to end comes last
		}
	}
	return until
}

func (inv *Inventory) eachCommit(key hub.Repo, kept map[string]time.Time, visit func(api.Commit, []digest.Blob)) error {
	commits, err := inv.commitsOf(key)
	blobs := map[string][]digest.Blob{}
	for i, c := range commits {
		commits[i].KeptUntil = kept[ownerOf(c)].UTC()
		blobs[c.Commit] = inv.count(&commits[i])
	}
	slices.SortFunc(commits, byLastUse)
	for _, c := range commits {
		visit(c, blobs[c.Commit])
	}
	return err
}

func byLastUse(a, b api.Commit) int {
	return cmp.Or(b.LastUsed.Compare(a.LastUsed), strings.Compare(a.Commit, b.Commit))
}

// eachFile visits a commit's known files until visit returns false. It reports
// whether they were all that the commit has.
func (inv *Inventory) eachFile(c api.Commit, visit func(records.Entry) bool) (all bool) {
	unlisted := map[string]records.Entry{}
	if imported, ok := inv.importedFiles(c); ok {
		for e, err := range imported.Files {
			if err == nil {
				unlisted[e.Path] = e
			}
		}
	}
	for _, e := range inv.tables.FilesOf(c.Repo.Key(), c.Commit) {
		unlisted[e.Path] = e
	}
	listing, all := inv.tables.Listings.Read(records.RevisionKey{Repo: c.Repo.Key(), Revision: c.Commit})
	if all {
		for e, err := range listing.Files {
			all = err == nil
			if all && !visit(e) {
				return false
			}
			delete(unlisted, e.Path)
		}
	}
	for _, e := range unlisted {
		if !visit(e) {
			return false
		}
	}
	return all
}

// keys returns those of a commit's known files and of their headers, cached or not.
func (inv *Inventory) keys(c api.Commit) (keys []digest.Key) {
	inv.eachFile(c, func(e records.Entry) bool {
		blob := e.Blob(c.Repo.Key(), c.Commit)
		keys = append(keys, blob.Key)
		if e.Size > fill.ProbeSize && !inv.store.Has(blob) {
			keys = append(keys, blob.Key.Head())
		}
		return true
	})
	return keys
}

// count fills in a commit's figures from all names of its repo, and returns its cached content, each blob once.
func (inv *Inventory) count(c *api.Commit) (blobs []digest.Blob) {
	seen := map[digest.Key]bool{}
	// A commit may have a million files, so paths are kept only where a later name would count them again.
	counted := map[string]bool{}
	names, total := c.Names(), 0
	for i, name := range names {
		named, known := api.Commit{Repo: name, Commit: c.Commit}, 0
		all := inv.eachFile(named, func(e records.Entry) bool {
			known++
			if counted[e.Path] {
				return true
			}
			info, whole := inv.cachedOf(named, e)
			if whole || e.Size == 0 { // clients never download an empty file
				c.Files++
				if i < len(names)-1 {
					counted[e.Path] = true
				}
			}
			if whole && info.Linked {
				c.LinkedFiles++
			}
			if info.Key != "" && !seen[info.Key] {
				seen[info.Key] = true
				blobs = append(blobs, info.Blob)
				c.Bytes += info.Size
			}
			if info.LastUsed.After(c.LastUsed) {
				c.LastUsed = info.LastUsed.UTC()
			}
			return true
		})
		if all || c.Trusted {
			total = max(total, known, c.Files)
		} else if info, ok := inv.tables.Infos.Read(records.RevisionKey{Repo: name.Key(), Revision: c.Commit}); ok {
			total = max(total, info.FileCount())
		}
	}
	c.TotalFiles = total
	c.State = api.StateOf(c.Files, c.TotalFiles)
	c.Complete = c.State == api.Complete
	return blobs
}

// blobs returns a commit's cached content, each blob once.
func (inv *Inventory) blobs(c api.Commit) []digest.Blob { return inv.count(&c) }

// cachedOf describes a file's blob, or else its kept header. With neither, the key is "".
func (inv *Inventory) cachedOf(c api.Commit, e records.Entry) (info layout.BlobInfo, whole bool) {
	key := e.Blob(c.Repo.Key(), c.Commit).Key
	info, whole = inv.store.Blobs.Info(key)
	if !whole && e.Size > fill.ProbeSize {
		info, _ = inv.store.Blobs.Info(key.Head())
	}
	return info, whole
}

// Pin shields a commit's known files from eviction, now and once they are cached.
func (inv *Inventory) Pin(c api.Commit) error { return inv.store.Disk.Pin(ownerOf(c), inv.keys(c)) }

// Unpin undoes Pin.
func (inv *Inventory) Unpin(c api.Commit) error { return inv.store.Disk.Unpin(ownerOf(c)) }

// Remove forgets commits, takes them out of keeps and homes, and deletes those of
// their blobs that no other commit has. It returns the bytes that this has freed.
func (inv *Inventory) Remove(commits []api.Commit) (freed int64, err error) {
	owners := map[string]bool{}
	for _, c := range commits {
		owners[ownerOf(c)] = true
	}
	if freed, err = inv.store.Disk.RemoveFromHomes(func(s hfhome.Snapshot) bool {
		return owners[ownerOf(api.Commit{Repo: hub.Repo{Kind: hub.Kind(s.Kind), ID: s.ID}, Commit: s.Commit})]
	}); err != nil {
		return freed, err
	}
	orphans, released := map[digest.Blob]bool{}, map[digest.Key]bool{}
	for _, c := range commits {
		for _, key := range inv.keys(c) {
			released[key] = true
		}
		for _, blob := range inv.blobs(c) {
			orphans[blob] = true
		}
		if err := inv.forget(c); err != nil {
			return 0, err
		}
	}
	err = inv.Commits(func(other api.Commit, blobs []digest.Blob) {
		for _, blob := range blobs {
			delete(orphans, blob)
		}
		for _, key := range inv.keys(other) {
			delete(released, key)
		}
	})
	if err != nil {
		return 0, err
	}
	for blob := range orphans {
		info, ok := inv.store.Blobs.Info(blob.Key)
		if err := inv.store.Remove(blob.Key); err != nil {
			return freed, err
		}
		if ok && !info.Linked {
			freed += blob.Size
		}
	}
	return freed, inv.store.Disk.Release(owners, released)
}

func (inv *Inventory) forget(c api.Commit) error {
	errs := []error{inv.store.DeleteRecords(records.CommitFolder(c.Repo.Key(), c.Commit))}
	for _, ref := range c.Refs {
		errs = append(errs, inv.store.DeleteRecords(inv.tables.Refs.Name(records.RevisionKey{Repo: c.Repo.Key(), Revision: ref})))
	}
	return errors.Join(errs...)
}
