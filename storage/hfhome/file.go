package hfhome

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
	"time"

	"hfcache/storage/dir"
)

// tempLife is how long an untouched temporary file may still have a writer.
const tempLife = 24 * time.Hour

// Source is where a file's content comes from: Path if that can be read, else Write.
type Source struct {
	Path  string // a local file that will not change
	Write func(io.Writer) error
}

// Bytes is a Source of content.
func Bytes(content []byte) Source { return Source{Write: dir.Bytes(content)} }

// CopyTo writes the content to w.
func (s Source) CopyTo(w io.Writer) error {
	from, err := os.Open(s.Path)
	if err != nil && s.Write != nil {
		return s.Write(w)
	} else if err != nil {
		return err
	}
	defer from.Close()
	_, err = io.Copy(w, from)
	return err
}

// writer adds files to a repo's folder. It reaches them only through root, so no
// symbolic link that a job has left can lead it outside.
type writer struct {
	*folder
	root *os.Root
	mode fs.FileMode // of a new file
	// hardLinks allows a file to be shared with its source.
	hardLinks bool
	kept      []string // where the bytes are that it has displaced
}

// newWriter makes the folder if need be. The caller closes the writer.
func (f *folder) newWriter(mode fs.FileMode) (*writer, error) {
	hub, err := os.OpenRoot(filepath.Dir(f.dir))
	if err != nil {
		return nil, err
	}
	defer hub.Close()
	if err := makeDirs(hub, filepath.Base(f.dir)); err != nil {
		return nil, err
	}
	root, err := openFolder(f.dir)
	if err != nil {
		return nil, err
	}
	return &writer{folder: f, root: root, mode: mode | groupBits(root, ".")&0o040}, nil
}

func (w *writer) close() { _ = w.root.Close() }

// openFolder opens a repo's folder, unless it is a link that leaves the hub folder.
func openFolder(repoDir string) (*os.Root, error) {
	hub, err := os.OpenRoot(filepath.Dir(repoDir))
	if err != nil {
		return nil, err
	}
	defer hub.Close()
	return hub.OpenRoot(filepath.Base(repoDir) + "/.") // the dot refuses all but folders
}

// publish has create make a file, and puts that at name in one step.
func (w *writer) publish(name string, create func(temp string) error) error {
	if err := cmp.Or(makeDirs(w.root, blobsDir), makeDirs(w.root, path.Dir(name))); err != nil {
		return err
	}
	return dir.Replace(w.root, dir.TempIn(blobsDir), name, create)
}

// place publishes a file with a receipt. The receipt comes first, so that a crash
// leaves no file of ours without one. label names what the file displaces.
func (w *writer) place(r *receipt, label string, create func(temp string) error) error {
	return w.publish(r.File, func(temp string) error {
		if err := create(temp); err != nil {
			return err
		}
		info, err := w.root.Lstat(temp)
		if err != nil {
			return err
		}
		// Another writer may have been first, with the same content.
		if exists(w.path(r.File)) && !dir.SameContent(w.root, r.File, temp) {
			if err := w.keepAside(r.File, label); err != nil {
				return err
			}
		}
		return w.noteFile(*r, info)
	})
}

func (w *writer) placeContent(commit, name string, e Entry, src Source) (out Outcome, err error) {
	r := &receipt{Commit: commit, File: name, Key: e.ContentKey()}
	err = w.place(r, e.Path, func(temp string) (err error) {
		out, err = w.linkOrCopy(src, temp, path.Dir(name))
		r.Cloned = out.How == Cloned
		return err
	})
	return out, err
}

// keepAside saves the bytes at name before it is replaced or removed, unless
// hfcache wrote them. What a symbolic link leads to stays where it is.
func (w *writer) keepAside(name, label string) error {
	info, _ := w.root.Lstat(name)
	if info == nil || info.IsDir() || info.Size() == 0 || w.file(name).isUntouched(info) {
		return nil
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		if target, err := filepath.EvalSymlinks(w.path(name)); err == nil {
			w.kept = append(w.kept, target)
		}
		return nil
	}
	if err := makeDirs(w.root, keptDir); err != nil {
		return err
	}
	// Root may be mending a user's home.
	if folder, err := w.root.Stat("."); err == nil {
		dir.Inherit(w.root, keptDir, folder)
	}
	kept, err := dir.KeepAside(w.root, name, path.Join(keptDir, path.Base(label)))
	if kept != "" {
		w.kept = append(w.kept, w.path(kept))
	}
	return err
}

// errPrivate is a reason for a copy: a hard link has the mode of its source.
var errPrivate = errors.New("other users could not read the source")

// linkOrCopy creates temp by reflink, else hard link, else copy. It is to be moved into folder.
func (w *writer) linkOrCopy(src Source, temp, folder string) (Outcome, error) {
	info, err := os.Stat(src.Path)
	if err == nil && dir.Clone(src.Path, w.root, temp, w.mode) == nil {
		return Outcome{How: Cloned}, nil
	}
	if !w.hardLinks {
		return Outcome{How: Copied}, w.copy(src, temp, w.mode)
	}
	if err == nil {
		err = w.checkLinkMode(info.Mode(), folder)
	}
	if err == nil {
		if err = dir.HardLink(src.Path, w.root, temp); err == nil {
			return Outcome{How: Linked}, nil
		}
	}
	return Outcome{How: Copied, NotLinked: err}, w.copy(src, temp, w.mode)
}

// checkLinkMode fails unless a file of that mode in folder could be read by the same users as a new file.
func (w *writer) checkLinkMode(mode fs.FileMode, folder string) error {
	if w.mode&^mode&0o044 != 0 {
		return errPrivate
	}
	return dir.CheckReaders(mode&^w.mode, os.Stat, w.path(folder), w.dir, filepath.Dir(w.dir))
}

func (w *writer) copy(src Source, temp string, mode fs.FileMode) error {
	if err := dir.WriteNew(w.root, temp, mode, src.CopyTo); err != nil {
		return err
	}
	_ = w.root.Chmod(temp, mode) // some mounts have no modes
	return nil
}

// making is held while folders are made. Each takes its mode from its parent,
// which has its own only a moment after it appears.
var making sync.Mutex

// makeDirs makes a folder in root and its parents, with the umask as a client
// would, and open to a group that shares their parent. It leaves existing ones as they are.
func makeDirs(root *os.Root, name string) error {
	making.Lock()
	defer making.Unlock()
	return makeDirsLocked(root, name)
}

func makeDirsLocked(root *os.Root, name string) error {
	if info, err := root.Stat(name); err == nil && info.IsDir() {
		return nil
	}
	if parent := path.Dir(name); parent != name {
		if err := makeDirsLocked(root, parent); err != nil {
			return err
		}
	}
	if target, err := root.Readlink(name); err == nil {
		err := fmt.Errorf("it is a symbolic link to %s, and hfcache writes through none that leaves its folder: put a folder in its place, or remove it", target)
		return &fs.PathError{Op: "enter", Path: filepath.Join(root.Name(), name), Err: err}
	}
	err := root.Mkdir(name, fs.ModePerm)
	info, statErr := root.Stat(name)
	if statErr != nil || !info.IsDir() {
		return cmp.Or(err, statErr)
	}
	if mode := info.Mode() | groupBits(root, path.Dir(name)); err == nil && mode != info.Mode() {
		_ = root.Chmod(name, mode) // some mounts have no modes
	}
	return nil
}

// makeHub makes the hub folder and its parents. The user has named that path, so links on it are followed.
func makeHub(hub string) error {
	existing, missing := hub, "."
	root, err := os.OpenRoot(existing)
	for errors.Is(err, fs.ErrNotExist) && filepath.Dir(existing) != existing {
		existing, missing = filepath.Dir(existing), filepath.Join(filepath.Base(existing), missing)
		root, err = os.OpenRoot(existing)
	}
	if err != nil {
		return err
	}
	defer root.Close()
	return makeDirs(root, missing)
}

// groupBits are all of the group's permissions if it shares the folder, and else none.
func groupBits(root *os.Root, folder string) fs.FileMode {
	if info, err := root.Stat(folder); err == nil && dir.IsShared(info) {
		return 0o070
	}
	return 0
}
