package local

import (
	"context"
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/tierlock/tierlock/internal/shrink"
	"github.com/tierlock/tierlock/tiered"
)

const shardCount = 64

// A table implements [tiered.Table].
type table struct {
	*history
	tier      *Tier
	seed      maphash.Seed
	dismissed atomic.Bool
	entries   sync.Pool
	waiters   sync.Pool
	shards    [shardCount]shard
}

// A shard's mutex guards its entries and their waiters.
type shard struct {
	mu      sync.Mutex
	entries shrink.Map[string, *entry]
	// unswept has the keys whose newest waiters have no timers; see deadline.go.
	unswept []string
	_       cpu.CacheLinePad
}

func newTable(tier *Tier, h *history) *table {
	t := &table{history: h, tier: tier, seed: maphash.MakeSeed()}
	t.entries.New = func() any { return &entry{table: t} }
	t.waiters.New = func() any { return &waiter{ready: make(chan struct{}, 1)} }
	return t
}

func (t *table) Acquire(ctx context.Context, c tiered.Claim) (tiered.Admission, error) {
	s := &t.shards[maphash.String(t.seed, c.Key)%shardCount]
	s.mu.Lock()
	// Read under the mutex, so that Dismiss finds every waiter that missed the flag.
	if t.dismissed.Load() {
		s.mu.Unlock()
		return tiered.Admission{}, tiered.ErrClosed
	}
	e, ok := s.entries.Get(c.Key)
	if !ok {
		e = t.entries.Get().(*entry)
		e.shard, e.key = s, c.Key
		s.entries.Set(c.Key, e)
	}
	seated, err := e.arrive(&c)
	switch {
	case err != nil:
		s.mu.Unlock()
		return tiered.Admission{}, err
	case seated:
		s.mu.Unlock()
		return tiered.Admission{Seat: e}, nil
	}
	w := t.waiters.Get().(*waiter)
	w.share, w.group = c.Share, c.Group
	e.enqueue(w)
	s.watch(e, w, &c)
	s.mu.Unlock()
	return t.wait(ctx, w)
}

func (t *table) Locks() iter.Seq[tiered.LockState] {
	return func(yield func(tiered.LockState) bool) {
		var states []tiered.LockState
		for i := range t.shards {
			s := &t.shards[i]
			states = states[:0]
			s.mu.Lock()
			for e := range s.entries.Values() {
				states = append(states, e.state())
			}
			s.mu.Unlock()
			for _, state := range states {
				if !yield(state) {
					return
				}
			}
		}
	}
}

func (t *table) Dismiss() {
	t.dismissed.Store(true)
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for e := range s.entries.Values() {
			for e.head != nil {
				e.turnAway(e.head, tiered.ErrClosed)
			}
		}
		s.mu.Unlock()
	}
}

func (t *table) Close() {
	t.close()
	t.tier.open.Store(false)
}
