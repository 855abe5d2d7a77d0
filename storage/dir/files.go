package dir

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"hfcache/internal/retry"
)

// BlockSize is the unit in which disk use is counted.
const BlockSize = 4096

func sysStat(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// IsLinked reports whether a file has a hard link elsewhere.
func IsLinked(info fs.FileInfo) bool { return sysStat(info).Nlink > 1 }

// RoundUp rounds up to whole blocks.
func RoundUp(n int64) int64 { return (n + BlockSize - 1) / BlockSize * BlockSize }

// DiskUse is what a file takes, or will take once it is written in full.
func DiskUse(info fs.FileInfo) int64 { return max(RoundUp(info.Size()), sysStat(info).Blocks*512) }

// inRoot runs op on the directory's root. Whatever is created, renamed or removed
// goes through that, so a symbolic link in the directory leads no change outside.
// It is opened for each call, since the directory may be deleted and made again.
func (d *Dir) inRoot(op func(root *os.Root) error) error {
	root, err := os.OpenRoot(d.Path())
	if err != nil {
		return err
	}
	defer root.Close()
	return op(root)
}

// name is what the root calls a path.
func (d *Dir) name(path string) string {
	name, err := filepath.Rel(d.root, path)
	if err != nil {
		return path // the root refuses it
	}
	return name
}

// MkdirAll makes a directory below the root, and its parents.
func (d *Dir) MkdirAll(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if d.name(dir) == "." {
		return makeRoot(dir, d.access.Load().shared)
	}
	if parent := filepath.Dir(dir); parent != dir {
		if err := d.MkdirAll(parent); err != nil {
			return err
		}
	}
	d.readAccess()
	return d.inRoot(func(root *os.Root) error {
		if err := root.Mkdir(d.name(dir), d.access.Load().mode(dirMode).Perm()); errors.Is(err, fs.ErrExist) {
			return nil
		} else if err != nil {
			return err
		}
		if made, err := root.OpenFile(d.name(dir), os.O_RDONLY|syscall.O_DIRECTORY, 0); err == nil {
			d.share(made, dirMode)
			_ = made.Close()
		}
		d.FolderMade()
		return nil
	})
}

// inDir runs op, which creates path, making its directory if that is missing.
// It tries again because another process may be pruning that directory, or may
// have made it and not yet opened it to the group.
func (d *Dir) inDir(path string, op func(root *os.Root) error) error {
	err := d.inRoot(op)
	pauses := retry.Delays(10*time.Millisecond, 30*time.Millisecond)
	for try := range 4 {
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			break
		}
		if try > 0 {
			time.Sleep(pauses.NextBackOff())
		}
		if err = d.MkdirAll(filepath.Dir(path)); err == nil {
			err = d.inRoot(op)
		}
	}
	return err
}

func (d *Dir) open(path string, flag int, mode fs.FileMode) (f *os.File, err error) {
	d.readAccess()
	err = d.inDir(path, func(root *os.Root) error {
		f, err = root.OpenFile(d.name(path), flag, d.access.Load().mode(mode))
		return err
	})
	return f, err
}

// Create makes a new file, or fails with fs.ErrExist.
func (d *Dir) Create(path string, mode fs.FileMode) (f *os.File, err error) {
	if err := d.identify(); err != nil {
		return nil, err
	}
	f, err = d.open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, err
	}
	d.share(f, mode)
	return f, nil
}

// openShared opens a file that all processes write in place, creating it if need be.
func (d *Dir) openShared(path string) (*os.File, error) {
	f, err := d.Create(path, SharedMode)
	if errors.Is(err, fs.ErrExist) {
		return d.open(path, os.O_RDWR, 0)
	}
	return f, err
}

// Append adds data to the end of a file that all processes write, creating it if need be.
// It returns the file's new length.
func (d *Dir) Append(path string, data []byte) (length int64, err error) {
	f, err := d.open(path, os.O_WRONLY|os.O_APPEND, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := d.CreateOnce(path, nil, SharedMode); err != nil {
			return 0, err
		}
		f, err = d.open(path, os.O_WRONLY|os.O_APPEND, 0)
	}
	if err != nil {
		return 0, err
	}
	defer f.Close()
	if _, err := f.Write(data); err != nil {
		return 0, err
	}
	return f.Seek(0, io.SeekCurrent)
}

// TempName is a new name in the folder for temporary files.
func (d *Dir) TempName() string { return d.Path("tmp", rand.Text()) }

func (d *Dir) writeNew(path string, data []byte, mode fs.FileMode) error {
	f, err := d.Create(path, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

// ReplaceFile publishes data at path in one step.
func (d *Dir) ReplaceFile(path string, data []byte, mode fs.FileMode) error {
	return Replace(d, d.TempName(), path, func(temp string) error { return d.writeNew(temp, data, mode) })
}

// Remove removes a file or an empty folder, and leaves the total as it is.
func (d *Dir) Remove(path string) error {
	return d.inRoot(func(root *os.Root) error { return root.Remove(d.name(path)) })
}

// Rename moves a file, making the folder that it goes to if need be.
func (d *Dir) Rename(from, to string) error {
	return d.inDir(to, func(root *os.Root) error { return root.Rename(d.name(from), d.name(to)) })
}

// CreateOnce publishes data at path unless something is there, and returns
// what path then holds.
func (d *Dir) CreateOnce(path string, data []byte, mode fs.FileMode) ([]byte, error) {
	temp := d.TempName()
	defer os.Remove(temp)
	if err := d.writeNew(temp, data, mode); err != nil {
		return nil, err
	}
	err := d.inDir(path, func(root *os.Root) error { return root.Link(d.name(temp), d.name(path)) })
	if err != nil && !errors.Is(err, fs.ErrExist) {
		// Without links, two writers within the same instant may both win.
		if _, err := os.Stat(path); err != nil {
			return data, d.Rename(temp, path)
		}
	}
	return os.ReadFile(path)
}

// SetTime marks a file as changed now. Only the owner may set a precise time;
// the group may set the kernel's coarse one.
func SetTime(path string, now time.Time) error {
	if os.Chtimes(path, now, now) == nil {
		return nil
	}
	if err := unix.Utimes(path, nil); err != nil {
		return &fs.PathError{Op: "touch", Path: path, Err: err}
	}
	return nil
}

// SyncPath makes a file, or a directory's entries, survive a power cut.
func SyncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// IsAt reports whether path still leads to the open file f.
func IsAt(f *os.File, path string) bool {
	open, err := f.Stat()
	named, pathErr := os.Stat(path)
	return err == nil && pathErr == nil && os.SameFile(open, named)
}

// Touch creates an empty file, for which even a full disk has room, and marks it as changed now.
func (d *Dir) Touch(path string, now time.Time) error {
	f, err := d.open(path, os.O_WRONLY|os.O_CREATE, SharedMode)
	if err != nil {
		return err
	}
	d.share(f, SharedMode)
	err = SetTime(path, now)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // another process has removed it since, as it might have a moment later
	}
	return errors.Join(err, f.Close())
}
