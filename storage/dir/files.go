package dir

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Modes are set explicitly, whatever the umask, so that the users of one group
// can share a directory. The root keeps everyone else out; blobs are readable
// by all so that links to them are.
const (
	rootMode    = 0o770 | fs.ModeSetgid
	dirMode     = 0o770 | fs.ModeSetgid
	SharedMode  = 0o660
	secretMode  = 0o640
	PartialMode = 0o644
	BlobMode    = 0o444

	BlockSize = 4096
)

func sysStat(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// IsLinked reports whether a file has a hard link elsewhere.
func IsLinked(info fs.FileInfo) bool { return sysStat(info).Nlink > 1 }

// RoundUp rounds up to whole blocks.
func RoundUp(n int64) int64 { return (n + BlockSize - 1) / BlockSize * BlockSize }

// DiskUse is what a file takes, or will take once it is written in full.
func DiskUse(info fs.FileInfo) int64 { return max(RoundUp(info.Size()), sysStat(info).Blocks*512) }

// MkdirAll makes a directory below the root, and its parents.
func (d *Dir) MkdirAll(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if parent := filepath.Dir(dir); parent != dir {
		if err := d.MkdirAll(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, dirMode); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Some file systems have no owners or modes; they share everything anyway.
	_ = os.Chown(dir, -1, d.group)
	_ = os.Chmod(dir, dirMode)
	d.Account(BlockSize)
	return nil
}

// inDir runs op, which creates path, making its directory if that is missing.
// It tries again because another process may be pruning that directory, or may
// have made it and not yet opened it to the group.
func (d *Dir) inDir(path string, op func() error) error {
	err := op()
	for try := range 4 {
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			break
		}
		time.Sleep(time.Duration(try) * 10 * time.Millisecond)
		if err = d.MkdirAll(filepath.Dir(path)); err == nil {
			err = op()
		}
	}
	return err
}

// Create makes a new file, or fails with fs.ErrExist.
func (d *Dir) Create(path string, mode fs.FileMode) (f *os.File, err error) {
	if err := d.identify(); err != nil {
		return nil, err
	}
	err = d.inDir(path, func() error {
		f, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
		return err
	})
	if err != nil {
		return nil, err
	}
	d.share(f, mode)
	return f, nil
}

func (d *Dir) share(f *os.File, mode fs.FileMode) {
	_ = f.Chown(-1, d.group) // see MkdirAll
	_ = f.Chmod(mode)
}

// openShared opens a file that all processes write in place, creating it if need be.
func (d *Dir) openShared(path string) (*os.File, error) {
	f, err := d.Create(path, SharedMode)
	if errors.Is(err, fs.ErrExist) {
		err = d.inDir(path, func() error {
			f, err = os.OpenFile(path, os.O_RDWR, 0)
			return err
		})
	}
	return f, err
}

// TempName is a new name in the folder for temporary files.
func (d *Dir) TempName() string { return d.Path("tmp", rand.Text()) }

func (d *Dir) createTemp(mode fs.FileMode) (*os.File, error) { return d.Create(d.TempName(), mode) }

func (d *Dir) writeTemp(data []byte, mode fs.FileMode) (string, error) {
	f, err := d.createTemp(mode)
	if err != nil {
		return "", err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(f.Name())
		return "", err
	}
	return f.Name(), nil
}

// ReplaceFile publishes data at path in one step.
func (d *Dir) ReplaceFile(path string, data []byte, mode fs.FileMode) error {
	temp, err := d.writeTemp(data, mode)
	if err != nil {
		return err
	}
	if err = d.Rename(temp, path); err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// Rename moves a file, making the folder that it goes to if need be.
func (d *Dir) Rename(from, to string) error {
	return d.inDir(to, func() error { return os.Rename(from, to) })
}

// CreateOnce publishes data at path unless something is there, and returns
// what path then holds.
func (d *Dir) CreateOnce(path string, data []byte, mode fs.FileMode) ([]byte, error) {
	temp, err := d.writeTemp(data, mode)
	if err != nil {
		return nil, err
	}
	defer os.Remove(temp)
	err = d.inDir(path, func() error { return os.Link(temp, path) })
	if err != nil && !errors.Is(err, fs.ErrExist) {
		// Without links, two writers within the same instant may both win.
		if _, err := os.Stat(path); err != nil {
			return data, os.Rename(temp, path)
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
	return unix.Utimes(path, nil)
}

// SyncPath makes a file, or a directory's entries, survive a power cut.
func SyncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// TryLock takes, changes or (with syscall.LOCK_UN) drops a lock without
// waiting. It is false only if someone else holds one.
func TryLock(f *os.File, how int) bool {
	raw, err := f.SyscallConn()
	if err != nil {
		return true
	}
	_ = raw.Control(func(fd uintptr) { err = syscall.Flock(int(fd), how|syscall.LOCK_NB) })
	return !errors.Is(err, syscall.EWOULDBLOCK)
}

// LockSoon is TryLock that waits out those who only test whether the lock is free.
func LockSoon(f *os.File, how int) bool {
	for range 20 {
		if TryLock(f, how) {
			return true
		}
		time.Sleep(time.Millisecond)
	}
	return false
}

// IsAt reports whether path still leads to the open file f.
func IsAt(f *os.File, path string) bool {
	open, err := f.Stat()
	named, pathErr := os.Stat(path)
	return err == nil && pathErr == nil && os.SameFile(open, named)
}

// LockIndex claims an index directory, or fails with syscall.EWOULDBLOCK.
func (d *Dir) LockIndex(dir string) (*os.File, error) {
	lock, err := d.openShared(dir + ".lock")
	if err == nil && !TryLock(lock, syscall.LOCK_EX) {
		return nil, errors.Join(syscall.EWOULDBLOCK, lock.Close())
	}
	return lock, err
}

// Touch creates an empty file, for which even a full disk has room, and marks it as changed now.
func (d *Dir) Touch(path string, now time.Time) error {
	return d.inDir(path, func() error {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, SharedMode)
		if err == nil {
			d.share(f, SharedMode)
			err = errors.Join(f.Close(), SetTime(path, now))
		}
		return err
	})
}
