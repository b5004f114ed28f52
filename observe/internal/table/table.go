// Package table holds the counters of an observer, by name.
package table

import "sync"

// A Table is a map whose values come into being, zero, when they are first asked
// for, and never leave. Its zero value is empty and safe for concurrent use.
type Table[K comparable, V any] struct{ m sync.Map }

// At returns the value of key. If that exists, At neither locks nor allocates.
func (t *Table[K, V]) At(key K) *V {
	v, ok := t.m.Load(key)
	if !ok {
		v, _ = t.m.LoadOrStore(key, new(V))
	}
	return v.(*V)
}

// All yields the entries, in no order.
func (t *Table[K, V]) All(yield func(K, *V) bool) {
	t.m.Range(func(key, v any) bool { return yield(key.(K), v.(*V)) })
}
