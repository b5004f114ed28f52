package tiered

import (
	"container/list"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// stripeTries is how many stripes a call tries on its own before it waits for all.
	stripeTries = 3
	// scoutPause is how long a scout stays away from a stripe whose queue is full.
	scoutPause = 100 * time.Millisecond
)

// LockAny takes whichever of keys is free first, and returns its index. The keys are the
// stripes of one resource, such as the segments of an item's stock.
//
// Calls that name the same keys, in the same order and with the same options, are served
// first come, first served. The first key's policy bounds the wait. A context that holds
// one of the keys re-enters that one.
func (p *Pipeline) LockAny(ctx context.Context, keys []string, opts ...Option) (l *Lease, index int, err error) {
	o := Option{}.with(opts)
	inner := ctx
	if !o.commit { // a commit tier has announced its own call
		var call Call
		inner, call = p.Begin(ctx, "LockAny", first(keys))
		defer func() { call.End(inner, err) }()
	}
	if err := validate(ctx, keys, &o); err != nil {
		return nil, -1, err
	}
	r := p.newRequest(inner, o)
	p.waiting.Add(1)
	got := r.lockAny(keys)
	p.countOut(&p.waiting)
	if l, err = r.conclude(keys[0], got.lease, got.err); err != nil {
		return nil, -1, err
	}
	// Nobody has used the lease's context yet, so it can still be made the caller's.
	l.parent, l.outer = ctx, FromContext(ctx)
	return l, got.index, nil
}

// A stripe is the outcome of one attempt on one of the keys.
type stripe struct {
	lease *Lease
	index int
	err   *Error
}

func (r *request) lockStripe(keys []string, i int) stripe {
	l, err := r.lock(keys[i : i+1])
	return stripe{l, i, err}
}

func (r *request) lockAny(keys []string) stripe {
	for l := FromContext(r.ctx); l != nil && !l.isFinished(); l = l.outer {
		if i := slices.IndexFunc(keys, func(key string) bool { return l.p == r.p && l.part(key) != nil }); i >= 0 {
			return r.lockStripe(keys, i)
		}
	}

	id := newStripeSet(keys, r.Option)
	r.try = true
	offset := rand.IntN(len(keys))
	for n := 0; n < min(stripeTries, len(keys)) && !r.p.stripes.awaited(id); n++ {
		got := r.lockStripe(keys, (offset+n)%len(keys))
		if got.err != nil && transient(got.err) && !errors.Is(got.err, ErrTimeout) {
			break // a try gives up at once on what a waiting call sits out
		}
		if got.err == nil || !errors.Is(got.err.Kind, ErrBusy) {
			return got
		}
	}
	r.contended = true
	for {
		got := r.awaitStripe(id, keys)
		if got.err != nil || got.lease.loss(r.now) == nil {
			return got
		}
		got.discard()
	}
}

// awaitStripe waits in line for what the scouts find.
func (r *request) awaitStripe(id stripeSet, keys []string) stripe {
	p := r.p
	pl := p.current.Load().plan(keys[0])
	if err := r.enter(keys[0], pl); err != nil {
		return stripe{err: err}
	}
	found := make(chan stripe, 1)
	leave, ok := p.stripes.join(p, id, keys, found, pl.Queue.PerKey)
	if !ok {
		return stripe{err: r.overloaded(&part{key: keys[0], plan: pl}, "")}
	}
	r.woke()
	timer := time.NewTimer(r.deadline(pl).sub(r.now))
	defer timer.Stop()

	var err *Error
	select {
	case got := <-found:
		r.woke()
		leave()
		if got.err != nil {
			got.err = r.fail(got.err.Key, got.err.Tier, got.err.Kind, got.err.Cause) // with this call's wait
		}
		return got
	case <-r.ctx.Done():
		r.woke()
		err = r.cancelled(keys[0], "")
	case <-timer.C:
		r.woke()
		err = r.fail(keys[0], "", ErrTimeout, nil)
	}
	leave()
	select {
	case got := <-found:
		got.discard()
	default:
	}
	r.blameOutage(err, pl.stages())
	return stripe{err: err}
}

// discard gives up a stripe that nobody will use, without waiting for the backend.
func (s stripe) discard() {
	if l := s.lease; l != nil {
		l.drop(l.p.clock.now(), nil)
	}
}

// A stripeSet identifies the calls that any of the same leases would satisfy.
type stripeSet struct {
	keys   string
	option Option
}

func newStripeSet(keys []string, o Option) stripeSet {
	var b []byte
	for _, key := range keys {
		b = append(append(strconv.AppendInt(b, int64(len(key)), 10), ':'), key...)
	}
	o.wait = forever // the scouts wait for as long as any call does
	return stripeSet{string(b), o}
}

// stripeLines has a line of calls for each set of stripes that is awaited. While a line
// lasts, one scout per stripe locks it again and again, and gives each lease to the call
// at the head. So the cost of a call does not grow with the number of stripes, and a scout
// that waits behind its last lease has the grant handed on to it.
type stripeLines struct {
	mu    sync.Mutex
	lines map[stripeSet]*stripeLine
	// scouts counts those that are running. They are not calls, so no limit counts them.
	scouts atomic.Int64
}

type stripeLine struct {
	id     stripeSet
	calls  list.List // of chan stripe; never empty while the line is in the map
	recall context.CancelFunc
}

func (s *stripeLines) awaited(id stripeSet) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lines[id] != nil
}

// join puts found in line, unless limit are there. Nothing is sent on it after leave.
func (s *stripeLines) join(p *Pipeline, id stripeSet, keys []string, found chan stripe, limit int) (leave func(), ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	line := s.lines[id]
	if line == nil {
		line = s.open(p, id, slices.Clone(keys))
	} else if line.calls.Len() >= limit {
		return nil, false
	}
	place := line.calls.PushBack(found)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.remove(line, place)
	}, true
}

func (s *stripeLines) open(p *Pipeline, id stripeSet, keys []string) *stripeLine {
	ctx, recall := context.WithCancel(context.Background())
	line := &stripeLine{id: id, recall: recall}
	if s.lines == nil {
		s.lines = make(map[stripeSet]*stripeLine)
	}
	s.lines[id] = line
	s.scouts.Add(int64(len(keys)))
	for i := range keys {
		go s.scout(ctx, p, line, keys, i)
	}
	return line
}

// scout locks one stripe for line until it is recalled.
func (s *stripeLines) scout(ctx context.Context, p *Pipeline, line *stripeLine, keys []string, i int) {
	defer p.countOut(&s.scouts)
	for ctx.Err() == nil {
		r := p.newRequest(ctx, line.id.option)
		r.entered = true
		switch got := r.lockStripe(keys, i); {
		case got.err != nil && errors.Is(got.err.Kind, ErrOverloaded):
			// That is no reason to fail calls that any other stripe would do for.
			select {
			case <-time.After(scoutPause):
			case <-ctx.Done():
			}
		case !s.serve(line, got):
			got.discard()
		}
	}
}

// serve gives got to the head of the line, if there is one.
func (s *stripeLines) serve(line *stripeLine, got stripe) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	head := line.calls.Front()
	if head != nil {
		head.Value.(chan stripe) <- got
		s.remove(line, head)
	}
	return head != nil
}

// remove takes a call out of line, if it is there, and ends the line with its last call.
func (s *stripeLines) remove(line *stripeLine, call *list.Element) {
	line.calls.Remove(call)
	if line.calls.Len() == 0 && s.lines[line.id] == line {
		delete(s.lines, line.id)
		line.recall()
	}
}
