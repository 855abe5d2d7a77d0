// Package index is a process's own key-value store, for what is written often
// and can be lost: losing it costs lookups and statistics, never a download.
//
// It is the only user of Badger, which runs in memory: on a disk Badger writes
// through memory maps, and a full disk then ends the process. Snapshots carry
// the index over a restart, and show it to the directory's other processes.
package index

import (
	"cmp"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"hfcache/storage"
)

const (
	// MaxValue is the largest value that the index keeps.
	MaxValue = 512 << 10
	// Expendable starts the keys that callers can make up. They have a part of the
	// index to themselves, so that they push no other key out.
	Expendable = "c/"

	// partBytes is the size of each part. A full one drops its oldest quarter.
	partBytes = 8 << 20
	// entryWeight is about what Badger adds to an entry.
	entryWeight = 100

	// A part is saved saveAfter a change, and later by its size at saveRate bytes a second.
	saveAfter = 200 * time.Millisecond
	saveRate  = 1 << 20
)

// Entry is a key with its value.
type Entry struct {
	Key   string
	Value []byte

	Expires uint64 // in Unix seconds
}

// Index is safe for concurrent use. Only Open, Others and Close wait for the
// disk, and an idle index does no I/O.
type Index struct {
	store *storage.Store
	log   *slog.Logger

	mu               sync.RWMutex // guards db and the parts; writers hold it alone
	db               *badger.DB   // nil once closed
	kept, expendable part

	saveMu sync.Mutex // orders snapshots, and changes of slot
	slot   atomic.Pointer[slot]
	warned bool
}

// part is the keys that share a limit and a snapshot.
type part struct {
	name  string      // of its snapshot; the first letter starts its keys in Badger
	bytes int         // at least its size
	timer *time.Timer // set while a snapshot is due
	// unsaved is set after a snapshot has failed. saveMu guards it.
	unsaved bool
}

func (p *part) key(key string) []byte { return []byte(p.name[:1] + key) }

func (x *Index) partOf(key string) *part {
	if strings.HasPrefix(key, Expendable) {
		return &x.expendable
	}
	return &x.kept
}

// Open takes over an index that no running process has, or starts one. The
// caller closes it before the store.
func Open(store *storage.Store, log *slog.Logger) *Index {
	x := &Index{store: store, log: log, kept: part{name: KeptSnapshot}, expendable: part{name: ExpendableSnapshot}}
	// With two levels, every compaction drops what has been replaced.
	db, err := badger.Open(badger.DefaultOptions("").WithInMemory(true).WithLogger(nil).WithMetricsEnabled(false).
		WithMemTableSize(4 << 20).WithNumMemtables(1).WithValueThreshold(MaxValue + 1024).
		WithCompression(options.None).WithBlockCacheSize(0).WithDetectConflicts(false).
		WithMaxLevels(2).WithNumCompactors(2).WithNumLevelZeroTables(1).WithNumLevelZeroTablesStall(3))
	if err != nil {
		log.Error("running without an index", "err", err)
		return x
	}
	x.db = db
	for _, e := range x.inherit() {
		x.set(e)
	}
	return x
}

// Put stores a value for a time, unless it is too large.
func (x *Index) Put(key string, value []byte, ttl time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.db == nil || len(value) > MaxValue {
		return
	}
	x.set(Entry{key, value, uint64(time.Now().Add(ttl).Unix())})
	x.changed(x.partOf(key))
}

// Delete removes a key.
func (x *Index) Delete(key string) {
	if _, ok := x.Get(key); ok {
		x.Put(key, nil, -time.Hour)
	}
}

// set needs x.mu.
func (x *Index) set(e Entry) {
	p := x.partOf(e.Key)
	err := x.db.Update(func(txn *badger.Txn) error {
		return txn.SetEntry(&badger.Entry{Key: p.key(e.Key), Value: e.Value, ExpiresAt: e.Expires})
	})
	p.bytes += entryWeight + len(e.Key) + len(e.Value)
	if err == nil && p.bytes > partBytes {
		err = x.trim(p)
	}
	if err != nil {
		x.log.Warn("cannot write to the index", "err", err)
	}
}

// trim measures a part, and drops the oldest entries beyond three quarters of its limit. It needs x.mu.
func (x *Index) trim(p *part) error {
	batch := x.db.NewWriteBatch()
	defer batch.Cancel()
	p.bytes = 0
	total := 0
	for _, e := range slices.Backward(x.list(p, "", false)) {
		total += e.weight
		if total <= partBytes/4*3 {
			p.bytes = total
		} else if err := batch.Delete(p.key(e.Key)); err != nil {
			return err
		}
	}
	return batch.Flush()
}

// versioned is an entry as Badger has it. A later write has a higher version.
type versioned struct {
	Entry
	version uint64
	weight  int
}

func byVersion(a, b versioned) int { return cmp.Compare(a.version, b.version) }

// list returns a part's entries under prefix, the oldest first. It needs x.mu, at least to read.
func (x *Index) list(p *part, prefix string, withValues bool) (entries []versioned) {
	if x.db == nil {
		return nil
	}
	_ = x.db.View(func(txn *badger.Txn) error { // memory does not fail
		it := txn.NewIterator(badger.IteratorOptions{Prefix: p.key(prefix)})
		defer it.Close()
		for it.Rewind(); it.Valid(); it.Next() {
			item := it.Item()
			e := versioned{Entry{Key: string(item.Key()[1:]), Expires: item.ExpiresAt()}, item.Version(), entryWeight + int(item.EstimatedSize())}
			if withValues {
				e.Value, _ = item.ValueCopy(nil)
			}
			entries = append(entries, e)
		}
		return nil
	})
	slices.SortFunc(entries, byVersion)
	return entries
}

// Get returns a value of this index.
func (x *Index) Get(key string) (value []byte, ok bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	ok = x.db != nil && x.db.View(func(txn *badger.Txn) error {
		item, err := txn.Get(x.partOf(key).key(key))
		if err == nil {
			value, err = item.ValueCopy(nil)
		}
		return err
	}) == nil
	return value, ok
}

// Values returns this index's values of all keys that start with prefix, the
// oldest first. Expendable keys need a prefix that says so.
func (x *Index) Values(prefix string) (values [][]byte) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, e := range x.list(x.partOf(prefix), prefix, true) {
		values = append(values, e.Value)
	}
	return values
}

// changed has a part saved soon. It needs x.mu.
func (x *Index) changed(p *part) {
	if p.timer == nil {
		p.timer = time.AfterFunc(saveAfter+time.Duration(p.bytes)*time.Second/saveRate, func() { x.save(p) })
	}
}

// Close saves what has changed, and leaves the index for another process to take over.
func (x *Index) Close() {
	x.save(&x.kept)
	x.save(&x.expendable)
	x.saveMu.Lock()
	defer x.saveMu.Unlock()
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.db != nil {
		_ = x.db.Close() // it only frees memory
		x.db = nil
	}
	x.slot.Swap(nil).release()
}
