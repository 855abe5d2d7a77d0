package link

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"hfcache/internal/hub"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

// markerPath holds a folder's identity, as the target of a symbolic link. The
// clients' cache scan ignores .locks.
const markerPath = ".locks/hfcache"

// folder is a job's HF_HUB_CACHE. The job may change anything in it at any
// time, so all access goes through os.Root, and no file in it is ever opened.
type folder struct{ *os.Root }

// opener opens a job's folder anew for each use, since the job may remove it and make another.
type opener func() (*os.Root, error)

func (open opener) folder() (folder, error) {
	root, err := open()
	return folder{root}, err
}

// identify returns a random text that a folder keeps until it is emptied.
func identify(open opener) (string, error) {
	d, err := open.folder()
	if err != nil {
		return "", err
	}
	defer d.Close()
	if err := d.makeDir(path.Dir(markerPath)); err != nil {
		return "", err
	}
	if err := d.Symlink(rand.Text(), markerPath); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return d.Readlink(markerPath)
}

func repoFolder(repo hub.Repo) string { return hfhome.FolderName(string(repo.Kind), repo.ID) }

// blobPath is where the client looks for the content before it downloads.
func (f File) blobPath() string { return path.Join(repoFolder(f.Repo), "blobs", f.ETag) }

// snapshotPath is what the client creates last, once it has the content.
func (f File) snapshotPath() string {
	return path.Join(repoFolder(f.Repo), "snapshots", f.Commit, f.Path)
}

// sharedPath is where newer clients move what they download over Xet, or "".
func (f File) sharedPath() string {
	if !hub.IsHex(f.XetHash, 64) {
		return ""
	}
	return path.Join("blobs", f.XetHash[:2], f.XetHash)
}

// prepare makes a repo's folders. The clients' cache scan warns of a repo without snapshots.
func (d folder) prepare(repo hub.Repo) error {
	for _, name := range []string{"", "blobs", "snapshots"} {
		if err := d.makeDir(path.Join(repoFolder(repo), name)); err != nil {
			return err
		}
	}
	return nil
}

// makeDir makes a folder with the owner and mode of the root, so that whoever
// may write there may write in it. The job may be another user.
func (d folder) makeDir(name string) error {
	if info, err := d.Lstat(name); err == nil && info.IsDir() {
		return nil
	} else if err == nil {
		return dir.ErrNotFolder
	}
	top, err := d.Stat(".")
	if err == nil {
		err = d.Mkdir(name, top.Mode().Perm())
	}
	if errors.Is(err, fs.ErrExist) {
		return nil // the job was quicker
	} else if err != nil {
		return err
	}
	made, err := d.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer made.Close()
	// Only root may give a folder away, and some file systems have no modes.
	owner := top.Sys().(*syscall.Stat_t)
	if made.Chown(int(owner.Uid), int(owner.Gid)) != nil {
		_ = made.Chown(-1, int(owner.Gid))
	}
	_ = made.Chmod(top.Mode() &^ fs.ModeSticky)
	return nil
}

func (d folder) exists(name string) bool {
	_, err := d.Lstat(name)
	return err == nil
}

// target is where the link at name points, or "" if there is no link.
func (d folder) target(name string) string {
	target, _ := d.Readlink(name)
	return target
}

// copyOf returns the names of the client's finished download of f, the file itself
// last. There are none if the job has written to it since, or has a link on the way.
func (d folder) copyOf(f File) []string {
	names := []string{f.blobPath()}
	if shared := f.sharedPath(); d.target(names[0]) == "../../"+shared {
		names = append(names, shared) // other repos of the job may link to it too
	}
	for _, name := range names {
		for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
			if info, err := d.Lstat(parent); err != nil || !info.IsDir() {
				return nil
			}
		}
	}
	info, err := d.Lstat(names[len(names)-1])
	finished, finishedErr := d.Lstat(f.snapshotPath())
	if err != nil || finishedErr != nil || !info.Mode().IsRegular() || info.Size() != f.Size || info.ModTime().After(finished.ModTime()) {
		return nil
	}
	return names
}

// replace makes name a link to target in one step, so that a job that opens it never finds it missing.
func (d folder) replace(name, target string) error {
	temp := path.Join(path.Dir(name), ".hfcache-"+rand.Text())
	if err := d.Symlink(target, temp); err != nil {
		return err
	}
	err := d.Rename(temp, name)
	if err != nil {
		_ = d.Remove(temp)
	}
	return err
}
