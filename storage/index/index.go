// Package index is a process's own key-value store. It is the only user of Badger.
package index

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dgraph-io/badger/v4"

	"hfcache/storage"
)

const (
	// MaxValue is the largest value that the index keeps.
	MaxValue = 512 << 10
	// Expendable starts the keys that go first when the index is full.
	Expendable = "c/"

	indexFlushAfter = 200 * time.Millisecond
	maxPendingBytes = 4 << 20
	maxDiskIndex    = 32 << 20
	maxMemoryIndex  = 8 << 20
)

// Index is a process's own key-value store, for what is written often and can
// be lost: losing it costs lookups and statistics, never a download. Writes are
// batched, and an idle index does no I/O. Its size is bounded.
type Index struct {
	store *storage.Store
	log   *slog.Logger

	mu           sync.Mutex
	pending      map[string]indexEntry
	flushing     map[string]indexEntry
	pendingBytes int
	timer        *time.Timer // set while a flush is due

	flushMu sync.Mutex   // orders flushes and closing
	dbMu    sync.RWMutex // guards replacing db
	db      *indexDB     // nil once closed, or if even memory failed
}

type indexEntry struct {
	value   []byte // nil deletes
	expires time.Time
}

// live is the value, or nil once it has expired.
func (e indexEntry) live() []byte {
	if time.Now().After(e.expires) {
		return nil
	}
	return e.value
}

// Open opens an index in the store's directory, or else in memory. The caller closes it before the store.
func Open(store *storage.Store, log *slog.Logger) *Index {
	x := &Index{store: store, log: log, pending: map[string]indexEntry{}}
	x.db = x.openIndexDB()
	return x
}

// Put stores a value for a time, unless it is too large or too much is waiting to be written.
func (x *Index) Put(key string, value []byte, ttl time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	size := len(key) + len(value) + 100
	if x.pending == nil || len(value) > MaxValue || x.pendingBytes+size > maxPendingBytes && value != nil {
		return
	}
	x.pending[key] = indexEntry{value, time.Now().Add(ttl)}
	x.pendingBytes += size
	if x.timer == nil {
		x.timer = time.AfterFunc(indexFlushAfter, x.flush)
	}
}

// Delete removes a key.
func (x *Index) Delete(key string) {
	if _, ok := x.Get(key); ok {
		x.Put(key, nil, 0)
	}
}

// Get returns a value, which must not be changed.
func (x *Index) Get(key string) (value []byte, ok bool) {
	x.mu.Lock()
	entry, ok := x.pending[key]
	if !ok {
		entry, ok = x.flushing[key]
	}
	x.mu.Unlock()
	if ok {
		value = entry.live()
		return value, value != nil
	}
	err := x.view(func(txn *badger.Txn) error {
		item, err := txn.Get([]byte(key))
		if err == nil {
			value, err = item.ValueCopy(nil)
		}
		return err
	})
	return value, err == nil
}

// Values returns the values of all keys that start with prefix, in no order.
func (x *Index) Values(prefix string) [][]byte {
	found := map[string][]byte{}
	x.mu.Lock()
	for _, batch := range []map[string]indexEntry{x.flushing, x.pending} {
		for key, entry := range batch {
			if strings.HasPrefix(key, prefix) {
				found[key] = entry.live()
			}
		}
	}
	x.mu.Unlock()
	_ = x.view(func(txn *badger.Txn) error { // a damaged index is an empty one
		it := txn.NewIterator(badger.IteratorOptions{Prefix: []byte(prefix)})
		defer it.Close()
		for it.Rewind(); it.Valid(); it.Next() {
			key := string(it.Item().Key())
			if _, newer := found[key]; !newer {
				found[key], _ = it.Item().ValueCopy(nil)
			}
		}
		return nil
	})
	return slices.DeleteFunc(slices.Collect(maps.Values(found)), func(value []byte) bool { return value == nil })
}

func (x *Index) view(read func(*badger.Txn) error) error {
	x.dbMu.RLock()
	defer x.dbMu.RUnlock()
	if x.db == nil {
		return badger.ErrDBClosed
	}
	return x.db.View(read)
}

func (x *Index) flush() {
	x.flushMu.Lock()
	defer x.flushMu.Unlock()
	x.mu.Lock()
	x.timer = nil
	// What cannot be written waits in memory for the next Put.
	if len(x.pending) == 0 || x.db == nil || !x.db.writable() {
		x.mu.Unlock()
		return
	}
	batch := x.pending
	x.pending, x.flushing, x.pendingBytes = map[string]indexEntry{}, batch, 0
	x.mu.Unlock()

	if x.db.vanished() {
		x.dbMu.Lock()
		x.db.abandon()
		x.db = x.openIndexDB()
		x.dbMu.Unlock()
	}
	if x.db != nil {
		if err := errors.Join(x.trim(), x.write(batch), x.db.settle()); err != nil {
			x.log.Warn("cannot write to the index", "err", err)
		}
	}
	x.mu.Lock()
	x.flushing = nil
	x.mu.Unlock()
}

func (x *Index) write(entries map[string]indexEntry) error {
	batch := x.db.NewWriteBatch()
	defer batch.Cancel()
	for key, entry := range entries {
		var err error
		if entry.value == nil {
			err = batch.Delete([]byte(key))
		} else {
			err = batch.SetEntry(badger.NewEntry([]byte(key), entry.value).WithTTL(time.Until(entry.expires)))
		}
		if err != nil {
			return err
		}
	}
	return batch.Flush()
}

// trim starts afresh when the index is full.
func (x *Index) trim() error {
	if !x.db.full() {
		return nil
	}
	x.dbMu.Lock()
	defer x.dbMu.Unlock()
	if err := x.db.DropPrefix([]byte(Expendable)); err != nil || !x.db.full() {
		return err
	}
	return x.db.DropAll()
}

// Close writes what is pending.
func (x *Index) Close() {
	x.flush()
	x.flushMu.Lock()
	defer x.flushMu.Unlock()
	x.mu.Lock()
	if x.pending = nil; x.timer != nil {
		x.timer.Stop()
	}
	x.mu.Unlock()
	x.dbMu.Lock()
	defer x.dbMu.Unlock()
	if x.db != nil {
		x.db.close()
		x.db = nil
	}
}
