package inventory

import (
	"cmp"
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
	"hfcache/storage/digest"
)

// Records are kept under the name that a caller has used. This file shows a repo once,
// under its present name, with what all its names hold.

// maxRenames bounds the way from a former name to the present one.
const maxRenames = 5

// presentKey follows the redirects that upstream has given for a name.
func (inv *Inventory) presentKey(name hub.Repo) hub.Repo {
	key := name.Key()
	for range maxRenames {
		record, ok := inv.tables.AccessOf(key)
		if !ok || record.Repo.ID == "" || record.Repo.Is(key) {
			break
		}
		key = record.Repo.Key()
	}
	return key
}

// formerKeys maps the present key of every repo to its other keys that have records.
func (inv *Inventory) formerKeys() (map[hub.Repo][]hub.Repo, error) {
	former := map[hub.Repo][]hub.Repo{}
	err := inv.eachRepo(func(key hub.Repo) error {
		present := inv.presentKey(key)
		keys := former[present]
		if key != present {
			keys = append(keys, key)
		}
		former[present] = keys
		return nil
	})
	return former, err
}

// Survey returns the commits that are worth listing, in the order of their repos'
// names, and a row for each repo that has content, the largest first.
func (inv *Inventory) Survey() (commits []api.Commit, repos []api.Repo, err error) {
	former, err := inv.formerKeys()
	if err != nil {
		return nil, nil, err
	}
	kept := inv.kept()
	byName := func(a, b hub.Repo) int { return strings.Compare(records.RepoFolder(a), records.RepoFolder(b)) }
	for _, key := range slices.SortedFunc(maps.Keys(former), byName) {
		all, repo, err := inv.describe(key, former[key], kept)
		if err != nil {
			return nil, nil, err
		}
		commits = append(commits, listed(all)...)
		if repo.Commits > 0 {
			repos = append(repos, repo)
		}
	}
	slices.SortStableFunc(repos, func(a, b api.Repo) int { return cmp.Compare(b.AllBytes, a.AllBytes) })
	return commits, repos, nil
}

// List returns those of a repo's commits that are worth listing: all of them, or the
// one that a branch, a tag or the start of a commit hash names. Any name of the repo will do.
func (inv *Inventory) List(repo hub.Repo, revision string) ([]api.Commit, error) {
	commits, err := inv.named(repo, revision)
	return listed(commits), err
}

// Find is List for a command that changes or exports commits. It returns a commit once for
// each name that has records of it, also if none of it is cached.
func (inv *Inventory) Find(repo hub.Repo, revision string) (found []api.Commit, err error) {
	commits, err := inv.named(repo, revision)
	if err != nil {
		return nil, err
	}
	kept := inv.kept()
	for _, name := range commits[0].Names() {
		err = errors.Join(err, inv.eachCommit(name.Key(), kept, func(c api.Commit, _ []digest.Blob) {
			if indexOf(commits, c.Commit) >= 0 {
				found = append(found, c)
			}
		}))
	}
	return found, err
}

func listed(commits []api.Commit) []api.Commit {
	return slices.DeleteFunc(commits, func(c api.Commit) bool { return c.Bytes == 0 && !c.Pinned && !c.Current })
}

func indexOf(commits []api.Commit, hash string) int {
	return slices.IndexFunc(commits, func(c api.Commit) bool { return c.Commit == hash })
}

// notCachedError is a name that stands for no commit. It is an fs.ErrNotExist.
type notCachedError string

func (e notCachedError) Error() string { return string(e) + " is not in the cache (see `hfcache ls`)" }

func (notCachedError) Unwrap() error { return fs.ErrNotExist }

// named returns at least one commit, or an error.
func (inv *Inventory) named(repo hub.Repo, revision string) ([]api.Commit, error) {
	former, err := inv.formerKeys()
	if err != nil {
		return nil, err
	}
	key := inv.presentKey(repo)
	commits, _, err := inv.describe(key, former[key], inv.kept())
	if err != nil || revision == "" && len(commits) > 0 {
		return commits, err
	}
	named := slices.DeleteFunc(slices.Clone(commits), func(c api.Commit) bool { return !slices.Contains(c.Refs, revision) })
	if len(named) == 0 && len(revision) >= 4 {
		named = slices.DeleteFunc(commits, func(c api.Commit) bool { return !strings.HasPrefix(c.Commit, revision) })
	}
	name := strings.TrimSuffix(repo.String()+"@"+revision, "@")
	if len(named) > 1 {
		return nil, fmt.Errorf("%s names %d commits: give more digits", name, len(named))
	}
	if len(named) == 0 {
		return nil, notCachedError(name)
	}
	return named, nil
}

// describe returns all known commits of a repo, the current one first and then the
// most recently used. The repo's row is zero if nothing of it is cached.
func (inv *Inventory) describe(key hub.Repo, former []hub.Repo, kept map[string]time.Time) ([]api.Commit, api.Repo, error) {
	commits, err := inv.mergedCommits(key, former, kept)
	var row api.Repo
	counted := map[digest.Blob]bool{}
	for i := range commits {
		blobs := inv.count(&commits[i])
		if len(blobs) > 0 {
			row.Commits++
		}
		for _, blob := range blobs {
			if !counted[blob] {
				counted[blob] = true
				row.AllBytes += blob.Size
			}
		}
	}
	slices.SortFunc(commits, byLastUse)
	if row.Commits == 0 {
		return commits, row, err
	}
	i := max(0, slices.IndexFunc(commits, func(c api.Commit) bool { return slices.Contains(c.Refs, hub.DefaultRevision) }))
	commits[i].Current = true
	row.Commit = commits[i]
	row.LastUsed = commits[0].LastUsed
	return slices.Concat(commits[i:i+1], commits[:i], commits[i+1:]), row, err
}

// mergedCommits is commitsOf for all names of a repo, with each commit once.
func (inv *Inventory) mergedCommits(key hub.Repo, former []hub.Repo, kept map[string]time.Time) (merged []api.Commit, err error) {
	present := inv.spelling(key)
	for _, name := range append([]hub.Repo{key}, former...) {
		commits, err := inv.commitsOf(name)
		if err != nil {
			return nil, err
		}
		for _, c := range commits {
			if name == key {
				present = c.Repo // an import may know its spelling
			}
			i := indexOf(merged, c.Commit)
			if i < 0 {
				i = len(merged)
				merged = append(merged, api.Commit{Repo: present, FormerNames: former, Commit: c.Commit, Refs: []string{}, Unconfirmed: true})
			}
			m := &merged[i]
			m.Refs = append(m.Refs, c.Refs...)
			m.Pinned = m.Pinned || c.Pinned
			m.Trusted = m.Trusted || c.Trusted
			m.Unconfirmed = m.Unconfirmed && c.Unconfirmed
			if until := kept[ownerOf(c)]; until.After(m.KeptUntil) {
				m.KeptUntil = until.UTC()
			}
		}
	}
	if len(former) > 0 {
		inv.dropOutdatedRefs(merged)
	}
	return merged, nil
}

// dropOutdatedRefs leaves each branch on the commit at which any name of the repo saw it last.
func (inv *Inventory) dropOutdatedRefs(commits []api.Commit) {
	if len(commits) == 0 {
		return
	}
	latest := map[string]records.Ref{}
	for _, name := range commits[0].Names() {
		for _, ref := range inv.tables.RefsOf(name.Key()) {
			if !ref.Checked.Before(latest[ref.Revision].Checked) {
				latest[ref.Revision] = ref
			}
		}
	}
	for i, c := range commits {
		slices.Sort(c.Refs)
		commits[i].Refs = slices.DeleteFunc(slices.Compact(c.Refs), func(revision string) bool {
			ref, confirmed := latest[revision]
			return confirmed && ref.Commit != c.Commit
		})
	}
}
