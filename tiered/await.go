package tiered

import (
	"cmp"
	"errors"
	"time"

	"github.com/tierlock/tierlock/policy"
)

// minSilence is the least time without an answer that counts as an outage, as
// opposed to a round trip.
const minSilence = 100 * time.Millisecond

// await returns the outcome of h's op, which is there once settled is closed or if it
// is nil. If the call degrades instead, await sets pt.degraded.
func (r *request) await(pt *part, h *hold, settled <-chan struct{}) *Error {
	if settled != nil {
		if err := r.block(pt, h, settled); err != nil || pt.degraded {
			return err
		}
	}
	switch fault := h.failure(); {
	case fault == nil:
		return nil
	case errors.Is(fault, ErrBusy):
		return r.fail(pt.key, h.link.name, ErrBusy, nil)
	case errors.Is(fault, ErrCapacity):
		return r.fail(pt.key, h.link.name, ErrCapacity, fault)
	case r.mayDegrade(pt) && !isRefusal(fault):
		r.degrade(pt, h.stage)
		return nil
	default:
		return r.fail(pt.key, h.link.name, ErrUnavailable, fault)
	}
}

// block waits until settled is closed, the call must give up, or it degrades.
func (r *request) block(pt *part, h *hold, settled <-chan struct{}) *Error {
	deadline := r.now.add(r.patience(pt.plan, h.wait))
	if deadline.sub(r.now) > pulsePeriod {
		answered := r.p.pulse.soon(settled, r.ctx.Done())
		if r.woke(); answered {
			return nil
		}
	}
	step := deadline.sub(r.now)
	if r.mayDegrade(pt) {
		step = min(step, minSilence/2) // to look at the backend's health in between
	}
	timer := time.NewTimer(step)
	defer timer.Stop()

	var err *Error
	for err == nil {
		select {
		case <-settled:
			r.woke()
			return nil
		case <-r.p.refusing:
			r.woke()
			err = r.fail(pt.key, h.link.name, ErrClosed, nil)
		case <-r.ctx.Done():
			r.woke()
			err = r.cancelled(pt.key, h.link.name)
		case <-timer.C:
			r.woke()
			switch {
			case r.mayDegrade(pt) && r.unreachable(h):
				r.degrade(pt, h.stage)
				return nil
			case r.now < deadline:
				timer.Reset(min(step, deadline.sub(r.now)))
			default:
				err = r.fail(pt.key, h.link.name, ErrTimeout, nil)
			}
		}
	}
	if _, outage := h.outage(r.now); outage != nil {
		err.blame(h.link.name, outage)
	}
	return err
}

func (r *request) mayDegrade(pt *part) bool { return r.commit && pt.plan.Degrade == policy.On }

// unreachable reports whether h's backend has been silent for too long to wait on. A
// backend that answers "queued" is busy, not silent.
func (r *request) unreachable(h *hold) bool {
	since, outage := h.outage(r.now)
	if outage == nil {
		return false
	}
	h.link.failed(since, outage) // the op itself may hang for longer
	return h.link.down(r.now) || r.now.sub(since) >= min(h.wait, cmp.Or(r.wait, h.g.plan.Wait))/2
}

// consultBreakers degrades a call that may, if one of its backends is known to be down.
func (r *request) consultBreakers(pt *part) {
	if !r.mayDegrade(pt) || pt.degraded {
		return
	}
	if s := cmp.Or(firstDown(pt.plan.outer, r.now), firstDown(pt.plan.inner, r.now)); s != nil {
		r.degrade(pt, s)
	}
}

func (r *request) degrade(pt *part, s *stage) {
	pt.degraded = true
	s.link.probe(pt.plan, *s, r.now)
	r.p.alert(r.ctx, Event{Kind: EventDegrade, Key: pt.key, Policy: pt.plan.Match, Tier: s.link.name, Err: s.link.outage()})
}

func firstDown(stages []stage, now instant) *stage {
	for i := range stages {
		if stages[i].link.down(now) {
			return &stages[i]
		}
	}
	return nil
}
