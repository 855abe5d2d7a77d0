package link

import (
	"path"
	"strings"

	"hfcache/internal/opens"
)

// A client takes a file that it was given without a further request, and Settle finds it
// in the snapshot. If the job removes it before that, the only trace is that the client has
// opened the file's lock, which it does not do for metadata alone.

// watchLock has the Linker notice when the client opens the lock of a file that it was given.
// Without a watch, the file counts only if Settle finds it.
func (l *Linker) watchLock(d folder, o *offer) {
	if l.home != nil {
		return // any job of the home may open the lock
	}
	repo := repoFolder(o.Repo)
	locks, err := d.enter(locksFolder, repo)
	if err != nil {
		return
	}
	defer locks.Close()
	watched, err := locks.Open(".")
	if err != nil {
		return
	}
	defer watched.Close()

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.offers[o.UsedFile] != o || !o.given {
		return
	}
	// The job may have made the folder anew. If not, this renews the earlier watch.
	stop, err := l.opens.Watch(watched, opens.Handlers{Opened: func(name string) { l.lockOpened(repo, name) }})
	if err != nil {
		return
	}
	l.lockWatches[repo] = stop
	if _, known := l.cameFor[o.blobPath()]; !known {
		l.cameFor[o.blobPath()] = false
	}
}

func (l *Linker) lockOpened(repo, name string) {
	blob := path.Join(repo, "blobs", strings.TrimSuffix(name, ".lock"))
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, watched := l.cameFor[blob]; watched {
		l.cameFor[blob] = true
	}
}

// stopWatchingLocks needs l.mu.
func (l *Linker) stopWatchingLocks() {
	for _, stop := range l.lockWatches {
		stop()
	}
	clear(l.lockWatches)
	clear(l.cameFor)
}
