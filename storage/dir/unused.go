package dir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Unused reports whether no cache has been opened at dir, which need not exist. It writes nothing.
func Unused(dir string) bool {
	return !slices.ContainsFunc(rootNames, func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return !errors.Is(err, fs.ErrNotExist)
	})
}
