package tiered

import (
	"errors"
	"time"
)

var errDegraded = errors.New("the enclosing call holds this key without its backends")

// lender looks through l, which may be nil, and the leases around it for one that holds
// key. It returns that part with one more user, or why it is lost.
func (r *request) lender(l *Lease, key string) (*part, *Error) {
	for ; l != nil; l = l.outer {
		var (
			pt   *part
			loss *Error
		)
		if l.p == r.p {
			pt = l.part(key)
		}
		if pt != nil && l != r.sound {
			if loss = l.loss(r.now); loss == nil {
				r.sound = l
			}
		}
		l.mu.Lock()
		finished := l.finished
		if pt != nil && loss == nil && !finished {
			pt.users.Add(1)
			if pt.gate == nil {
				pt.gate = make(chan struct{}, 1)
			}
		}
		l.mu.Unlock()

		switch {
		case finished:
			return nil, nil
		case loss != nil:
			return nil, loss
		case pt != nil:
			return pt, nil
		}
	}
	return nil, nil
}

func (l *Lease) isFinished() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.finished
}

// borrow makes pt a borrower of lender, once the one before it has unlocked.
func (r *request) borrow(lender, pt *part) *Error {
	pt.lender, pt.token = lender, lender.token
	switch has := lender.share; {
	case r.ended():
		return r.cancelled(pt.key, "")
	case lender.root().degraded && !r.commit:
		return r.fail(pt.key, "", ErrUnavailable, errDegraded)
	case has.Exclusive():
	case pt.share.Exclusive():
		return r.fail(pt.key, "", ErrUpgrade, nil)
	case pt.share.Capacity != has.Capacity:
		return r.fail(pt.key, "", ErrCapacity, nil)
	case pt.share.Weight > has.Weight:
		return r.fail(pt.key, "", ErrUpgrade, nil)
	case has == readShare:
		return nil // readers need not take turns
	}

	select {
	case lender.gate <- struct{}{}:
		pt.gated = true
		return nil
	default:
	}
	if r.try {
		return r.fail(pt.key, "", ErrBusy, nil)
	}

	r.contended = true
	timer := time.NewTimer(r.deadline(pt.plan).sub(r.now))
	defer timer.Stop()
	select {
	case lender.gate <- struct{}{}:
		r.woke()
		pt.gated = true
		return nil
	case <-r.ctx.Done():
		r.woke()
		return r.cancelled(pt.key, "")
	case <-timer.C:
		r.woke()
		return r.fail(pt.key, "", ErrTimeout, nil)
	}
}
