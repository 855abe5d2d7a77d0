package catalog

import (
	"hfcache/internal/catalog/records"
)

// This file is what a download needs of the catalog once its file has been looked up.

// Restore makes sure that a file that is about to be cached can be found by its name.
func (c *Catalog) Restore(f File) {
	c.restoreCommit(records.RevisionKey{Repo: f.Repo.Key(), Revision: f.revision}, f.Commit)
	c.records.Files.Restore(records.FileKey{Repo: f.Repo.Key(), Commit: f.Commit, Path: f.Path})
}

// restoreCommit writes back a commit's records. Grants are left alone, since they may have been ended elsewhere.
func (c *Catalog) restoreCommit(ref records.RevisionKey, commit string) {
	c.records.Refs.Restore(ref)
	c.records.Infos.Restore(records.RevisionKey{Repo: ref.Repo, Revision: commit})
	c.records.Listings.Restore(records.RevisionKey{Repo: ref.Repo, Revision: commit})
}

// Refused ends what f's caller was granted, if err is upstream's refusal of the repo.
func (c *Catalog) Refused(f File, err error) {
	c.gate.DownloadRefused(f.Repo, f.Caller, err)
}

// Position is a file's index in its commit's listing. It is false unless that
// listing is at hand and the caller may read all of it.
func (c *Catalog) Position(f File) (index int, ok bool) {
	listing, ok := c.records.Listings.Remembered(records.RevisionKey{Repo: f.Repo.Key(), Revision: f.Commit})
	if !ok || !f.neighbours {
		return 0, false
	}
	index, err := listing.Position(f.Path)
	return index, err == nil
}

// Neighbours returns the files between two indexes of the listing in which f has a Position.
func (c *Catalog) Neighbours(f File, from, to int) (files []File) {
	listing, ok := c.records.Listings.Remembered(records.RevisionKey{Repo: f.Repo.Key(), Revision: f.Commit})
	if !ok || from >= to {
		return nil
	}
	for e, err := range listing.From(from) {
		from++
		if err != nil || from > to {
			break
		}
		if e.Type == records.TypeFile {
			next := newFile(Name{f.Repo, f.Commit, e.Path}, e, f.Caller)
			next.For = f.For
			files = append(files, next)
		}
	}
	return files
}
