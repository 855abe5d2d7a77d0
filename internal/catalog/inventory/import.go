package inventory

import (
	"maps"
	"slices"

	"hfcache/internal/api"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
)

// Unconfirmed is what a client's cache says of a repo, where upstream has not confirmed it.
type Unconfirmed struct {
	Repo  hub.Repo
	Files map[string][]records.Entry // by commit
	Refs  map[string]string          // branch or tag to commit
}

// NoteImport lets imported commits be listed, pinned and removed. With trusted, they are
// also served, and pinned since they cannot be fetched again. Without, a trusted import stays as it is.
func (inv *Inventory) NoteImport(u Unconfirmed, trusted bool) error {
	key := u.Repo.Key()
	record := records.Import{Repo: u.Repo, Refs: map[string]string{}, Trusted: trusted}
	if old, ok := inv.tables.Imports.Read(key); ok {
		left := slices.DeleteFunc(old.Commits, func(commit string) bool {
			_, ok := inv.tables.Listings.Read(records.ImportedListing(key, commit))
			return !ok
		})
		if old.Trusted && !trusted && len(left) > 0 {
			return nil
		}
		if old.Trusted == trusted {
			record.Commits = left
			maps.Copy(record.Refs, old.Refs)
		}
	}
	maps.Copy(record.Refs, u.Refs)
	record.Commits = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(record.Commits, maps.Keys(u.Files)))))
	// The record comes first, so that no listing of another import is ever trusted.
	if !trusted {
		inv.tables.Imports.Put(key, record)
	}
	for commit, files := range u.Files {
		inv.tables.Listings.Put(records.ImportedListing(key, commit), records.ListingOfFiles(files, commit))
	}
	if !trusted {
		return nil
	}
	inv.tables.Imports.Put(key, record)
	for commit := range u.Files {
		if err := inv.Pin(api.Commit{Repo: u.Repo, Commit: commit}); err != nil {
			return err
		}
	}
	return nil
}

// importedFiles returns an import's listing of a commit, unless upstream has given its own.
func (inv *Inventory) importedFiles(c api.Commit) (*records.Listing, bool) {
	if inv.confirmedOnly {
		return nil, false
	}
	listing, imported := inv.tables.Listings.Read(records.ImportedListing(c.Repo.Key(), c.Commit))
	if !imported {
		return nil, false
	}
	_, listed := inv.tables.Listings.Read(records.RevisionKey{Repo: c.Repo.Key(), Revision: c.Commit})
	return listing, !listed
}

// markImported fills in what only an import says of a repo's commits.
func (inv *Inventory) markImported(key hub.Repo, commits []api.Commit) {
	record, ok := inv.tables.Imports.Read(key)
	if !ok {
		return
	}
	_, named := inv.tables.Repos.Read(key)
	for i, c := range commits {
		if !named && record.Repo.Key() == key {
			commits[i].Repo = record.Repo
		}
		commits[i].Trusted = record.Trusted && slices.Contains(record.Commits, c.Commit)
		if _, unconfirmed := inv.importedFiles(c); !unconfirmed {
			continue
		}
		commits[i].Unconfirmed = true
		for revision, commit := range record.Refs {
			_, known := inv.tables.Refs.Read(records.RevisionKey{Repo: key, Revision: revision})
			if commit == c.Commit && !known {
				commits[i].Refs = append(commits[i].Refs, revision)
			}
		}
		slices.Sort(commits[i].Refs)
	}
}
