package hfhome

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// reflink creates dst as a copy-on-write clone of src, with the same mode.
func reflink(src, dst string) error {
	from, err := os.Open(src)
	if err != nil {
		return err
	}
	defer from.Close()
	info, err := from.Stat()
	if err != nil {
		return err
	}
	to, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = unix.IoctlFileClone(int(to.Fd()), int(from.Fd())); err == nil {
		err = to.Chmod(info.Mode().Perm())
	}
	if err = errors.Join(err, to.Close()); err != nil {
		return errors.Join(err, os.Remove(dst))
	}
	return nil
}
