package inventory

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog/records"
	"hfcache/internal/hub"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/layout"
)

const (
	// Last uses are compared in whole days, so that jobs which use the same files in
	// any order export the same. An export dates them back by one, so that what the
	// next job uses comes before all that it does not.
	day = 24 * time.Hour
	// vouchedFor is how long after a repo was found public its new commits count as
	// public too. Later ones came while upstream could not say, perhaps for a token.
	vouchedFor = time.Hour
)

// Exported is the result of an Export. Its JSON is public.
type Exported struct {
	// Key is a hash of which files, commits and refs the export has. Times, owners
	// and paths have no part in it.
	Key       string    `json:"key"`
	Commits   int       `json:"commits"`
	Files     int       `json:"files"`
	Bytes     int64     `json:"bytes"` // of the files
	NotPublic []LeftOut `json:"not_public"`
	NoRoom    []LeftOut `json:"no_room"`
}

// LeftOut is what an export lacks of a cached commit.
type LeftOut struct {
	Repo   hub.Repo `json:"repo"`
	Commit string   `json:"commit"`
	Files  int      `json:"files"`
	Bytes  int64    `json:"bytes"`
}

// portion is those files of a commit that were last used on one day.
type portion struct {
	commit *api.Commit
	age    int64 // in days
	blobs  []layout.BlobInfo
	bytes  int64
}

// rank puts pinned commits first.
func (p portion) rank() int {
	if p.commit.Pinned {
		return 0
	}
	return 1
}

// exporter is one call of Export.
type exporter struct {
	*Inventory
	restricted bool
	to         *storage.Export
	result     Exported
	taken      map[*api.Commit]bool // commits whose records are exported
	blobs      map[digest.Key]bool
	noRoom     map[*api.Commit]*LeftOut
}

// Export writes a new cache directory at dest, with as much of commits as the
// store's size limit allows: pinned commits first, then the most recently used, then
// the smallest. It has only what anyone could download from upstream, unless
// restricted is set: then it has the rest too, with the grants of tokens.
func (inv *Inventory) Export(ctx context.Context, dest string, commits []api.Commit, restricted bool) (Exported, error) {
	to, err := inv.store.Export(dest)
	if err != nil {
		return Exported{}, err
	}
	inv = &Inventory{store: inv.store, tables: inv.tables, confirmedOnly: !restricted}
	e := &exporter{Inventory: inv, restricted: restricted, to: to, taken: map[*api.Commit]bool{}, blobs: map[digest.Key]bool{}, noRoom: map[*api.Commit]*LeftOut{}}
	e.result = Exported{NotPublic: []LeftOut{}, NoRoom: []LeftOut{}}
	var portions []portion
	for i, c := range commits {
		if restricted || inv.isPublic(c) {
			portions = append(portions, inv.portions(&commits[i])...)
		} else if c.Bytes > 0 {
			e.result.NotPublic = append(e.result.NotPublic, LeftOut{c.Repo, c.Commit, c.Files, c.Bytes})
		}
	}
	slices.SortFunc(portions, func(a, b portion) int {
		return cmp.Or(a.rank()-b.rank(), cmp.Compare(a.age, b.age), cmp.Compare(a.bytes, b.bytes), strings.Compare(ownerOf(*a.commit), ownerOf(*b.commit)))
	})
	for _, p := range portions {
		if err = cmp.Or(ctx.Err(), e.add(p)); err != nil {
			break
		}
	}
	lines := to.Paths()
	for i, c := range commits {
		if e.taken[&commits[i]] {
			lines = append(lines, ownerOf(c)+" "+strings.Join(c.Refs, " "))
		}
		if left := e.noRoom[&commits[i]]; left != nil {
			e.result.NoRoom = append(e.result.NoRoom, *left)
		}
	}
	slices.Sort(lines)
	e.result.Key = fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
	e.result.Commits, e.result.Files = len(e.taken), len(e.blobs)
	return e.result, errors.Join(err, to.Finish(restricted))
}

// isPublic reports whether upstream is known to give a commit to anyone. The gate
// must call its repo public. An archive cannot be taken back, so the commit is checked too.
func (inv *Inventory) isPublic(c api.Commit) bool {
	repo, ok := inv.tables.AccessOf(c.Repo)
	if !ok || !repo.OpenToAll() {
		return false
	}
	if info, ok := inv.tables.Infos.Read(records.RevisionKey{Repo: c.Repo.Key(), Revision: c.Commit}); ok {
		return info.Open
	}
	first, _ := inv.recordTimes(c)
	return first.Sub(repo.Checked) < vouchedFor
}

// recordTimes returns when a commit's oldest and newest records were written.
func (inv *Inventory) recordTimes(c api.Commit) (first, last time.Time) {
	first = time.Now()
	_ = inv.store.WalkRecords(records.CommitFolder(c.Repo.Key(), c.Commit), func(_ string, info fs.FileInfo) { // the export reports it
		if info.ModTime().Before(first) {
			first = info.ModTime()
		}
		if info.ModTime().After(last) {
			last = info.ModTime()
		}
	})
	return first, last
}

// portions splits a commit by the last use of its files. One without any has a
// portion too, since jobs may need just its listing.
func (inv *Inventory) portions(c *api.Commit) []portion {
	age := func(at time.Time) int64 { return max(0, int64(time.Since(at)/day)) }
	byAge := map[int64]portion{}
	for _, blob := range inv.blobs(*c) {
		if info, ok := inv.store.Blobs.Info(blob.Key); ok {
			days := age(info.LastUsed)
			p := byAge[days]
			byAge[days] = portion{c, days, append(p.blobs, info), p.bytes + info.Size}
		}
	}
	if len(byAge) == 0 {
		_, last := inv.recordTimes(*c)
		return []portion{{commit: c, age: age(last)}}
	}
	return slices.Collect(maps.Values(byAge))
}

// add exports as much of a portion as fits, the smallest files first.
func (e *exporter) add(p portion) error {
	if err := e.addRecords(p.commit); errors.Is(err, storage.ErrExportFull) {
		e.leaveOut(p.commit, len(p.blobs), p.bytes)
		return nil
	} else if err != nil {
		return err
	}
	slices.SortFunc(p.blobs, func(a, b layout.BlobInfo) int { return cmp.Or(cmp.Compare(a.Size, b.Size), cmp.Compare(a.Key, b.Key)) })
	for _, blob := range p.blobs {
		switch err := e.to.AddBlob(blob.Blob, blob.LastUsed.Add(-day)); {
		case errors.Is(err, storage.ErrExportFull):
			e.leaveOut(p.commit, 1, blob.Size)
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case !e.blobs[blob.Key]:
			e.blobs[blob.Key], e.result.Bytes = true, e.result.Bytes+blob.Size
		}
	}
	return nil
}

func (e *exporter) leaveOut(c *api.Commit, files int, bytes int64) {
	if files == 0 {
		return
	}
	if e.noRoom[c] == nil {
		e.noRoom[c] = &LeftOut{Repo: c.Repo, Commit: c.Commit}
	}
	e.noRoom[c].Files += files
	e.noRoom[c].Bytes += bytes
}

// addRecords exports all that leads from a repo's name to a commit's files.
func (e *exporter) addRecords(c *api.Commit) error {
	if e.taken[c] {
		return nil
	}
	t := e.tables
	owner, _, _ := strings.Cut(c.Repo.Key().ID, "/")
	names := []string{records.CommitFolder(c.Repo.Key(), c.Commit), t.Branches.Name(c.Repo.Key()), t.Organizations.Name(owner)}
	for _, key := range []hub.Repo{c.Repo.Key(), e.canonical(c.Repo.Key())} {
		names = append(names, t.Repos.Name(key))
		if e.restricted {
			names = append(names, records.GrantsFolder(key), t.Imports.Name(key))
		}
	}
	for _, ref := range c.Refs {
		names = append(names, t.Refs.Name(records.RevisionKey{Repo: c.Repo.Key(), Revision: ref}))
	}
	if err := e.to.AddRecords(append(names, storage.RecordsFor(ownerOf(*c), e.keys(*c))...)...); err != nil {
		return err
	}
	e.taken[c] = true
	return nil
}

// canonical is the key of a repo's present name.
func (inv *Inventory) canonical(key hub.Repo) hub.Repo {
	if record, ok := inv.tables.Repos.Read(key); ok {
		return record.Repo.Key()
	}
	return key
}
