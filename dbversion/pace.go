package dbversion

import (
	"runtime"
	"time"
)

const (
	// A queue is in a rush while it lands rushCalls within rushPeriod.
	rushCalls, rushPeriod = 200, 400 * time.Millisecond
	// In a rush, a flight waits up to maxLinger for calls if it expects at least minCrowd.
	maxLinger, minCrowd = 2 * time.Millisecond, 8
	// memory is about how many flights it takes to forget a crowd.
	memory = 32
	// maxYields bounds how often a flight gives way to callers.
	maxYields = 8
)

// A pace tells from a queue's recent past whether it is worth trading a little latency
// for fewer statements. The queue's mutex guards it.
type pace struct {
	// The calls that have landed in this period, and in the one before.
	since         time.Time
	this, earlier int

	// crowd is the most calls that have lately been there at once. The next flight waits
	// for as many, if patience is not zero.
	crowd    int
	patience time.Duration

	// full is closed when so many calls are ready.
	missing int
	full    chan struct{}
}

// rush reports whether calls have lately come thick and fast.
func (p *pace) rush() bool {
	if age := time.Since(p.since); age >= 2*rushPeriod {
		*p = pace{since: time.Now()}
	} else if age >= rushPeriod {
		p.since, p.this, p.earlier = time.Now(), 0, p.this
	}
	return max(p.this, p.earlier) >= rushCalls
}

// landed expects f's callers back. Those of a single row need no round trip to come back,
// but the others must change keys first, and would split into groups that take turns for
// ever. Waiting for them is worth half of the time that a second group would take.
func (p *pace) landed(f *flight, ready int) {
	p.this += f.size
	p.crowd = max(f.size+ready, p.crowd*(memory-1)/memory)
	if p.patience = 0; len(f.keys) > 1 {
		p.patience = min(time.Since(f.departed)/2, maxLinger)
	}
}

func (p *pace) arrived(ready int) {
	if p.full != nil && ready >= p.missing {
		close(p.full)
		p.full = nil
	}
}

// linger returns a channel that is closed once f can have the calls that it expects, and
// how long to wait for that. The channel is nil if there is nothing to wait for.
func (p *pace) linger(f *flight, ready int) (<-chan struct{}, time.Duration) {
	expected := min(p.crowd, f.limit)
	if !f.rush || p.patience == 0 || expected < max(minCrowd, f.size+ready+1) {
		return nil, 0
	}
	p.full, p.missing = make(chan struct{}), expected-f.size
	return p.full, p.patience
}

// awaitCallers lets f's group gather. Outside a rush, it only gives way for as long as
// calls keep coming: callers that were woken together are a step behind the first.
func (q *queue) awaitCallers(f *flight) {
	q.mu.Lock()
	full, patience := q.pace.linger(f, len(q.ready))
	q.mu.Unlock()
	if full != nil {
		select {
		case <-full:
		case <-time.After(patience):
		}
	}
	for round, last := 0, -1; round < maxYields; round++ {
		runtime.Gosched()
		q.mu.Lock()
		ready := len(q.ready)
		q.mu.Unlock()
		if ready == last {
			break
		}
		last = ready
	}
	f.departed = time.Now()
}
