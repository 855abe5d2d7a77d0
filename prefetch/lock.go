package prefetch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"hfcache/internal/hub"
	"hfcache/prefetch/textfile"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

// lockVersion changes only when an older hfcache would misread the file.
const lockVersion = 1

// holdPatience bounds the wait for another job's update, which takes milliseconds.
const holdPatience = time.Minute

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
// models can share a file. before is the file as the job read it at its start: what
// another job has changed since then stays, and is returned if it differs from the
// job's own entry. If nothing changes, nothing is written.
func updateLock(ctx context.Context, path string, before lock, entries []lockEntry) (theirs []lockEntry, err error) {
	entries = slices.DeleteFunc(entries, func(e lockEntry) bool { return before[e.key()].Commit == e.Commit })
	if len(entries) == 0 {
		return nil, nil
	}
	held, err := holdFile(ctx, path)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	l, err := readLock(path)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if now := l[entry.key()]; now.Commit == "" || now.Commit == before[entry.key()].Commit {
			l[entry.key()] = entry
		} else if now.Commit != entry.Commit {
			theirs = append(theirs, now)
		}
	}
	return theirs, writeLock(path, l)
}

// holdFile keeps other jobs from updating a file until the result is closed. It
// creates an empty one if there is none.
func holdFile(ctx context.Context, path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, holdPatience, fmt.Errorf("another process has held it for %s: end that process, and run this again", holdPatience))
	defer cancel()
	for ctx.Err() == nil {
		// NFS locks only what is open for writing. Another user's file can still be replaced.
		f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
		if errors.Is(err, fs.ErrPermission) {
			f, err = os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
		}
		if err != nil {
			return nil, err
		}
		for ctx.Err() == nil && !dir.TryLock(f, syscall.LOCK_EX) {
			time.Sleep(5 * time.Millisecond)
		}
		if ctx.Err() == nil && dir.IsAt(f, path) { // else its last holder has replaced it
			return f, nil
		}
		_ = f.Close()
	}
	return nil, context.Cause(ctx)
}

func writeLock(path string, l lock) error {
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
