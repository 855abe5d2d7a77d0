package view

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

// A view's links are Files/linked/DIGITS. Where Files is the folder "blobs" of the job's
// cache, their real paths have the shape of the newer clients' shared blobs, which is what
// libraries that check paths accept. The marker makes those clients pass over the folder.
const (
	linksFolder  = "linked"
	sharedBlobs  = "blobs"
	sharedMarker = ".huggingface-shared-blobs"
)

// CloneSuffix follows the digits in the name of a reflink.
const CloneSuffix = ".clone"

// KeyOf returns the key of a stored blob from its digits, or one that is not valid.
func KeyOf(digits string) digest.Key {
	if key := digest.SHA256(digits); key.Valid() {
		return key
	}
	return digest.GitBlob(digits)
}

// LinksSeenAt is where the job has the links.
func (v *View) LinksSeenAt() string { return filepath.Join(v.cfg.SeenAt, linksFolder) }

// LinkPath is where the job's hard link of a use is.
func (v *View) LinkPath(use Use) string {
	if v.cfg.Home != "" {
		return filepath.Join(v.HubCache(), use.Repo, "blobs", use.Blob)
	}
	return filepath.Join(v.Files(), linksFolder, use.Blob)
}

// filesPath names Files within the view's folder.
func (v *View) filesPath() []string {
	if v.cfg.HubCache {
		return []string{viewHub, sharedBlobs}
	}
	return []string{viewFiles}
}

func (v *View) enterLinks() (*os.Root, error) { return v.enter(append(v.filesPath(), linksFolder)...) }

// createLinksFolder also serves after a job on the host has emptied its cache.
func (v *View) createLinksFolder() error {
	path := v.filesPath()
	parent, err := v.enter(path[:len(path)-1]...)
	if err != nil {
		return err
	}
	defer parent.Close()
	files, err := makeFolder(parent, path[len(path)-1], viewFilesMode)
	if err != nil {
		return err
	}
	defer files.Close()
	if marker, err := files.OpenFile(sharedMarker, os.O_WRONLY|os.O_CREATE|os.O_EXCL, dir.BlobMode); err == nil {
		_, _ = marker.WriteString("1\n") // without it a client's scan only warns
		_, _ = marker.Chmod(dir.BlobMode), marker.Close()
	}
	links, err := makeFolder(files, linksFolder, viewFilesMode)
	if err != nil {
		return err
	}
	return links.Close()
}

// Link puts an open blob into the view, and returns its name there.
func (v *View) Link(blob *os.File, key digest.Key) (name string, cloned bool, err error) {
	links, err := v.enterLinks()
	if errors.Is(err, fs.ErrNotExist) && v.createLinksFolder() == nil {
		links, err = v.enterLinks()
	}
	if err != nil {
		return "", false, err
	}
	defer links.Close()
	_, name = key.Split()
	if dir.IsAt(blob, v.LinkPath(Use{Blob: name})) {
		return name, false, nil
	}
	if _, err := links.Lstat(name + CloneSuffix); err == nil {
		return name + CloneSuffix, true, nil
	}
	temp := dir.TempIn(".")
	defer func() { _ = links.Remove(temp) }() // it is gone, unless it is a second link of one file
	if cloned, err = dir.LinkOrClone(blob.Name(), links, temp); err != nil {
		return "", false, err
	}
	if cloned {
		name += CloneSuffix
	}
	return name, cloned, links.Rename(temp, name)
}

// TryLink fails unless this process can make hard links from the cache directory into a folder.
func (v *View) TryLink(in *os.Root) error {
	temp := dir.TempIn(".")
	if err := dir.HardLink(v.path(viewRecord), in, temp); err != nil {
		return err
	}
	return in.Remove(temp)
}

// Contents returns the view's links, and the disk use of all else that it has,
// such as the job's own files. What cannot be read is left out.
func (v *View) Contents() (links []hfhome.Content, otherBytes int64) {
	isLink := map[uint64]bool{}
	if folder, err := v.enterLinks(); err == nil {
		defer folder.Close()
		entries, _ := fs.ReadDir(folder.FS(), ".")
		for _, entry := range entries {
			digits, cloned := strings.CutSuffix(entry.Name(), CloneSuffix)
			if info, err := folder.Lstat(entry.Name()); err == nil && KeyOf(digits).Valid() {
				link := hfhome.Content{Key: string(KeyOf(digits)), Info: info, Cloned: cloned}
				links, isLink[link.Inode()] = append(links, link), true
			}
		}
	}
	if info, err := os.Lstat(v.path()); err == nil {
		otherBytes, _ = dir.TreeUse(v.path(), info, func(info fs.FileInfo) int64 {
			if stat := info.Sys().(*syscall.Stat_t); !isLink[stat.Ino] {
				return stat.Blocks * 512
			}
			return 0
		})
	}
	return links, otherBytes
}

// empty removes the links, and keeps Files, which may be mounted.
func (v *View) empty() error {
	files, err := v.enter(v.filesPath()...)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer files.Close()
	entries, err := fs.ReadDir(files.FS(), ".")
	for _, entry := range entries {
		err = errors.Join(err, files.RemoveAll(entry.Name()))
	}
	return err
}

// Drop takes a blob that has been changed away from running jobs, and notes that in
// their journals. A missing file is downloaded again; wrong bytes would go unnoticed.
func Drop(d *dir.Dir, key digest.Key, bad fs.FileInfo) {
	_, digits := key.Split()
	_ = Each(d, func(v *View) {
		_ = v.Note(Use{Blob: digits, Changed: true}) // its run checks its own links too
		links, err := v.enterLinks()
		if err != nil {
			return
		}
		defer links.Close()
		if info, err := links.Lstat(digits); err == nil && os.SameFile(info, bad) {
			_ = links.Remove(digits)
		}
	})
}
