package tiered

import (
	"cmp"
	"time"
)

// A hold is a grant's part in one backend: one owner id, from the first request to the
// last release.
//
//	        Try, Acquire         Raise           Release
//	new ───────────────▶ held ◀───────▶ held ───────────▶ freed
//	      │ Queued: again      Renew, in a lane     ▲ Failed: again
//	      └ Failed: again      of its own           │
//	      └ Busy, Refused, outage, nobody waits ────┘
//
// This file has the events that come from callers, hints and the timer. Those that
// come from the backend are in answer.go. The grant's state mutex guards all fields.
type hold struct {
	*stage
	g     *grant
	owner string // set by the first op

	// want is the op that is repeated until it has an outcome, or zero.
	want OpKind
	// settled is closed, and set to nil, when those who wait for that op may go on.
	settled chan struct{}
	// fault is why the hold was not granted or, once freed, why that is in doubt.
	fault error
	// trouble is why the latest op failed, or nil if it was answered.
	trouble  error
	failures uint8 // in a row

	held, freed bool
	// queued says that the backend has made the owner wait at some time.
	queued bool
	// dirty says that the backend may know the owner, so that it needs a Release.
	dirty bool
	doubt bool // see Op.Doubt
	// due says, by lane, that the hold is in line there and its op is not built yet.
	due [2]bool

	// fence is the backend's, and value the argument of Raise or Mark.
	fence, value int64
	// term is the lease, or what the backend made of it if that is more.
	term time.Duration

	// asked is when the backend's present silence about want began.
	asked instant
	// The holder is told at expires. The server keeps the grant until lapses at least,
	// and may keep some trace of the owner until lingers.
	expires, lapses, lingers instant
	// One timer serves these and the first two above.
	retryAt, renewAt instant
	timer            *time.Timer
}

// acquire asks for the lock, unless that has been done. It returns h.settled.
func (h *hold) acquire(now instant) <-chan struct{} {
	kind := Acquire
	if h.g.try {
		kind = Try
	}
	return h.open(kind, 0, now)
}

// open makes kind the hold's first op, unless it has had one. It returns h.settled.
func (h *hold) open(kind OpKind, value int64, now instant) <-chan struct{} {
	h.g.state.Lock()
	defer h.g.state.Unlock()
	if h.freed {
		return nil
	}
	if h.owner == "" {
		h.owner, h.term, h.value = h.link.p.owners.next(), h.length(), value
		h.link.remember(h)
		h.begin(kind, now)
	}
	return h.settled
}

func (h *hold) length() time.Duration { return cmp.Or(h.g.lease, h.lease) }

// raise lifts the backend's fence, if it has one and that is lower. It returns h.settled.
func (h *hold) raise(fence int64, now instant) <-chan struct{} {
	h.g.state.Lock()
	defer h.g.state.Unlock()
	if !h.held {
		return nil
	}
	if h.want == 0 && h.fault == nil && h.fence != 0 && h.fence < fence {
		h.value = fence
		h.begin(Raise, now)
	}
	return h.settled
}

// release ends the hold, whatever its state. The caller has locked that.
func (h *hold) release(now instant) {
	if h.freed {
		return
	}
	h.settle(nil)
	if !h.held {
		h.lapses = 0 // so that Gone is no loss
	}
	h.held, h.freed, h.renewAt, h.retryAt, h.want = false, true, 0, 0, 0
	if h.dirty {
		h.link.p.releasing.Add(1)
		h.begin(Release, now)
	} else if h.owner != "" {
		h.link.forget(h)
	}
	h.arm(now)
}

func (h *hold) begin(kind OpKind, now instant) {
	h.want, h.settled, h.failures = kind, make(chan struct{}), 0
	h.send(now)
}

// send puts the hold in line for its wanted op.
func (h *hold) send(now instant) {
	h.retryAt = 0
	h.asked = cmp.Or(h.asked, now)
	h.link.lanes[mainLane].push(h)
}

func (h *hold) renew() {
	h.renewAt = 0
	h.link.lanes[renewalLane].push(h)
}

// settle lets those who wait for the wanted op go on.
func (h *hold) settle(fault error) {
	h.fault = fault
	if h.settled == nil {
		return
	}
	close(h.settled)
	h.settled = nil
	if h.freed {
		h.link.p.countOut(&h.link.p.releasing)
	}
}

// op builds the hold's op for a batch of the given lane, if it still has one. The
// result is the longest that the answer is worth waiting for.
func (h *hold) op(lane int, op *Op) (timeout time.Duration, ok bool) {
	g := h.g
	g.state.Lock()
	defer g.state.Unlock()
	h.due[lane] = false
	*op = Op{Kind: h.want, Doubt: h.doubt, Key: g.key, Owner: h.owner, Share: g.share, Lease: h.length()}
	if lane == renewalLane {
		op.Kind = Renew
		return h.term / 3, h.held && g.loss.Load() == nil
	}
	switch h.want {
	case Try, Acquire:
		h.dirty = true
	case Raise, Mark:
		op.Value = h.value
	}
	return exchangeTimeout, h.want != 0
}

// wake acts on a hint.
func (h *hold) wake(now instant) {
	h.g.state.Lock()
	defer h.g.state.Unlock()
	switch {
	case h.held:
		h.renew()
	case h.want == Acquire:
		h.send(now)
	}
}

// arm sets the timer for the next thing that is due.
func (h *hold) arm(now instant) {
	next := earliest(h.retryAt, h.renewAt)
	if h.held {
		end := h.expires
		if now >= end && h.g.loss.Load() != nil {
			end = h.lapses
		}
		next = earliest(next, end)
	}
	switch {
	case next == 0 || h.link.closed.Load():
		if h.timer != nil {
			h.timer.Stop()
		}
	case h.timer == nil:
		h.timer = time.AfterFunc(next.sub(now), h.tick)
	default:
		h.timer.Reset(next.sub(now))
	}
}

func (h *hold) tick() {
	g := h.g
	now := h.link.p.clock.now()
	lost := g.lost(now) != nil

	g.state.Lock()
	defer g.state.Unlock()
	if h.held && lost && now >= h.lapses {
		// On a session that other grants keep alive, it would never run out by itself.
		h.release(now)
	}
	if h.retryAt != 0 && now >= h.retryAt {
		h.send(now)
	}
	if h.renewAt != 0 && now >= h.renewAt {
		h.renew()
	}
	h.arm(now)
}

// failure returns why the settled op failed. A hold that has lapsed meanwhile has not
// failed: its grant is lost.
func (h *hold) failure() error {
	h.g.state.Lock()
	defer h.g.state.Unlock()
	if h.freed {
		return nil
	}
	return h.fault
}

func (h *hold) wasQueued() bool {
	h.g.state.Lock()
	defer h.g.state.Unlock()
	return h.queued
}

// outage returns since when and why the backend has not answered, or a nil error.
func (h *hold) outage(now instant) (since instant, cause error) {
	h.g.state.Lock()
	defer h.g.state.Unlock()
	if h.asked == 0 || h.trouble == nil && now.sub(h.asked) < minSilence {
		return 0, nil
	}
	return h.asked, cmp.Or(h.trouble, errNoAnswer)
}

// releaseState returns h.settled, and the release's fault as it stands.
func (h *hold) releaseState() (<-chan struct{}, error) {
	h.g.state.Lock()
	defer h.g.state.Unlock()
	if h.settled != nil {
		return h.settled, cmp.Or(h.trouble, errNoAnswer)
	}
	return nil, h.fault
}
