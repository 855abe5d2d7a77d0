package records

import (
	"encoding/json"

	"hfcache/internal/lru"
)

// rowWeight is about the memory that a record takes beside its content.
const rowWeight = 300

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
type Table[K comparable, V any] struct {
	*place
	name   func(K) string
	memory *lru.Map[K, row[V]]
}

type row[V any] struct {
	value V
	// unsaved is set when the disk had no room, so that memory stands in for it.
	unsaved bool
}

func newTable[K comparable, V any](p *place, bytes int, name func(K) string) *Table[K, V] {
	return &Table[K, V]{place: p, name: name, memory: lru.New[K, row[V]](bytes)}
}

// Name is the record's name in the store and in the bucket.
func (t *Table[K, V]) Name(key K) string { return t.name(key) }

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
	data, err := t.Bucket.Record(t.ctx, t.name(key))
	if value, ok = Decode[V](data); err != nil || !ok || !accepts(accept, value) {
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
	data, err := t.Store.Record(t.name(key))
	if value, ok = Decode[V](data); err != nil || !ok {
		t.memory.Delete(key)
		return value, false
	}
	if remember || remembered {
		t.remember(key, row[V]{value: value}, data)
	}
	return value, true
}

func (t *Table[K, V]) remember(key K, r row[V], data []byte) {
	t.memory.Put(key, r, rowWeight+2*len(data))
}

// Put stores a record on the disk and in the bucket.
func (t *Table[K, V]) Put(key K, value V) {
	data, err := json.Marshal(value)
	if err != nil {
		t.Log.Error("cannot encode a record", "err", err)
		return
	}
	t.save(key, value, data)
	if t.Bucket != nil {
		t.Bucket.PutRecord(t.name(key), data)
	}
}

func (t *Table[K, V]) save(key K, value V, data []byte) {
	err := t.Store.PutRecord(t.name(key), data)
	if err != nil {
		t.Log.Debug("a record is kept in memory only", "err", err)
	}
	t.remember(key, row[V]{value: value, unsaved: err != nil}, data)
}

// Claim stores a record on the disk unless some process has stored one, and
// returns the one that counts.
func (t *Table[K, V]) Claim(key K, value V) V {
	if existing, ok := t.read(key, true); ok {
		return existing
	}
	data, _ := json.Marshal(value) // records are plain data
	stored, err := t.Store.ClaimRecord(t.name(key), data)
	if winner, ok := Decode[V](stored); err == nil && ok {
		t.remember(key, row[V]{value: winner}, stored)
		return winner
	}
	t.save(key, value, data)
	return value
}

// Revoke is Put for a record that takes access away. If it cannot be written,
// the old one at least does not stay for other processes to find.
func (t *Table[K, V]) Revoke(key K, value V) {
	t.Put(key, value)
	if r, _ := t.memory.Get(key); r.unsaved {
		t.erase(key)
	}
}

// Restore writes back a record that is in memory but not on the disk: `hfcache
// rm` has removed it, or there was no room for it.
func (t *Table[K, V]) Restore(key K) {
	if r, ok := t.memory.Get(key); ok {
		if _, saved := t.Store.RecordTime(t.name(key)); !saved {
			t.Put(key, r.value)
		}
	}
}

// Share puts a record into the bucket, which may be new or may have let it expire.
func (t *Table[K, V]) Share(key K) {
	if t.Bucket == nil {
		return
	}
	if data, err := t.Store.Record(t.name(key)); err == nil {
		t.Bucket.PutRecord(t.name(key), data)
	}
}

// Delete removes a record that this cache has, here and from the bucket.
func (t *Table[K, V]) Delete(key K) {
	if _, ok := t.Read(key); !ok {
		return
	}
	t.Forget(key)
	if t.erase(key); t.Bucket != nil {
		t.Bucket.PutRecord(t.name(key), nil)
	}
}

// Forget drops a record from memory only.
func (t *Table[K, V]) Forget(key K) { t.memory.Delete(key) }

func (t *Table[K, V]) erase(key K) {
	if err := t.Store.DeleteRecords(t.name(key)); err != nil {
		t.Log.Error("cannot delete a record", "err", err)
	}
}
