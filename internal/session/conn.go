package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

const (
	// DefaultLease is a policy's, and the length of a session for work that has none.
	DefaultLease = 10 * time.Second
	// maxLength fits the 31 bits of milliseconds in which ZooKeeper is asked for a length.
	maxLength = 24 * 24 * time.Hour
	// closeGrace is how long Close lets a server take to end the idle sessions.
	closeGrace = 500 * time.Millisecond
)

var errReleased = Refuse(errors.New("the owner has been released"))

// Config describes a kind of server.
type Config[L Link] struct {
	// Open starts a session of about the given length, which is whole seconds unless
	// it is a bound that the server has shown. The Link outlives ctx.
	Open func(ctx context.Context, length time.Duration, events Events) (L, Term, error)
	// Traits must set MaxBatch, which also bounds the steps of one Apply.
	Traits tiered.Traits
	// Prompt says that Apply returns when its context ends, so that Exec need not call it
	// on another goroutine.
	Prompt bool
	// Budget, unless zero, bounds the bytes in the paths of one session's nodes. Each
	// has Overhead bytes beside its lock and owner. A full session gets a successor.
	Budget, Overhead int
}

// A Conn is a [tiered.Conn] that keeps one session for each length of lease in use.
type Conn[L Link] struct {
	config Config[L]
	hints  tiered.Hints

	// grace ends a little after Close, and bounds the last words to the server.
	grace    context.Context
	endGrace context.CancelFunc
	workers  sync.WaitGroup

	// mu guards what follows, and the state of all sessions and places. No Link is
	// called while it is held.
	mu     sync.Mutex
	freed  sync.Cond // a place has ceased to be busy
	closed bool
	live   map[*session[L]]struct{}
	// byLength has the live sessions that take new places.
	byLength map[time.Duration]*session[L]
	// shortest and longest are the server's bounds on a length, once they have shown.
	shortest, longest time.Duration
	// places has the places of all live sessions.
	places map[claim]*place[L]
	// buried has the owners that were released in doubt, and until when to remember.
	buried    map[claim]time.Time
	nextPurge int
}

type claim struct{ key, owner string }

// NewConn returns a Conn. It opens sessions as ops need them.
func NewConn[L Link](config Config[L], hints tiered.Hints) *Conn[L] {
	c := &Conn[L]{
		config:   config,
		hints:    hints,
		live:     map[*session[L]]struct{}{},
		byLength: map[time.Duration]*session[L]{},
		places:   map[claim]*place[L]{},
		buried:   map[claim]time.Time{},
	}
	c.freed.L = &c.mu
	c.grace, c.endGrace = context.WithCancel(context.Background())
	return c
}

// Traits implements [tiered.Conn].
func (c *Conn[L]) Traits() tiered.Traits { return c.config.Traits }

// Exec implements [tiered.Conn].
func (c *Conn[L]) Exec(ctx context.Context, ops []tiered.Op) ([]tiered.Result, error) {
	start := time.Now()
	tasks := make([]task[L], len(ops))
	todo := make([]*task[L], len(ops))
	for i, op := range ops {
		tasks[i] = task[L]{op: op, start: start}
		todo[i] = &tasks[i]
	}
	// An op that finds its session dead has a second go, at which it queues anew or is
	// found to be Gone.
	for range 2 {
		if err := c.dispatch(ctx, todo); err != nil {
			return c.unanswered(ops, err), nil
		}
		again := todo[:0]
		for _, t := range todo {
			if errors.Is(t.result.Err, ErrLost) {
				*t = task[L]{op: t.op, start: start}
				t.fail(ErrLost)
				again = append(again, t)
			}
		}
		if todo = again; len(todo) == 0 {
			break
		}
	}
	results := make([]tiered.Result, len(ops))
	for i := range tasks {
		results[i] = tasks[i].result
	}
	return results, nil
}

// dispatch runs the tasks, each session's side by side with the others'. After an
// error they may still be running.
func (c *Conn[L]) dispatch(ctx context.Context, tasks []*task[L]) error {
	if err := ctx.Err(); err != nil {
		c.giveUp(tasks)
		return err
	}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return tiered.ErrClosed
	}
	now := time.Now()
	for s := range c.live {
		s.alive(now)
	}
	batches := map[*session[L]][]*task[L]{}
	for _, t := range tasks {
		if s := c.route(t, now); s != nil {
			batches[s] = append(batches[s], t)
		}
	}
	done := make(chan struct{}, len(batches))
	for s, batch := range batches {
		s.users++
		if c.config.Prompt && len(batches) == 1 {
			c.workers.Add(1)
			defer c.workers.Done()
			c.mu.Unlock()
			s.run(ctx, batch)
			return nil
		}
		c.workers.Go(func() {
			s.run(ctx, batch)
			done <- struct{}{}
		})
	}
	c.mu.Unlock()

	for range len(batches) {
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// giveUp leaves the releases among tasks, which will not be run, to their sessions.
func (c *Conn[L]) giveUp(tasks []*task[L]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range tasks {
		if p := c.places[claim{t.op.Key, t.op.Owner}]; p != nil && t.op.Kind == tiered.Release {
			p.forsake()
		}
	}
}

// route returns the session that is to run t, or answers t and returns nil.
func (c *Conn[L]) route(t *task[L], now time.Time) *session[L] {
	op, id := t.op, claim{t.op.Key, t.op.Owner}
	p := c.places[id]
	t.place = p
	switch op.Kind {
	case tiered.Try, tiered.Acquire:
		if _, ok := c.buried[id]; ok {
			t.fail(errReleased)
			return nil
		}
		if p == nil {
			t.place = c.sessionFor(op.Lease).add(id)
		}
		t.place.pins++
		return t.place.session
	case tiered.Renew:
		if p == nil || !p.holds(now) {
			t.answer(tiered.Gone)
			return nil
		}
	case tiered.Release:
		if op.Doubt {
			c.bury(id, now)
		}
		if p == nil {
			t.released(false)
			return nil
		}
		p.forsake()
		p.pins++
	case tiered.Raise:
		if p != nil && p.holds(now) && op.Value < p.fence {
			t.answer(tiered.OK)
			return nil
		}
		if p == nil {
			return c.sessionFor(op.Lease)
		}
	case tiered.Mark:
		return c.sessionFor(op.Lease)
	default:
		t.fail(Refuse(fmt.Errorf("unknown kind of op %d", op.Kind)))
		return nil
	}
	return p.session
}

// bury refuses the owner's requests that have yet to reach this Conn. Those that have
// left it are the Link's to stop.
func (c *Conn[L]) bury(id claim, now time.Time) {
	if len(c.buried) >= c.nextPurge {
		maps.DeleteFunc(c.buried, func(_ claim, until time.Time) bool { return now.After(until) })
		c.nextPurge = 2 * len(c.buried)
	}
	c.buried[id] = now.Add(DefaultLease)
}

// unanswered returns the results of ops that were not seen through.
func (c *Conn[L]) unanswered(ops []tiered.Op, err error) []tiered.Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	results := make([]tiered.Result, len(ops))
	for i, op := range ops {
		t := task[L]{op: op, place: c.places[claim{op.Key, op.Owner}]}
		t.fail(err)
		results[i] = t.result
	}
	return results
}

// sessionFor returns the session for new places of that lease. It may not be open yet.
func (c *Conn[L]) sessionFor(lease time.Duration) *session[L] {
	if lease <= 0 {
		lease = DefaultLease
	}
	// Whole seconds keep the sessions few when leases are computed, as from a deadline.
	length := max((min(lease, maxLength) + time.Second - 1).Truncate(time.Second), c.shortest)
	if c.longest > 0 {
		length = min(length, c.longest)
	}
	s := c.byLength[length]
	if s == nil || c.config.Budget > 0 && s.load >= c.config.Budget {
		s = c.open(length)
		c.byLength[length] = s
	}
	return s
}

// learn notes what the server made of a length, so that the leases beyond one of its
// bounds share a session.
func (c *Conn[L]) learn(s *session[L], asked time.Duration) {
	switch {
	case s.length > asked:
		c.shortest = s.length
	case s.length < asked:
		c.longest = s.length
	}
	if c.byLength[s.length] == nil {
		c.byLength[s.length] = s
	}
}

// Borrow calls fn with the Link of some session, and returns its result. If ctx ends
// first, it returns at once and fn's result is dropped.
func Borrow[L Link, T any](ctx context.Context, c *Conn[L], fn func(L) (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	var zero T
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return zero, tiered.ErrClosed
	}
	var s *session[L]
	for _, candidate := range c.byLength {
		if candidate.alive(time.Now()) && (s == nil || candidate.length > s.length) {
			s = candidate
		}
	}
	if s == nil {
		s = c.sessionFor(DefaultLease)
	}
	s.users++
	done := make(chan answer, 1)
	c.workers.Go(func() {
		var a answer
		if a.err = s.await(ctx); a.err == nil {
			a.value, a.err = fn(s.link)
		}
		c.mu.Lock()
		s.used()
		c.mu.Unlock()
		done <- a
	})
	c.mu.Unlock()

	select {
	case a := <-done:
		return a.value, a.err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// Close implements [tiered.Conn]. It ends the sessions that hold no grant, and leaves
// the others to expire.
func (c *Conn[L]) Close() error {
	c.mu.Lock()
	c.closed = true
	now := time.Now()
	for s := range c.live {
		s.retire(tiered.ErrClosed, !s.holdsAny(now))
	}
	c.mu.Unlock()

	defer c.endGrace()
	defer time.AfterFunc(closeGrace, c.endGrace).Stop()
	c.workers.Wait()
	return nil
}
