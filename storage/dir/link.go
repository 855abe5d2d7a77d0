package dir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Link gives dst, which must not exist, the content of src without copying it:
// as a reflink, else as a hard link. Where the file system offers neither it
// returns false, having created nothing. The result may share its mode and
// times with src, so leave them alone.
func Link(src, dst string) (linked bool, err error) {
	info, err := os.Stat(src)
	if err != nil {
		return false, err
	}
	folder, err := os.OpenRoot(filepath.Dir(dst))
	if err != nil {
		return false, err
	}
	defer folder.Close()
	if Clone(src, folder, filepath.Base(dst), info.Mode().Perm()) == nil {
		return true, nil
	}
	err = HardLink(src, folder, filepath.Base(dst))
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	// File systems refuse with many codes: EXDEV, EPERM, EMLINK, ENOSYS, ENOTSUP.
	return err == nil, nil
}

// Reflink is Link for a blob that must share no write with src, so it makes no hard link.
func Reflink(src, dst string) (linked bool, err error) {
	folder, err := os.OpenRoot(filepath.Dir(dst))
	if err != nil {
		return false, err
	}
	defer folder.Close()
	return Clone(src, folder, filepath.Base(dst), BlobMode) == nil, nil
}

// LinkOrClone gives name the content of a blob. It prefers a hard link, since a reflink
// shares no page cache with the blob.
func LinkOrClone(blob string, in *os.Root, name string) (cloned bool, err error) {
	err = HardLink(blob, in, name)
	if err != nil && Clone(blob, in, name, BlobMode) == nil {
		return true, in.Chmod(name, BlobMode)
	}
	return false, err
}

// errTooOpen is why a file is not hard-linked. A link has the mode of its source, which is not ours to change.
var errTooOpen = errors.New("a link would be readable by more users than the umask allows: close the home's hub folder to them, or change the umask")

// CheckReaders fails with errTooOpen if the group or others, as far as the mode unwanted lets
// them read, can pass all of folders. One that stat cannot describe keeps nobody out.
func CheckReaders(unwanted fs.FileMode, stat func(string) (fs.FileInfo, error), folders ...string) error {
	unwanted &= 0o044
	for _, folder := range folders {
		if info, err := stat(folder); err == nil {
			unwanted &= (info.Mode() & 0o011) << 2
		}
	}
	if unwanted != 0 {
		return errTooOpen
	}
	return nil
}

// HardLink makes name in root a hard link to src, which may be outside root.
func HardLink(src string, root *os.Root, name string) error {
	return inFolderOf(root, name, func(folder int, base string) error { return unix.Linkat(unix.AT_FDCWD, src, folder, base, 0) })
}

// inFolderOf makes a system call that takes a folder's descriptor and a name in that folder.
func inFolderOf(root *os.Root, name string, call func(folder int, base string) error) error {
	folder, err := root.OpenFile(filepath.Dir(name), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := call(int(folder.Fd()), filepath.Base(name)); err != nil {
		return &fs.PathError{Op: "link", Path: name, Err: err}
	}
	return nil
}
