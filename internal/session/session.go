package session

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

const (
	// openTimeout bounds one attempt to start a session. It is not an Exec's timeout,
	// so that a slow log-in still gets through.
	openTimeout = 3 * time.Second
	// beats is how often a session is extended within its length.
	beats = 8
	// maxIdle caps how long an unused session is kept, which is otherwise its length.
	maxIdle = 30 * time.Second
)

// A session is opening, then open, then retired for good. Only a retired session has
// an err, and it has no places.
type session[L Link] struct {
	conn *Conn[L]
	// ctx ends when the session is retired.
	ctx    context.Context
	cancel context.CancelFunc
	// opened is closed once link and length are set. They do not change after that.
	opened chan struct{}
	link   L
	length time.Duration

	// until is when the server may expire the session. No Result promises more.
	until time.Time
	err   error
	// end says that nobody relies on the retired session, so it may be ended early.
	end      bool
	places   map[*place[L]]struct{}
	load     int
	users    int
	lastUsed time.Time
	// waiting has each lock's queued places, in the order of its queue.
	waiting map[string][]*place[L]
}

// A place is one owner's node, or the possibility that it has one.
type place[L Link] struct {
	claim
	lock    string
	session *session[L]
	// pins counts the tasks that have, or wait for, the right to change the node. The
	// one that has it makes the place busy.
	pins int
	busy bool
	gone bool

	node Node
	// doubt says that an Enter or Leave went unanswered, so node proves nothing.
	doubt bool
	// deadline is when the node is deleted unless the owner is heard of. It is never
	// earlier than the owner was promised.
	deadline time.Time

	held       bool
	rev, fence int64

	queued  bool
	blocker Node
	// stirred says that the blocker has probably left.
	stirred bool
}

func (p *place[L]) holds(now time.Time) bool { return p.held && now.Before(p.deadline) }

// forsake makes the place overdue.
func (p *place[L]) forsake() { p.held, p.deadline = false, time.Time{} }

func (p *place[L]) cost() int { return len(p.lock) + len(p.owner) + p.session.conn.config.Overhead }

func (c *Conn[L]) open(length time.Duration) *session[L] {
	s := &session[L]{
		conn:    c,
		opened:  make(chan struct{}),
		places:  map[*place[L]]struct{}{},
		waiting: map[string][]*place[L]{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	c.live[s] = struct{}{}
	c.workers.Go(func() { s.serve(length) })
	return s
}

// serve is the life of the session.
func (s *session[L]) serve(asked time.Duration) {
	c := s.conn
	ctx, cancel := context.WithTimeout(s.ctx, openTimeout)
	link, term, err := c.config.Open(ctx, asked, s)
	cancel()

	c.mu.Lock()
	if err != nil {
		s.retire(err, false)
		c.mu.Unlock()
		return
	}
	s.link, s.length, s.until, s.lastUsed = link, term.Length, term.Since.Add(term.Length), time.Now()
	if s.err == nil {
		c.learn(s, asked)
	}
	close(s.opened)
	c.mu.Unlock()

	c.workers.Go(s.keepHouse)
	s.keepAlive()

	ctx, cancel = context.WithTimeout(c.grace, s.length)
	defer cancel()
	link.Close(ctx, s.end)
}

// keepAlive extends the session until it is retired.
func (s *session[L]) keepAlive() {
	beat := s.length / beats
	// This goroutine alone writes s.until.
	for pause := beat; s.sleep(min(pause, time.Until(s.until))); {
		// One silent server must not use up the time in which another could answer.
		left := time.Until(s.until)
		ctx, cancel := context.WithTimeout(s.ctx, min(max(left/2, beat), left))
		until, err := s.link.Extend(ctx)
		cancel()

		s.conn.mu.Lock()
		switch {
		case errors.Is(err, ErrLost):
			s.retire(ErrLost, false)
		case !s.alive(time.Now()):
		case err != nil:
			pause = min(beat, 100*time.Millisecond)
		default:
			pause = beat
			if until.After(s.until) {
				s.until = until
			}
		}
		s.conn.mu.Unlock()
	}
}

// keepHouse deletes overdue nodes, and retires the session once it is idle.
func (s *session[L]) keepHouse() {
	for s.sleep(min(s.length/beats, time.Second)) {
		ctx, cancel := context.WithTimeout(s.ctx, openTimeout)
		s.sweep(ctx)
		s.link.Tidy(ctx)
		cancel()
	}
}

func (s *session[L]) sweep(ctx context.Context) {
	c, now := s.conn, time.Now()
	var overdue []*task[L]
	c.mu.Lock()
	for p := range s.places {
		if p.pins == 0 && !now.Before(p.deadline) {
			overdue = append(overdue, &task[L]{op: tiered.Op{Kind: tiered.Release}, place: p, sweep: true})
		}
	}
	if s.users == 0 && len(overdue) == len(s.places) && now.Sub(s.lastUsed) >= min(s.length, maxIdle) {
		s.retire(ErrLost, true)
	}
	c.mu.Unlock()

	for batch := range slices.Chunk(overdue, c.config.Traits.MaxBatch) {
		s.work(ctx, batch)
		if slices.ContainsFunc(batch, func(t *task[L]) bool { return t.result.Err != nil }) {
			// A node that cannot be deleted goes with the session, which newcomers would
			// keep alive for ever.
			c.mu.Lock()
			s.unlist()
			c.mu.Unlock()
			return
		}
	}
}

func (s *session[L]) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	}
	return s.ctx.Err() == nil
}

// await waits until the session is open.
func (s *session[L]) await(ctx context.Context) error {
	select {
	case <-s.opened:
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
	if s.ctx.Err() != nil {
		return s.err // It was set before, and does not change.
	}
	return ctx.Err()
}

// Wake implements [Events].
func (s *session[L]) Wake(owner string) { s.conn.hints.Wake(owner) }

// WakeAll implements [Events].
func (s *session[L]) WakeAll() { s.conn.hints.WakeAll() }

// Left implements [Events].
func (s *session[L]) Left(lock, node string) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for _, p := range s.waiting[lock] {
		if node != "" && p.blocker.Name == node {
			s.stir(p)
		}
	}
	s.stirFirstUnblocked(lock)
}

// Missed implements [Events].
func (s *session[L]) Missed(lock string) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for _, p := range s.waiting[lock] {
		s.stir(p)
	}
}

// Lost implements [Events].
func (s *session[L]) Lost() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.retire(ErrLost, false)
}

// The methods below need the Conn's mutex.

// alive retires the session if it has gone unconfirmed for too long, and reports
// whether it is still live. Its holders have counted themselves out by then, so a late
// confirmation could only keep nodes that nobody owns.
func (s *session[L]) alive(now time.Time) bool {
	if !s.until.IsZero() && !now.Before(s.until) {
		s.retire(ErrLost, true)
	}
	return s.err == nil
}

func (s *session[L]) retire(cause error, end bool) {
	if s.err != nil {
		return
	}
	c := s.conn
	s.err, s.end = cause, end
	s.cancel()
	s.unlist()
	delete(c.live, s)
	for p := range s.places {
		p.gone, p.held, p.queued = true, false, false
		delete(c.places, p.claim)
	}
	if len(s.places) > 0 && !s.until.IsZero() && !c.closed {
		c.hints.WakeAll()
	}
	s.places, s.waiting = nil, nil
	c.freed.Broadcast()
}

// unlist keeps new places off the session.
func (s *session[L]) unlist() {
	maps.DeleteFunc(s.conn.byLength, func(_ time.Duration, other *session[L]) bool { return other == s })
}

// used ends one use of the session.
func (s *session[L]) used() {
	s.users--
	s.lastUsed = time.Now()
}

func (s *session[L]) holdsAny(now time.Time) bool {
	for p := range s.places {
		if p.holds(now) {
			return true
		}
	}
	return false
}

func (s *session[L]) add(id claim) *place[L] {
	p := &place[L]{claim: id, lock: Escape(id.key), session: s}
	s.conn.places[id] = p
	s.places[p] = struct{}{}
	s.load += p.cost()
	return p
}

// drop forgets a place that surely has no node.
func (s *session[L]) drop(p *place[L]) {
	if p.gone {
		return
	}
	s.dequeue(p)
	p.gone, p.held = true, false
	delete(s.conn.places, p.claim)
	delete(s.places, p)
	s.load -= p.cost()
}

func (s *session[L]) enqueue(p *place[L], blocker Node) {
	p.blocker = blocker
	if !p.queued {
		p.queued = true
		s.waiting[p.lock] = append(s.waiting[p.lock], p)
	}
}

func (s *session[L]) dequeue(p *place[L]) {
	if !p.queued {
		return
	}
	p.queued = false
	rest := slices.DeleteFunc(s.waiting[p.lock], func(other *place[L]) bool { return other == p })
	if len(rest) == 0 {
		delete(s.waiting, p.lock)
		return
	}
	s.waiting[p.lock] = rest
	s.stirFirstUnblocked(p.lock)
}

// stirFirstUnblocked wakes the first place that waits for permits, not for one node.
// Those behind it cannot be admitted sooner, and are woken as it stops waiting.
func (s *session[L]) stirFirstUnblocked(lock string) {
	for _, p := range s.waiting[lock] {
		if p.blocker.Name == "" {
			s.stir(p)
			return
		}
	}
}

func (s *session[L]) stir(p *place[L]) {
	p.stirred = true
	s.conn.hints.Wake(p.owner)
}
