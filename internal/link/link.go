package link

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/lru"
	"hfcache/storage"
	"hfcache/storage/dir"
)

// maxViews are linked for at a time.
const maxViews = 1024

// Linkers holds the Linker of each job that one cache links for.
type Linkers struct {
	store  *storage.Store
	log    *slog.Logger
	closed atomic.Bool
	byView *lru.Map[string, *Linker]

	sidecar *Linker
	failure string // why there is none, although one was asked for
	// parent holds the sidecar's folder. It stays open, so that a link in its place changes nothing.
	parent *os.Root
}

// New returns the Linkers of a cache. The caller closes them before the store.
func New(store *storage.Store, log *slog.Logger) *Linkers {
	return &Linkers{store: store, log: log, byView: lru.New[string, *Linker](maxViews)}
}

func (s *Linkers) newLinker(view *storage.View, open opener) *Linker {
	return &Linker{view: view, open: open, log: s.log, closed: &s.closed, watched: map[api.UsedFile]*watch{}, logged: map[string]bool{}}
}

// OfView returns the Linker of a view that `hfcache run` has made in the cache
// directory, or nil if there is no such view. Knowing its name is the permission.
func (s *Linkers) OfView(name string) *Linker {
	if l, ok := s.byView.Get(name); ok {
		return l
	}
	view, err := s.store.OpenView(name)
	if err != nil {
		return nil
	}
	return s.byView.Ensure(name, func() *Linker { return s.newLinker(view, view.OpenHubCache) })
}

// Sidecar describes the one job of a cache that runs beside it.
type Sidecar struct {
	Dir    string        // the job's HF_HUB_CACHE
	View   string        // the view's name; by default one that belongs to Dir
	SeenAt string        // see storage.ViewConfig
	Grace  time.Duration // see storage.ViewConfig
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
	view, viewErr := s.store.CreateView(storage.ViewConfig{
		Name: cmp.Or(job.View, owner), Job: cmp.Or(job.View, job.Dir), Owner: owner, SeenAt: job.SeenAt, Grace: job.Grace,
	})
	if viewErr != nil {
		return cmp.Or(err, viewErr)
	} else if err != nil {
		return errors.Join(err, view.Close())
	}
	s.sidecar = s.newLinker(view, open)
	s.log.Info("linking", "into", job.Dir, "view", view.Files(), "seen_at", view.SeenAt())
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
	if s.Settle(); s.closed.Swap(true) {
		return
	}
	s.Settle() // stops the timers
	if s.parent != nil {
		_ = s.parent.Close()
	}
	if s.sidecar == nil {
		return
	}
	if err := s.sidecar.view.Close(); err != nil {
		s.log.Warn("cannot empty the job's view", "err", err)
	}
}
