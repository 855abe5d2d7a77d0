package folder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"hfcache/storage/dir"
)

const (
	// touchAfter is how far an object's modification time may lag behind its last use.
	touchAfter = 24 * time.Hour
	// abandonedAfter is how long a temporary file must have been unchanged to count as a dead writer's.
	abandonedAfter = time.Hour
	// syncEvery keeps each sync short, since the writer takes a long silence for a frozen mount.
	syncEvery = 32 << 20
)

var (
	errAbsent = errors.New("no such object")
	errFull   = errors.New("the volume is nearly full")
)

// A folder holds nothing open between calls, so it may be mounted, emptied or replaced at any time.
type folder struct {
	path  string
	swept atomic.Int64 // when leftovers were last cleared, in Unix seconds
}

// isAbsent also covers names that no file can have.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENAMETOOLONG)
}

// open returns an object, or errAbsent.
func (f *folder) open(name string) (*os.File, error) {
	root, err := f.openRoot()
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a named pipe would block
	if isAbsent(err) {
		return nil, errAbsent
	} else if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errAbsent
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	if time.Since(info.ModTime()) > touchAfter {
		_ = unix.Futimes(int(file.Fd()), nil) // all who may write it can do this; else it expires sooner
	}
	return file, nil
}

// write stores an object by rename. Of several writers the last wins, and each leaves a whole object.
func (f *folder) write(ctx context.Context, name string, body io.Reader, size int64) error {
	root, err := f.openForWriting()
	if err != nil {
		return err
	}
	defer root.Close()
	for _, folder := range []string{tempFolder, path.Dir(name)} {
		if err := root.makeFolders(folder); err != nil {
			return err
		}
	}
	return dir.Replace(root, dir.TempIn(tempFolder), name, func(temp string) error {
		file, err := root.create(temp)
		if err != nil {
			return err
		}
		f.clearLeftovers(root, file)
		if err = f.checkRoom(size); err == nil {
			err = copySynced(file, body, size)
		}
		// After a thaw, a write that was given up must not undo a later one.
		return errors.Join(err, file.Close(), ctx.Err())
	})
}

func copySynced(to *os.File, from io.Reader, size int64) error {
	for left := size; left > 0; left -= syncEvery {
		if _, err := io.CopyN(to, from, min(left, syncEvery)); err != nil {
			return err
		}
		if err := to.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// checkRoom refuses a large object that would leave too little to the volume's other users.
// Small ones pass, so that a full folder does not keep a branch at an old commit.
func (f *folder) checkRoom(size int64) error {
	if size < 1<<20 {
		return nil
	}
	volume := dir.VolumeOf(f.path)
	if volume.Free-size < volume.DefaultFloor() {
		return fmt.Errorf("%w: delete old files in %s", errFull, path.Join(f.path, version))
	}
	return nil
}

// clearLeftovers removes dead writers' temporary files, once in a while. It reads the time
// from a fresh file, since hosts' clocks may differ from the file server's.
func (f *folder) clearLeftovers(root *objectRoot, fresh *os.File) {
	last, now := f.swept.Load(), time.Now().Unix()
	if now-last < int64(abandonedAfter.Seconds()) || !f.swept.CompareAndSwap(last, now) {
		return
	}
	if clock, err := fresh.Stat(); err == nil {
		dir.RemoveTemps(root.Root, tempFolder, clock.ModTime().Add(-abandonedAfter))
	}
}

func (f *folder) remove(name string) error {
	root, err := f.openRoot()
	if errors.Is(err, errAbsent) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	info, err := root.Lstat(name)
	if err == nil && info.Mode().IsRegular() {
		err = root.Remove(name)
	}
	if isAbsent(err) {
		return nil
	}
	return err
}
