package status

import (
	"sync"
	"sync/atomic"
	"time"
)

// A history has periods of this length, and this many.
const (
	period  = 5 * time.Second
	periods = 60
)

// A history is the recent waiting in one tier. Its zero value is empty.
//
// A wait is added to the running totals, without a lock or a look at the clock.
// The first of a period sets a timer, which files the totals when the period
// ends. So an idle history has neither a goroutine nor a timer.
type history struct {
	count, total, longest atomic.Int64
	timed                 atomic.Bool

	mu      sync.Mutex
	running int64 // the period that the running totals belong to
	ring    [periods]sample
}

// A sample sums up the waits that ended in one period.
type sample struct {
	period         int64
	count          int64
	total, longest time.Duration
}

func periodAt(t time.Time) int64 { return t.UnixNano() / int64(period) }

func (h *history) add(wait time.Duration) {
	h.count.Add(1)
	if wait > 0 {
		h.total.Add(int64(wait))
		for longest := h.longest.Load(); int64(wait) > longest && !h.longest.CompareAndSwap(longest, int64(wait)); {
			longest = h.longest.Load()
		}
	}
	if !h.timed.Load() && !h.timed.Swap(true) {
		h.beginPeriod()
	}
}

func (h *history) beginPeriod() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	h.running = periodAt(now)
	time.AfterFunc(period-time.Duration(now.UnixNano())%period, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		// In this order, a wait that is not filed now sets the next timer.
		h.timed.Store(false)
		h.file()
	})
}

// file moves the running totals into the ring. The caller holds mu.
func (h *history) file() {
	s := &h.ring[h.running%periods]
	if s.period != h.running {
		*s = sample{period: h.running}
	}
	s.add(sample{count: h.count.Swap(0), total: time.Duration(h.total.Swap(0)), longest: time.Duration(h.longest.Swap(0))})
}

// samples returns the periods up to the present one, oldest first.
func (h *history) samples(now time.Time) (all [periods]sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.file()
	first := periodAt(now) - periods + 1
	for _, s := range h.ring {
		if i := s.period - first; i >= 0 && i < periods {
			all[i] = s
		}
	}
	return all
}

func (s *sample) add(other sample) {
	s.count += other.count
	s.total += other.total
	s.longest = max(s.longest, other.longest)
}

func (s *sample) mean() time.Duration { return s.total / time.Duration(max(s.count, 1)) }
