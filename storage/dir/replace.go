package dir

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Outside the cache directory, a temporary file has a name that clients pass over.
const (
	tempPrefix = ".hfcache-"
	tempSuffix = ".incomplete"
)

// TempIn is a new name for a temporary file in a folder outside the cache directory.
func TempIn(folder string) string { return filepath.Join(folder, tempPrefix+rand.Text()+tempSuffix) }

// RemoveTemps removes the files from TempIn that have not changed since a time: their
// writers have been killed. One that cannot be removed only wastes space.
func RemoveTemps(root *os.Root, folder string, unchangedSince time.Time) {
	entries, _ := fs.ReadDir(root.FS(), folder)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), tempPrefix) || !strings.HasSuffix(entry.Name(), tempSuffix) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.ModTime().Before(unchangedSince) {
			_ = root.Remove(filepath.Join(folder, entry.Name()))
		}
	}
}

// Renamer is where Replace works: an *os.Root or a *Dir.
type Renamer interface {
	Rename(from, to string) error
	Remove(name string) error
}

// Replace has create make the file temp, and renames that to name. Readers and
// other writers need no lock: they see all of the old file or all of the new.
func Replace(in Renamer, temp, name string, create func(temp string) error) error {
	// This is needed after success too: a rename between two links of one file does nothing.
	defer func() { _ = in.Remove(temp) }()
	if err := create(temp); err != nil {
		return err
	}
	return in.Rename(temp, name)
}

// WriteNew creates a file in root, has write fill it, and syncs it. The umask applies to mode.
func WriteNew(root *os.Root, name string, mode fs.FileMode, write func(io.Writer) error) error {
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if err = write(f); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// NewFileMode returns the mode that the umask, or the folder's ACL, gives a new file in root.
func NewFileMode(root *os.Root) (fs.FileMode, error) {
	name := TempIn(".")
	probe, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return 0, err
	}
	info, err := probe.Stat()
	if err := errors.Join(err, probe.Close(), root.Remove(name)); err != nil {
		return 0, err
	}
	return info.Mode().Perm(), nil
}

// Inherit gives a new file the owner, group and mode of the one that it is to
// replace, as far as this user and the file system can.
func Inherit(root *os.Root, name string, old fs.FileInfo) {
	if root.Lchown(name, int(sysStat(old).Uid), int(sysStat(old).Gid)) != nil {
		_ = root.Lchown(name, -1, int(sysStat(old).Gid))
	}
	_ = root.Chmod(name, old.Mode().Perm())
}

// KeepAside saves a file or symbolic link that is about to be replaced, as
// as+".kept-N" with the lowest free N, and returns that name. If an earlier one
// has the same content, it returns that. With nothing at name, it returns "".
func KeepAside(root *os.Root, name, as string) (kept string, err error) {
	if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		kept = fmt.Sprintf("%s.kept-%d", as, n)
		_, err := root.Lstat(kept)
		if err == nil {
			if SameContent(root, name, kept) {
				return kept, nil
			}
			continue
		} else if !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		// A hard link leaves the file in place for its readers, and never replaces another.
		if err = root.Link(name, kept); errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			err = root.Rename(name, kept)
		}
		if err != nil {
			return "", err
		}
		return kept, nil
	}
}

// SameContent reports whether two files have the same bytes, or two symbolic links the same target.
func SameContent(root *os.Root, a, b string) bool {
	first, firstErr := root.Lstat(a)
	second, secondErr := root.Lstat(b)
	if firstErr != nil || secondErr != nil || first.Size() != second.Size() {
		return false
	}
	if os.SameFile(first, second) {
		return true
	}
	if target, err := root.Readlink(a); err == nil {
		other, _ := root.Readlink(b)
		return target == other
	}
	if !first.Mode().IsRegular() || !second.Mode().IsRegular() {
		return false
	}
	fileA, errA := root.Open(a)
	fileB, errB := root.Open(b)
	defer func() { _, _ = fileA.Close(), fileB.Close() }() // a nil file only gives an error
	return errA == nil && errB == nil && SameBytes(fileA, fileB, 0, first.Size())
}

// SameBytes reports whether a and b have the same n bytes from off. Bytes that cannot be read differ.
func SameBytes(a, b io.ReaderAt, off, n int64) bool {
	size := min(n, 128<<10)
	bufA, bufB := make([]byte, size), make([]byte, size)
	for end := off + n; off < end; off += size {
		step := min(end-off, size)
		_, errA := a.ReadAt(bufA[:step], off)
		_, errB := b.ReadAt(bufB[:step], off)
		if errA != nil || errB != nil || !bytes.Equal(bufA[:step], bufB[:step]) {
			return false
		}
	}
	return true
}
