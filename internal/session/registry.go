package session

import (
	"fmt"
	"slices"
	"sync"

	"github.com/tierlock/tierlock/tiered"
)

// A Registry has a tier's open Conns, so that a versioned value can use a connection
// that is closed with the pipeline. The zero Registry is empty.
type Registry[C comparable] struct {
	mu    sync.Mutex
	conns []C
}

// Add registers c.
func (r *Registry[C]) Add(c C) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conns = append(r.conns, c)
}

// Remove undoes Add.
func (r *Registry[C]) Remove(c C) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conns = slices.DeleteFunc(r.conns, func(other C) bool { return other == c })
}

// Any returns one of the Conns.
func (r *Registry[C]) Any() (C, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.conns) == 0 {
		var none C
		return none, fmt.Errorf("the tier is in no open pipeline: %w", tiered.ErrClosed)
	}
	return r.conns[0], nil
}
