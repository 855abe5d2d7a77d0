package catalog

import "time"

// This file is what a download needs of the catalog once its file has been looked up.

// Restore makes sure that a file that is about to be cached can be found by its name.
func (c *Catalog) Restore(f File) {
	c.restoreCommit(revisionKey{f.Repo.Key(), f.revision}, f.Commit)
	c.files.restore(fileKey{f.Repo.Key(), f.Commit, f.Path})
}

// restoreCommit makes sure that what is about to be cached can be found by its
// name. Grants are left alone, since they may have been ended elsewhere.
func (c *Catalog) restoreCommit(ref revisionKey, commit string) {
	c.refs.restore(ref)
	c.infos.restore(revisionKey{ref.repo, commit})
	c.listings.restore(revisionKey{ref.repo, commit})
}

// Refused ends what f's caller was granted, if err is upstream's refusal of the repo.
func (c *Catalog) Refused(f File, err error) {
	if deniesRepo(err) {
		(&view{Catalog: c, repo: f.Repo, key: f.Repo.Key(), start: time.Now(), caller: f.Caller}).refused(err)
	}
}

// Position is a file's index in its commit's listing. It is false unless that
// listing is at hand and the caller may read all of it.
func (c *Catalog) Position(f File) (index int, ok bool) {
	listing, ok := c.listings.memory.Get(revisionKey{f.Repo.Key(), f.Commit})
	if !ok || !f.neighbours {
		return 0, false
	}
	index, _ = listing.value.search(f.Path)
	return index, true
}

// Neighbours returns the files between two indexes of the listing in which f has a Position.
func (c *Catalog) Neighbours(f File, from, to int) (files []File) {
	listing, ok := c.listings.memory.Get(revisionKey{f.Repo.Key(), f.Commit})
	if !ok {
		return nil
	}
	entries := listing.value.Entries
	v := view{Catalog: c, repo: f.Repo, key: f.Repo.Key(), caller: f.Caller}
	for _, e := range entries[min(from, len(entries)):min(to, len(entries))] {
		if e.Type == typeFile {
			files = append(files, v.fileOf(f.Commit, e))
		}
	}
	return files
}
