package prefetch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"hfcache/internal/hub"
	"hfcache/prefetch/textfile"
	"hfcache/storage/hfhome"
)

// lockVersion changes only when an older hfcache would misread the file.
const lockVersion = 1

// lock is the content of a lock file.
type lock map[lockKey]lockEntry

// lockKey has the repo's Key, so that all spellings get one commit.
type lockKey struct {
	repo     hub.Repo
	revision string
}

type lockEntry struct {
	Repo     hub.Repo `json:"repo"`
	Revision string   `json:"revision"`
	Commit   string   `json:"commit"`
}

func (e lockEntry) key() lockKey { return lockKey{e.Repo.Key(), e.Revision} }

// readLock returns an empty lock for a file that does not exist yet.
func readLock(path string) (lock, error) {
	file, err := textfile.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return lock{}, nil
	} else if err != nil {
		return nil, err
	}
	if file.Text == "" { // as mktemp or touch leave it
		return lock{}, nil
	}
	l, err := parseLock(file)
	if err != nil {
		return nil, fmt.Errorf("%w (repair the lock file, or delete it to lock today's commits)", err)
	}
	return l, nil
}

func parseLock(file textfile.File) (lock, error) {
	var saved struct {
		Version textfile.Text
		Repos   textfile.List[struct{ Repo, Revision, Commit textfile.Text }]
	}
	err := file.JSON(&saved)
	version, ok := textfile.Count(string(saved.Version))
	switch {
	case version > lockVersion:
		return nil, fmt.Errorf("%s: version %d needs a newer hfcache", file.Name, version)
	case err != nil:
		return nil, err
	case !ok || saved.Repos == nil:
		return nil, fmt.Errorf(`%s: expected "version" and "repos"`, file.Name)
	}
	l := lock{}
	for _, e := range saved.Repos {
		entry := lockEntry{Revision: cmp.Or(string(e.Revision), hub.DefaultRevision), Commit: string(e.Commit)}
		if entry.Repo, err = hub.ParseRepo(string(e.Repo)); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name, err)
		}
		if !hub.IsCommit(entry.Commit) {
			return nil, fmt.Errorf("%s, %s: %q is not a commit: expected 40 lower-case hex digits", file.Name, entry.Repo, entry.Commit)
		}
		if earlier, ok := l[entry.key()]; ok && earlier.Commit != entry.Commit {
			return nil, fmt.Errorf("%s: %s@%s is locked twice, to different commits", file.Name, entry.Repo, entry.Revision)
		}
		l[entry.key()] = entry
	}
	return l, nil
}

// updateLock records entries and keeps the others, so that jobs with different
// models can share a file. If nothing changes, nothing is written.
func updateLock(path string, entries []lockEntry) error {
	l, err := readLock(path)
	if err != nil {
		return err
	}
	changed := false
	for _, entry := range entries {
		if l[entry.key()].Commit != entry.Commit {
			l[entry.key()], changed = entry, true
		}
	}
	if !changed {
		return nil
	}
	content, err := json.MarshalIndent(struct {
		Version int         `json:"version"`
		Repos   []lockEntry `json:"repos"`
	}{lockVersion, slices.SortedFunc(maps.Values(l), func(a, b lockEntry) int {
		return cmp.Or(cmp.Compare(a.Repo.Key().String(), b.Repo.Key().String()), cmp.Compare(a.Revision, b.Revision))
	})}, "", "  ")
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return hfhome.WriteFile(path, hfhome.Bytes(append(content, '\n')))
}
