package link

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"hfcache/internal/hub"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
)

const (
	locksFolder = ".locks"
	// markerPath holds a folder's identity, as the target of a symbolic link. The
	// clients' cache scan ignores locksFolder.
	markerPath = locksFolder + "/hfcache"
)

// folder is a job's HF_HUB_CACHE. The job may change anything in it at any
// time, so all access goes through os.Root, and no file that it has made is read or written.
type folder struct {
	*os.Root
	top   fs.FileInfo // of the folder itself
	umask fs.FileMode // applies to what is made in it
}

// opener opens a job's folder anew for each use, since the job may remove it and make another.
type opener func() (*os.Root, error)

func (open opener) folder(umask fs.FileMode) (folder, error) {
	root, err := open()
	if err != nil {
		return folder{}, err
	}
	top, err := root.Stat(".")
	if err != nil {
		return folder{}, errors.Join(err, root.Close())
	}
	return folder{root, top, umask}, nil
}

// identify returns a random text that a folder keeps until it is emptied.
func identify(open opener) (string, error) {
	d, err := open.folder(0)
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

// prepare makes a repo's folders. The clients' cache scan warns of a repo without snapshots.
func (d folder) prepare(repo hub.Repo) error {
	own := repoFolder(repo)
	for _, name := range []string{own, own + "/blobs", own + "/snapshots", locksFolder, locksFolder + "/" + own} {
		if err := d.makeDir(name); err != nil {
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
	err := d.Mkdir(name, d.top.Mode().Perm()&^d.umask)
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
	d.giveToJob(made, d.top.Mode()&^fs.ModeSticky)
	return nil
}

// giveToJob gives something new the owner of the root. Only root may give
// a file away, and some file systems have no modes.
func (d folder) giveToJob(made *os.File, mode fs.FileMode) {
	owner := d.top.Sys().(*syscall.Stat_t)
	if made.Chown(int(owner.Uid), int(owner.Gid)) != nil {
		_ = made.Chown(-1, int(owner.Gid))
	}
	_ = made.Chmod(mode &^ d.umask)
}

// canGiveFiles reports whether the files that create makes belong to the owner of the root.
func (d folder) canGiveFiles() bool {
	return os.Geteuid() == 0 || os.Geteuid() == int(d.top.Sys().(*syscall.Stat_t).Uid)
}

// create makes a new file, which whoever may write in the root may write.
func (d folder) create(in *os.Root, name string) (*os.File, error) {
	made, err := in.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		d.giveToJob(made, d.top.Mode().Perm()&0o666)
	}
	return made, err
}

// enter opens parent/name, and follows no link on the way: one could lead into the view.
func (d folder) enter(parent, name string) (*os.Root, error) {
	above, err := dir.Enter(d.Root, parent)
	if err != nil {
		return nil, err
	}
	defer above.Close()
	return dir.Enter(above, name)
}

// lock takes the lock that the client holds while it downloads f. Closing the file lets go.
func (d folder) lock(f File, patience time.Duration) (*os.File, error) {
	return d.lockNamed(f, ".lock", patience)
}

// claim takes a lock that only caches use. It settles which of them waits for the client of a
// cold file, since a cache that tried the client's lock would be taken for that client.
func (d folder) claim(f File) (*os.File, error) { return d.lockNamed(f, ".claim", 0) }

func (d folder) lockNamed(f File, suffix string, patience time.Duration) (*os.File, error) {
	locks, err := d.enter(locksFolder, repoFolder(f.Repo))
	if err != nil {
		return nil, err
	}
	defer locks.Close()
	name := f.ETag + suffix
	lock, err := d.create(locks, name)
	if errors.Is(err, fs.ErrExist) {
		lock, err = locks.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe must not hang us
	}
	if err != nil {
		return nil, err
	}
	if err := dir.Lock(lock, syscall.LOCK_EX, patience); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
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

// untouchedCopy describes the client's blob, if that is a file which the job has not written to.
func (d folder) untouchedCopy(f File) (fs.FileInfo, bool) {
	info, err := d.Lstat(f.blobPath())
	if err != nil || !info.Mode().IsRegular() || info.Size() != f.Size {
		return nil, false
	}
	finished, err := d.Lstat(f.snapshotPath())
	return info, err != nil || !info.ModTime().After(finished.ModTime())
}

// replace has create make a file, and puts that at the client's blobs/ETAG in one step.
func (d folder) replace(f File, create func(blobs *os.Root, temp string) error) error {
	blobs, err := d.enter(repoFolder(f.Repo), "blobs")
	if err != nil {
		return err
	}
	defer blobs.Close()
	return dir.Replace(blobs, dir.TempIn("."), f.ETag, func(temp string) error { return create(blobs, temp) })
}

func (d folder) symlink(f File, target string) error {
	if d.target(f.blobPath()) == target {
		return nil
	}
	return d.replace(f, func(blobs *os.Root, temp string) error { return blobs.Symlink(target, temp) })
}
