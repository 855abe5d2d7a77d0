// Package dir is the cache directory as plain files: its format and secret, the
// modes that let a group share it, locks, and the running total of its size.
// It does not know what the files mean.
package dir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

const (
	formatVersion = 1
	formatPrefix  = "hfcache format "
	secretSize    = 32
)

// Dir is one process's handle on a cache directory.
type Dir struct {
	// Domain is shared by the processes that see one page cache for the
	// directory. Only they can follow or resume each other's fills.
	Domain    string
	LocksWork bool
	// Local is set on a file system that only this kernel uses.
	Local bool

	root        string
	secret      []byte
	group       int  // of the directory; everything in it gets the same
	formatted   bool // when it was opened
	identifying atomic.Bool
	ledger      ledger
}

// Open opens or creates a cache directory. A full disk does not make it fail.
func Open(root string, log *slog.Logger) (*Dir, error) {
	d := &Dir{root: root, group: -1}
	if err := d.checkFormat(); err != nil {
		return nil, err
	}
	if err := d.prepare(); IsFull(err) {
		log.Warn("the disk is full; files are passed through until there is room", "dir", root)
	} else if err != nil {
		return nil, fmt.Errorf("cannot use %s as the cache directory (choose another with --dir, or see `hfcache init`): %w", root, err)
	}
	if d.secret == nil {
		d.secret = randomBytes(secretSize)
	}
	d.Domain, d.Local, d.LocksWork = inspectVolume(root)
	return d, nil
}

// Close releases the directory.
func (d *Dir) Close() { d.ledger.close() }

// Secret is a random key shared by all users of the directory.
func (d *Dir) Secret() []byte { return d.secret }

// Init makes dir, and the cache that it may hold, usable by every member of a
// group. The caller must own it or be root.
func Init(dir string, group int) error {
	if err := Recognize(dir); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	if err := os.Mkdir(dir, rootMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Stat(dir)
	if err == nil && group >= 0 && int(sysStat(info).Gid) != group {
		err = regroup(dir, group)
	}
	if err != nil {
		return err
	}
	return os.Chmod(dir, rootMode)
}

// regroup gives a cache to a group: the root last, so that it can be repeated.
func regroup(dir string, group int) error {
	for _, name := range rootNames {
		err := filepath.Walk(filepath.Join(dir, name), func(path string, info fs.FileInfo, err error) error {
			if err == nil && (info.IsDir() || !IsLinked(info)) {
				err = os.Lchown(path, -1, group)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return os.Chown(dir, -1, group)
}

var rootNames = []string{"format", "secret", "usage", "blobs", "partial", "records", "index", "tmp", "views"}

// Recognize fails unless dir is empty or a cache that this release can use. It writes nothing.
func Recognize(dir string) error {
	d := &Dir{root: dir}
	if err := d.checkFormat(); err != nil || d.formatted {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); !slices.Contains(rootNames, name) && name != "lost+found" && name[0] != '.' {
			return fmt.Errorf("%s is not a cache directory, and not empty: it holds %q; choose another --dir", dir, name)
		}
	}
	return err
}

// Path joins parts to the directory's own path.
func (d *Dir) Path(parts ...string) string {
	return filepath.Join(d.root, filepath.Join(parts...))
}

// checkFormat refuses a directory that this release does not understand. It writes nothing.
func (d *Dir) checkFormat() error {
	text, err := os.ReadFile(d.Path("format"))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0 {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot read the cache directory (choose another with --dir, or see `hfcache init`): %w", err)
	}
	number, ours := strings.CutPrefix(strings.TrimSpace(string(text)), formatPrefix)
	version, err := strconv.Atoi(number)
	if !ours || err != nil || version < 1 {
		return fmt.Errorf("%s is not an hfcache format file: choose another --dir, or delete that file if the directory is a cache", d.Path("format"))
	}
	if version > formatVersion {
		return fmt.Errorf("%s has format %d, written by a newer hfcache; this one reads format %d: upgrade hfcache or choose another --dir",
			d.root, version, formatVersion)
	}
	d.formatted = true
	return nil
}

func (d *Dir) prepare() error {
	if _, err := os.Stat(d.root); errors.Is(err, fs.ErrNotExist) {
		if err := Init(d.root, -1); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	info, err := os.Stat(d.root)
	if err != nil {
		return err
	}
	d.group = int(sysStat(info).Gid)
	if err := d.loadSecret(); err != nil {
		return err
	}
	// Finding out now is clearer than failing at the first download.
	probe, err := d.createTemp(SharedMode)
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// identify writes the format and the secret if they are missing. It precedes
// every write of data: the disk may have been full at the start, and the
// directory may have been deleted since.
func (d *Dir) identify() error {
	format, formatErr := os.Stat(d.Path("format"))
	formatted := formatErr == nil && format.Size() > 0
	_, secretErr := os.Stat(d.Path("secret"))
	hasSecret := secretErr == nil || d.secret == nil // Open sees to the first
	// The writes below come back here.
	if formatted && hasSecret || !d.identifying.CompareAndSwap(false, true) {
		return nil
	}
	defer d.identifying.Store(false)
	var err error
	if !formatted {
		err = d.ReplaceFile(d.Path("format"), fmt.Appendf(nil, "%s%d\n", formatPrefix, formatVersion), SharedMode)
	}
	if err == nil && !hasSecret {
		_, err = d.CreateOnce(d.Path("secret"), d.secret, secretMode)
	}
	return err
}

func (d *Dir) loadSecret() error {
	path := d.Path("secret")
	secret, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		secret, err = d.CreateOnce(path, randomBytes(secretSize), secretMode)
	}
	if err == nil && len(secret) != secretSize {
		secret = randomBytes(secretSize)
		err = d.ReplaceFile(path, secret, secretMode)
	}
	if err == nil {
		d.secret = secret
	}
	return err
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}
