package prefetch

import (
	"bytes"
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
)

// lockVersion changes only when an older hfcache would misread the file.
const lockVersion = 1

// updatePatience bounds the wait for another job's update, which takes milliseconds.
const updatePatience = time.Minute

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
// job's own entry. If nothing changes, nothing is written. If the file held more
// than its entries, such as a comment, it is kept aside at kept.
func updateLock(ctx context.Context, path string, before lock, entries []lockEntry) (theirs []lockEntry, kept string, err error) {
	entries = slices.DeleteFunc(entries, func(e lockEntry) bool { return before[e.key()].Commit == e.Commit })
	if len(entries) == 0 {
		return nil, "", nil
	}
	path, err = followWithinFolder(path)
	if err != nil {
		return nil, "", err
	}
	unlock, err := lockForUpdate(ctx, path)
	if err != nil {
		return nil, "", err
	}
	defer unlock()
	l, err := readLock(path)
	if err != nil {
		return nil, "", err
	}
	for _, entry := range entries {
		if now := l[entry.key()]; now.Commit == "" || now.Commit == before[entry.key()].Commit {
			l[entry.key()] = entry
		} else if now.Commit != entry.Commit {
			theirs = append(theirs, now)
		}
	}
	kept, err = writeLock(path, l)
	return theirs, kept, err
}

// followWithinFolder returns the file that a symbolic link at path leads to, or
// path if it is no link. It refuses a link that leaves its folder.
func followWithinFolder(path string) (string, error) {
	target, _ := os.Readlink(path)
	if target == "" {
		return path, nil
	}
	folder, folderErr := filepath.EvalSymlinks(filepath.Dir(path))
	file, fileErr := filepath.EvalSymlinks(path)
	folder, _ = filepath.Abs(folder)
	file, _ = filepath.Abs(file)
	within, err := filepath.Rel(folder, file)
	if cmp.Or(folderErr, fileErr, err) != nil || !filepath.IsLocal(within) {
		return "", fmt.Errorf("it is a symbolic link to %s, which is not a file in its folder: give that path as --lock", target)
	}
	return file, nil
}

// lockForUpdate keeps other jobs from updating a file until unlock is called. It
// creates an empty one if there is none.
func lockForUpdate(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, updatePatience, fmt.Errorf("another process has held it for %s: end that process, and run this again", updatePatience))
	defer cancel()
	f, err := dir.LockName(path, func() error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		created, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o666)
		if err != nil {
			return err
		}
		return created.Close()
	})
	if errors.Is(err, dir.ErrNoLocks) {
		return func() {}, nil
	}
	if err != nil {
		return nil, err
	}
	return func() { _ = f.Close() }, nil
}

// savedLock is a lock file as it is written.
type savedLock struct {
	Version int         `json:"version"`
	Repos   []lockEntry `json:"repos"`
}

func writeLock(path string, l lock) (kept string, err error) {
	entries := slices.SortedFunc(maps.Values(l), func(a, b lockEntry) int {
		return cmp.Or(cmp.Compare(a.Repo.Key().String(), b.Repo.Key().String()), cmp.Compare(a.Revision, b.Revision))
	})
	content, err := json.MarshalIndent(savedLock{lockVersion, entries}, "", "  ")
	if err != nil {
		return "", err
	}
	hasOnlyEntries := func(old []byte) bool {
		file, err := textfile.Read(path, bytes.NewReader(old))
		return err == nil && (file.Text == "" || decodesWhole([]byte(file.Text), &savedLock{}))
	}
	return dir.Output{Path: path, Write: dir.Bytes(append(content, '\n')), IsOwn: hasOnlyEntries}.Save()
}
