package tiered

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/tierlock/tierlock/policy"
)

// passTiers takes pt's key in each tier of its plan, and gives pt its token.
func (r *request) passTiers(pt *part) *Error {
	pl := pt.plan
	r.consultBreakers(pt)
	if len(pl.outer) > 0 && !pt.degraded {
		if err := r.passOuter(pt); err != nil {
			return err
		}
	}
	if pl.local {
		baton, err := r.passLocal(pt)
		if err != nil {
			return err
		}
		r.consultBreakers(pt) // one may have opened while the call was queued
		if r.reuse(pt, baton) {
			return nil
		}
		if err := r.complete(pt, pt.inner); err != nil {
			return err
		}
	}
	if !pt.degraded {
		if err := r.mint(pt); err != nil {
			return err
		}
	}
	if pt.degraded {
		pt.shed(r.now)
	}
	return nil
}

// passOuter takes the backends before the local tier, on a grant of the caller's own.
func (r *request) passOuter(pt *part) *Error {
	pl := pt.plan
	if !r.p.crowd.enter(pt.key, pl.Queue.PerKey) {
		return r.overloaded(pt, pl.outer[0].link.name)
	}
	defer r.p.crowd.leave(pt.key)
	pt.outer = newGrant(pl, pl.outer, pt.key, &r.Option)
	return r.complete(pt, pt.outer)
}

// passLocal takes a seat, and returns the grant that the previous holder passed with it.
func (r *request) passLocal(pt *part) (*grant, *Error) {
	pl, tier, entered := pt.plan, r.p.localName, r.now
	claim := Claim{Key: pt.key, Share: r.share, Group: r.group, MaxQueue: pl.Queue.PerKey}
	if !r.try {
		claim.Since, claim.Wait = r.p.clock.wall(r.now), max(r.patience(pl, pl.localWait), 1)
	}
	admission, cause := r.p.table.Acquire(r.ctx, claim)
	if admission.Queued {
		r.woke()
	}
	pt.seat = admission.Seat

	var err *Error
	if cause != nil {
		err = r.turnedAway(pt, cause)
	}
	r.passed(pt, tier, entered, admission.Queued, err)
	return admission.Baton.grant, err
}

// turnedAway is the error of a call that the local tier has failed with cause.
func (r *request) turnedAway(pt *part, cause error) *Error {
	tier := r.p.localName
	err := r.fail(pt.key, tier, cause, nil)
	switch {
	case errors.Is(cause, ErrOverloaded):
		return r.overloaded(pt, tier)
	case errors.Is(cause, r.ctx.Err()):
		err = r.cancelled(pt.key, tier)
	}
	r.blameOutage(err, pt.plan.inner)
	return err
}

// blameOutage is for a call that has given up in a queue of this process. Whoever was ahead
// may have been waiting all along for one of the stages.
func (r *request) blameOutage(err *Error, stages []stage) {
	if s := firstDown(stages, r.now); s != nil {
		err.blame(s.link.name, s.link.outage())
	}
}

func (r *request) overloaded(pt *part, tier string) *Error {
	return r.fail(pt.key, tier, ErrOverloaded, fmt.Errorf("the limit per key is %d", pt.plan.Queue.PerKey))
}

// reuse gives pt its inner grant, if it needs one: the baton, one from the shelf or
// a new one. It reports whether the grant is held already and pt has its token.
func (r *request) reuse(pt *part, baton *grant) bool {
	pl := pt.plan
	needed := len(pl.inner) > 0 && !pt.degraded
	if baton != nil && (!needed || !baton.admit(pl, &r.Option, r.now)) {
		baton.release(r.now)
		baton = nil
	}
	if !needed {
		return false
	}

	pt.joined = pl.slice > 0 && r.together() && !r.try
	switch {
	case pt.joined || pl.Cache == policy.On:
		pt.inner = r.p.shelf.obtain(pt, baton, &r.Option, r.now)
	case baton != nil:
		pt.inner = baton
	default:
		pt.inner = newGrant(pl, pl.inner, pt.key, &r.Option)
		return false
	}

	var held bool
	if pt.token, held = pt.inner.token(); held && len(r.p.observers) > 0 {
		r.p.Report(r.ctx, Event{Kind: EventHandOff, Key: pt.key, Policy: pl.Match})
	}
	return held
}

// complete waits until g, which may be nil, is held in all its backends. Others may be
// completing it too, and a caller that gave up may have begun to.
func (r *request) complete(pt *part, g *grant) *Error {
	for h := range g.each {
		entered := r.now
		err := r.await(pt, h, h.acquire(r.now))
		r.passed(pt, h.link.name, entered, h.wasQueued(), err)
		if err != nil || pt.degraded {
			return err
		}
	}
	return nil
}

// mint gives pt a token from the greatest fence of its backends, once it has raised
// the others to that. The next holder shares at least one backend with this one,
// whatever policy it follows, and so gets a greater token.
func (r *request) mint(pt *part) *Error {
	last := cmp.Or(pt.inner, pt.outer)
	if last == nil {
		pt.token = r.p.localToken.Add(1)
		return nil
	}
	fence := max(pt.outer.highestFence(), pt.inner.highestFence())
	if fence != 0 {
		fence = max(fence, pt.plan.gen.floor)
	}
	for _, g := range [...]*grant{pt.outer, pt.inner} {
		for h := range g.each {
			if err := r.await(pt, h, h.raise(fence, r.now)); err != nil || pt.degraded {
				return err
			}
		}
	}
	last.seal(fence, r.now)
	pt.token, _ = last.token()
	return nil
}
