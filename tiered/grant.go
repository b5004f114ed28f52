package tiered

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// A grant is a key's holds in a run of backends, taken in order and handed on whole.
//
// It outlives the caller that began it. One that is not complete yet is handed on too,
// so a process keeps its place in a backend's queue when a caller gives up.
type grant struct {
	signal
	plan  *plan
	key   string
	share Share
	// lease overrides the stages' leases unless it is zero.
	lease time.Duration
	try   bool
	holds []hold

	// expires is the earliest expiry of the holds that have been granted, or zero.
	expires atomic.Int64

	// state guards the fields below and all of the holds'.
	state sync.Mutex
	// Once sealed, the grant is held everywhere, has its fence, and its slice runs.
	sealed   bool
	fence    int64
	sliceEnd instant
	// Each caller that is admitted is issued one token at most.
	admitted, issued int32

	// Guarded by the shelf, for a grant that is on it.
	users  int32
	parked *time.Timer
}

func newGrant(pl *plan, stages []stage, key string, o *Option) *grant {
	g := &grant{plan: pl, key: key, share: o.share, lease: o.lease, try: o.try, holds: make([]hold, len(stages)), admitted: 1}
	for i := range stages {
		g.holds[i].g, g.holds[i].stage = g, &stages[i]
	}
	return g
}

// each iterates over the holds. A nil grant has none.
func (g *grant) each(yield func(*hold) bool) {
	if g == nil {
		return
	}
	for i := range g.holds {
		if !yield(&g.holds[i]) {
			return
		}
	}
}

// admit reports whether g may serve one more caller, and counts that caller in.
func (g *grant) admit(pl *plan, o *Option, now instant) bool {
	if g.plan != pl || g.share != o.share || g.lease != o.lease {
		return false
	}
	g.state.Lock()
	defer g.state.Unlock()
	if !g.usable(now) {
		return false
	}
	g.admitted++
	return true
}

func (g *grant) usable(now instant) bool {
	switch {
	case g.loss.Load() != nil, g.admitted == 1<<holderBits:
		return false
	case g.sealed && now >= g.sliceEnd, !g.sealed && g.try:
		return false
	}
	for i := range g.holds {
		// Nobody inherits a failure, or a hold that is about to run out.
		if h := &g.holds[i]; h.fault != nil || h.held && h.expires.sub(now) < h.term/4 {
			return false
		}
	}
	return true
}

func (g *grant) highestFence() (fence int64) {
	if g == nil {
		return 0
	}
	g.state.Lock()
	defer g.state.Unlock()
	for h := range g.each {
		fence = max(fence, h.fence)
	}
	return fence
}

func (g *grant) seal(fence int64, now instant) {
	g.state.Lock()
	defer g.state.Unlock()
	if !g.sealed {
		g.sealed, g.fence, g.sliceEnd = true, fence, now.add(g.plan.slice)
	}
}

// token issues the next token, if g is sealed.
func (g *grant) token() (token int64, sealed bool) {
	g.state.Lock()
	defer g.state.Unlock()
	if !g.sealed || g.fence == 0 {
		return 0, g.sealed
	}
	g.issued++
	return g.fence<<holderBits | int64(g.issued-1), true
}

// sliceLeft returns how much longer g may serve new callers, and whether it had to
// queue behind another process.
func (g *grant) sliceLeft(now instant) (left time.Duration, rivals bool) {
	g.state.Lock()
	defer g.state.Unlock()
	for i := range g.holds {
		rivals = rivals || g.holds[i].queued
	}
	if !g.sealed || !g.usable(now) {
		return 0, rivals
	}
	return g.sliceEnd.sub(now), rivals
}

// extended is called, with the state locked, after a hold's expiry has changed.
func (g *grant) extended() {
	var first instant
	for h := range g.each {
		first = earliest(first, h.expires)
	}
	g.expires.Store(int64(first))
}

// lost returns why g, which may be nil, is not held at the given time. It reads the
// expiry itself, because after a pause the timers have yet to fire.
func (g *grant) lost(now instant) *Error {
	if g == nil {
		return nil
	}
	if expires := instant(g.expires.Load()); expires != 0 && now >= expires {
		g.expire(now)
	}
	return g.loss.Load()
}

// expire loses g if one of its holds has run out.
func (g *grant) expire(now instant) {
	var (
		tier  string
		cause error
	)
	g.state.Lock()
	for h := range g.each {
		if h.held && now >= h.expires {
			tier, cause = h.link.name, expiry{h.trouble}
		}
	}
	g.state.Unlock()
	if cause != nil {
		g.lose(tier, cause)
	}
}

// lose tells g's holders and stops its renewal. Each hold is released when the last
// holder unlocks, or when its server would drop it anyway.
func (g *grant) lose(tier string, cause error) {
	if loss := (&Error{Key: g.key, Tier: tier, Kind: ErrLost, Cause: cause}); g.fire(loss) {
		g.alert(EventLoss, tier, loss)
	}
}

func (g *grant) alert(kind EventKind, tier string, err error) {
	g.plan.p.alert(context.Background(), Event{Kind: kind, Key: g.key, Policy: g.plan.Match, Tier: tier, Err: err})
}

// release gives up every hold and place in a queue, last first. It does not wait.
func (g *grant) release(now instant) {
	g.state.Lock()
	defer g.state.Unlock()
	for i := len(g.holds) - 1; i >= 0; i-- {
		g.holds[i].release(now)
	}
}

// released waits for the outcome of release until the deadline.
func (g *grant) released(deadline instant) *Error {
	p := g.plan.p
	var worst *Error
	for h := range g.each {
		settled, fault := h.releaseState()
		if settled != nil {
			p.awaitRelease(settled, deadline)
			_, fault = h.releaseState()
		}
		switch {
		case errors.Is(fault, errGone):
			g.lose(h.link.name, errGone)
			return g.loss.Load()
		case fault != nil:
			worst = &Error{Key: g.key, Tier: h.link.name, Kind: ErrUnavailable, Cause: fault}
		}
	}
	return worst
}

func (p *Pipeline) awaitRelease(settled <-chan struct{}, deadline instant) {
	if deadline.sub(p.clock.now()) > pulsePeriod && p.pulse.soon(settled, nil) {
		return
	}
	timer := time.NewTimer(deadline.sub(p.clock.now()))
	defer timer.Stop()
	select {
	case <-settled:
	case <-timer.C:
	case <-p.io.Done():
	}
}
