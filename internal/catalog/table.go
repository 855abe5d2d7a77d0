package catalog

import (
	"encoding/json"

	"hfcache/internal/lru"
)

// table is one kind of record, with the recently used ones in memory.
type table[K comparable, V any] struct {
	c      *Catalog
	name   func(K) string
	memory *lru.Map[K, row[V]]
}

type row[V any] struct {
	value V
	// unsaved is set when the disk had no room, so that memory is all there is.
	unsaved bool
}

// reach is how far a lookup goes for a record.
type reach int

const (
	// current accepts what is within its TTL, from memory or the disk.
	current reach = iota
	// lastKnown accepts any age and also looks in the bucket, for upstream is down.
	lastKnown
)

func newTable[K comparable, V any](c *Catalog, bytes int, name func(K) string) table[K, V] {
	return table[K, V]{c: c, name: name, memory: lru.New[K, row[V]](bytes)}
}

// get returns a record that is good. Where memory has none it reads the disk,
// which another process may have written.
func (t table[K, V]) get(key K, good func(V) bool) (V, bool) {
	r, remembered := t.memory.Get(key)
	if remembered && good(r.value) {
		return r.value, true
	}
	value, ok := t.reread(key)
	return value, ok && good(value)
}

// reread is get without trust in memory, which misses what other processes delete.
func (t table[K, V]) reread(key K) (value V, ok bool) {
	if r, ok := t.memory.Get(key); ok && r.unsaved {
		return r.value, true
	}
	data, err := t.c.store.Record(t.name(key))
	if value, ok = decode[V](data); err != nil || !ok {
		t.memory.Delete(key)
		return value, false
	}
	t.memory.Put(key, row[V]{value: value}, entryWeight+2*len(data))
	return value, true
}

// find returns a record that cannot change.
func (t table[K, V]) find(key K, r reach) (V, bool) {
	value, ok := t.get(key, func(V) bool { return true })
	if !ok && r == lastKnown {
		return t.borrow(key, func(V) bool { return true })
	}
	return value, ok
}

// recall returns a good record of any age, from the disk or else the bucket.
func (t table[K, V]) recall(key K, good func(V) bool) (V, bool) {
	if value, ok := t.reread(key); ok && good(value) {
		return value, true
	}
	return t.borrow(key, good)
}

// borrow takes a good record over from the bucket.
func (t table[K, V]) borrow(key K, good func(V) bool) (value V, ok bool) {
	if t.c.cfg.Bucket == nil {
		return value, false
	}
	data, err := t.c.cfg.Bucket.Record(t.c.ctx, t.name(key))
	if value, ok = decode[V](data); err != nil || !ok || !good(value) {
		return value, false
	}
	t.save(key, value, data)
	return value, true
}

func decode[V any](data []byte) (value V, ok bool) {
	ok = string(data) != "null" && json.Unmarshal(data, &value) == nil
	return value, ok
}

func (t table[K, V]) put(key K, value V) {
	data, err := json.Marshal(value)
	if err != nil {
		t.c.log.Error("cannot encode a record", "err", err)
		return
	}
	t.save(key, value, data)
	if t.c.cfg.Bucket != nil {
		t.c.cfg.Bucket.PutRecord(t.name(key), data)
	}
}

func (t table[K, V]) save(key K, value V, data []byte) {
	err := t.c.store.PutRecord(t.name(key), data)
	if err != nil {
		t.c.log.Debug("a record is kept in memory only", "err", err)
	}
	t.memory.Put(key, row[V]{value: value, unsaved: err != nil}, entryWeight+2*len(data))
}

// restore writes back a record that is in use but not on the disk: `hfcache rm`
// has removed it, or there was no room for it.
func (t table[K, V]) restore(key K) {
	if r, ok := t.memory.Get(key); ok {
		if _, saved := t.c.store.RecordTime(t.name(key)); !saved {
			t.put(key, r.value)
		}
	}
}

// share puts a record into the bucket, which may be new or may have let it expire.
func (t table[K, V]) share(key K) {
	if t.c.cfg.Bucket == nil {
		return
	}
	if data, err := t.c.store.Record(t.name(key)); err == nil {
		t.c.cfg.Bucket.PutRecord(t.name(key), data)
	}
}

// revoke is put for a record that takes access away. If it cannot be written,
// the old one must at least not stay for other processes to find.
func (t table[K, V]) revoke(key K, value V) {
	t.put(key, value)
	if r, _ := t.memory.Get(key); r.unsaved {
		t.erase(key)
	}
}

// delete removes a record that this process has, here and from the bucket.
func (t table[K, V]) delete(key K) {
	if _, ok := t.reread(key); !ok {
		return
	}
	t.memory.Delete(key)
	if t.erase(key); t.c.cfg.Bucket != nil {
		t.c.cfg.Bucket.PutRecord(t.name(key), nil)
	}
}

func (t table[K, V]) erase(key K) {
	if err := t.c.store.DeleteRecords(t.name(key)); err != nil {
		t.c.log.Error("cannot delete a record", "err", err)
	}
}

// readAll decodes a folder of records, by name. It skips what it cannot read.
func readAll[V any](c *Catalog, folder string) map[string]V {
	records := map[string]V{}
	names, _ := c.store.Records(folder)
	for _, entry := range names {
		data, _ := c.store.Record(folder + "/" + entry.Name)
		if value, ok := decode[V](data); ok {
			records[entry.Name] = value
		}
	}
	return records
}

// peek reads a record from the disk and leaves memory alone.
func (t table[K, V]) peek(key K) (V, bool) {
	data, _ := t.c.store.Record(t.name(key)) // nothing does not decode
	return decode[V](data)
}
