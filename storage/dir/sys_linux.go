package dir

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// bootID changes whenever the page cache may have been lost.
func bootID() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return rand.Text()
	}
	return string(id)
}

// isLocal reports whether dir is on a file system that only this kernel uses.
func isLocal(dir string) bool {
	const zfsMagic = 0x2fc12fc1
	var st unix.Statfs_t
	if unix.Statfs(dir, &st) != nil {
		return false
	}
	switch st.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return true
	}
	return false
}

// Allocate claims disk blocks for f, where the file system can.
func Allocate(f *os.File, size int64) error {
	for {
		err := unix.Fallocate(int(f.Fd()), 0, 0, size)
		if IsFull(err) {
			return err
		}
		if !errors.Is(err, unix.EINTR) {
			return nil
		}
	}
}

func ChangeTime(info os.FileInfo) time.Time { return time.Unix(sysStat(info).Ctim.Unix()) }

// BeginSync starts to write n bytes from off to the disk. f may be closed meanwhile.
func BeginSync(f *os.File, off, n int64) {
	_ = control(f, func(fd uintptr) error { return unix.SyncFileRange(int(fd), off, n, unix.SYNC_FILE_RANGE_WRITE) }) // only a hint
}

// Clone makes name in root a reflink of src: a file of its own that shares the blocks of src until one is changed.
func Clone(src string, root *os.Root, name string, mode os.FileMode) error {
	from, err := os.Open(src)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = unix.IoctlFileClone(int(to.Fd()), int(from.Fd())); err == nil {
		err = to.Chmod(mode)
	}
	if err = errors.Join(err, to.Close()); err != nil {
		return errors.Join(err, root.Remove(name))
	}
	return nil
}

// blockBytes is the unit of a volume's counts of blocks. Bsize is only the size that it likes for transfers.
func blockBytes(st *unix.Statfs_t) float64 { return float64(cmp.Or(st.Frsize, st.Bsize)) }
