package tiered

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/policy"
)

// A part is one key of a lease. It is either borrowed from an enclosing lease's part,
// or has the key in the tiers. Its fields are fixed once the lease has been returned,
// except for users and gate.
type part struct {
	key   string
	plan  *plan
	share Share
	token int64

	// users counts those that borrow from this part, or wait to, less one once its own
	// lease has unlocked. Whoever takes it below zero frees the part.
	users atomic.Int32

	// gated says that this part has its lender's gate.
	gated bool
	// joined says that inner may have other users, whom the shelf counts.
	joined bool
	// degraded says that the backends were skipped, so that both grants are nil.
	degraded bool

	lender *part
	// gate admits one borrower at a time. The lease's mutex guards its creation.
	gate chan struct{}

	outer *grant
	seat  Seat
	inner *grant
	limit *holdLimit
}

// A holdLimit enforces a policy's MaxHold.
type holdLimit struct {
	signal
	timer *time.Timer
}

// root returns the part that has the key in the tiers.
func (pt *part) root() *part {
	for pt.lender != nil {
		pt = pt.lender
	}
	return pt
}

// begin starts the hold of a part that is not borrowed.
func (pt *part) begin(now instant) {
	p := pt.plan.p
	if pt.seat != nil {
		pt.seat.Note(pt.token, p.clock.wall(now))
	}
	if pt.plan.MaxHold <= 0 {
		return
	}
	pt.limit = new(holdLimit)
	pt.limit.timer = time.AfterFunc(pt.plan.MaxHold, func() {
		loss := &Error{Key: pt.key, Kind: ErrLost, Cause: ErrHeldTooLong}
		for s := range pt.signals {
			s.fire(loss)
		}
		p.alert(context.Background(), Event{Kind: EventLoss, Key: pt.key, Policy: pt.plan.Match, Err: loss})
	})
}

// signals iterates over what may end pt, the pipeline aside.
func (pt *part) signals(yield func(*signal) bool) {
	pt = pt.root()
	_ = (pt.limit == nil || yield(&pt.limit.signal)) &&
		(pt.outer == nil || yield(&pt.outer.signal)) &&
		(pt.inner == nil || yield(&pt.inner.signal))
}

// loss returns why pt is not held at the given time, or nil.
func (pt *part) loss(now instant) *Error {
	pt = pt.root()
	if pt.limit != nil {
		if loss := pt.limit.loss.Load(); loss != nil {
			return loss
		}
	}
	if loss := pt.outer.lost(now); loss != nil {
		return loss
	}
	if loss := pt.inner.lost(now); loss != nil {
		return loss
	}
	if pt.plan.p.ended.loss.Load() != nil {
		return &Error{Key: pt.key, Kind: ErrLost, Cause: ErrClosed}
	}
	return nil
}

// drop counts out one user of pt, and frees it and then its lenders as each loses its
// last. It appends the grants that it releases.
func (pt *part) drop(now instant, released []*grant) []*grant {
	for ; pt != nil && pt.users.Add(-1) < 0; pt = pt.lender {
		if pt.gated {
			<-pt.lender.gate
		}
		released = pt.leaveLocal(now, released)
		if pt.outer != nil {
			pt.outer.release(now)
			released = append(released, pt.outer)
		}
		pt.plan.p.unpin(pt.plan.gen, 1)
	}
	return released
}

// leaveLocal gives up the seat, and hands on, caches or releases the inner grant.
func (pt *part) leaveLocal(now instant, released []*grant) []*grant {
	// If the limit's timer has fired, it is about to end the grant.
	overdue := pt.limit != nil && !pt.limit.timer.Stop()
	if pt.seat == nil {
		return released
	}
	pl, g := pt.plan, pt.inner
	reusable := pl.slice > 0 && !overdue
	switch {
	case g == nil, pt.joined && !pl.p.shelf.leave(g):
	case reusable && pt.seat.Pass(pt.share, Baton{g}):
		// The receiver reads the clock, and releases a grant that it cannot use.
		return released
	case reusable && pl.Cache == policy.On && pl.p.shelf.park(g, now):
	default:
		// Before the seat, so that the next caller's acquire goes out behind this release.
		g.release(now)
		released = append(released, g)
	}
	pt.seat.Leave(pt.share)
	return released
}

// shed gives up the grants of a part that has degraded.
func (pt *part) shed(now instant) {
	if g := pt.inner; g != nil && (!pt.joined || pt.plan.p.shelf.leave(g)) {
		g.release(now)
	}
	if pt.outer != nil {
		pt.outer.release(now)
	}
	pt.inner, pt.outer = nil, nil
}
