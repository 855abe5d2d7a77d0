package link

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/lru"
	"hfcache/internal/opens"
	"hfcache/storage"
	"hfcache/storage/dir"
	"hfcache/storage/hfhome"
	"hfcache/storage/view"
)

// maxViews are linked for at a time.
const maxViews = 1024

// Linkers holds the Linker of each job that one cache links for.
type Linkers struct {
	store *storage.Store
	log   *slog.Logger
	opens opens.Watcher

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	closing sync.Mutex // keeps work from starting while Close begins to wait for it
	work    sync.WaitGroup

	byView *lru.Map[string, *Linker]

	sidecar *Linker
	failure string // why there is none, although one was asked for
	// parent holds the sidecar's folder. It stays open, so that a link in its place changes nothing.
	parent *os.Root
}

// New returns the Linkers of a cache. The caller closes them before the store.
func New(store *storage.Store, log *slog.Logger) *Linkers {
	s := &Linkers{store: store, log: log, byView: lru.New[string, *Linker](maxViews)}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// background runs work, which must end soon after s.ctx does.
func (s *Linkers) background(work func()) {
	s.closing.Lock()
	defer s.closing.Unlock()
	if s.ctx.Err() != nil {
		work()
	} else {
		s.work.Go(work)
	}
}

// newLinker needs the path of the job's HF_HUB_CACHE. Links into a view that lies within
// that are relative, so that the folder can be archived, moved and mounted anywhere.
func (s *Linkers) newLinker(v *view.View, hubCache string, open opener) *Linker {
	l := &Linker{
		Linkers: s, view: v, open: open, linkPrefix: v.LinksSeenAt(),
		offers: map[api.UsedFile]*offer{}, waits: map[string]*wait{}, logged: map[string]bool{},
		lockWatches: map[string]func(){}, cameFor: map[string]bool{},
		graphs: graphs{byData: map[api.UsedFile]*graph{}, small: map[api.UsedFile]*offer{}, downloaded: map[api.UsedFile]bool{}},
	}
	if within, ok := strings.CutPrefix(l.linkPrefix, hubCache+"/"); ok {
		l.linkPrefix = "../../" + within
	}
	if v.Home() != "" {
		l.home = hfhome.At(v.Home())
	}
	return l
}

// OfView returns the Linker of a view that `hfcache run` has made in the cache
// directory, or nil if there is no such view. Knowing its name is the permission.
func (s *Linkers) OfView(name string) *Linker {
	if l, ok := s.byView.Get(name); ok {
		return l
	}
	v, err := view.Open(s.store.Dir, name)
	if err != nil {
		return nil
	}
	return s.byView.Ensure(name, func() *Linker { return s.newLinker(v, filepath.Dir(v.SeenAt()), v.OpenHubCache) })
}

// JobEnded reports whether the view of a `run` has been removed. A sidecar's job ends with its cache.
func (l *Linker) JobEnded() bool {
	if l == l.sidecar {
		return false
	}
	_, err := view.Open(l.store.Dir, l.view.Name())
	return errors.Is(err, os.ErrNotExist)
}

// Check fails if hard links cannot be made in the job's home.
func (l *Linker) Check() error {
	if l.home == nil {
		return nil
	}
	d, err := l.openFolder()
	if err != nil {
		return errors.New(reasonOf(err))
	}
	defer d.Close()
	if err := l.view.TryLink(d.Root); err != nil {
		return errors.New(reasonOf(err))
	}
	return nil
}

// Sidecar describes the one job of a cache that runs beside it.
type Sidecar struct {
	Dir    string        // the job's HF_HUB_CACHE
	View   string        // the view's name; by default one that belongs to Dir
	SeenAt string        // see view.Config
	Grace  time.Duration // see view.Config
}

// StartSidecar starts linking for a job. Call it before the cache serves. If links cannot
// be made, the job downloads, and Sidecar gives the reason.
func (s *Linkers) StartSidecar(job Sidecar) {
	if err := s.startSidecar(job); err != nil {
		s.failure = "--link-into cannot be used: " + err.Error()
		s.log.Warn("files are downloaded, not linked", "reason", s.failure)
	}
}

func (s *Linkers) startSidecar(job Sidecar) (err error) {
	open := func() (*os.Root, error) { return dir.Enter(s.parent, filepath.Base(job.Dir)) }
	var identity string
	if err = os.MkdirAll(job.Dir, 0o755); err == nil {
		s.parent, err = os.OpenRoot(filepath.Dir(job.Dir))
	}
	if err == nil {
		identity, err = identify(open)
	}
	// A restarted sidecar finds its view again. The next job, with an empty folder, does not.
	owner := fmt.Sprintf("%.16x", sha256.Sum256([]byte(identity)))
	if err != nil && job.View == "" {
		return err
	}
	// Even without a folder to link into, a named view must lose what an earlier job has left in it.
	v, viewErr := view.Create(s.store.Dir, view.Config{
		Name: cmp.Or(job.View, owner), Job: cmp.Or(job.View, job.Dir), Owner: owner, SeenAt: job.SeenAt, Grace: job.Grace,
	})
	if viewErr != nil {
		return cmp.Or(err, viewErr)
	} else if err != nil {
		return errors.Join(err, v.Close())
	}
	s.sidecar = s.newLinker(v, job.Dir, open)
	s.log.Info("linking", "into", job.Dir, "view", v.Files(), "seen_at", v.SeenAt())
	return nil
}

// Sidecar returns the Linker of StartSidecar, or else why it has failed, or neither.
func (s *Linkers) Sidecar() (l *Linker, failure string) { return s.sidecar, s.failure }

// Settle brings the tally of every job up to date.
func (s *Linkers) Settle() {
	for _, l := range s.byView.Values() {
		l.Settle()
	}
	if s.sidecar != nil {
		s.sidecar.Settle()
	}
}

// Close stops linking, and lets go of the sidecar's view.
func (s *Linkers) Close() {
	if s.ctx.Err() != nil {
		return
	}
	s.Settle()
	s.closing.Lock()
	s.stop()
	s.closing.Unlock()
	s.work.Wait()
	s.opens.Close()
	s.Settle() // stops the timers
	if s.parent != nil {
		_ = s.parent.Close()
	}
	if s.sidecar == nil {
		return
	}
	for _, name := range changedFiles(s.store, s.sidecar.view) {
		s.log.Warn("a file that the job has used was changed", "file", name)
	}
	if err := s.sidecar.view.Close(); err != nil {
		s.log.Warn("cannot empty the job's view", "err", err)
	}
}
