// Package local is the in-process tier of a pipeline.
//
// It queues the callers of each key first come, first served, and lets one of
// them through to the distributed tiers. So a process takes one place in a
// backend's queue however many of its goroutines want the key, and the grant can
// pass from one to the next with no round trip.
//
// Ownership lives in a sharded table whose entries exist only while a key is held
// or awaited. A cache of bounded size remembers which keys were busy lately.
package local

import (
	"errors"
	"sync/atomic"

	"github.com/tierlock/tierlock/tiered"
)

// Tier is the in-process tier. It serves one pipeline at a time.
type Tier struct {
	open atomic.Bool
}

// New returns the in-process tier. Policies call it "local".
func New() *Tier { return new(Tier) }

// Name returns "local".
func (*Tier) Name() string { return "local" }

// Open implements [tiered.Local].
func (t *Tier) Open() (tiered.Table, error) {
	if !t.open.CompareAndSwap(false, true) {
		return nil, errors.New("another pipeline uses this tier: share that pipeline, or call local.New again")
	}
	h, err := newHistory()
	if err != nil {
		t.open.Store(false)
		return nil, err
	}
	return newTable(t, h), nil
}
