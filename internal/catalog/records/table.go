package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"sync"

	"golang.org/x/sync/singleflight"

	"hfcache/internal/lru"
	"hfcache/storage"
)

// rowWeight is about the memory that a record takes beside its content.
const rowWeight = 300

// maxShared is the largest record that a bucket takes.
const maxShared = 64 << 20

// Table is one kind of record, with the recently used ones in memory.
//
// Its reads differ in where they look:
//
//	Remembered  memory
//	Get         memory, then the disk
//	Read        the disk, to see what other processes have changed or deleted
//	Recover     the disk, then the bucket
//
// Where a read takes a function, it skips the records which that rejects. Nil accepts all.
//
// A write waits for the disk only briefly. If that is full or frozen, memory stands in for it.
type Table[K comparable, V any] struct {
	*place
	// Name gives a record's name in the store and in the bucket.
	Name   func(K) string
	memory *lru.Map[K, row[V]]
	// encode and decode use JSON by default. encode returns nil for a value that is not in memory.
	encode func(V) []byte
	decode func([]byte) (V, bool)
	// load reads a record from the disk, and says what memory it takes. It is loadWhole by default.
	load func(K) (value V, weight int, ok bool)
	// created, if set, is called after a record has been written where there was none.
	created func(K)

	mu    sync.Mutex // keeps a read of the disk from replacing in memory what was saved meanwhile
	saves uint64
}

type row[V any] struct {
	value V
	// unsaved is set when the disk did not take it, so that memory stands in for it.
	unsaved bool
	// serial is the table's count of saves when this key was last saved, or 0.
	serial uint64
}

func newTable[K comparable, V any](p *place, bytes int, name func(K) string) *Table[K, V] {
	t := &Table[K, V]{place: p, Name: name, memory: lru.New[K, row[V]](bytes)}
	t.encode = func(value V) []byte {
		data, _ := json.Marshal(value) // records are plain data
		return data
	}
	t.decode = Decode[V]
	t.load = t.loadWhole
	return t
}

func (t *Table[K, V]) loadWhole(key K) (value V, weight int, ok bool) {
	data, err := t.Store.Record(t.Name(key))
	value, ok = t.decode(data)
	return value, weightOf(data), ok && err == nil
}

// shareLoads makes readers at the same moment share one copy of a record. It is
// for large records that never change.
func (t *Table[K, V]) shareLoads() {
	type loaded struct {
		value  V
		weight int
		ok     bool
	}
	load, loads := t.load, new(singleflight.Group)
	t.load = func(key K) (V, int, bool) {
		shared, _, _ := loads.Do(t.Name(key), func() (any, error) {
			value, weight, ok := load(key)
			return loaded{value, weight, ok}, nil
		})
		if l := shared.(loaded); l.ok {
			return l.value, l.weight, true
		}
		return load(key) // it may have been written since that read began
	}
}

func weightOf(record []byte) int { return 2 * len(record) }

// Remembered returns a record if it is in memory.
func (t *Table[K, V]) Remembered(key K) (V, bool) {
	r, ok := t.memory.Get(key)
	return r.value, ok
}

// Get returns a record from memory, or else from the disk.
func (t *Table[K, V]) Get(key K, accept func(V) bool) (V, bool) {
	if r, ok := t.memory.Get(key); ok && accepts(accept, r.value) {
		return r.value, true
	}
	value, ok := t.read(key, true)
	return value, ok && accepts(accept, value)
}

// Read returns the record that is on the disk. It corrects memory but adds
// nothing to it, so that a walk over all records pushes nothing out.
func (t *Table[K, V]) Read(key K) (V, bool) { return t.read(key, false) }

// Recover returns a record from the disk, or else takes it over from the bucket.
// It is for when upstream cannot be asked.
func (t *Table[K, V]) Recover(key K, accept func(V) bool) (value V, ok bool) {
	if value, ok := t.read(key, true); ok && accepts(accept, value) {
		return value, true
	}
	if t.Bucket == nil {
		return value, false
	}
	before, _ := t.memory.Get(key)
	data, err := t.Bucket.Record(t.ctx, t.Name(key))
	if latest, _ := t.memory.Get(key); latest.serial > before.serial {
		return latest.value, accepts(accept, latest.value) // it was saved while the bucket answered
	}
	// A long listing is read from the disk, so that it does not stay in memory.
	if err == nil && accept == nil && len(data) > longListing && t.write(key, data) == nil {
		return t.read(key, true)
	}
	value, ok = t.decode(data)
	if err != nil || !ok || !accepts(accept, value) {
		return value, false
	}
	t.save(key, value, data)
	return value, true
}

func accepts[V any](accept func(V) bool, value V) bool { return accept == nil || accept(value) }

func (t *Table[K, V]) read(key K, remember bool) (value V, ok bool) {
	r, remembered := t.memory.Get(key)
	if remembered && r.unsaved {
		return r.value, true
	}
	value, weight, ok := t.load(key)
	t.mu.Lock()
	defer t.mu.Unlock()
	if latest, _ := t.memory.Get(key); latest.serial > r.serial {
		return latest.value, true
	}
	if !ok {
		t.memory.Delete(key)
		return value, false
	}
	if remember || remembered {
		t.remember(key, row[V]{value: value, serial: r.serial}, weight)
	}
	return value, true
}

func (t *Table[K, V]) remember(key K, r row[V], weight int) {
	t.memory.Put(key, r, rowWeight+weight)
}

// Put stores a record on the disk and in the bucket.
func (t *Table[K, V]) Put(key K, value V) {
	data := t.encode(value)
	if data == nil {
		t.memory.Delete(key) // a long listing, whose record is all there was of it
		return
	}
	t.save(key, value, data)
	if t.Bucket != nil {
		t.Bucket.PutRecord(t.Name(key), data)
	}
}

func (t *Table[K, V]) save(key K, value V, data []byte) {
	err := t.write(key, data)
	if err != nil {
		t.Log.Debug("a record is kept in memory only", "err", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.saves++
	t.remember(key, row[V]{value: value, unsaved: err != nil, serial: t.saves}, weightOf(data))
}

func (t *Table[K, V]) write(key K, data []byte) error {
	name := t.Name(key)
	return t.Store.Writes.WithTimeout(len(data), func() error {
		isNew := t.created != nil && !t.saved(key)
		err := t.Store.PutRecord(name, data)
		if err == nil && isNew {
			t.created(key)
		}
		return err
	})
}

func (t *Table[K, V]) saved(key K) bool {
	_, ok := t.Store.RecordTime(t.Name(key))
	return ok
}

// Revoke is Put for a record that takes access away. If it cannot be written,
// the old one at least does not stay for other processes to find.
func (t *Table[K, V]) Revoke(key K, value V) {
	t.Put(key, value)
	if r, _ := t.memory.Get(key); r.unsaved {
		t.eraseUnless(key, t.encode(value))
	}
}

// Restore writes back a record that is in memory but not on the disk: `hfcache
// rm` has removed it, or there was no room for it.
func (t *Table[K, V]) Restore(key K) {
	if r, ok := t.memory.Get(key); ok && !t.saved(key) {
		t.Put(key, r.value)
	}
}

// Share puts a record into the bucket, which may be new or may have let it expire.
func (t *Table[K, V]) Share(key K) {
	if t.Bucket == nil {
		return
	}
	f, err := t.Store.OpenRecord(t.Name(key))
	if err != nil {
		return
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || info.Size() > maxShared {
		return
	}
	if data, err := t.Store.Record(t.Name(key)); err == nil {
		t.Bucket.PutRecord(t.Name(key), data)
	}
}

// Delete removes a record that this cache has, here and from the bucket.
func (t *Table[K, V]) Delete(key K) {
	if _, ok := t.Read(key); !ok {
		return
	}
	t.memory.Delete(key)
	t.eraseUnless(key, nil)
	if t.Bucket != nil {
		t.Bucket.PutRecord(t.Name(key), nil)
	}
}

// eraseUnless deletes a record from the disk, unless a write that was held up has made it wanted.
func (t *Table[K, V]) eraseUnless(key K, wanted []byte) {
	name := t.Name(key)
	err := t.Store.Writes.WithTimeout(len(wanted), func() error {
		if data, _ := t.Store.Record(name); wanted != nil && bytes.Equal(data, wanted) {
			return nil
		}
		return t.Store.DeleteRecords(name)
	})
	if err != nil && !errors.Is(err, storage.ErrStalled) {
		t.Log.Error("cannot delete a record", "err", err)
	}
}
