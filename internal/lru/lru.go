// Package lru is a map of bounded weight that is safe for concurrent use. It
// keeps everything that requests can add to memory from growing without bound.
package lru

import "sync"

// Map forgets its least recently used entries once their weights pass a limit.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	limit   int
	weight  int
	entries map[K]*entry[K, V]
	ring    entry[K, V] // ring.next is the most recent entry
}

type entry[K comparable, V any] struct {
	key        K
	value      V
	weight     int
	prev, next *entry[K, V]
}

// New returns an empty Map.
func New[K comparable, V any](limit int) *Map[K, V] {
	m := &Map[K, V]{limit: limit, entries: map[K]*entry[K, V]{}}
	m.ring.prev, m.ring.next = &m.ring, &m.ring
	return m
}

// Get returns the value of key and marks it used.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e, ok := m.entries[key]
	if !ok {
		return value, false
	}
	e.unlink()
	m.pushFront(e)
	return e.value, true
}

// Ensure returns the value of key, first storing create() with weight 1 if
// there is none. create runs under the Map's lock.
func (m *Map[K, V]) Ensure(key K, create func() V) V {
	if value, ok := m.Get(key); ok {
		return value
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if e, ok := m.entries[key]; ok {
		return e.value
	}
	value := create()
	m.put(key, value, 1)
	return value
}

// Put stores a value. The newest entry stays even if it alone is over the limit.
func (m *Map[K, V]) Put(key K, value V, weight int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.put(key, value, weight)
}

// Delete forgets key.
func (m *Map[K, V]) Delete(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.remove(key)
}

// Clear forgets everything.
func (m *Map[K, V]) Clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.entries)
	m.weight, m.ring.prev, m.ring.next = 0, &m.ring, &m.ring
}

// Values returns all values, most recently used first.
func (m *Map[K, V]) Values() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	values := make([]V, 0, len(m.entries))
	for e := m.ring.next; e != &m.ring; e = e.next {
		values = append(values, e.value)
	}
	return values
}

func (m *Map[K, V]) put(key K, value V, weight int) {
	m.remove(key)
	for m.weight+weight > m.limit && len(m.entries) > 0 {
		m.remove(m.ring.prev.key)
	}
	e := &entry[K, V]{key: key, value: value, weight: weight}
	m.entries[key] = e
	m.weight += weight
	m.pushFront(e)
}

func (m *Map[K, V]) remove(key K) {
	if e, ok := m.entries[key]; ok {
		e.unlink()
		delete(m.entries, key)
		m.weight -= e.weight
	}
}

func (m *Map[K, V]) pushFront(e *entry[K, V]) {
	e.prev, e.next = &m.ring, m.ring.next
	e.prev.next, e.next.prev = e, e
}

func (e *entry[K, V]) unlink() { e.prev.next, e.next.prev = e.next, e.prev }
