package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

var (
	errWithdrawn = errors.New("the owner's node was deleted meanwhile")
	errFence     = Refuse(fmt.Errorf("the fence has reached its limit of %d", int64(tiered.MaxFence)))
)

// A task takes one op through the steps that it needs. All of its methods need the
// Conn's mutex, and none does I/O.
type task[L Link] struct {
	op    tiered.Op
	start time.Time
	place *place[L]
	// sweep marks a Release that the session itself makes, of an overdue place.
	sweep bool
	// step is what to do next. Its Kind is zero once result stands.
	step   Step
	result tiered.Result
}

// run performs tasks that [Conn.route] gave to the session.
func (s *session[L]) run(ctx context.Context, tasks []*task[L]) {
	err := s.await(ctx)
	if err == nil {
		s.work(ctx, tasks)
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for _, t := range tasks {
		if err != nil {
			t.fail(err)
		}
		if t.changesNode() {
			t.place.pins--
		}
	}
	s.used()
}

// work performs tasks on an open session, with one Apply for each round of steps.
func (s *session[L]) work(ctx context.Context, tasks []*task[L]) {
	c := s.conn
	c.mu.Lock()
	// An op that the pipeline has given up on may still be under way. Its successor
	// waits, or a Leave could overtake an Enter.
	for s.err == nil && slices.ContainsFunc(tasks, func(t *task[L]) bool { return t.changesNode() && t.place.busy }) {
		c.freed.Wait()
	}
	for _, t := range tasks {
		if t.changesNode() {
			t.place.busy = true
		}
		if err := s.obstacle(ctx); err != nil {
			t.fail(err)
		} else {
			t.begin()
		}
	}
	for steps := nextSteps(tasks); len(steps) > 0; steps = nextSteps(tasks) {
		c.mu.Unlock()
		s.apply(ctx, steps)
		c.mu.Lock()
		now := time.Now()
		for _, t := range tasks {
			if t.step.Kind != 0 {
				t.advance(s, now)
			}
		}
	}
	var watches []watch[L]
	for _, t := range tasks {
		if t.changesNode() {
			t.place.busy = false
		}
		if t.result.Status == tiered.Queued {
			watches = append(watches, watch[L]{t.place, t.place.blocker.Name, t.place.rev})
		}
	}
	c.freed.Broadcast()
	c.mu.Unlock()

	for _, w := range watches {
		if s.link.Watch(w.place.lock, w.node, w.rev) {
			s.Wake(w.place.owner)
		}
	}
}

// apply hands steps to the Link. All keys have one offset, so the greatest Lift stands
// for the others.
func (s *session[L]) apply(ctx context.Context, steps []*Step) {
	var lifts []*Step
	steps = slices.DeleteFunc(steps, func(step *Step) bool {
		if step.Kind == Lift {
			lifts = append(lifts, step)
		}
		return step.Kind == Lift
	})
	var greatest *Step
	if len(lifts) > 0 {
		greatest = slices.MaxFunc(lifts, func(a, b *Step) int { return cmp.Compare(a.Value, b.Value) })
		steps = append(steps, greatest)
	}
	s.link.Apply(ctx, steps)
	for _, lift := range lifts {
		lift.Err = greatest.Err
	}
}

type watch[L Link] struct {
	place *place[L]
	node  string
	rev   int64
}

func (s *session[L]) obstacle(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	return ctx.Err()
}

func nextSteps[L Link](tasks []*task[L]) []*Step {
	var steps []*Step
	for _, t := range tasks {
		if t.step.Kind != 0 {
			steps = append(steps, &t.step)
		}
	}
	return steps
}

func (t *task[L]) changesNode() bool {
	return t.op.Kind == tiered.Try || t.op.Kind == tiered.Acquire || t.op.Kind == tiered.Release
}

// begin chooses the first step.
func (t *task[L]) begin() {
	p := t.place
	switch t.op.Kind {
	case tiered.Try, tiered.Acquire:
		t.beginAcquire()
	case tiered.Renew:
		t.next(Check, p.node)
	case tiered.Release:
		switch {
		case t.sweep && time.Now().Before(p.deadline):
			t.answer(tiered.OK) // The owner came back in time.
		case p.gone:
			t.answer(tiered.OK) // A sweep was quicker.
		case p.node.Name == "" && !p.doubt:
			p.session.drop(p)
			t.released(false)
		default:
			t.leave()
		}
	case tiered.Raise:
		// Later grants of the key are made at this one's revision or after it.
		t.step = Step{Kind: Lift, Value: t.op.Value + 1}
		if p != nil {
			t.step.Value -= p.rev
		}
		if t.step.Value <= 0 {
			t.answer(tiered.OK)
		}
	case tiered.Mark:
		t.step = Step{Kind: Mark, Lock: Escape(t.op.Key), Owner: t.op.Owner, Value: t.op.Value}
	}
}

func (t *task[L]) beginAcquire() {
	p := t.place
	if p.gone {
		t.fail(ErrLost)
		return
	}
	t.prolong(time.Now())
	switch {
	case p.doubt || p.node.Name == "":
		t.enter()
	case p.held:
		t.next(Check, p.node)
	case p.queued && !p.stirred && p.blocker.Name != "" && t.op.Kind == tiered.Acquire:
		// A timed re-check is cheap, however long the queue.
		t.next(Check, p.blocker)
	default:
		t.next(Look, p.node)
	}
	p.stirred = false
}

func (t *task[L]) next(kind StepKind, node Node) {
	p := t.place
	t.step = Step{Kind: kind, Lock: p.lock, Owner: p.owner, Share: t.op.Share, Node: node, Doubt: p.doubt}
}

func (t *task[L]) enter() {
	p := t.place
	p.held = false
	p.session.dequeue(p)
	t.next(Enter, p.node)
	t.step.Shy = t.op.Kind == tiered.Try && t.op.Share.Exclusive() && !p.doubt
}

func (t *task[L]) leave() {
	t.place.forsake()
	t.next(Leave, t.place.node)
	t.step.Final = t.op.Kind == tiered.Release && !t.sweep
}

// withdraw deletes the node, and then answers with result.
func (t *task[L]) withdraw(result tiered.Result) {
	t.result = result
	t.leave()
}

// advance takes in the answer to the step, and chooses the next.
func (t *task[L]) advance(s *session[L], now time.Time) {
	step, p := &t.step, t.place
	if errors.Is(step.Err, ErrLost) {
		s.retire(ErrLost, false)
	}
	if !s.alive(now) {
		t.fail(s.err)
		return
	}
	if step.Kind == Enter || step.Kind == Leave {
		p.node, p.doubt = step.Node, step.Err != nil
	}
	if step.Err != nil {
		t.fail(step.Err)
		return
	}
	switch step.Kind {
	case Enter, Look:
		t.judge(now)
	case Check:
		t.checked(now)
	case Leave:
		s.drop(p)
		if t.op.Kind == tiered.Release {
			t.released(step.Done || step.Doubt)
		} else {
			t.step = Step{}
		}
	case Lift:
		t.answer(tiered.OK)
	case Mark:
		if step.Done {
			t.answer(tiered.OK)
		} else {
			t.answer(tiered.Busy)
		}
	}
}

// judge acts on a view of the queue.
func (t *task[L]) judge(now time.Time) {
	step, p := &t.step, t.place
	s := p.session
	at := slices.IndexFunc(step.Queue, func(e Entry) bool { return e.Name == p.node.Name })
	switch {
	case at >= 0:
	case step.Kind == Look:
		t.enter()
		return
	case step.Shy && p.node.Name == "":
		s.drop(p)
		t.answer(tiered.Busy)
		return
	default:
		t.fail(errWithdrawn)
		return
	}
	p.node, p.rev = step.Queue[at].Node, step.Rev

	// The fence stems from the revision at which the grant is seen, not from the one
	// at which the node was made. Every grant that excludes this one had been deleted
	// by then, and had lifted the offset before.
	fence := step.Rev + step.Offset
	switch v, blocker := decide(step.Queue[:at+1]); {
	case v == admit && fence >= tiered.MaxFence:
		t.withdraw(tiered.Result{Status: tiered.Refused, Err: errFence})
	case v == admit:
		s.dequeue(p)
		p.held, p.fence = true, fence
		t.grant(now)
	case v == disagree:
		t.withdraw(tiered.Result{Status: tiered.Refused, Err: tiered.ErrCapacity})
	case t.op.Kind == tiered.Try:
		t.withdraw(tiered.Result{Status: tiered.Busy})
	default:
		s.enqueue(p, blocker)
		t.prolong(now)
		t.answer(tiered.Queued)
	}
}

func (t *task[L]) checked(now time.Time) {
	step, p := &t.step, t.place
	switch {
	case t.op.Kind == tiered.Renew:
		if step.Done && !step.Revoked && p.holds(now) {
			t.grant(now)
		} else {
			t.answer(tiered.Gone)
		}
	case !step.Done:
		t.next(Look, p.node)
	case p.held:
		t.grant(now)
	default:
		p.rev = step.Rev
		t.prolong(now)
		t.answer(tiered.Queued)
	}
}

// prolong moves the place's deadline to a whole length from now, which is no sooner
// than the session can be promised to last.
func (t *task[L]) prolong(now time.Time) {
	t.place.deadline = now.Add(t.place.session.length)
}

func (t *task[L]) grant(now time.Time) {
	t.prolong(now)
	t.answer(tiered.OK)
	t.result.Valid = t.place.session.until.Sub(t.start)
	if t.op.Kind != tiered.Renew {
		t.result.Fence = t.place.fence
	}
}

// released answers a Release. An owner in doubt may have been released before.
func (t *task[L]) released(found bool) {
	if found || t.op.Doubt {
		t.answer(tiered.OK)
	} else {
		t.answer(tiered.Gone)
	}
}

func (t *task[L]) answer(status tiered.Status) {
	t.step, t.result = Step{}, tiered.Result{Status: status}
}

func (t *task[L]) fail(err error) {
	t.step, t.result = Step{}, tiered.Result{Status: tiered.Failed, Err: err}
	switch {
	case Refused(err):
		t.result.Status = tiered.Refused
	case t.op.Kind == tiered.Release && t.place != nil:
		// The session's sweeps go on after the pipeline has stopped trying.
		t.result.Valid = 2 * t.place.session.length
	}
}
