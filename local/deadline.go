package local

import (
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// sweepDelay is how long a waiter may go without a timer. Most are seated sooner, and
// starting and stopping one would be a sixth of the cost of a hand-off.
const sweepDelay = 100 * time.Millisecond

// watch sees to it that w, which has just joined e's queue, gives up in time.
func (s *shard) watch(e *entry, w *waiter, c *tiered.Claim) {
	w.deadline = c.Since.Add(c.Wait)
	if c.Wait <= sweepDelay {
		w.arm()
		return
	}
	if e.listed {
		return
	}
	e.listed = true
	if s.unswept = append(s.unswept, e.key); len(s.unswept) == 1 {
		time.AfterFunc(sweepDelay, s.sweep)
	}
}

// sweep gives a timer to each waiter that has come since the last sweep.
func (s *shard) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range s.unswept {
		if e, ok := s.entries.Get(key); ok {
			e.listed = false
			for w := e.tail; w != nil && !w.swept; w = w.prev {
				w.swept = true
				w.arm()
			}
		}
	}
	s.unswept = nil
}

func (w *waiter) arm() {
	if w.timer == nil {
		w.timer = time.AfterFunc(time.Until(w.deadline), func() { w.giveUp(tiered.ErrTimeout) })
	}
}
