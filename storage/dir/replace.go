package dir

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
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
	sum := contentSum(root, a)
	return sum != nil && bytes.Equal(sum, contentSum(root, b))
}

// contentSum stands for a file's bytes or a link's target. It is nil if they cannot be read.
func contentSum(root *os.Root, name string) []byte {
	if target, err := root.Readlink(name); err == nil {
		return []byte(target)
	}
	if info, err := root.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := root.Open(name)
	if err != nil {
		return nil
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return nil
	}
	return sum.Sum(nil)
}
