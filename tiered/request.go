package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// A request is the state of one call while it acquires.
type request struct {
	Option
	p   *Pipeline
	ctx context.Context

	start instant
	// now is read anew after every wait, and so is always recent.
	now instant
	// pause, if set, ends the present wait early, for the call to step aside. It has done
	// so asides times.
	pause  instant
	asides uint8
	// losses counts the attempts whose keys were lost before they could be returned.
	losses uint8
	// entered says that the call has got past the pipeline's limit on waiting calls.
	entered bool
	// Since the last wait, the context was seen alive and this lease not lost. To ask for
	// each key would take quadratic time under a lease of many.
	alive bool
	sound *Lease
	// waited says that the call has blocked, and contended that it did so behind
	// another holder.
	waited, contended bool
}

func (p *Pipeline) newRequest(ctx context.Context, o Option) request {
	now := p.clock.now()
	return request{Option: o, p: p, ctx: ctx, start: now, now: now}
}

// conclude reports the outcome of the call's attempt to take its keys, and returns it.
func (r *request) conclude(key string, l *Lease, err *Error) (*Lease, error) {
	if len(r.p.observers) > 0 {
		e := Event{Kind: EventAcquire, Key: key, Duration: r.now.sub(r.start), Contended: r.contended}
		if err != nil {
			e.Tier, e.Err = err.Tier, err
		} else {
			e.Key, e.Policy = l.lead.key, l.lead.plan.Match
		}
		r.p.Report(r.ctx, e)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// woke is called after every wait.
func (r *request) woke() { r.now, r.waited, r.alive, r.sound = r.p.clock.now(), true, false, nil }

// ended reports whether the call's context has ended.
func (r *request) ended() bool {
	r.alive = r.alive || r.ctx.Err() == nil
	return !r.alive
}

// deadline is when waiting in all tiers together must end.
func (r *request) deadline(pl *plan) instant {
	end := r.start.add(cmp.Or(r.wait, pl.Wait))
	if r.pause != 0 {
		return min(end, r.pause)
	}
	return end
}

// patience is how long the call may wait in a tier that it enters now.
func (r *request) patience(pl *plan, tierWait time.Duration) time.Duration {
	return min(cmp.Or(r.wait, tierWait), r.deadline(pl).sub(r.now))
}

func (r *request) fail(key, tier string, kind, cause error) *Error {
	return &Error{Key: key, Tier: tier, Waited: r.now.sub(r.start), Kind: kind, Cause: cause}
}

// cancelled is the error of a call whose context has ended.
func (r *request) cancelled(key, tier string) *Error {
	err := r.ctx.Err()
	kind := err
	if errors.Is(err, context.DeadlineExceeded) {
		kind = ErrTimeout
	}
	if cause := context.Cause(r.ctx); !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return r.fail(key, tier, kind, err)
}

// passed reports the call's stay in one tier, which began at the given time.
func (r *request) passed(pt *part, tier string, entered instant, queued bool, err *Error) {
	r.contended = r.contended || queued
	if len(r.p.observers) == 0 {
		return
	}
	e := Event{Kind: EventWait, Key: pt.key, Policy: pt.plan.Match, Tier: tier, Duration: r.now.sub(entered), Contended: queued}
	if err != nil {
		e.Err = err
	}
	r.p.Report(r.ctx, e)
}

// blame turns e, if it is a timeout, into the outage of the tier that kept the call
// waiting. It still matches ErrTimeout.
func (e *Error) blame(tier string, outage error) {
	if errors.Is(e.Kind, ErrTimeout) {
		e.Tier, e.Kind, e.Cause = tier, ErrUnavailable, fmt.Errorf("%w (%w)", outage, &timeout{e.Cause})
	}
}

// A timeout is ErrTimeout with the context's error, if that was the reason.
type timeout struct{ cause error }

func (*timeout) Error() string        { return ErrTimeout.Error() }
func (*timeout) Is(target error) bool { return target == ErrTimeout }
func (t *timeout) Unwrap() error      { return t.cause }
