package tiered

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// MaxKeys is the most keys in one call.
const MaxKeys = 10_000

// Lock waits for key and returns the lease on it, which the caller must unlock.
//
// Ending ctx ends the wait, and later the lease's context. It never releases the
// lock, because the work under it may still be running.
func (p *Pipeline) Lock(ctx context.Context, key string, opts ...Option) (*Lease, error) {
	return p.lock(ctx, "Lock", []string{key}, Option{}.with(opts))
}

// TryLock is [Pipeline.Lock], except that it fails with [ErrBusy] if key is held or
// awaited. It neither queues nor passes anybody who does.
func (p *Pipeline) TryLock(ctx context.Context, key string, opts ...Option) (*Lease, error) {
	return p.lock(ctx, "TryLock", []string{key}, Option{try: true}.with(opts))
}

// LockMany takes all of keys or none. It takes them in byte order, so calls with
// overlapping keys cannot deadlock. A key named twice counts once.
func (p *Pipeline) LockMany(ctx context.Context, keys []string, opts ...Option) (*Lease, error) {
	return p.lock(ctx, "LockMany", keys, Option{}.with(opts))
}

// Do runs fn while holding key, with the lease's context, and unlocks when fn returns
// or panics. It returns fn's error, joined with [ErrLost] if the lock was lost. A
// release that has to go on in the background is not an error.
func (p *Pipeline) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...Option) error {
	return p.do(ctx, "Do", []string{key}, Option{}.with(opts), fn)
}

// DoMany is [Pipeline.Do] for several keys; see [Pipeline.LockMany].
func (p *Pipeline) DoMany(ctx context.Context, keys []string, fn func(context.Context) error, opts ...Option) error {
	return p.do(ctx, "DoMany", keys, Option{}.with(opts), fn)
}

func (p *Pipeline) lock(ctx context.Context, op string, keys []string, o Option) (*Lease, error) {
	// A commit tier has announced its own call.
	if len(p.observers) == 0 || o.commit {
		return p.acquire(ctx, keys, &o)
	}
	inner, call := p.Begin(ctx, op, first(keys))
	l, err := p.acquire(inner, keys, &o)
	call.End(inner, err)
	if err == nil {
		l.parent = ctx // the lease outlives the call that the observers saw
	}
	return l, err
}

func (p *Pipeline) do(ctx context.Context, op string, keys []string, o Option, fn func(context.Context) error) (err error) {
	ctx, call := p.Begin(ctx, op, first(keys))
	defer func() { call.End(ctx, err) }()
	l, err := p.acquire(ctx, keys, &o)
	if err != nil {
		return err
	}
	err = errPanicked // unless it returns
	return l.run(fn)
}

var errPanicked = errors.New("the function panicked")

// run calls fn with the lease's context, then unlocks.
func (l *Lease) run(fn func(context.Context) error) (err error) {
	defer func() {
		if lost := l.Unlock(); errors.Is(lost, ErrLost) {
			err = errors.Join(err, lost)
		}
	}()
	return fn(l.Context())
}

func first(keys []string) string {
	if len(keys) == 0 {
		return ""
	}
	return keys[0]
}

// validate checks a call's arguments.
func validate(ctx context.Context, keys []string, o *Option) error {
	if len(keys) == 0 || len(keys) > MaxKeys {
		return &Error{Key: first(keys), Kind: ErrInvalidKey, Cause: fmt.Errorf("a call takes 1 to %d keys, not %d", MaxKeys, len(keys))}
	}
	for _, key := range keys {
		if key == "" || len(key) > MaxKeyLen {
			return &Error{Key: key, Kind: ErrInvalidKey, Cause: fmt.Errorf("a key has 1 to %d bytes, not %d", MaxKeyLen, len(key))}
		}
	}
	if ctx == nil {
		return &Error{Key: keys[0], Kind: ErrInvalidOption, Cause: errors.New("the context is nil")}
	}
	if o.err != nil {
		return &Error{Key: keys[0], Kind: ErrInvalidOption, Cause: o.err}
	}
	return nil
}

// acquire returns a lease on keys that is valid as it returns.
func (p *Pipeline) acquire(ctx context.Context, keys []string, o *Option) (*Lease, error) {
	if err := validate(ctx, keys, o); err != nil {
		return nil, err
	}
	r := p.newRequest(ctx, *o)
	p.waiting.Add(1)
	l, err := r.lock(keys)
	p.countOut(&p.waiting)
	return r.conclude(keys[0], l, err)
}

// lock takes keys, and tries again until it has a lease or an error.
func (r *request) lock(keys []string) (l *Lease, err *Error) {
	lead := keys[0]
	if len(keys) > 1 {
		keys = slices.Clone(keys)
		slices.Sort(keys)
		keys = slices.Compact(keys)
	}
	for l == nil && err == nil {
		l, err = r.attempt(keys, lead)
	}
	return l, err
}

// attempt takes sorted keys, all or none. It returns neither lease nor error if it
// should be repeated, because it has stepped aside, or lost one key or tier while it waited
// for another.
func (r *request) attempt(keys []string, lead string) (*Lease, *Error) {
	p := r.p
	l := newLease(r.ctx, p, len(keys))
	gen := p.pin(len(keys)) // each part gives one back when it is freed
	for i, key := range keys {
		pt := &l.parts[i]
		pt.key, pt.plan, pt.share = key, gen.plan(key), r.share
		if key == lead {
			l.lead = pt
		}
		if i > 0 && r.group != nil {
			r.pause = r.now.add(asideAfter << r.asides)
		}
		err := r.take(l.outer, pt)
		paused := r.pause != 0 && r.now >= r.pause
		r.pause = 0
		if err != nil {
			p.unpin(gen, len(keys)-i-1)
			l.parts = l.parts[:i+1]
			l.drop(r.now, nil)
			if paused && errors.Is(err, ErrTimeout) {
				err = r.stepAside(key)
			}
			return nil, err
		}
	}

	loss := l.loss(r.now)
	if loss == nil && (!r.waited || r.ctx.Err() == nil) {
		l.begin(r.now)
		return l, nil
	}
	l.drop(r.now, nil)
	r.losses++
	switch {
	case r.ctx.Err() != nil:
		return nil, r.cancelled(lead, "")
	case r.try && r.losses == maxTryLosses:
		return nil, r.fail(loss.Key, loss.Tier, ErrUnavailable, loss.Cause)
	case r.now >= r.deadline(l.lead.plan):
		return nil, r.fail(loss.Key, loss.Tier, ErrTimeout, loss.Cause)
	}
	return nil, nil
}

// maxTryLosses is how often a call that does not wait may be granted a key too late to use
// it. Once may be a pause of the process.
const maxTryLosses = 3

// asideAfter is how long a group's call first waits for one key while it holds others. Its
// share of a hot key's grant holds up that key's calls in the whole fleet meanwhile.
const asideAfter = 250 * time.Millisecond

// stepAside waits, holding nothing, until key has been free. The next attempt has twice the
// patience, so that a call whose keys are all busy does not starve.
func (r *request) stepAside(key string) *Error {
	r.asides = min(r.asides+1, 16)
	l, err := r.attempt([]string{key}, key)
	if l != nil {
		l.drop(r.now, nil)
	}
	return err
}

// take fills in pt: by re-entry if it can, and otherwise from the tiers. On failure,
// pt has what was taken so far.
func (r *request) take(enclosing *Lease, pt *part) *Error {
	lender, loss := r.lender(enclosing, pt.key)
	switch {
	case loss != nil:
		return r.fail(pt.key, loss.Tier, ErrLost, loss.Cause)
	case lender != nil:
		return r.borrow(lender, pt)
	}
	if err := r.enter(pt.key, pt.plan); err != nil {
		return err
	}
	return r.passTiers(pt)
}

// enter returns why the call may not go on to ask for key, if it may not. Load is shed
// the first time only, so that no wait is thrown away.
func (r *request) enter(key string, pl *plan) *Error {
	switch {
	case r.p.closing.Load():
		return r.fail(key, "", ErrClosed, nil)
	case r.ended():
		return r.cancelled(key, "")
	case !r.entered && r.p.waiting.Load() > int64(pl.Queue.Total):
		return r.fail(key, "", ErrOverloaded, fmt.Errorf("the pipeline's limit is %d", pl.Queue.Total))
	}
	r.entered = true
	return nil
}
