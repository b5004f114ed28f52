package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// outageLimit is how long a waiting call sits out a backend that fails. That covers
	// a restart, and still tells the caller of a wrong address soon.
	outageLimit = 3 * time.Second
	// maxRecheck bounds the cost of a missed hint.
	maxRecheck = time.Second
)

var (
	errNoAnswer = errors.New("the backend has not answered")
	errGone     = errors.New("the backend no longer has the grant")
)

// A refusal is a backend's error that repeating cannot mend.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

// An expiry is the cause of a loss for want of renewal. It only quotes the last
// renewal's error, which may be a timeout that must not pass for the holder's own.
type expiry struct{ last error }

func (e expiry) Error() string {
	if e.last == nil {
		return "the lease ran out before it was renewed"
	}
	return "the lease ran out before it was renewed: " + e.last.Error()
}

// An answer is a result, with the op and the times of its exchange.
type answer struct {
	Result
	kind      OpKind
	sent, now instant
}

// vet turns a result that breaks the contract into a refusal, and fills in Err.
func (a *answer) vet() {
	grants := a.kind == Try || a.kind == Acquire
	switch a.Status {
	case Failed:
		a.Err = cmp.Or(a.Err, errNoAnswer)
		return
	case Refused:
		a.Err = refusal{cmp.Or(a.Err, errNoAnswer)}
		return
	case OK:
		if !grants || a.Fence >= 0 && a.Fence < MaxFence {
			return
		}
	case Queued:
		if a.kind == Acquire {
			return
		}
	case Busy:
		if a.kind == Try || a.kind == Mark {
			return
		}
	case Gone:
		if a.kind == Renew || a.kind == Release {
			return
		}
	}
	a.Err = refusal{fmt.Errorf("the backend broke its contract: op %d got status %d and fence %d", a.kind, a.Status, a.Fence)}
	a.Status = Refused
}

// answered applies the backend's answer to the hold.
func (h *hold) answered(a *answer) {
	g := h.g
	if a.kind == Renew {
		h.renewed(a)
		return
	}

	g.state.Lock()
	h.doubt = h.doubt || a.Status == Failed
	if a.kind != Release {
		h.lingers = max(h.lingers, a.now.add(max(h.term, a.Valid)))
	}
	var abandoned error
	switch {
	case a.kind != h.want: // overtaken by the release
	case a.kind == Release:
		abandoned = h.releaseAnswered(a)
	case a.Status == Failed:
		h.requestFailed(a)
	default:
		h.requestAnswered(a)
	}
	h.arm(a.now)
	g.state.Unlock()

	if abandoned != nil {
		g.alert(EventCleanupFailed, h.link.name, abandoned)
	}
}

func (h *hold) requestAnswered(a *answer) {
	h.asked, h.trouble, h.failures = 0, nil, 0
	var fault error
	switch {
	case a.Status == Queued:
		h.queued = true
		if h.due[mainLane] {
			h.asked = a.now
		} else {
			h.retryAt = a.now.add(cmp.Or(a.Recheck, min(h.length()/3, maxRecheck)))
		}
		return
	case a.Status == Refused:
		fault = a.Err
	case a.Status == Busy:
		fault, h.dirty = ErrBusy, h.dirty && h.doubt
	case a.kind == Raise:
		h.fence = h.value
	case a.kind != Mark:
		h.held, h.fence = true, a.Fence
		h.extend(a)
		if h.due[mainLane] { // a hint overtook this answer, and may mean bad news
			h.renewAt = a.now
		}
	}
	h.want, h.retryAt = 0, 0
	h.settle(fault)
}

func (h *hold) requestFailed(a *answer) {
	h.fail(a)
	// The first failure may only be a pooled connection that has gone stale.
	if h.failures > 1 && (a.kind == Try || a.now.sub(earliest(h.asked, h.link.downSince())) >= outageLimit) {
		h.want = 0
		h.settle(a.Err)
		return
	}
	h.retryAt = a.now.add(h.backoff())
}

// releaseAnswered returns the reason if the release is given up with the lock still taken.
func (h *hold) releaseAnswered(a *answer) (abandoned error) {
	var fault error
	switch a.Status {
	case Failed:
		h.lingers = max(h.lingers, a.sent.add(a.Valid))
		if h.fail(a); h.failures > 1 {
			h.settle(a.Err)
		}
		if a.now < h.lingers {
			h.retryAt = a.now.add(h.backoff())
			return nil
		}
		fault = a.Err
	case Refused:
		fault = a.Err
	case Gone:
		// After a failure it was the earlier attempt, and after the lapse the clock.
		if h.failures == 0 && a.now < h.lapses {
			fault = errGone
		}
	}
	h.want, h.retryAt = 0, 0
	h.settle(fault)
	h.link.forget(h)
	if a.Status != Gone && (h.expires != 0 || h.queued) {
		return fault
	}
	return nil
}

func (h *hold) renewed(a *answer) {
	g := h.g
	// An answer that comes after the expiry is too late: the holder may have seen it.
	lost := g.lost(a.now) != nil

	g.state.Lock()
	current := h.held && !lost
	switch {
	case !current, a.Status == Gone:
	case a.Status == OK:
		h.trouble, h.failures = nil, 0
		h.extend(a)
	default:
		h.fail(a)
		h.renewAt = a.now.add(min(h.backoff(), h.term/10))
	}
	h.arm(a.now)
	g.state.Unlock()

	if !current {
		return
	}
	if a.Status == Gone {
		a.Err = errGone
		g.lose(h.link.name, errGone)
	}
	h.link.p.Report(context.Background(), Event{Kind: EventRenew, Key: g.key, Policy: g.plan.Match, Tier: h.link.name, Err: a.Err})
}

// extend counts validity from the sending of the request, since the server counted from
// some time after that. The margin of a tenth covers clock drift and a late timer.
func (h *hold) extend(a *answer) {
	valid := min(a.Valid, forever)
	h.term = max(h.length(), valid)
	h.lapses = max(h.lapses, a.sent.add(valid))
	h.lingers = max(h.lingers, a.now.add(h.term))
	h.expires = max(h.expires, a.sent.add(valid-valid/10))
	h.renewAt = a.sent.add(valid / 3)
	h.g.extended()
}

func (h *hold) fail(a *answer) {
	h.trouble = a.Err
	h.failures = min(h.failures+1, 8)
}

// backoff runs from 4 ms to half a second.
func (h *hold) backoff() time.Duration { return 2 * time.Millisecond << h.failures }
