// Package migrate converts what earlier releases stored. No other package knows their formats.
//
// Format 1 kept the records of repos in records/repos, and the first release wrote
// whatever answered in upstream's place into them. Format 2 keeps them under other
// names, so a process of an earlier release that still runs can add nothing unchecked.
//
// Every step is a rename or a removal, or writes its result before it removes its
// source. So a conversion that was killed is simply run again, from its checkpoint.
package migrate

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"time"

	"hfcache/internal/catalog/records"
	"hfcache/storage"
	"hfcache/storage/dir"
	"hfcache/storage/space"
)

const (
	format1 = "hfcache format 1"
	format2 = "hfcache format 2"

	// The records of repos move from oldFolder to a staging folder, where they are
	// out of an old process's reach. They are converted there and then moved on.
	oldFolder     = "repos"
	stagingPrefix = "converting-"

	// lockPatience is above the time that a million records take.
	lockPatience = 5 * time.Minute
)

// Open is storage.Open for a directory that any release may have written. It waits
// for another process that is converting the same directory. What cannot be converted,
// as on a full disk, is left for the next start, and the store works without it.
func Open(cfg storage.Config) (*storage.Store, error) {
	store, err := storage.Open(cfg)
	if err != nil {
		return nil, err
	}
	c := converter{store.Dir, store.Disk}
	if !c.needed() {
		return store, nil
	}
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	slow := time.AfterFunc(time.Second, func() { log.Info("converting what an earlier release has stored", "dir", cfg.Dir) })
	defer slow.Stop()
	unlock := c.lock()
	defer unlock()
	if err := c.convert(); err != nil {
		log.Warn("cannot convert all that an earlier release has stored; the next start tries again", "dir", cfg.Dir, "err", err)
	}
	return store, nil
}

type converter struct {
	dir  *dir.Dir
	disk *space.Space
}

func (c converter) records(folder string) string { return c.dir.Path("records", folder) }

func (c converter) isFormat1() bool {
	text, _ := os.ReadFile(c.dir.Path("format")) // storage.Open has read it too
	return strings.TrimSpace(string(text)) == format1
}

// needed also finds what an old process has written since the format rose.
func (c converter) needed() bool {
	return c.isFormat1() || exists(c.records(oldFolder)) || len(c.stagingFolders()) > 0 || len(c.badgerDirs()) > 0
}

// lock only saves work. Where locks fail, two processes take the same steps, and
// each ignores the files that the other has already moved.
func (c converter) lock() (unlock func()) {
	f, err := dir.LockFile(c.dir.Path("format"), lockPatience)
	if err != nil {
		return func() {}
	}
	return func() { _ = f.Close() }
}

func (c converter) convert() error {
	first := c.isFormat1()
	err := errors.Join(c.convertSnapshots(), c.convertRepos())
	if first {
		// An earlier run may have had no room for some listings.
		err = errors.Join(err, eachFolder(c.records(records.ReposFolder), c.convertListings), c.cleanSnapshots())
	}
	for _, path := range c.badgerDirs() {
		err = errors.Join(err, c.convertBadgerDir(path))
	}
	if err != nil || !first {
		return err
	}
	return c.dir.ReplaceFile(c.dir.Path("format"), []byte(format2+"\n"), dir.SharedMode)
}

// replace publishes a file with what write produces. The file replaces a larger one, so it
// does not ask the store for room: that could evict a blob.
func (c converter) replace(path string, modified time.Time, write func(io.Writer) error) error {
	f, err := c.dir.Create(c.dir.TempName(), dir.SharedMode)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := write(f); err != nil {
		return err
	}
	info, err := f.Stat()
	if err := errors.Join(err, f.Sync(), os.Chtimes(f.Name(), modified, modified)); err != nil {
		return err
	}
	growth := dir.DiskUse(info)
	if old, err := os.Lstat(path); err == nil {
		growth -= dir.DiskUse(old)
	}
	if err := c.dir.Rename(f.Name(), path); err != nil {
		return err
	}
	c.disk.Count(growth)
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// unlessGone drops the error about a file that another process has dealt with.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// each visits all entries of a folder that have a type, and returns the first error.
// It follows no symbolic link, and holds only a batch of names in memory.
func each(folder string, kind fs.FileMode, visit func(path string) error) (failure error) {
	f, err := os.Open(folder)
	if err != nil {
		return unlessGone(err)
	}
	defer f.Close()
	for {
		batch, _ := f.ReadDir(1024) // it ends with an empty batch
		if len(batch) == 0 {
			return failure
		}
		for _, entry := range batch {
			if entry.Type() == kind {
				failure = cmp.Or(failure, unlessGone(visit(folder+"/"+entry.Name())))
			}
		}
	}
}

func eachFolder(folder string, visit func(path string) error) error {
	return each(folder, fs.ModeDir, visit)
}

func eachFile(folder string, visit func(path string) error) error { return each(folder, 0, visit) }
