// Package link spares a job its downloads. The Hub's Python client asks about a
// file with HEAD, and then looks for blobs/ETAG in its own cache. A Linker puts the
// file there in between: as a link if it is large and only read, and else as a copy.
// The Linker works in the cache, and a Job is the other half, in `hfcache run`.
//
// Access is the caller's concern: it offers only files that the job may read.
package link

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/hub"
	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/hfhome"
	"hfcache/storage/view"
)

const (
	// A client takes a file or starts its download at once, unless it only
	// wanted the file's metadata. The download of a large file may take hours.
	takenWithin      = time.Minute
	downloadedWithin = 12 * time.Hour
	maxOffers        = 100_000
	settleEvery      = time.Second
)

const reasonUnused = "the client downloaded files that were linked for it: it uses another cache folder (cache_dir, local_dir), " +
	"or forces downloads, or the view is not mounted where the links point"

// File is a file that the job may read.
type File struct {
	api.UsedFile
	Blob digest.Blob
	ETag string
}

// Request is the job's request for a file. Its methods are called after it has been answered too.
type Request interface {
	// Fetch caches the file, and counts a miss.
	Fetch(ctx context.Context) error
	// Linked counts a file that the client has taken without a download.
	Linked(fetched bool)
	NotLinked(reason string)
}

// Linker gives files to one job. It never fails a request: without the file, the
// client downloads. Its methods do nothing on nil.
type Linker struct {
	*Linkers
	view *view.View
	open opener       // of the job's HF_HUB_CACHE
	home *hfhome.Home // set if that lasts; links are then made in place
	// linkPrefix leads from a repo's blobs to the view's links.
	linkPrefix string

	graphs   graphs
	used     sync.Map   // the commits that the view's journal has, as view.Use
	settling sync.Mutex // held by Settle, before mu

	mu     sync.Mutex
	offers map[api.UsedFile]*offer
	waits  map[string]*wait // by blobPath
	timer  *time.Timer      // set while a Settle is due
	logged map[string]bool

	lockWatches map[string]func() // what stops each, by repoFolder
	cameFor     map[string]bool   // by blobPath: whether the client has opened the lock
}

// offer is a file that the client has asked about, and may yet take or download.
type offer struct {
	File
	request Request

	// Guarded by Linker.mu.
	given       bool // it has been put into the client's cache
	fetched     bool // for this job
	downloading bool
	wanted      bool // the client has come for more than the metadata; set only by openOffers
	until       time.Time
}

func (l *Linker) openFolder() (folder, error) { return l.open.folder(l.view.Umask()) }

// Prepare is for any answer about a repo. commit is the one that it names, or "".
//
// The client may make the repo's folders next. Those might not be writable for the cache,
// which may be another user, so it makes them first. Or the client finds the commit in its
// home and asks no more, so that stays there until the job ends.
func (l *Linker) Prepare(repo hub.Repo, commit string) {
	if l == nil {
		return
	}
	l.uses(repo, commit)
	if l.view.FoldersStayWritable() {
		return
	}
	if d, err := l.openFolder(); err == nil {
		defer d.Close()
		_ = d.prepare(repo) // Offer meets the same error, and reports it
	}
}

// uses notes a commit in the journal, for eviction from a home and for the preload in `run`.
func (l *Linker) uses(repo hub.Repo, commit string) {
	use := view.Use{Repo: repoFolder(repo), Commit: commit}
	if _, noted := l.used.Load(use); commit == "" || noted {
		return
	}
	l.note(use)
	if l.home != nil {
		l.home.BarRemoval()() // an eviction that missed the note is over now
	}
	l.used.Store(use, true)
}

// note writes to the view's journal. A full or frozen disk must not fail the request.
func (l *Linker) note(use view.Use) {
	_ = l.store.Writes.UnlessStalled(func() error { return l.view.Note(use) })
}

// Offer puts a file into the client's cache. If the cache lacks a file that is to be
// linked, it fetches that once the client shows that it wants more than the metadata.
func (l *Linker) Offer(f File, request Request) {
	if l == nil || f.Size == 0 {
		return
	}
	l.uses(f.Repo, f.Commit)
	o := &offer{File: f, request: request}
	if err := l.offer(o); err != nil {
		l.explain(o, reasonOf(err))
	}
}

func (l *Linker) offer(o *offer) error {
	d, err := l.openFolder()
	if err != nil {
		return err
	}
	defer d.Close()
	if err := d.prepare(o.Repo); err != nil {
		return err
	}
	// A link into the view is made anew, since the view may have lost the file.
	if d.exists(o.blobPath()) && !l.leadsIntoView(d, o.File) {
		l.noteShared(d, o.File)
		return nil
	}
	if _, err := d.Lstat(o.snapshotPath()); err != nil {
		o = l.track(o)
	}
	err = l.give(d, o)
	if errors.Is(err, errNotCached) {
		return l.giveWhenWanted(d, o)
	}
	l.watchLock(d, o)
	return err
}

// track returns the offer that Settle will look at: o, or an earlier one of the same file.
func (l *Linker) track(o *offer) *offer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if earlier, ok := l.offers[o.UsedFile]; ok {
		o = earlier
	} else if len(l.offers) < maxOffers {
		l.offers[o.UsedFile] = o
	}
	if !o.downloading {
		o.until = time.Now().Add(takenWithin)
	}
	if l.timer == nil {
		l.timer = time.AfterFunc(settleEvery, l.Settle)
	}
	return o
}

// Downloading notes that the client downloads a file after all.
func (l *Linker) Downloading(f api.UsedFile) {
	if l == nil {
		return
	}
	l.mu.Lock()
	o, ok := l.offers[f]
	if !ok || o.downloading {
		l.mu.Unlock()
		return
	}
	o.downloading, o.until = true, time.Now().Add(downloadedWithin)
	w := l.waits[o.blobPath()]
	unused := o.given || w != nil
	l.mu.Unlock()
	if w != nil {
		w.timeout.Reset(0)
	}
	if unused {
		l.explain(o, reasonUnused)
	}
	l.followDownload(o)
}

// Settle counts the files that the client has finished with. It runs by itself
// while there is anything to wait for.
func (l *Linker) Settle() {
	l.settling.Lock()
	defer l.settling.Unlock()
	d, err := l.openFolder()
	if err == nil {
		defer d.Close()
	}
	exists := func(name string) bool { return err == nil && d.exists(name) }
	l.opens.CatchUp()

	var over []File
	for _, o := range l.openOffers() {
		switch {
		case exists(o.snapshotPath()):
			l.settle(d, &o)
		case o.wanted && o.given && !o.downloading && !exists(o.blobPath()):
			// The client came for the file, and the job has removed it since.
			o.request.Linked(o.fetched)
		case err == nil && time.Now().Before(o.until):
			continue
		}
		over = append(over, o.File)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range over {
		delete(l.offers, f.UsedFile)
		delete(l.cameFor, f.blobPath())
	}
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	if len(l.offers) > 0 {
		l.timer = time.AfterFunc(settleEvery, l.Settle)
	} else {
		l.stopWatchingLocks()
	}
}

// openOffers returns copies of the offers that the client may yet finish with.
func (l *Linker) openOffers() []offer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		clear(l.offers) // the cache is stopping
	}
	offers := make([]offer, 0, len(l.offers))
	for _, o := range l.offers {
		if l.waits[o.blobPath()] != nil {
			o.until = time.Now().Add(takenWithin)
		}
		o.wanted = o.wanted || o.fetched || l.cameFor[o.blobPath()]
		offers = append(offers, *o)
	}
	return offers
}

// settle counts a file that the client has put into its snapshot.
func (l *Linker) settle(d folder, o *offer) {
	if !o.downloading {
		o.request.Linked(o.fetched)
		if !o.given {
			l.noteShared(d, o.File) // another job of the home may have brought it
		}
	} else if info, ok := d.untouchedCopy(o.File); ok {
		l.received(o.File, info, false)
		l.count(info.Size())
	}
}

// explain tells the job's report, and the log once.
func (l *Linker) explain(o *offer, reason string) {
	o.request.NotLinked(reason)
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
		return "the cache cannot link files for the job: " + cause.Error()
	}
	return "the cache cannot write links into the job's HF_HUB_CACHE: " + cause.Error()
}
