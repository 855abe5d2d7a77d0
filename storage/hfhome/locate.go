package hfhome

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// Cache is a clients' cache that is only read.
type Cache struct {
	Dir string // the hub folder or, unless Own is set, the HF_HOME above it
	// Own says that this is the cache of the job for which it is read. Links are then followed
	// as that job's client would. Otherwise none is followed that leads out of the hub folder.
	Own bool
}

// Wanted is a file of a commit, by all the names that a client may have stored it under.
type Wanted struct {
	Kind, ID     string // of the repo
	Commit, Path string
	ETag         string
	XetHash      string // may be empty
	Size         int64
}

// places lists where a hub folder may have the file.
func (w Wanted) places() []string {
	repo := FolderName(w.Kind, w.ID)
	places := []string{
		path.Join(repo, blobsDir, w.ETag),
		// Without symbolic links, as on a bucket mount, the snapshot has the file itself.
		path.Join(repo, snapshotsDir, w.Commit, w.Path),
	}
	if isHex(w.XetHash, 64) {
		// Newer clients keep one copy for all repos, so another repo may have brought it.
		places = append(places, path.Join(blobsDir, w.XetHash[:2], w.XetHash))
	}
	return places
}

// hubFolders lists where the repos may be.
func (c Cache) hubFolders() []string {
	if c.Own {
		return []string{c.Dir}
	}
	return []string{filepath.Join(c.Dir, "hub"), c.Dir}
}

// Open opens a regular file of the right size that the cache has under one of w's names. It checks
// no content and lists no folder. If there is nothing under those names, it fails with fs.ErrNotExist.
func (c Cache) Open(w Wanted) (*os.File, error) {
	var problem error
	for _, hub := range c.hubFolders() {
		for _, place := range w.places() {
			f, err := c.openSized(hub, place, w.Size)
			if err == nil {
				return f, nil
			}
			if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
				problem = cmp.Or(problem, err)
			}
		}
	}
	return nil, cmp.Or(problem, fs.ErrNotExist)
}

func (c Cache) open(hub, name string) (*os.File, error) {
	const flags = os.O_RDONLY | syscall.O_NONBLOCK
	if c.Own {
		return onlyRegular(os.OpenFile(filepath.Join(hub, name), flags, 0))
	}
	root, err := os.OpenRoot(hub + "/.") // the dot lets nothing but a folder be opened
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return onlyRegular(root.OpenFile(name, flags, 0))
}

func (c Cache) openSized(hub, name string, size int64) (*os.File, error) {
	f, err := c.open(hub, name)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	switch {
	case err != nil:
	case info.Size() != size:
		err = fmt.Errorf("%s has %d bytes instead of %d", name, info.Size(), size)
	default:
		return f, nil
	}
	_ = f.Close()
	return nil, err
}
