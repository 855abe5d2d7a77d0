package hfhome

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// A job that has a hub folder of its own can borrow from its usual one. It gets only
// symbolic links, so it reaches no file that it could not have opened by itself.

// Found is a snapshot in a client's cache.
type Found struct {
	Commit string
	Paths  []string // of its files

	hub, repo string
}

// Find returns the snapshot that the cache has of a commit, branch or tag.
func (c Cache) Find(kind, id, revision string) (found Found, err error) {
	if !filepath.IsLocal(revision) {
		return Found{}, fs.ErrNotExist
	}
	for _, hub := range c.hubFolders() {
		found = Found{Commit: revision, hub: hub, repo: FolderName(kind, id)}
		if !isCommit(revision) {
			found.Commit, _ = readRef(c.open(hub, filepath.Join(found.repo, refsDir, revision))) // then there is none
		}
		if !isCommit(found.Commit) {
			continue
		}
		found.Paths = found.list(snapshotsDir)
		if len(found.Paths) > 0 {
			return found, nil
		}
	}
	return Found{}, fs.ErrNotExist
}

// list names the files in the commit's folder under sub, as far as they can be read.
func (f Found) list(sub string) (names []string) {
	_ = fs.WalkDir(os.DirFS(filepath.Join(f.hub, f.repo, sub, f.Commit)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}

// LinkInto makes the snapshot appear in another hub folder, with what is known to be absent from it.
// Files that are there already stay. It changes nothing in the folder that has the snapshot.
func (f Found) LinkInto(hub *os.Root) error {
	names := []string{path.Join(treesDir, f.Commit+".json")}
	if _, err := os.Lstat(filepath.Join(f.hub, f.repo, names[0])); err != nil {
		names = nil
	}
	for _, name := range f.Paths {
		names = append(names, path.Join(snapshotsDir, f.Commit, name))
	}
	for _, name := range f.list(absentDir) {
		names = append(names, path.Join(absentDir, f.Commit, name))
	}
	for _, name := range names {
		if err := borrowFile(hub, path.Join(f.repo, name), filepath.Join(f.hub, f.repo, name)); err != nil {
			return err
		}
	}
	return nil
}

func borrowFile(hub *os.Root, name, target string) error {
	if err := hub.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	if err := hub.Symlink(target, name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// SetRef points a branch or tag in another hub folder at the snapshot.
func (f Found) SetRef(hub *os.Root, revision string) error {
	if isCommit(revision) {
		return nil
	}
	name := path.Join(f.repo, refsDir, revision)
	if err := hub.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	return dir.Replace(hub, dir.TempIn(f.repo), name, func(temp string) error {
		return hub.WriteFile(temp, []byte(f.Commit), 0o666)
	})
}

// BorrowBlob hashes the cache's copy of a file, and if it is right, links to it from another hub folder.
func (c Cache) BorrowBlob(w Wanted, key digest.Key, hub *os.Root) error {
	f, err := c.Open(w)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := digest.Verify(digest.Blob{Key: key, Size: w.Size}, f); err != nil {
		return fmt.Errorf("%s: %w", f.Name(), err)
	}
	return borrowFile(hub, w.places()[0], filepath.Clean(f.Name()))
}
