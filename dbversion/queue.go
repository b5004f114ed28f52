package dbversion

import (
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// lanes is how many flights run side by side while none is slow. Calls that arrive
	// meanwhile make the next group, so the fewer, the more each commit is worth.
	lanes = 1
	// A flight gives up its lane after slowAfter, so that it holds up only its own rows.
	slowAfter = 25 * time.Millisecond
	// After stuckAfter, calls that wait for a flight give up their other rows.
	stuckAfter = 200 * time.Millisecond
	// maxWaiters is how many slow flights there may be before the next ones do not wait
	// for row locks, and maxFlights how many before there is no next one.
	maxWaiters, maxFlights = 4, 8
	// maxPassedOver is how often later calls may take a row from under an earlier one.
	maxPassedOver = 2
	// pollPause is how long a call that may not wait for a row lock pauses instead.
	pollPause = 50 * time.Millisecond
)

// A queue decides which calls of Apply go together. It has goroutines only while it has
// calls.
//
// It keeps flights off each other's rows only to spare them conflicts. That the data is
// right is up to each unit.
type queue struct {
	database *database
	// steady, if set, runs before calls are seated. Simulations put them in order there.
	steady func()

	mu    sync.Mutex
	ready []*call // in order of arrival
	busy  map[string]*flight
	// Each flight, from launch to landing, counts as running or as slow.
	running, slow int
	pace          pace
}

func (q *queue) push(c *call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ready = append(q.ready, c)
	q.pace.arrived(len(q.ready))
	q.launch()
}

// pushAfter queues a call again, unless it ends first.
func (q *queue) pushAfter(pause time.Duration, c *call) {
	if c.join(nil) {
		time.AfterFunc(pause, func() { q.push(c) })
	}
}

// launch starts a flight if there is a call and a lane for one. The mutex is held.
func (q *queue) launch() {
	if len(q.ready) == 0 || q.running >= lanes || q.running+q.slow >= maxFlights {
		return
	}
	q.running++
	go func() {
		if f := q.board(); f != nil {
			f.run()
		}
	}()
}

// board returns a flight with the ready calls whose rows are in no other flight, or nil.
func (q *queue) board() *flight {
	q.lockToSeat()
	defer q.mu.Unlock()
	f := &flight{queue: q, mayWait: q.mayWait(), rush: q.pace.rush(), boarding: true, limit: math.MaxInt}
	calls := q.seat(f, nil)
	if len(calls) == 0 {
		q.running--
		return nil
	}
	f.groups = [][]*call{calls}
	f.timer = time.AfterFunc(slowAfter, func() { q.age(f) })
	q.launch()
	return f
}

// latecomers returns more calls for a flight that has yet to run any, up to the first that
// is not welcome.
func (q *queue) latecomers(f *flight, welcome func(*call) bool) []*call {
	q.lockToSeat()
	defer q.mu.Unlock()
	if f.slow { // Earlier calls may be waiting behind it.
		return nil
	}
	return q.seat(f, welcome)
}

func (q *queue) lockToSeat() {
	if q.steady != nil {
		q.steady()
	}
	q.mu.Lock()
}

// seat moves calls from the head of the queue to f. If welcome is not nil, it stops at the
// first that this refuses. The mutex is held.
func (q *queue) seat(f *flight, welcome func(*call) bool) []*call {
	calls := make([]*call, 0, min(len(q.ready), 1024))
	seen := 0
	for _, c := range q.ready {
		if f.size >= min(f.limit, c.settings.MaxGroup) || welcome != nil && !welcome(c) {
			break
		}
		ahead, row := q.ahead(c, f)
		if ahead != nil && !ahead.stuck && c.passedOver >= maxPassedOver && len(c.targets) > 1 {
			break // or its rows might never be free all at once
		}
		if ahead == nil {
			calls, f.size, f.limit = append(calls, c), f.size+1, min(f.limit, c.settings.MaxGroup)
			for i := range c.targets {
				q.occupy(f, c.targets[i].key)
			}
		} else if !ahead.stuck || !c.stepBack(row) {
			c.passedOver++
			ahead.behind = append(ahead.behind, c)
		}
		seen++
	}
	clear(q.ready[:seen])
	q.ready = q.ready[seen:]
	return calls
}

// ahead returns a flight other than own that has one of c's rows, and that row, or nil.
func (q *queue) ahead(c *call, own *flight) (*flight, *target) {
	for i := range c.targets {
		if f := q.busy[c.targets[i].key]; f != nil && f != own {
			return f, &c.targets[i]
		}
	}
	return nil, nil
}

func (q *queue) occupy(f *flight, key string) {
	if q.busy == nil {
		q.busy = make(map[string]*flight)
	}
	if q.busy[key] != f {
		q.busy[key], f.keys = f, append(f.keys, key)
	}
}

// mayWait reports whether one more flight may block on a row lock, and with it a
// connection. At least half of the pool is kept for other rows.
func (q *queue) mayWait() bool {
	if q.slow == 0 {
		return true
	}
	size := q.database.pool.Stats().MaxOpenConnections
	return q.slow < maxWaiters && (size == 0 || q.slow < size/2)
}

// age moves a flight from running to slow, or from slow to stuck.
func (q *queue) age(f *flight) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case f.landed:
	case f.slow:
		// Boarding will see to those that have other rows.
		f.stuck, q.ready, f.behind = true, slices.Insert(q.ready, 0, f.behind...), nil
	default:
		f.slow = true
		q.running--
		q.slow++
		f.timer.Reset(stuckAfter - slowAfter)
	}
	q.launch()
}

// await takes over calls that found a row locked in the database. They wait for it on
// a flight that occupies that row alone, so that their other rows stay in use.
func (q *queue) await(row *target, calls []*call) {
	q.mu.Lock()
	waits := q.mayWait()
	if waits {
		f := &flight{queue: q, groups: [][]*call{calls}, awaited: row, mayWait: true, slow: true}
		f.timer = time.AfterFunc(stuckAfter, func() { q.age(f) })
		q.slow++
		q.occupy(f, row.key)
		go f.run()
	}
	q.mu.Unlock()
	if !waits {
		for _, c := range calls {
			if !c.stepBack(row) {
				q.pushAfter(pollPause, c)
			}
		}
	}
}

// land ends a flight.
func (q *queue) land(f *flight) {
	q.mu.Lock()
	defer q.mu.Unlock()
	f.landed = true
	f.timer.Stop()
	if f.slow {
		q.slow--
	} else {
		q.running--
	}
	for _, key := range f.keys {
		if q.busy[key] == f {
			delete(q.busy, key)
		}
	}
	q.ready = slices.Insert(q.ready, 0, f.behind...)
	q.pace.landed(f, len(q.ready))
	q.launch()
}
