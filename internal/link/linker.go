// Package link spares a job its downloads. The Hub's Python client asks about a
// file with HEAD, and then looks for blobs/ETAG in its own cache. A Linker puts
// a symbolic link there in between, which leads into the job's storage.View.
//
// Access is the caller's concern: it offers only files that the job may read.
package link

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/storage"
	"hfcache/storage/digest"
)

const (
	// A file up to smallSize may be fetched during a HEAD.
	smallSize = 1 << 20

	// A client takes a link or starts its download at once, unless it only
	// wanted the file's metadata. The download of a large file may take hours.
	takenWithin      = time.Minute
	downloadedWithin = 12 * time.Hour
	maxWatched       = 10_000

	firstCheck, slowestCheck = 100 * time.Millisecond, 2 * time.Second
)

const reasonUnused = "the client downloaded files that were linked for it: it uses another cache folder (cache_dir, local_dir), " +
	"or forces downloads, or the view is not mounted where the links point"

// File is a file that the job may read.
type File struct {
	api.UsedFile
	Blob          digest.Blob
	ETag, XetHash string
}

// Tally takes what a job's report should say.
type Tally interface {
	// Linked counts a link that the client has taken. It was a miss if the file had to be fetched first.
	Linked(f api.UsedFile, missed bool)
	NotLinked(reason string)
}

// Linker links files for one job. It never fails a request: without a link, the
// client downloads. Its methods do nothing on nil.
type Linker struct {
	view   *storage.View
	open   opener // of the job's HF_HUB_CACHE
	log    *slog.Logger
	closed *atomic.Bool
	// proven is set once the job has taken a link, and so is known to reach the
	// view. Until then its own copies are left alone.
	proven atomic.Bool

	settling sync.Mutex // held by Settle, before mu

	mu       sync.Mutex
	watched  map[api.UsedFile]*watch
	interval time.Duration
	timer    *time.Timer // set while a check is due
	logged   map[string]bool
}

// watch is a file that the client has asked about and may yet take or download.
type watch struct {
	File
	tally       Tally
	linked      bool // a link was in place when the HEAD was answered
	fetched     bool // for that link, and not counted as a miss yet
	downloading bool
	counted     bool // the job's copy is in the directory's total
	until       time.Time
}

// Prepare makes a repo's folders before the client does. The client's own might
// not be writable for the cache, which may be another user.
func (l *Linker) Prepare(repo hub.Repo) {
	if l == nil {
		return
	}
	if d, err := l.open.folder(); err == nil {
		defer d.Close()
		_ = d.prepare(repo) // Offer meets the same error, and reports it
	}
}

// Offer links a file if the cache holds it, and watches what the client does.
// It may call fetch, which tries for a moment to cache the file.
func (l *Linker) Offer(f File, tally Tally, fetch func()) {
	if l == nil || f.Size == 0 {
		return
	}
	if err := l.offer(&watch{File: f, tally: tally, until: time.Now().Add(takenWithin)}, fetch); err != nil {
		l.explain(tally, reasonOf(err))
	}
}

func (l *Linker) offer(w *watch, fetch func()) error {
	d, err := l.open.folder()
	if err != nil {
		return err
	}
	defer d.Close()
	if err := d.prepare(w.Repo); err != nil {
		return err
	}
	name := w.blobPath()
	old := d.target(name)
	if d.exists(name) && path.Dir(old) != l.view.SeenAt() {
		return nil // the job has a file of its own
	}
	target, err := l.view.Add(w.Blob)
	// On a cold cache there would be no link to take, and so no proof.
	if errors.Is(err, fs.ErrNotExist) && w.Size <= smallSize && !l.proven.Load() {
		fetch()
		target, err = l.view.Add(w.Blob)
		w.fetched = err == nil
	}
	if w.linked = err == nil; w.linked && target != old {
		err = d.replace(name, target)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err == nil && (!w.linked || !d.exists(w.snapshotPath())) {
		l.watch(w)
	}
	return err
}

func (l *Linker) watch(w *watch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if earlier, ok := l.watched[w.UsedFile]; ok {
		earlier.linked = w.linked && !earlier.downloading
	} else if len(l.watched) < maxWatched {
		l.watched[w.UsedFile] = w
	}
	if l.timer == nil || l.interval > firstCheck {
		l.checkIn(firstCheck)
	}
}

// checkIn needs l.mu.
func (l *Linker) checkIn(interval time.Duration) {
	if l.timer != nil {
		l.timer.Stop()
	}
	l.interval, l.timer = interval, nil
	if len(l.watched) > 0 {
		l.timer = time.AfterFunc(interval, l.Settle)
	}
}

// Downloading notes that the client downloads a file. It reports whether Offer
// has fetched it, which makes this download a miss.
func (l *Linker) Downloading(f api.UsedFile) (missed bool) {
	if l == nil {
		return false
	}
	l.mu.Lock()
	w, ok := l.watched[f]
	if !ok {
		l.mu.Unlock()
		return false
	}
	linked, missed := w.linked, w.fetched
	w.linked, w.fetched, w.downloading, w.until = false, false, true, time.Now().Add(downloadedWithin)
	if w.Size <= smallSize {
		w.until = time.Now().Add(takenWithin)
	}
	l.mu.Unlock()
	if linked {
		l.explain(w.tally, reasonUnused)
	}
	return missed
}

// Settle counts the links that the client has taken, and gives back the copies
// that it has downloaded. It runs by itself while there is anything to wait for.
func (l *Linker) Settle() {
	l.settling.Lock()
	defer l.settling.Unlock()
	d, err := l.open.folder()
	if err == nil {
		defer d.Close()
	}
	l.mu.Lock()
	if err != nil || l.closed.Load() {
		clear(l.watched) // the job is over
	}
	watched := make([]watch, 0, len(l.watched))
	for _, w := range l.watched {
		watched = append(watched, *w)
	}
	l.mu.Unlock()

	for _, w := range watched {
		over := d.exists(w.snapshotPath()) && l.settle(d, &w) || time.Now().After(w.until)
		l.mu.Lock()
		if l.watched[w.UsedFile].counted = w.counted; over {
			delete(l.watched, w.UsedFile)
		}
		l.mu.Unlock()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkIn(min(2*l.interval, slowestCheck))
}

// settle deals with a file that the client has finished with, and reports whether nothing is left to do.
func (l *Linker) settle(d folder, w *watch) (done bool) {
	if w.linked && path.Dir(d.target(w.blobPath())) == l.view.SeenAt() {
		l.proven.Store(true)
		w.tally.Linked(w.UsedFile, w.fetched)
		return true
	}
	if !w.downloading {
		return false
	}
	names := d.copyOf(w.File)
	if len(names) == 0 {
		return true
	}
	if !w.counted {
		w.counted = true
		l.view.Count(w.Size)
	}
	if !l.proven.Load() {
		return false
	}
	switch err := l.giveBack(d, w.File, names); {
	case err == nil:
		l.view.Count(-w.Size)
	case errors.Is(err, fs.ErrNotExist):
		return false // the cache may still be writing it to the disk
	default:
		l.explain(w.tally, reasonOf(err))
	}
	return true
}

// giveBack replaces the names of the job's copy of a file by links. A job that has it open reads on.
func (l *Linker) giveBack(d folder, f File, names []string) error {
	target, err := l.view.Add(f.Blob)
	for _, name := range names {
		if err == nil {
			err = d.replace(name, target)
		}
	}
	return err
}

// explain tells the job's report, and the log once.
func (l *Linker) explain(tally Tally, reason string) {
	tally.NotLinked(reason)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.logged[reason] {
		l.logged[reason] = true
		l.log.Warn("files are downloaded, not linked", "reason", reason)
	}
}

// reasonOf leaves out paths, which name repos that the reader of a report may have no access to.
func reasonOf(err error) string {
	cause := err
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		cause = errno
	} else if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		cause = withPath.Err
	} else if withPaths, ok := errors.AsType[*os.LinkError](err); ok {
		cause = withPaths.Err
	}
	switch {
	case errors.Is(err, storage.ErrNoLink) && cause == syscall.EPERM: //nolint:errorlint // it has been unwrapped
		return "the file system refuses a hard link to cached files: it has none, or they belong to another user (fs.protected_hardlinks); " +
			"run all caches of a directory as one user"
	case errors.Is(err, storage.ErrNoLink):
		return "the cache cannot link files into the job's view: " + cause.Error()
	}
	return "the cache cannot write links into the job's HF_HUB_CACHE: " + cause.Error()
}
