package dbversion

import (
	"runtime"
	"time"
)

const (
	// A queue is in a rush while it boards rushCalls within rushPeriod.
	rushCalls, rushPeriod = 200, 100 * time.Millisecond
	// In a rush, a flight waits up to maxLinger for calls if it expects at least minCrowd.
	maxLinger, minCrowd = 2 * time.Millisecond, 8
	// maxYields bounds how often a flight gives way to callers before it boards.
	maxYields = 8
)

// A pace tells from a queue's recent past whether it is worth trading a little latency
// for fewer statements. The queue's mutex guards it.
type pace struct {
	// The calls that have boarded in this period, and in the one before.
	since         time.Time
	this, earlier int

	// expected is how many calls the next flight should have, and full is closed then.
	expected int
	full     chan struct{}
}

// rush counts calls in, and reports whether there were enough for a rush before them.
func (p *pace) rush(calls int) bool {
	if age := time.Since(p.since); age >= 2*rushPeriod {
		p.since, p.this, p.earlier = time.Now(), 0, 0
	} else if age >= rushPeriod {
		p.since, p.this, p.earlier = time.Now(), 0, p.this
	}
	p.this += calls
	return max(p.this-calls, p.earlier) >= rushCalls
}

// landed expects most of f's callers back. Those of a single row need no round trip to
// come back, but the others must change keys first, and would split into groups that
// take turns for ever.
func (p *pace) landed(f *flight, ready int) {
	if p.expected = 0; f.rush && len(f.keys) > 1 {
		p.expected = (f.size + ready) * 9 / 10
	}
}

func (p *pace) arrived(ready int) {
	if p.full != nil && ready >= p.expected {
		close(p.full)
		p.full = nil
	}
}

// linger returns a channel that is closed once the expected calls are ready, or nil if
// there is nothing to wait for.
func (p *pace) linger(ready int) <-chan struct{} {
	if p.expected < max(minCrowd, ready+1) || time.Since(p.since) >= 2*rushPeriod {
		return nil
	}
	p.full = make(chan struct{})
	return p.full
}

// awaitCallers lets a group gather. Outside a rush, it only gives way for as long as
// calls keep coming: callers that were woken together are a step behind the first.
func (q *queue) awaitCallers() {
	q.mu.Lock()
	full := q.pace.linger(len(q.ready))
	q.mu.Unlock()
	if full != nil {
		select {
		case <-full:
		case <-time.After(maxLinger):
		}
	}
	for round, last := 0, -1; round < maxYields; round++ {
		runtime.Gosched()
		q.mu.Lock()
		ready := len(q.ready)
		q.mu.Unlock()
		if ready == last {
			return
		}
		last = ready
	}
}
