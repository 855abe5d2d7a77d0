package hfhome

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	fileMode = 0o644
	dirMode  = 0o755
	// groupWrite is added inside a folder that a group shares.
	groupWrite = 0o020

	tempPrefix = ".hfcache-"
	tempSuffix = ".incomplete"
	// tempLife is how long an untouched temporary file may still have a writer.
	tempLife = 24 * time.Hour
)

// Source is where a file's content comes from: Path if that can be read, else Write.
type Source struct {
	Path  string // a local file that will not change
	Write func(io.Writer) error
}

// Bytes is a Source of content.
func Bytes(content []byte) Source {
	return Source{Write: func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}}
}

// WriteFile replaces dst in one step by a file that everyone may read. It never
// makes a hard link, so the owner of dst may edit it.
func WriteFile(dst string, src Source) error {
	return publish(filepath.Dir(dst), dst, func(temp string) error {
		if src.Path != "" && reflink(src.Path, temp) == nil {
			return os.Chmod(temp, fileMode)
		}
		return src.copyTo(temp)
	})
}

// publish has create make a file in tempDir, and renames that to dst. Readers
// and other writers need no lock: they see all of a file or none.
func publish(tempDir, dst string, create func(temp string) error) error {
	if err := cmp.Or(makeDirs(tempDir), makeDirs(filepath.Dir(dst))); err != nil {
		return err
	}
	temp := filepath.Join(tempDir, tempPrefix+rand.Text()+tempSuffix)
	// Needed after success too: a rename between two links of one file does nothing.
	defer func() { _ = os.Remove(temp) }()
	if err := create(temp); err != nil {
		return err
	}
	return os.Rename(temp, dst)
}

// linkTo creates dst by reflink, else hard link, else copy.
func (s Source) linkTo(dst string) (Outcome, error) {
	info, err := os.Stat(s.Path)
	// A link has the mode of its source, which is not ours to change.
	if err == nil && info.Mode().Perm()&0o044 != 0o044 {
		err = errPrivate
	}
	if err == nil {
		if reflink(s.Path, dst) == nil {
			return Outcome{How: Cloned}, nil
		}
		if err = os.Link(s.Path, dst); err == nil {
			return Outcome{How: Linked}, nil
		}
	}
	return Outcome{How: Copied, NotLinked: err}, s.copyTo(dst)
}

var errPrivate = errors.New("other users could not read the source")

func (s Source) copyTo(dst string) error {
	to, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	_ = to.Chmod(fileMode) // undoes the umask; some mounts have no modes
	if from, openErr := os.Open(s.Path); openErr == nil {
		defer from.Close()
		_, err = io.Copy(to, from)
	} else if s.Write != nil {
		err = s.Write(to)
	} else {
		err = openErr
	}
	if err == nil {
		err = to.Sync()
	}
	return errors.Join(err, to.Close())
}

// making is held while folders are made. Each takes its mode from its parent,
// which has its own only a moment after it appears.
var making sync.Mutex

// makeDirs is os.MkdirAll for folders that everyone may enter, whatever the
// umask, and that a group may write if it shares their parent. It leaves
// existing ones as they are.
func makeDirs(dir string) error {
	making.Lock()
	defer making.Unlock()
	return makeDirsLocked(dir)
}

func makeDirsLocked(dir string) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	if parent := filepath.Dir(dir); parent != dir {
		if err := makeDirsLocked(parent); err != nil {
			return err
		}
	}
	err := os.Mkdir(dir, fs.ModePerm)
	info, statErr := os.Stat(dir)
	if statErr != nil || !info.IsDir() {
		return cmp.Or(err, statErr)
	}
	if mode := info.Mode() | dirMode | groupBits(filepath.Dir(dir)); err == nil && mode != info.Mode() {
		_ = os.Chmod(dir, mode) // some mounts have no modes
	}
	return nil
}

// groupBits is groupWrite if dir is set up for a group: setgid, and writable by it.
func groupBits(dir string) fs.FileMode {
	if info, err := os.Stat(dir); err == nil && info.Mode()&fs.ModeSetgid != 0 {
		return info.Mode() & groupWrite
	}
	return 0
}

// sweep removes what killed writers left in dir. A leftover only wastes space.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), tempPrefix) || !strings.HasSuffix(entry.Name(), tempSuffix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > tempLife {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
