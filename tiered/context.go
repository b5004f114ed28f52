package tiered

import (
	"context"
	"time"
)

type leaseKey struct{}

// FromContext returns the innermost lease that ctx comes from, or nil.
func FromContext(ctx context.Context) *Lease {
	l, _ := ctx.Value(leaseKey{}).(*Lease)
	return l
}

// Context returns the context for the work under the lock. It ends when the lock is
// lost, with a [context.Cause] that matches [ErrLost]; on Unlock; and with the context
// of the call that took the lock. Passing it to another call lends the lock.
func (l *Lease) Context() context.Context { return (*leaseContext)(l) }

// A leaseContext stands in for the lease's real context, which costs more to make and to
// wire to the signals than a whole hand-off, and which most short holds never need.
type leaseContext Lease

type liveContext struct {
	context.Context
	cancel context.CancelCauseFunc
}

func (c *leaseContext) Deadline() (time.Time, bool) { return c.parent.Deadline() }
func (c *leaseContext) Done() <-chan struct{}       { return (*Lease)(c).context().Done() }
func (c *leaseContext) String() string              { return "tiered.Lease.Context" }

// Err reads the clock, so it is right even in a process that has just been resumed.
func (c *leaseContext) Err() error {
	l := (*Lease)(c)
	if live := l.live.Load(); live != nil {
		l.check()
		return live.Err()
	}
	if loss, finished := l.status(l.p.clock.now()); loss == nil && !finished && l.parent.Err() == nil {
		return nil
	}
	return l.context().Err()
}

func (c *leaseContext) Value(key any) any {
	if key == (leaseKey{}) {
		return (*Lease)(c)
	}
	// Package context finds causes and links children through a key of its own.
	return (*Lease)(c).context().Value(key)
}

// status returns whether the lease is lost or, if it is finished, was when it finished.
func (l *Lease) status(now instant) (loss *Error, finished bool) {
	loss = l.loss(now)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.finished {
		return l.lost, true // by now the grants may be another's
	}
	return loss, false
}

// context returns the real context, which it makes on first use.
func (l *Lease) context() *liveContext {
	if live := l.live.Load(); live != nil {
		return live
	}
	live := new(liveContext)
	live.Context, live.cancel = context.WithCancelCause(l.parent)
	loss := l.loss(l.p.clock.now())

	l.mu.Lock()
	// Nobody may see the context alive if the lease is over already.
	if l.finished {
		live.end(l.lost)
	} else if loss != nil {
		live.end(loss)
	}
	mine := l.live.CompareAndSwap(nil, live)
	if mine && !l.finished {
		for s := range l.signals {
			s.watch(l)
		}
	}
	l.mu.Unlock()

	if !mine {
		live.end(nil)
	}
	l.check()
	return l.live.Load()
}

func (l *Lease) signals(yield func(*signal) bool) {
	for i := range l.parts {
		for s := range l.parts[i].signals {
			if !yield(s) {
				return
			}
		}
	}
	yield(&l.p.ended)
}

// check ends the real context, which must exist, if the lease is over.
func (l *Lease) check() {
	if loss, finished := l.status(l.p.clock.now()); loss != nil || finished {
		l.live.Load().end(loss)
	}
}

// endContext ends the real context, if there is one, of a lease that has just finished.
func (l *Lease) endContext(loss *Error) {
	if live := l.live.Load(); live != nil {
		live.end(loss)
		for s := range l.signals {
			s.unwatch(l)
		}
	}
}

func (c *liveContext) end(loss *Error) {
	if loss == nil {
		c.cancel(nil)
	} else {
		c.cancel(loss)
	}
}
