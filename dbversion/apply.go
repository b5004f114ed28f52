package dbversion

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/tiered"
)

// Apply commits a function that reads nothing but its rows, writes nothing but them and
// [Writes], does not block, lock or query, and may run more than once, on another
// goroutine; code that needs more belongs in [Update]. In return, calls that are ready
// together share one transaction, on one row or on many.
//
// Fn finds private copies of the rows through [Row.Get]. Its error or panic reaches its
// own caller only, and discards its own changes only. The result is as if the calls had
// run one at a time, and no caller hears anything until what it saw is committed.
//
// The statements serve many callers, so they carry the context of the table's *gorm.DB.
func Apply(ctx context.Context, rows Rows, fn func(w *Writes) error, opts ...Option) error {
	if fn == nil {
		return errNoFunction
	}
	return method{name: "Apply", together: true, commit: (*call).apply}.perform(ctx, rows, fn, opts)
}

// A ticket is the meeting point of a call's caller and the flight that runs it.
//
//	open ⇄ sealed     Only a flight seals, just before COMMIT, and it unseals if that
//	  ╲     ╱         did not take effect. Either side ends the call: an open one as
//	   ended          not applied, a sealed one with its outcome or as unknown.
type ticket struct {
	// mu is held while the function runs or the caller's memory is read, so that
	// neither happens after the call has ended.
	mu            sync.Mutex
	sealed, ended bool
	audience      *audience
	result        outcome
	done          chan struct{}

	passedOver int // guarded by the queue
}

// An audience counts the calls that still wait for a unit, and cancels it after the last.
type audience struct {
	waiting atomic.Int32
	cancel  context.CancelFunc
}

// admit moves calls to a, and returns those that have yet to end.
func (a *audience) admit(calls []*call) []*call {
	return slices.DeleteFunc(calls, func(c *call) bool { return !c.join(a) })
}

func (a *audience) leave() {
	if a != nil && a.waiting.Add(-1) == 0 {
		a.cancel()
	}
}

// glance is how long a caller waits before it starts to watch its lease. Watching is
// dear, and a flight looks at the lease anyway before it commits.
const glance = 100 * time.Millisecond

// apply queues c and waits for its outcome.
func (c *call) apply() outcome {
	start := time.Now()
	c.done = make(chan struct{})
	c.lead().queue.push(c)

	timer := time.NewTimer(min(glance, c.deadline.Sub(start)))
	defer timer.Stop()
	var lost <-chan struct{}
	for cancelled := c.ctx.Done(); ; {
		select {
		case <-c.done:
			if c.result.detour() == nil {
				c.lead().pipeline.Report(c.ctx, tiered.Event{Kind: tiered.EventCommit, Key: c.key(), Duration: time.Since(start), Err: c.result.err})
			}
			return c.result
		case <-cancelled:
			cancelled = nil
			c.withdraw(commit.Expired(c.ctx, c.key()))
		case <-lost:
			lost = nil
			c.withdraw(commit.Expired(c.held, c.key()))
		case <-timer.C:
			if left := time.Until(c.deadline); left > 0 {
				lost = c.held.Done()
				timer.Reset(left)
			} else {
				c.withdraw(failure(c.key(), tiered.ErrTimeout, context.DeadlineExceeded))
			}
		}
	}
}

// withdraw ends c for the given reason. Once c is sealed, losing the lock is none.
func (c *call) withdraw(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.sealed:
		c.end(outcome{err: reason})
	case !errors.Is(reason, tiered.ErrLost):
		c.end(outcome{err: commit.Unknown(c.key(), cmp.Or(c.ctx.Err(), context.DeadlineExceeded))})
	}
}

// stepBack sends a call on several rows away to wait for one of them, so that it does
// not keep the others locked meanwhile. It reports whether c is such a call. It takes
// effect a moment later, so that the queue never waits for a function.
func (c *call) stepBack(obstacle *target) bool {
	if !slices.ContainsFunc(c.targets, func(t target) bool { return t.key != obstacle.key }) {
		return false
	}
	go func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.sealed {
			c.end(outcome{err: &detour{obstacle: obstacle}})
		}
	}()
	return true
}

// finish gives c its outcome, unless it has one.
func (c *call) finish(o outcome) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(o)
}

// end is finish with the mutex held.
func (c *call) end(o outcome) {
	if !c.ended {
		c.ended, c.result = true, o
		c.audience.leave()
		close(c.done)
	}
}

// alive reports whether c, which is open or ended, may still be applied. The mutex is held.
func (c *call) alive() bool {
	if !c.ended && c.held.Err() != nil {
		c.end(outcome{err: commit.Expired(c.held, c.key())})
	}
	return !c.ended
}

// join opens c and moves it to an audience, or to none. It reports whether c has yet to end.
func (c *call) join(a *audience) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sealed, c.audience = false, nil
	if !c.alive() {
		return false
	}
	if c.audience = a; a != nil {
		a.waiting.Add(1)
	}
	return true
}

// A crash is a panic on its way to the caller's goroutine, or with no value, a Goexit.
type crash struct{ value any }

// newCrash is called while the stack that panicked is still there.
func newCrash(recovered any) *crash {
	if err, ok := recovered.(runtime.Error); ok {
		recovered = tracedError{err, debug.Stack()}
	}
	return &crash{recovered}
}

func (c *crash) Error() string { return fmt.Sprint("panic: ", c.value) }

func (c *crash) resume() {
	if c.value == nil {
		runtime.Goexit()
	}
	panic(c.value)
}

// A tracedError says where a run-time error, such as a nil dereference, really happened.
type tracedError struct {
	cause runtime.Error
	stack []byte
}

func (e tracedError) Error() string { return fmt.Sprintf("%v\n\n%s", e.cause, e.stack) }
func (e tracedError) Unwrap() error { return e.cause }
func (tracedError) RuntimeError()   {}
