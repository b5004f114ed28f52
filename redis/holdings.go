package redis

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/tierlock/tierlock/internal/shrink"
	"github.com/tierlock/tierlock/tiered"
)

var errOvertaken = errors.New("redis: the server may have lost data since it granted the lock")

// holdings are the grants that a conn's pipeline may rely on. They tell when a server that
// may have lost some of them need wait for this client no longer.
type holdings struct {
	// losses counts the times that a server was found to have begun a new epoch. It changes
	// under mu.
	losses atomic.Int64

	mu sync.Mutex
	// owners has the era in which each grant was last confirmed.
	owners shrink.Map[string, int64]
	doubts int // how many owners are of earlier eras
}

// era is to be read before the session in which a batch is sent.
func (h *holdings) era() int64 { return h.losses.Load() }

// doubtAll begins an era. It is called after the new session has been stored.
func (h *holdings) doubtAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.losses.Add(1)
	h.doubts = h.owners.Len()
}

// settled reports whether every grant is confirmed in this era.
func (h *holdings) settled() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.doubts == 0
}

func (h *holdings) empty() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.owners.Len() == 0
}

// drop forgets the grants that ops give up, whatever becomes of the ops. It reports whether
// that settled the last doubt.
func (h *holdings) drop(ops []tiered.Op) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	doubts := h.doubts
	for i := range ops {
		if ops[i].Kind == tiered.Release || ops[i].Kind == yield {
			h.remove(ops[i].Owner)
		}
	}
	return doubts > 0 && h.doubts == 0
}

// confirm notes the grants and renewals of a batch that was sent in the given era. It
// reports whether that settled the last doubt.
func (h *holdings) confirm(ctx context.Context, era int64, ops []tiered.Op, results []tiered.Result) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	doubts, late := h.doubts, ctx.Err()
	for i := range ops {
		op := &ops[i]
		switch {
		case op.Kind == tiered.Release:
			h.remove(op.Owner) // A Redlock's batch may have granted it further up.
		case results[i].Status != tiered.OK, !grants(op.Kind) && op.Kind != tiered.Renew:
		case late != nil && grants(op.Kind):
			// The release may have come and gone, and then nothing would drop the grant.
			results[i] = failure(late)
		case era != h.era():
			// The server may have been told already that nothing is in doubt.
			results[i] = tiered.Result{Status: tiered.Failed, Err: errOvertaken}
		case h.remove(op.Owner) || grants(op.Kind): // A renewal may have been overtaken by the release.
			h.owners.Set(op.Owner, era)
		}
	}
	return doubts > 0 && h.doubts == 0
}

func (h *holdings) remove(owner string) bool {
	era, ok := h.owners.Get(owner)
	if !ok {
		return false
	}
	h.owners.Delete(owner)
	if era != h.era() {
		h.doubts--
	}
	return true
}
