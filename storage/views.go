package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// ViewInfo describes a view.
type ViewInfo struct {
	Name, Dir, Job string
	Running        bool // a process holds it
	Keys           []digest.Key
}

// Views lists the views, but for the empty folders that a stopped cache leaves.
func (s *Store) Views() ([]ViewInfo, error) {
	var views []ViewInfo
	err := s.eachView(func(v *View) {
		info := ViewInfo{Name: v.Name(), Dir: v.path(), Job: v.cfg.Job, Keys: v.keys()}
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

func (v *View) keys() (keys []digest.Key) {
	entries, _ := os.ReadDir(v.Files()) // a view without the folder has no files
	for _, entry := range entries {
		if key := digest.Key(strings.TrimSuffix(entry.Name(), cloneSuffix)); key.Valid() {
			keys = append(keys, key)
		}
	}
	return keys
}

// collectViews removes the views of dead jobs, and counts them. A dry run only counts.
func (s *Store) collectViews(dryRun bool) (dead int) {
	if !s.Dir.LocksWork {
		return 0 // every view would look dead
	}
	_ = s.eachView(func(v *View) { // what cannot be listed cannot be removed
		lock, err := os.Open(v.path(viewLock))
		if err != nil {
			// A mount or a crash may leave empty folders. Anything else there is not ours.
			if info, err := os.Stat(v.path()); err == nil && !dryRun && time.Since(info.ModTime()) > strayAfter {
				_, _ = os.Remove(v.Files()), os.Remove(v.path())
			}
			return
		}
		defer lock.Close()
		if !dir.TryLock(lock, syscall.LOCK_EX) || !dir.IsAt(lock, lock.Name()) {
			return
		}
		v, _ = s.readView(v.Name()) // it may have changed hands before the lock was ours
		if info, err := lock.Stat(); err != nil || v.cfg.Grace > 0 && time.Since(info.ModTime()) < v.cfg.Grace {
			return
		}
		if !dryRun {
			err = v.remove()
		}
		if err != nil {
			s.log.Warn("cannot remove all that a job has left: run `hfcache gc` as root", "err", err)
			return
		}
		dead++
	})
	return dead
}

// empty removes the links, and keeps their folder, which may be mounted.
func (v *View) empty() error {
	entries, err := os.ReadDir(v.Files())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(v.path(viewFiles, entry.Name())))
	}
	return err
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
		path := filepath.Join(v.Files(), string(key))
		if info, err := os.Lstat(path); err == nil && os.SameFile(info, bad) {
			_ = os.Remove(path)
		}
	})
}
