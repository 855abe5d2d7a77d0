package dir

import (
	"errors"
	"io/fs"
	"os"
)

// ErrNotFolder means that a link or a file stands where a folder should.
var ErrNotFolder = errors.New("something other than a folder is in the way")

// Enter opens the folder called name in parent. It refuses a symbolic link,
// also one that takes the folder's place during the call.
func Enter(parent *os.Root, name string) (*os.Root, error) {
	named, err := parent.Lstat(name)
	if err != nil {
		return nil, err
	}
	if named.IsDir() {
		// The last dot makes this fail on a named pipe, where it would wait for a writer.
		folder, err := parent.OpenRoot(name + "/.")
		if err != nil {
			return nil, err
		}
		if opened, err := folder.Stat("."); err == nil && os.SameFile(named, opened) {
			return folder, nil
		}
		_ = folder.Close()
	}
	return nil, &fs.PathError{Op: "open", Path: name, Err: ErrNotFolder}
}
