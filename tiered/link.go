package tiered

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/internal/shrink"
)

const (
	// breakerDelay is how long a backend must fail before it counts as down.
	breakerDelay = 500 * time.Millisecond
	// probeInterval is the least time between probes of a backend that is down.
	probeInterval = 250 * time.Millisecond
)

// Renewals have a lane of their own, so that no rush of callers can cost a lease.
const (
	mainLane = iota
	renewalLane
)

// A link is a pipeline's side of one backend: its lanes, the holds that it knows of,
// and its health.
type link struct {
	p      *Pipeline
	name   string
	conn   Conn
	traits Traits
	lanes  [2]lane
	closed atomic.Bool

	// failing is set from the first failure until the next real answer.
	failing   atomic.Pointer[failing]
	nextProbe atomic.Int64

	mu    sync.Mutex
	holds shrink.Map[string, *hold] // by owner
}

type failing struct {
	since instant
	cause error
}

func newLink(p *Pipeline, b Backend) (*link, error) {
	l := &link{p: p, name: b.Name()}
	conn, err := b.Connect(l)
	if err != nil {
		return nil, err
	}
	l.conn, l.traits = conn, conn.Traits()
	l.traits.MaxBatch = cmp.Or(max(l.traits.MaxBatch, 0), 256)
	l.lanes[mainLane].init(l, mainLane, max(l.traits.Parallel, 1))
	// Several, so that one stuck batch does not outlast the next one's shorter leases.
	l.lanes[renewalLane].init(l, renewalLane, 4)
	return l, nil
}

// exec returns one result for each op, or an error. It runs on the library's goroutines,
// where the program has no way to recover from a client library's panic.
func (l *link) exec(ctx context.Context, ops []Op) (results []Result, err error) {
	defer func() {
		if v := recover(); v != nil {
			l.p.journal.panicked("tierlock: a backend panicked", v)
			err = fmt.Errorf("the backend panicked: %v", v)
		}
	}()
	if results, err = l.conn.Exec(ctx, ops); err == nil && len(results) != len(ops) {
		err = fmt.Errorf("the backend broke its contract: %d results for %d ops", len(results), len(ops))
	}
	return results, err
}

func (l *link) remember(h *hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds.Set(h.owner, h)
}

func (l *link) forget(h *hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds.Delete(h.owner)
}

func (l *link) all() []*hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(l.holds.Values())
}

// Wake implements [Hints].
func (l *link) Wake(owner string) {
	l.mu.Lock()
	h, ok := l.holds.Get(owner)
	l.mu.Unlock()
	if ok {
		h.wake(l.p.clock.now())
	}
}

// WakeAll implements [Hints].
func (l *link) WakeAll() {
	now := l.p.clock.now()
	for _, h := range l.all() {
		h.wake(now)
	}
}

// failed records that an op which was sent at the given time has had no answer.
func (l *link) failed(since instant, cause error) {
	old := l.failing.Load()
	if old != nil {
		since = min(since, old.since)
	}
	l.failing.CompareAndSwap(old, &failing{since, cause})
}

// downSince returns when the backend began to fail, or zero.
func (l *link) downSince() instant {
	if f := l.failing.Load(); f != nil {
		return f.since
	}
	return 0
}

// down reports whether the breaker is open. Only calls that may degrade heed it.
func (l *link) down(now instant) bool {
	since := l.downSince()
	return since != 0 && now.sub(since) >= breakerDelay
}

// outage returns the latest failure.
func (l *link) outage() error {
	if f := l.failing.Load(); f != nil {
		return f.cause
	}
	return errNoAnswer
}

// probe tries a lock that nobody wants, one at a time, so that the breaker closes
// although every call skips the backend.
func (l *link) probe(pl *plan, s stage, now instant) {
	next := l.nextProbe.Load()
	if int64(now) < next || !l.nextProbe.CompareAndSwap(next, int64(now.add(forever))) {
		return
	}
	g := newGrant(pl, []stage{s}, "tierlock-probe:"+l.p.owners.next(), &Option{try: true})
	settled := g.holds[0].acquire(now)
	go func() {
		select {
		case <-settled:
		case <-l.p.refusing:
		}
		now := l.p.clock.now()
		g.release(now)
		l.nextProbe.Store(int64(now.add(probeInterval)))
	}()
}

func (l *link) close() error {
	l.closed.Store(true)
	for i := range l.lanes {
		l.lanes[i].close()
	}
	for _, h := range l.all() {
		h.g.state.Lock()
		h.arm(0)
		h.g.state.Unlock()
	}
	return l.conn.Close()
}
