package dir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"hfcache/internal/retry"
)

var (
	// ErrLocked means that someone else holds a lock.
	ErrLocked error = syscall.EWOULDBLOCK
	// ErrNoLocks means that the file system has no locks, or none at the moment.
	ErrNoLocks = errors.New("the file system gives no locks")
)

// Moment is the patience that outlasts those who only test whether a lock is free.
const Moment = 20 * time.Millisecond

// Lock takes, changes or (with syscall.LOCK_UN) drops a lock on f. It fails with
// ErrLocked if someone else has been in the way for all of patience. Any error
// means that f is not locked. On NFS, syscall.LOCK_EX needs f open for writing.
func Lock(f *os.File, how int, patience time.Duration) error {
	deadline := time.Now().Add(patience)
	pauses := retry.Delays(100*time.Microsecond, 2*time.Millisecond)
	for {
		err := control(f, func(fd uintptr) error { return syscall.Flock(int(fd), how|syscall.LOCK_NB) })
		if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.ENOLCK) {
			return fmt.Errorf("%w: %w", ErrNoLocks, err)
		}
		if !errors.Is(err, ErrLocked) || !time.Now().Before(deadline) {
			return err
		}
		time.Sleep(pauses.NextBackOff())
	}
}

// LockFile opens an existing file and locks it exclusively, until it is closed.
// It is opened for reading, unless the file system locks only what is open for
// writing, as NFS does. If the file may not be written there, as a blob may not,
// LockFile takes no lock and only checks that nobody has one.
func LockFile(path string, patience time.Duration) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	err = Lock(f, syscall.LOCK_EX, patience)
	if errors.Is(err, syscall.EBADF) {
		var writable *os.File
		writable, err = os.OpenFile(path, os.O_RDWR, 0)
		if err == nil {
			_ = f.Close()
			f, err = writable, Lock(writable, syscall.LOCK_EX, patience)
		} else if errors.Is(err, fs.ErrPermission) {
			err = checkUnlocked(f)
		}
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// LockName locks the file that has a name, where its holder may replace or remove it. Before each
// attempt it calls prepare, which creates the file if there is none, or ends the wait with an error.
func LockName(path string, prepare func() error) (*os.File, error) {
	for {
		if err := prepare(); err != nil {
			return nil, err
		}
		f, err := LockFile(path, Moment)
		switch {
		case errors.Is(err, ErrLocked), errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case IsAt(f, path):
			return f, nil
		default:
			_ = f.Close()
		}
	}
}

// checkUnlocked asks for a lock that would be in the way of an exclusive one. NFS
// keeps each flock as a byte-range lock on the whole file, so this finds those.
func checkUnlocked(f *os.File) error {
	found := syscall.Flock_t{Type: syscall.F_WRLCK, Whence: io.SeekStart}
	err := control(f, func(fd uintptr) error { return syscall.FcntlFlock(fd, syscall.F_GETLK, &found) })
	if err == nil && found.Type != syscall.F_UNLCK {
		return ErrLocked
	}
	return err
}

// control makes a system call on f, which another goroutine may close meanwhile.
func control(f *os.File, call func(fd uintptr) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = call(fd) }); closed != nil {
		return closed
	}
	return err
}

// locksExclude tests whether a lock on path keeps out a second one.
func locksExclude(path string) bool {
	first, err := LockFile(path, 0)
	if err != nil {
		return errors.Is(err, ErrLocked) // by another process that is testing
	}
	defer first.Close()
	second, err := LockFile(path, 0)
	if err == nil {
		_ = second.Close()
	}
	return errors.Is(err, ErrLocked)
}

// LockIndex claims an index directory, or fails with ErrLocked.
func (d *Dir) LockIndex(dir string) (*os.File, error) {
	lock, err := d.openShared(dir + ".lock")
	if err != nil {
		return nil, err
	}
	// Where locks never work, no process saves an index, so none holds one.
	if err := Lock(lock, syscall.LOCK_EX, 0); errors.Is(err, ErrLocked) || err != nil && d.LocksWork {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}
