package tiered

import (
	"context"
	"errors"
	"sort"
	"sync"
	"sync/atomic"
)

// A Lease is the holding of one or more keys. It is safe for concurrent use.
type Lease struct {
	p      *Pipeline
	parent context.Context
	outer  *Lease // the lease, of any pipeline, that parent comes from
	parts  []part // in byte order of their keys
	lead   *part  // that of the first key given
	since  instant

	// live is the real context, which is made when somebody needs one; see context.go.
	live atomic.Pointer[liveContext]

	mu       sync.Mutex
	finished bool
	// released is set when the first Unlock of a timed lease is done.
	released atomic.Bool
	lost     *Error // as Unlock found it

	single [1]part
}

func newLease(ctx context.Context, p *Pipeline, keys int) *Lease {
	l := &Lease{p: p, parent: ctx, outer: FromContext(ctx)}
	if l.parts = l.single[:]; keys > 1 {
		l.parts = make([]part, keys)
	}
	return l
}

// begin starts the hold.
func (l *Lease) begin(now instant) {
	l.since = now
	for i := range l.parts {
		if pt := &l.parts[i]; pt.lender == nil {
			pt.begin(now)
		}
	}
}

// Token returns the fencing token of the first key that the call named.
//
// Tokens rise strictly from each holder of a key to the next, so a store that keeps
// the greatest one that it has seen can refuse a stale holder. They need all 63 bits.
// A borrower has its lender's token. It is zero if the backends have none to give, or
// were skipped.
func (l *Lease) Token() int64 { return l.lead.token }

// TokenOf is [Lease.Token] for one of the lease's keys. For any other, it is zero.
func (l *Lease) TokenOf(key string) int64 {
	if pt := l.part(key); pt != nil {
		return pt.token
	}
	return 0
}

func (l *Lease) part(key string) *part {
	i := sort.Search(len(l.parts), func(i int) bool { return l.parts[i].key >= key })
	if i == len(l.parts) || l.parts[i].key != key {
		return nil
	}
	return &l.parts[i]
}

// Degraded reports whether a key is held without its backends; see [ForCommit].
func (l *Lease) Degraded() bool {
	for i := range l.parts {
		if l.parts[i].root().degraded {
			return true
		}
	}
	return false
}

// Borrowed reports whether a key is held by re-entry.
func (l *Lease) Borrowed() bool {
	for i := range l.parts {
		if l.parts[i].lender != nil {
			return true
		}
	}
	return false
}

// loss returns why one of the keys is not held at the given time, or nil.
func (l *Lease) loss(now instant) *Error {
	for i := range l.parts {
		if loss := l.parts[i].loss(now); loss != nil {
			return loss
		}
	}
	return nil
}

// Unlock ends the lease's context and gives up its keys. If nobody in this process
// waits for a key, another process can take it as soon as Unlock has returned, unless
// the policy caches leases.
//
// It returns [ErrLost] if the lock had been lost, and [ErrUnavailable] if a backend has
// not confirmed the release within two seconds, which then goes on in the background.
// Calling it again only waits for the first call, and reports a loss again.
func (l *Lease) Unlock() error {
	now, timed := l.since, l.timed()
	if timed {
		now = l.p.clock.now()
	}
	loss := l.loss(now) // outside the mutex, because it may tell this lease

	l.mu.Lock()
	again := l.finished
	if !again {
		l.finished, l.lost = true, loss
	}
	l.mu.Unlock()

	if again {
		loss = l.outcome(now.add(exchangeTimeout))
	} else if loss = l.finish(now, loss); timed {
		l.released.Store(true)
	}
	if loss == nil {
		return nil
	}
	return loss
}

// timed reports whether Unlock needs the time, which is a tenth of a local lock's cost.
func (l *Lease) timed() bool {
	pt := l.lead.root()
	return pt.inner != nil || pt.outer != nil || len(l.parts) > 1 || len(l.p.observers) > 0
}

// finish does the work of the first Unlock, and returns its error.
func (l *Lease) finish(now instant, err *Error) *Error {
	l.endContext(err)
	var room [2]*grant
	released := l.drop(now, room[:0])
	if len(l.p.observers) > 0 {
		l.p.Report(l.parent, Event{Kind: EventUnlock, Key: l.lead.key, Policy: l.lead.plan.Match, Duration: now.sub(l.since)})
	}
	for _, g := range released {
		if fault := g.released(now.add(exchangeTimeout)); fault != nil && !err.isLoss() {
			err = fault
		}
	}
	if err.isLoss() {
		l.mu.Lock()
		l.lost = err
		l.mu.Unlock()
	}
	return err
}

// outcome waits, until the deadline, for the first Unlock, and returns the loss that it
// found. It polls, because calls seldom overlap and every lease would pay for a channel.
func (l *Lease) outcome(deadline instant) *Error {
	for l.timed() && !l.released.Load() && l.p.clock.now() < deadline {
		<-l.p.pulse.beat()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lost
}

func (e *Error) isLoss() bool { return e != nil && errors.Is(e.Kind, ErrLost) }

// drop gives up the parts, last first, and appends the grants that it releases.
func (l *Lease) drop(now instant, released []*grant) []*grant {
	for i := len(l.parts) - 1; i >= 0; i-- {
		released = l.parts[i].drop(now, released)
	}
	return released
}
