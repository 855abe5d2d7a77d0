package link

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"hfcache/internal/opens"
	"hfcache/storage/dir"
)

// After its HEAD, the client takes a lock on .locks/REPO/ETAG.lock, and only then looks
// for the blob a last time. So a cold file needs no copy: the cache takes that lock
// before it answers, fetches the file when the client opens the lock, links it, and
// lets go. If anything fails, or the cache dies, the lock is free and the client downloads.

const (
	// wantedWithin is how long after its HEAD a client may come for the lock.
	wantedWithin = 10 * time.Second
	// maxWaits bounds the descriptors that a job's HEADs for metadata can tie up: two for each.
	maxWaits = 128
	// duringHead bounds what is waited for before a HEAD is answered. Clients give up at 10 s.
	duringHead = 3 * time.Second
)

// wait is a lock that the cache holds in the client's cache.
type wait struct {
	timeout *time.Timer // ends it, unless the client has come
	began   time.Time
}

// giveWhenWanted arranges for a cold file to be fetched and given when the client comes for it.
func (l *Linker) giveWhenWanted(d folder, o *offer) error {
	if !l.mustGive(o) {
		return nil
	}
	l.mu.Lock()
	earlier := l.waits[o.blobPath()]
	l.mu.Unlock()
	if earlier != nil {
		earlier.timeout.Reset(wantedWithin)
		return nil
	}
	lock, release, err := d.lockForWait(o.File)
	if errors.Is(err, dir.ErrLocked) {
		return nil // another job of the home brings it
	} else if err != nil {
		return err
	}
	wanted := make(chan struct{})
	unwatch, err := l.opens.Watch(lock, opens.Handlers{Opened: onlyOnce(func() { close(wanted) })})
	if err != nil {
		defer release()
		return l.giveGraphNow(o, err)
	}
	w := l.beginWait(o)
	l.background(func() {
		defer l.endWait(o, release)
		comes := l.comes(w, wanted)
		unwatch()
		if comes {
			l.fetchAndGive(l.ctx, o)
		}
	})
	return nil
}

// lockForWait takes the claim on a file, and then the client's lock. release lets go of both.
func (d folder) lockForWait(f File) (lock *os.File, release func(), err error) {
	claim, err := d.claim(f)
	if err != nil {
		return nil, nil, err
	}
	lock, err = d.lock(f, 0)
	if err != nil {
		return nil, nil, errors.Join(err, claim.Close())
	}
	return lock, func() { _, _ = lock.Close(), claim.Close() }, nil
}

func onlyOnce(do func()) func(string) {
	once := sync.OnceFunc(do)
	return func(string) { once() }
}

// beginWait ends the older half of the waits if there are too many. One whose client has come goes on.
func (l *Linker) beginWait(o *offer) *wait {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waits) >= maxWaits {
		waits := slices.SortedFunc(maps.Values(l.waits), func(a, b *wait) int { return a.began.Compare(b.began) })
		for _, old := range waits[:len(waits)/2] {
			old.timeout.Reset(0)
		}
	}
	w := &wait{timeout: time.NewTimer(wantedWithin), began: time.Now()}
	l.waits[o.blobPath()] = w
	return w
}

func (l *Linker) comes(w *wait, wanted <-chan struct{}) bool {
	select {
	case <-wanted:
		return true
	case <-w.timeout.C:
	case <-l.ctx.Done():
	}
	return false
}

func (l *Linker) endWait(o *offer, release func()) {
	l.mu.Lock()
	delete(l.waits, o.blobPath())
	l.mu.Unlock()
	release()
}

// fetchAndGive needs the client's lock on the file.
func (l *Linker) fetchAndGive(ctx context.Context, o *offer) {
	if err := l.fetch(ctx, o); err != nil {
		if errors.Is(err, dir.ErrNoSpace) {
			l.explain(o, "the cache has no room for some files: see --max-size and --min-free")
		}
		return // the client's download passes the file through, or meets the same failure
	}
	d, err := l.openFolder()
	if err == nil {
		defer d.Close()
		err = l.give(d, o)
	}
	if err != nil && !errors.Is(err, errNotCached) {
		l.explain(o, reasonOf(err))
	}
}

func (l *Linker) fetch(ctx context.Context, o *offer) error {
	if _, cached := l.store.Find(o.Blob); cached {
		return nil
	}
	l.mu.Lock()
	o.fetched = true
	l.mu.Unlock()
	return o.request.Fetch(ctx)
}

// giveGraphNow is for a cold file that cannot be waited for. The client's download will do,
// except that an ONNX graph must lie beside its data, which may have been linked.
func (l *Linker) giveGraphNow(o *offer, cause error) error {
	if l.mayBeGraph(o.File) {
		ctx, cancel := context.WithTimeout(l.ctx, duringHead)
		defer cancel()
		l.fetchAndGive(ctx, o)
		return nil
	}
	if errors.Is(cause, errors.ErrUnsupported) {
		return nil
	}
	return cause
}
