package storage

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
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
	sharedMode  = 0o660
	secretMode  = 0o640
	partialMode = 0o644
	blobMode    = 0o444

	blockSize = 4096
)

func sysStat(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

func isLinked(info fs.FileInfo) bool { return sysStat(info).Nlink > 1 }

func roundUp(n int64) int64 { return (n + blockSize - 1) / blockSize * blockSize }

// diskUse is what a file takes, or will take once it is written in full.
func diskUse(info fs.FileInfo) int64 { return max(roundUp(info.Size()), sysStat(info).Blocks*512) }

// mkdirAll makes a directory below the root, and its parents.
func (s *Store) mkdirAll(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if parent := filepath.Dir(dir); parent != dir {
		if err := s.mkdirAll(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, dirMode); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Some file systems have no owners or modes; they share everything anyway.
	_ = os.Chown(dir, -1, s.group)
	_ = os.Chmod(dir, dirMode)
	s.account(blockSize)
	return nil
}

// inDir runs op, which creates path, making its directory if that is missing.
// It tries again because another process may be pruning that directory, or may
// have made it and not yet opened it to the group.
func (s *Store) inDir(path string, op func() error) error {
	err := op()
	for try := range 4 {
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			break
		}
		time.Sleep(time.Duration(try) * 10 * time.Millisecond)
		if err = s.mkdirAll(filepath.Dir(path)); err == nil {
			err = op()
		}
	}
	return err
}

// create makes a new file, or fails with fs.ErrExist.
func (s *Store) create(path string, mode fs.FileMode) (f *os.File, err error) {
	if err := s.markFormat(); err != nil {
		return nil, err
	}
	err = s.inDir(path, func() error {
		f, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.share(f, mode)
	return f, nil
}

func (s *Store) share(f *os.File, mode fs.FileMode) {
	_ = f.Chown(-1, s.group) // see mkdirAll
	_ = f.Chmod(mode)
}

// openShared opens a file that all processes write in place, creating it if need be.
func (s *Store) openShared(path string) (*os.File, error) {
	f, err := s.create(path, sharedMode)
	if errors.Is(err, fs.ErrExist) {
		err = s.inDir(path, func() error {
			f, err = os.OpenFile(path, os.O_RDWR, 0)
			return err
		})
	}
	return f, err
}

func (s *Store) tempName() string { return s.path("tmp", rand.Text()) }

func (s *Store) createTemp(mode fs.FileMode) (*os.File, error) { return s.create(s.tempName(), mode) }

func (s *Store) writeTemp(data []byte, mode fs.FileMode) (string, error) {
	f, err := s.createTemp(mode)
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

// replaceFile publishes data at path in one step.
func (s *Store) replaceFile(path string, data []byte, mode fs.FileMode) error {
	temp, err := s.writeTemp(data, mode)
	if err != nil {
		return err
	}
	if err = s.inDir(path, func() error { return os.Rename(temp, path) }); err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// createOnce publishes data at path unless something is there, and returns
// what path then holds.
func (s *Store) createOnce(path string, data []byte, mode fs.FileMode) ([]byte, error) {
	temp, err := s.writeTemp(data, mode)
	if err != nil {
		return nil, err
	}
	defer os.Remove(temp)
	err = s.inDir(path, func() error { return os.Link(temp, path) })
	if err != nil && !errors.Is(err, fs.ErrExist) {
		// Without links, two writers within the same instant may both win.
		if _, err := os.Stat(path); err != nil {
			return data, os.Rename(temp, path)
		}
	}
	return os.ReadFile(path)
}

// setTime marks a file as changed now. Only the owner may set a precise time;
// the group may set the kernel's coarse one.
func setTime(path string, now time.Time) error {
	if os.Chtimes(path, now, now) == nil {
		return nil
	}
	return unix.Utimes(path, nil)
}

// syncPath makes a file, or a directory's entries, survive a power cut.
func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// tryLock takes, changes or (with syscall.LOCK_UN) drops a lock without
// waiting. It is false only if someone else holds one.
func tryLock(f *os.File, how int) bool {
	raw, err := f.SyscallConn()
	if err != nil {
		return true
	}
	_ = raw.Control(func(fd uintptr) { err = syscall.Flock(int(fd), how|syscall.LOCK_NB) })
	return !errors.Is(err, syscall.EWOULDBLOCK)
}

// lockSoon is tryLock that outwaits those who only test whether the lock is free.
func lockSoon(f *os.File, how int) bool {
	for range 20 {
		if tryLock(f, how) {
			return true
		}
		time.Sleep(time.Millisecond)
	}
	return false
}

// isAt reports whether path still leads to the open file f.
func isAt(f *os.File, path string) bool {
	open, err := f.Stat()
	named, pathErr := os.Stat(path)
	return err == nil && pathErr == nil && os.SameFile(open, named)
}

// inspectVolume finds out what can be relied on in dir.
func inspectVolume(dir string) (domain string, local, locksWork bool) {
	info, err := os.Stat(dir)
	if err != nil {
		return rand.Text()[:8], false, false
	}
	sum := sha256.Sum256(fmt.Append(nil, bootID(), sysStat(info).Dev))
	return fmt.Sprintf("%x", sum[:4]), isLocal(dir), locksExclude(filepath.Join(dir, "format"))
}

// locksExclude tests whether a lock on path keeps out a second one.
func locksExclude(path string) bool {
	first, err := os.Open(path)
	if err != nil {
		return false
	}
	defer first.Close()
	second, err := os.Open(path)
	if err != nil {
		return false
	}
	defer second.Close()
	return !tryLock(first, syscall.LOCK_EX) || !tryLock(second, syscall.LOCK_EX)
}

// volume returns the size of the file system that holds the directory and the
// space that is left to us. Where it reports no size, there is no limit.
func (s *Store) volume() (total, free int64) {
	var st syscall.Statfs_t
	if err := syscall.Statfs(s.cfg.Dir, &st); err != nil || st.Blocks == 0 {
		return unlimited, unlimited
	}
	bytes := func(blocks uint64) int64 { return int64(min(float64(blocks)*float64(st.Bsize), unlimited)) }
	return bytes(st.Blocks), bytes(st.Bavail)
}
