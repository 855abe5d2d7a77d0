package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"hfcache/storage/dir"
)

const (
	version    = "v1"
	tempFolder = "tmp"

	privateMode = 0o700
	sharedMode  = 0o770 | fs.ModeSetgid
)

var (
	ownFolders  = []string{"blobs", "sums", "records", tempFolder}
	errUnusable = errors.New("cannot be a bucket")
)

// objectRoot is the folder v1. Nothing outside it is changed, whatever links it holds.
// What is made in it takes its group and mode, whatever the umask, and is closed to all others.
type objectRoot struct {
	*os.Root
	info fs.FileInfo
}

// openRoot returns errAbsent for a folder that is new or empty, and errUnusable for someone else's.
func (f *folder) openRoot() (*objectRoot, error) {
	name := filepath.Join(f.path, version)
	info, err := os.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		if err := f.checkNew(); err != nil {
			// Another host may have begun in the meantime.
			if _, again := os.Lstat(name); again == nil {
				return f.openRoot()
			}
			return nil, err
		}
		return nil, errAbsent
	}
	if errors.Is(err, syscall.ENOTDIR) || err == nil && !info.IsDir() {
		return nil, f.foreign()
	} else if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(name)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(entries, isForeign) {
		return nil, f.foreign()
	}
	root, err := os.OpenRoot(name)
	return &objectRoot{root, info}, err
}

// isForeign passes over hidden files, which file servers and desktops leave everywhere.
func isForeign(entry fs.DirEntry) bool {
	isOwn := entry.IsDir() && slices.Contains(ownFolders, entry.Name())
	return !isOwn && !strings.HasPrefix(entry.Name(), ".")
}

// checkNew fails unless a bucket may be begun in the folder.
func (f *folder) checkNew() error {
	if _, err := os.Stat(filepath.Dir(f.path)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s %w, since %s does not exist: is it mounted?", f.path, errUnusable, filepath.Dir(f.path))
	}
	empty, err := dir.IsEmpty(f.path)
	if err == nil && !empty {
		return f.foreign()
	}
	return err
}

func (f *folder) foreign() error {
	return fmt.Errorf("%s %w, since it holds other files: choose a new or empty folder, such as file://%s",
		f.path, errUnusable, filepath.Join(f.path, "hfcache-bucket"))
}

// openForWriting begins a bucket if there is none.
func (f *folder) openForWriting() (*objectRoot, error) {
	root, err := f.openRoot()
	if !errors.Is(err, errAbsent) {
		return root, err
	}
	for _, name := range []string{f.path, filepath.Join(f.path, version)} {
		if err := makeTopFolder(name); err != nil {
			return nil, err
		}
	}
	return f.openRoot()
}

// makeTopFolder makes a folder that is its owner's alone, unless a group shares its parent.
func makeTopFolder(name string) error {
	if _, err := os.Stat(name); err == nil {
		return nil
	}
	parent, err := os.Stat(filepath.Dir(name))
	if err != nil {
		return err
	}
	var mode fs.FileMode = privateMode
	if dir.IsShared(parent) {
		mode = sharedMode
	}
	if err := os.Mkdir(name, mode.Perm()); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	made, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	setAccess(made, parent, mode)
	return made.Close()
}

// setAccess gives something new a mode, and the group of another. What root makes gets that one's
// owner too, who could not use it otherwise. Some file systems have none of these.
func setAccess(made *os.File, like fs.FileInfo, mode fs.FileMode) {
	stat, owner := like.Sys().(*syscall.Stat_t), -1
	if os.Geteuid() == 0 {
		owner = int(stat.Uid)
	}
	_ = made.Chown(owner, int(stat.Gid))
	_ = made.Chmod(mode)
}

func (r *objectRoot) makeFolders(name string) error {
	if _, err := r.Stat(name); !errors.Is(err, fs.ErrNotExist) || name == "." {
		return err
	}
	if err := r.makeFolders(path.Dir(name)); err != nil {
		return err
	}
	mode := r.info.Mode() & sharedMode
	if err := r.Mkdir(name, mode.Perm()); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	made, err := r.Open(name)
	if err != nil {
		return err
	}
	setAccess(made, r.info, mode)
	return made.Close()
}

func (r *objectRoot) create(name string) (*os.File, error) {
	file, err := r.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		setAccess(file, r.info, r.info.Mode()&0o660)
	}
	return file, err
}
