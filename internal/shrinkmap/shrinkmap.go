// Package shrinkmap is a map that gives its memory back as it empties, which Go's own does not.
package shrinkmap

import "maps"

// A map that never held more than this many entries is not worth rebuilding.
const small = 1024

// Map is empty in its zero value. It is not safe for concurrent use.
type Map[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

// Get returns the value of key, or the zero value.
func (m *Map[K, V]) Get(key K) V { return m.entries[key] }

// Set gives key a value.
func (m *Map[K, V]) Set(key K, value V) {
	if m.entries == nil {
		m.entries = make(map[K]V)
	}
	m.entries[key] = value
	m.peak = max(m.peak, len(m.entries))
}

// Delete removes key, in amortised constant time.
func (m *Map[K, V]) Delete(key K) {
	delete(m.entries, key)
	if m.peak > small && len(m.entries) < m.peak/16 {
		// maps.Clone would keep the old size.
		m.entries = maps.Collect(maps.All(m.entries))
		m.peak = len(m.entries)
	}
}
