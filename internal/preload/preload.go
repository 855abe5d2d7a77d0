// Package preload reads the weights that a linked job will load into the page cache,
// while the job is still importing. It works in `hfcache run`, since page cache counts
// against the cgroup that reads it.
//
// It reads only what the cache directory has, and sends no request. Whatever goes
// wrong, the job just reads the file itself.
package preload

import (
	"context"
	"log/slog"
	"math"
	"os"
	"runtime"
	"sync"
	"time"

	"hfcache/internal/api"
	"hfcache/internal/catalog/inventory"
	"hfcache/internal/hub"
	"hfcache/internal/opens"
	"hfcache/internal/retry"
	"hfcache/storage"
	"hfcache/storage/view"
)

const (
	// lookEvery is how often an idle Preloader looks for new files and at the free memory.
	lookEvery = 200 * time.Millisecond
	// closePatience bounds the wait for a read from a disk that hangs.
	closePatience = 2 * time.Second
)

// Config describes the job.
type Config struct {
	Store   *storage.Store
	View    *view.View
	Command []string
	Log     *slog.Logger
}

// Preloader reads ahead for one job. Its methods do nothing on nil.
type Preloader struct {
	Config
	inventory *inventory.Inventory
	opens     opens.Watcher
	stop      context.CancelFunc
	wake      chan struct{}
	done      chan struct{}

	// These use the machine, and only the reading goroutine calls them.
	read      func(ctx context.Context, path string, from, to int64, streams int) (reached int64, err error)
	available func() int64
	jobWaits  func() bool
	reading   bool // the last step has read; only that goroutine uses it

	mu      sync.Mutex
	begun   bool // the command has been started
	journal int64
	watched map[string]bool  // folders of repos
	models  []*model         // in the order in which they became known
	files   map[string]*file // by their names in the job's cache
	current *model           // whose weights the job has opened last
	asks    int              // counts the job's requests for models
	ceiling int64            // on what is held, after the kernel has taken some of it back
	ownOpen *file            // whose events are the Preloader's own
}

// Start begins with the models that the command names. It returns nil on macOS.
func Start(cfg Config) *Preloader {
	if runtime.GOOS != "linux" {
		return nil
	}
	p := newPreloader(cfg)
	p.expectNamed(parseCommand(cfg.Command))
	var ctx context.Context
	ctx, p.stop = context.WithCancel(context.Background())
	go p.run(ctx)
	return p
}

func newPreloader(cfg Config) *Preloader {
	return &Preloader{
		Config: cfg, inventory: inventory.New(cfg.Store, cfg.Log),
		read: readAhead, available: func() int64 { return availableMemory(os.DirFS("/")) }, jobWaits: new(descendants).waitForDisk,
		wake: make(chan struct{}, 1), done: make(chan struct{}),
		watched: map[string]bool{}, files: map[string]*file{}, ceiling: math.MaxInt64,
	}
}

// Expect adds a commit of the job's list, with the files that the list selects. They
// need not be cached yet. Commits are read in the order of the calls.
func (p *Preloader) Expect(repo hub.Repo, commit string, files []api.File) {
	if p == nil || repo.Kind != hub.Model {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	m, _ := p.modelOf(repo, commit)
	m.listed = true
	p.choose(m, files)
	p.nudge()
}

// Begin says that the command is about to start. What is asked for and opened from now on is its doing.
func (p *Preloader) Begin() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	_, p.journal = p.View.JournalFrom(0)
	p.begun = true
	if p.View.Home() == "" {
		p.watch(p.View.LinkPath(view.Use{}), func() {})
	}
	for _, m := range p.models {
		p.watchRepo(m)
	}
}

// Close stops reading. What has been read stays in memory, for the next job. It may be called again.
func (p *Preloader) Close() {
	if p == nil {
		return
	}
	p.stop()
	select {
	case <-p.done:
		p.opens.Close()
	case <-time.After(closePatience):
	}
}

func (p *Preloader) nudge() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *Preloader) run(ctx context.Context) {
	defer close(p.done)
	for ctx.Err() == nil {
		if p.step(ctx) {
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(lookEvery):
		case <-p.wake:
			_ = retry.Sleep(ctx, lookEvery/10) // a job may open files by the thousand
		}
	}
}
