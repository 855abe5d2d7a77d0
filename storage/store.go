// Package storage owns the cache directory: blobs named by digest, the fills
// that produce them, small records, the limits on space, and the index. Any
// number of processes may use one directory at once. It knows no HTTP and no
// Hub; docs/format.md describes the format.
package storage

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"

	"hfcache/internal/lru"
)

const (
	formatVersion = 1
	formatPrefix  = "hfcache format "
	secretSize    = 32

	defaultConnections = 16
	// poolSize connections are shared by all fills, and as many again are set
	// aside so that each new fill starts at once.
	poolSize = 64
)

// Amount is a number of bytes, or a share of some total.
type Amount struct {
	Bytes   int64
	Percent float64
}

func (a Amount) of(total int64) int64 { return a.Bytes + int64(a.Percent/100*float64(total)) }

// Config configures a Store. Only Dir is required.
type Config struct {
	Dir         string
	MaxSize     Amount  // of the volume; zero for no limit
	MinFree     *Amount // of the volume; nil for 5%, at most 10 GiB
	MaxKept     Amount  // of the capacity
	Connections int     // per fill
	Log         *slog.Logger
}

// Counters count what a Store has done since it was opened.
type Counters struct {
	Evictions    atomic.Int64
	HashFailures atomic.Int64
}

// Store is one process's handle on a cache directory.
type Store struct {
	Counters Counters

	cfg    Config
	log    *slog.Logger
	secret []byte
	group  int // of the directory; everything in it gets the same
	// domain is shared by the processes that see one page cache for the
	// directory. Only they can follow or resume each other's fills.
	domain    string
	locksWork bool
	localDisk bool
	formatted atomic.Bool

	ctx   context.Context // ends fills at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup

	known    *lru.Map[Key, *stored]
	rehashes singleflight.Group
	taints   *lru.Map[Key, time.Time]
	walks    *lru.Map[Key, *walk]
	unstored *lru.Map[Key, bool] // passed through, and warned about

	fillsMu    sync.Mutex
	fills      map[Blob]*fill
	sharedPool chan struct{}
	firstPool  chan struct{}

	ledger  ledger
	evictor evictor
	holds   holdCache

	indexOnce sync.Once
	index     *Index
}

// Open opens or creates a cache directory. A full disk does not make it fail,
// and it takes the same time however much is cached.
func Open(cfg Config) (*Store, error) {
	cfg.Connections = cmp.Or(cfg.Connections, defaultConnections)
	s := &Store{
		cfg:        cfg,
		log:        cmp.Or(cfg.Log, slog.New(slog.DiscardHandler)),
		group:      -1,
		known:      lru.New[Key, *stored](knownBytes),
		taints:     lru.New[Key, time.Time](1024),
		walks:      lru.New[Key, *walk](1024),
		unstored:   lru.New[Key, bool](1024),
		fills:      map[Blob]*fill{},
		sharedPool: make(chan struct{}, max(poolSize, cfg.Connections)),
		firstPool:  make(chan struct{}, poolSize),
	}
	if err := s.checkFormat(); err != nil {
		return nil, err
	}
	if err := s.prepare(); isFull(err) {
		s.log.Warn("the disk is full; files are passed through until there is room", "dir", cfg.Dir)
	} else if err != nil {
		return nil, fmt.Errorf("cannot use %s as the cache directory (choose another with --dir, or see `hfcache init`): %w", cfg.Dir, err)
	}
	if s.secret == nil {
		s.secret = randomBytes(secretSize)
	}
	s.domain, s.localDisk, s.locksWork = inspectVolume(cfg.Dir)
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// Init makes dir, and the cache that it may hold, usable by every member of a
// group. The caller must own it or be root.
func Init(dir string, group int) error {
	if err := Recognize(dir); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
			return err
		}
	} else if err != nil {
		return err
	}
	if err := os.Mkdir(dir, rootMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Stat(dir)
	if err == nil && group >= 0 && int(sysStat(info).Gid) != group {
		err = regroup(dir, group)
	}
	if err != nil {
		return err
	}
	return os.Chmod(dir, rootMode)
}

// regroup gives a cache to a group: the root last, so that it can be repeated.
func regroup(dir string, group int) error {
	for _, name := range rootNames {
		err := filepath.Walk(filepath.Join(dir, name), func(path string, info fs.FileInfo, err error) error {
			if err == nil && (info.IsDir() || !isLinked(info)) {
				err = os.Lchown(path, -1, group)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return os.Chown(dir, -1, group)
}

var rootNames = []string{"format", "secret", "usage", "blobs", "partial", "records", "index", "tmp"}

// Recognize fails unless dir is empty or a cache that this release can use. It writes nothing.
func Recognize(dir string) error {
	s := &Store{cfg: Config{Dir: dir}}
	if err := s.checkFormat(); err != nil || s.formatted.Load() {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); !slices.Contains(rootNames, name) && name != "lost+found" && name[0] != '.' {
			return fmt.Errorf("%s is not a cache directory, and not empty: it holds %q; choose another --dir", dir, name)
		}
	}
	return err
}

// Close stops running fills, leaving them to be resumed, and closes the index.
func (s *Store) Close() {
	s.fillsMu.Lock()
	s.stop()
	s.fillsMu.Unlock()
	s.tasks.Wait()
	s.indexOnce.Do(func() { s.index = &Index{store: s} })
	s.index.close()
	s.ledger.close()
}

// Dir is the path of the directory.
func (s *Store) Dir() string { return s.cfg.Dir }

// Secret is a random key shared by all users of the directory.
func (s *Store) Secret() []byte { return s.secret }

func (s *Store) path(parts ...string) string {
	return filepath.Join(s.cfg.Dir, filepath.Join(parts...))
}

// checkFormat refuses a directory that this release does not understand. It writes nothing.
func (s *Store) checkFormat() error {
	text, err := os.ReadFile(s.path("format"))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0 {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot read the cache directory (choose another with --dir, or see `hfcache init`): %w", err)
	}
	number, ours := strings.CutPrefix(strings.TrimSpace(string(text)), formatPrefix)
	version, err := strconv.Atoi(number)
	if !ours || err != nil || version < 1 {
		return fmt.Errorf("%s is not an hfcache format file: choose another --dir, or delete that file if the directory is a cache", s.path("format"))
	}
	if version > formatVersion {
		return fmt.Errorf("%s has format %d, written by a newer hfcache; this one reads format %d: upgrade hfcache or choose another --dir",
			s.cfg.Dir, version, formatVersion)
	}
	s.formatted.Store(true)
	return nil
}

func (s *Store) prepare() error {
	if _, err := os.Stat(s.cfg.Dir); errors.Is(err, fs.ErrNotExist) {
		if err := Init(s.cfg.Dir, -1); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	info, err := os.Stat(s.cfg.Dir)
	if err != nil {
		return err
	}
	s.group = int(sysStat(info).Gid)
	if err := s.loadSecret(); err != nil {
		return err
	}
	// Finding out now is clearer than failing at the first download.
	probe, err := s.createTemp(sharedMode)
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// markFormat writes the format file. It precedes every write of data, since a
// full disk may have prevented it at the start.
func (s *Store) markFormat() error {
	if !s.formatted.CompareAndSwap(false, true) {
		return nil
	}
	err := s.replaceFile(s.path("format"), fmt.Appendf(nil, "%s%d\n", formatPrefix, formatVersion), sharedMode)
	s.formatted.Store(err == nil)
	return err
}

func (s *Store) loadSecret() error {
	path := s.path("secret")
	secret, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		secret, err = s.createOnce(path, randomBytes(secretSize), secretMode)
	}
	if err == nil && len(secret) != secretSize {
		secret = randomBytes(secretSize)
		err = s.replaceFile(path, secret, secretMode)
	}
	if err == nil {
		s.secret = secret
	}
	return err
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}

func isFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, ErrNoSpace)
}
