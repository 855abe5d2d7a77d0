package hfhome

import (
	"errors"
	"io/fs"
	"os"
)

// Link gives dst, which must not exist, the content of src without copying it:
// as a reflink, else as a hard link. Where the file system offers neither it
// returns false, having created nothing. The result may share its mode and
// times with src, so leave them alone.
func Link(src, dst string) (linked bool, err error) {
	if _, err := os.Stat(src); err != nil {
		return false, err
	}
	if reflink(src, dst) == nil {
		return true, nil
	}
	err = os.Link(src, dst)
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	// File systems refuse with many codes: EXDEV, EPERM, EMLINK, ENOSYS, ENOTSUP.
	return err == nil, nil
}
