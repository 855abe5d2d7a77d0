package index

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"hfcache/storage"
	"hfcache/storage/digest"
	"hfcache/storage/dir"
)

// Badger writes through memory maps, so a full disk kills its process, and a
// damaged table can too. It is therefore on disk only with room to spare, and
// is given only tables whose checksums we have recorded.
const (
	indexFreeFloor = 256 << 20
	// minSizeForIndex keeps the index within the margin that blobs leave.
	minSizeForIndex = (1 << 30) - (1<<30)/50
	maxIndexSlots   = 256
	tableSums       = "tables.json"
)

// indexDB is a Badger database, in a directory or in memory.
type indexDB struct {
	*badger.DB
	store *storage.Store
	log   *slog.Logger
	path  string      // "" in memory
	lock  *os.File    // keeps other processes out of dir
	home  fs.FileInfo // of dir when it was opened
	sums  map[string]tableSum
	bytes int64 // of dir, as last entered in the ledger
}

type tableSum struct {
	Size int64  `json:"size"`
	CRC  uint32 `json:"crc"`
}

func indexOptions(path string) badger.Options {
	return badger.DefaultOptions(path).WithInMemory(path == "").WithLogger(nil).WithMetricsEnabled(false).
		WithMemTableSize(4 << 20).WithNumMemtables(2).WithValueThreshold(MaxValue + 1024).WithValueLogFileSize(4 << 20).
		WithCompression(options.None).WithBlockCacheSize(0).WithDetectConflicts(false).
		WithNumCompactors(2).WithNumLevelZeroTables(2).WithNumLevelZeroTablesStall(8)
}

// openIndexDB takes the lowest free index directory, or else memory.
func (x *Index) openIndexDB() *indexDB {
	s := x.store
	_, free := s.Dir.Volume()
	if s.Dir.Local && s.Dir.LocksWork && free >= indexFreeFloor && s.MaxBlob() >= minSizeForIndex {
		for slot := range maxIndexSlots {
			db, err := x.openIndexDir(s.Dir.Path("index", fmt.Sprintf("%d-%d", os.Getuid(), slot)))
			if err == nil {
				return db
			}
			if !errors.Is(err, syscall.EWOULDBLOCK) {
				x.log.Warn("the index is kept in memory", "err", err)
				break
			}
		}
	}
	db, err := badger.Open(indexOptions(""))
	if err != nil {
		x.log.Error("running without an index", "err", err)
		return nil
	}
	return &indexDB{DB: db, store: s, log: x.log}
}

func (x *Index) openIndexDir(path string) (*indexDB, error) {
	s := x.store
	lock, err := s.Dir.LockIndex(path)
	if err != nil {
		return nil, err
	}
	db := &indexDB{store: s, log: x.log, path: path, lock: lock}
	if err = db.open(); err != nil {
		x.log.Warn("the index is damaged and starts empty; no cached file is lost", "dir", path, "err", err)
		if err = s.Dir.RemoveTree(path); err == nil {
			err = db.open()
		}
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return db, nil
}

func (db *indexDB) open() (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("open: %v", cause)
		}
	}()
	if err := db.store.Dir.MkdirAll(db.path); err != nil {
		return err
	}
	if db.home, err = os.Stat(db.path); err != nil {
		return err
	}
	recorded := map[string]tableSum{}
	if text, err := os.ReadFile(filepath.Join(db.path, tableSums)); err == nil {
		_ = json.Unmarshal(text, &recorded) // if not, no table is vouched for
	}
	db.sums = nil
	if db.sums, err = db.sumTables(); err != nil {
		return err
	}
	for name, sum := range db.sums {
		if recorded[name] != sum {
			return fmt.Errorf("table %s: %w", name, digest.ErrCorrupt)
		}
	}
	db.bytes = db.measure()
	db.DB, err = badger.Open(indexOptions(db.path))
	return err
}

// sumTables checksums the tables that Badger has finished. They never change.
func (db *indexDB) sumTables() (map[string]tableSum, error) {
	sums := map[string]tableSum{}
	return sums, dir.EachEntry(db.path, func(info fs.FileInfo) error {
		name := info.Name()
		if known, ok := db.sums[name]; ok && known.Size == info.Size() && db.listed(name) {
			sums[name] = known
		} else if filepath.Ext(name) == ".sst" && db.listed(name) {
			content, err := os.ReadFile(filepath.Join(db.path, name))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			sums[name] = tableSum{info.Size(), crc32.ChecksumIEEE(content)}
		}
		return nil
	})
}

// listed reports whether a table is complete. While Badger is not running, all are.
func (db *indexDB) listed(name string) bool {
	if db.DB == nil || db.IsClosed() {
		return true
	}
	for _, table := range db.Tables() {
		if name == fmt.Sprintf("%06d.sst", table.ID) {
			return true
		}
	}
	return false
}

func (db *indexDB) measure() int64 {
	info, err := os.Stat(db.path)
	if err != nil {
		return 0
	}
	bytes, _ := db.store.Dir.Use(db.path, info)
	return bytes
}

// settle records new tables and the directory's growth.
func (db *indexDB) settle() error {
	if db.path == "" {
		return nil
	}
	sums, err := db.sumTables()
	if err == nil && !maps.Equal(sums, db.sums) {
		db.sums = sums
		text, _ := json.Marshal(sums)
		err = db.store.Dir.ReplaceFile(filepath.Join(db.path, tableSums), text, dir.SharedMode)
	}
	bytes := db.measure()
	if db.store.ReserveMetadata(bytes-db.bytes) == nil {
		db.bytes = bytes
	}
	return err
}

func (db *indexDB) writable() bool {
	_, free := db.store.Dir.Volume()
	return db.path == "" || free >= indexFreeFloor
}

// vanished reports whether the directory has been deleted. By now another
// process may have made a new one of the same name.
func (db *indexDB) vanished() bool {
	if db.path == "" {
		return false
	}
	home, err := os.Stat(db.path)
	_, manifestErr := os.Stat(filepath.Join(db.path, badger.ManifestFilename))
	return err != nil || manifestErr != nil || !os.SameFile(home, db.home)
}

func (db *indexDB) full() bool {
	var bytes int64
	for _, table := range db.Tables() {
		bytes += int64(table.OnDiskSize)
	}
	return bytes > maxDiskIndex || db.path == "" && bytes > maxMemoryIndex
}

// abandon lets go of a database that cannot be closed, because closing writes.
// Its log lets the next process recover it.
func (db *indexDB) abandon() { _ = db.lock.Close() }

func (db *indexDB) close() {
	if db.path != "" {
		defer db.abandon()
	}
	if db.writable() && !db.vanished() {
		if err := errors.Join(db.Close(), db.settle()); err != nil {
			db.log.Warn("cannot close the index", "err", err)
		}
	}
}
