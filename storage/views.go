package storage

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// ViewInfo describes a view.
type ViewInfo struct {
	Job     string
	Running bool // a process holds it
	Keys    []digest.Key
}

// Views lists the views, but for the empty folders that a stopped cache leaves.
func (s *Store) Views() ([]ViewInfo, error) {
	var views []ViewInfo
	err := s.eachView(func(v *View) {
		info := ViewInfo{Job: v.cfg.Job, Keys: v.keys()}
		if lock, err := os.Open(v.path(viewLock)); err == nil {
			info.Running = !dir.TryLock(lock, syscall.LOCK_SH)
			_ = lock.Close()
		}
		if info.Running || len(info.Keys) > 0 || v.cfg.HubCache {
			views = append(views, info)
		}
	})
	return views, err
}

func (s *Store) eachView(visit func(*View)) error {
	return dir.EachEntry(s.Dir.Path(viewsFolder), func(info fs.FileInfo) error {
		if info.IsDir() && CheckViewName(info.Name()) == nil {
			v, _ := s.readView(info.Name()) // without a record it has no grace
			visit(v)
		}
		return nil
	})
}

// eachFile visits the names in the view's folder of links, if there is one.
func (v *View) eachFile(visit func(files *os.Root, name string) error) error {
	files, err := v.enter(viewFiles)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer files.Close()
	entries, err := fs.ReadDir(files.FS(), ".")
	for _, entry := range entries {
		err = errors.Join(err, visit(files, entry.Name()))
	}
	return err
}

func (v *View) keys() (keys []digest.Key) {
	_ = v.eachFile(func(_ *os.Root, name string) error { // what cannot be listed is left out
		if key := digest.Key(strings.TrimSuffix(name, cloneSuffix)); key.Valid() {
			keys = append(keys, key)
		}
		return nil
	})
	return keys
}

// empty removes the links, and keeps their folder, which may be mounted.
func (v *View) empty() error { return v.eachFile((*os.Root).RemoveAll) }

// collectViews removes what dead jobs have left, and counts those. A dry run only counts.
func (s *Store) collectViews(dryRun bool) (dead int, err error) {
	if !s.Dir.LocksWork {
		return 0, nil // every view would look dead
	}
	_ = s.eachView(func(v *View) { // what cannot be listed cannot be removed
		found, failure := v.collect(dryRun)
		if err = errors.Join(err, failure); found && failure == nil {
			dead++
		}
	})
	return dead, err
}

// collect reports whether the view's job is over and has left something.
func (v *View) collect(dryRun bool) (bool, error) {
	lock, err := os.Open(v.path(viewLock))
	if err != nil {
		// A mount or a crash may leave empty folders. Anything else there is not ours.
		if info, err := os.Stat(v.path()); err == nil && !dryRun && time.Since(info.ModTime()) > strayAfter {
			_, _ = os.Remove(v.Files()), os.Remove(v.path())
		}
		return false, nil
	}
	defer lock.Close()
	if !dir.TryLock(lock, syscall.LOCK_EX) || !dir.IsAt(lock, lock.Name()) {
		return false, nil
	}
	v, _ = v.store.readView(v.Name()) // it may have changed hands before the lock was ours
	info, err := lock.Stat()
	if err != nil {
		return false, err
	}
	end := v.remove
	if v.cfg.Grace > 0 && time.Since(info.ModTime()) < v.cfg.Grace {
		if end = v.empty; !v.cfg.Closed || len(v.keys()) == 0 {
			return false, nil
		}
	}
	if dryRun {
		return true, nil
	}
	return true, end()
}

// remove needs the view's lock, which goes last: while it is there, a collector
// tries again. os.RemoveAll follows no link, whatever the job does meanwhile.
// The next scan corrects the total.
func (v *View) remove() error {
	entries, err := os.ReadDir(v.path())
	for _, entry := range entries {
		if entry.Name() != viewLock {
			err = errors.Join(err, os.RemoveAll(v.path(entry.Name())))
		}
	}
	if err == nil {
		err = os.Remove(v.path(viewLock))
		_ = os.Remove(v.path()) // the next job of this name may have moved in
	}
	return err
}

// dropFromViews takes a blob that has failed its hash check away from running
// jobs. A missing file is downloaded again; wrong bytes would go unnoticed.
func (s *Store) dropFromViews(key digest.Key, bad fs.FileInfo) {
	_ = s.eachView(func(v *View) {
		files, err := v.enter(viewFiles)
		if err != nil {
			return
		}
		defer files.Close()
		if info, err := files.Lstat(string(key)); err == nil && os.SameFile(info, bad) {
			_ = files.Remove(string(key))
		}
	})
}
