// Package dir is the cache directory as plain files: its format and secret, and
// the modes that keep it private or let a group share it.
// It also has the one way to lock, to link and to replace a file, there or
// elsewhere. It does not know what the files mean.
package dir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
)

const (
	formatVersion = 2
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
	// FolderMade is called for each folder that is made below the root. It may be
	// set before the Dir is used.
	FolderMade func()

	root        string
	secret      []byte
	access      atomic.Pointer[access]
	formatted   bool // when it was opened
	identifying atomic.Bool
}

// Open opens or creates a cache directory, and refuses any other folder untouched.
// A full disk does not make it fail.
func Open(root string, log *slog.Logger) (*Dir, error) {
	d := &Dir{root: root, FolderMade: func() {}}
	err := d.recognize()
	if errors.Is(err, fs.ErrNotExist) {
		err = makeRoot(root, false)
	} else if err != nil {
		return nil, err
	}
	d.readAccess()
	d.access.CompareAndSwap(nil, &access{owner: -1, group: -1}) // there was no room for the root
	if err == nil {
		err = d.prepare(log)
	}
	if IsFull(err) {
		log.Warn("the disk is full; files are passed through until there is room", "dir", root)
	} else if err != nil {
		return nil, fmt.Errorf("cannot use %s as the cache directory (choose another with --dir, or see `hfcache init`): %w", root, err)
	}
	if d.secret == nil {
		d.secret = newSecret()
	}
	d.Domain, d.Local, d.LocksWork = inspectVolume(root)
	return d, nil
}

// Secret is a random key shared by all users of the directory.
func (d *Dir) Secret() []byte { return d.secret }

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

func (d *Dir) prepare(log *slog.Logger) error {
	if err := d.loadSecret(log); err != nil {
		return err
	}
	// Finding out now is clearer than failing at the first download.
	probe, err := d.Create(d.TempName(), SharedMode)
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

func (d *Dir) loadSecret(log *slog.Logger) error {
	path := d.Path("secret")
	secret, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		secret, err = d.CreateOnce(path, newSecret(), secretMode)
	}
	if err == nil && len(secret) != secretSize {
		secret, err = d.renewSecret(secret, log)
	}
	if err == nil {
		d.secret = secret
	}
	return err
}

// renewSecret replaces a secret that is damaged, or that someone has written themselves.
func (d *Dir) renewSecret(old []byte, log *slog.Logger) ([]byte, error) {
	if len(old) > 0 {
		root, err := os.OpenRoot(d.root)
		if err != nil {
			return nil, err
		}
		defer root.Close()
		kept, err := KeepAside(root, "secret", "secret")
		if err != nil {
			return nil, err
		}
		log.Warn("the directory's secret is not one of hfcache's, and is replaced; give your own with --secret-file", "kept", d.Path(kept))
	}
	secret := newSecret()
	return secret, d.ReplaceFile(d.Path("secret"), secret, secretMode)
}

func newSecret() []byte {
	b := make([]byte, secretSize)
	_, _ = rand.Read(b) // never fails
	return b
}
