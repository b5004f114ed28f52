// Package shrink provides a map whose memory follows its present size. A
// built-in map keeps the room of the most entries that it ever held.
package shrink

import (
	"iter"
	"maps"
)

// Below this peak, a map is too small to be worth rebuilding.
const minPeak = 256

// A Map is a map that gives memory back. The zero Map is empty. It is not safe
// for concurrent use.
type Map[K comparable, V any] struct {
	m    map[K]V
	peak int
}

// Get returns the value under k.
func (m *Map[K, V]) Get(k K) (V, bool) {
	v, ok := m.m[k]
	return v, ok
}

// Set stores v under k.
func (m *Map[K, V]) Set(k K, v V) {
	if m.m == nil {
		m.m = make(map[K]V)
	}
	m.m[k] = v
	m.peak = max(m.peak, len(m.m))
}

// Delete removes k, in amortised constant time.
func (m *Map[K, V]) Delete(k K) {
	delete(m.m, k)
	if m.peak > minPeak && len(m.m) < m.peak/8 {
		small := make(map[K]V, len(m.m)) // maps.Clone would keep the room
		maps.Copy(small, m.m)
		m.m, m.peak = small, len(small)
	}
}

// Len returns the number of entries.
func (m *Map[K, V]) Len() int { return len(m.m) }

// Keys iterates over the keys. The map must not change meanwhile.
func (m *Map[K, V]) Keys() iter.Seq[K] { return maps.Keys(m.m) }

// Values iterates over the values. The map must not change meanwhile.
func (m *Map[K, V]) Values() iter.Seq[V] { return maps.Values(m.m) }
