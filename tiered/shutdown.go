package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// closeGrace is how long a hurried shutdown waits for releases that are due.
const closeGrace = 500 * time.Millisecond

// shutdown holds the stages by which a pipeline ends, in their order.
type shutdown struct {
	closing  atomic.Bool
	refusing chan struct{} // closed once closing is set: no more callers
	hurried  chan struct{} // closed by hurry: no more waiting for holders
	ended    signal        // fired next: the remaining leases are lost
	io       context.Context
	stopIO   context.CancelFunc // last: nothing more is sent

	hurry     func()
	close     func() (cut bool, err error)
	releasing atomic.Int64  // releases that have had no outcome yet
	moved     chan struct{} // tells drain to look at the counters again
}

func (p *Pipeline) initShutdown() {
	p.refusing, p.hurried, p.moved = make(chan struct{}), make(chan struct{}), make(chan struct{}, 1)
	p.io, p.stopIO = context.WithCancel(context.Background())
	p.hurry = sync.OnceFunc(func() { close(p.hurried) })
	p.close = sync.OnceValues(p.drain)
}

// Shutdown refuses new and queued callers with [ErrClosed], and waits until the
// holders have unlocked and their releases have been sent. Meanwhile their leases are
// renewed, and they may re-enter.
//
// If ctx ends first, Shutdown goes on as [Pipeline.Close] does, and returns ctx's error.
// If a call of Close cuts holders off meanwhile, it returns [ErrClosed].
func (p *Pipeline) Shutdown(ctx context.Context) error {
	defer context.AfterFunc(ctx, p.hurry)()
	cut, err := p.close()
	if cut {
		return errors.Join(cmp.Or(ctx.Err(), ErrClosed), err)
	}
	return err
}

// Close refuses new and queued callers with [ErrClosed], and cancels the remaining
// leases. Their locks are left to expire, because the work under them may still be
// running. Releases that are due already get half a second.
func (p *Pipeline) Close() error {
	p.hurry()
	_, err := p.close()
	return err
}

// Done returns a channel that is closed when Shutdown or Close begins.
func (p *Pipeline) Done() <-chan struct{} { return p.refusing }

// drain runs once. It reports whether holders were cut off.
func (p *Pipeline) drain() (cut bool, err error) {
	p.closing.Store(true)
	close(p.refusing)
	if p.table != nil {
		p.table.Dismiss()
	}
	p.shelf.clear()

	released := func() bool { return p.waiting.Load() == 0 && p.stripes.scouts.Load() == 0 && p.releasing.Load() == 0 }
	cut = !p.await(p.hurried, p.idle)
	p.ended.fire(&Error{Kind: ErrLost, Cause: ErrClosed})
	if !p.await(p.hurried, released) {
		grace, cancel := context.WithTimeout(p.io, closeGrace)
		defer cancel()
		p.await(grace.Done(), released)
	}
	return cut, p.stop()
}

// await reports whether cond came true before limit was closed.
func (p *Pipeline) await(limit <-chan struct{}, cond func() bool) bool {
	for !cond() {
		select {
		case <-p.moved:
		case <-limit:
			return cond()
		}
	}
	return true
}

// countOut takes one off a counter that drain may be waiting on.
func (p *Pipeline) countOut(counter *atomic.Int64) {
	counter.Add(-1)
	p.progress()
}

// progress is called after lowering a counter that drain may be waiting on.
func (p *Pipeline) progress() {
	if p.closing.Load() {
		select {
		case p.moved <- struct{}{}:
		default:
		}
	}
}

func (p *Pipeline) stop() error {
	p.stopIO()
	var errs []error
	for _, l := range p.links {
		if err := l.close(); err != nil {
			errs = append(errs, fmt.Errorf("tierlock: closing tier %s: %w", l.name, err))
		}
	}
	if p.table != nil {
		p.table.Close()
	}
	return errors.Join(errs...)
}
