package tiered

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// RunOnce runs fn for one slot of a scheduled job, unless some process has claimed that
// slot or a later one. It reports whether this call claimed it.
//
// Every node calls it with the time at which the slot was due, not with its own clock's
// reading. The claim stays on the job's backends, so a node whose clock ticks after the
// winner has finished does not run the slot again.
//
// The winner runs fn as [Pipeline.Do] would on the key job, so runs never overlap. A slot
// is run at most once: if the winner crashes, or cannot get the lock within the wait, it
// is not run by anybody else. A job should therefore do all the work that is outstanding,
// not only its own slot's. The claim and the lock each have the whole wait.
func (p *Pipeline) RunOnce(ctx context.Context, job string, slot time.Time, fn func(context.Context) error, opts ...Option) (claimed bool, err error) {
	keys, o := []string{job}, Option{}.with(opts)
	mark := slot.UnixMicro()
	if mark <= 0 || mark >= 1<<53 {
		o.err = fmt.Errorf("slot %v is not between 1970 and 2255", slot)
	}
	if err := validate(ctx, keys, &o); err != nil {
		return false, err
	}
	switch err := p.claim(ctx, job, mark, &o); {
	case err == nil:
		return true, p.do(ctx, "RunOnce", keys, o, fn)
	case errors.Is(err.Kind, ErrBusy):
		return false, nil
	default:
		return false, err
	}
}

// claim marks job in each of its backends in turn, so that of two claimants whose
// policies share one, at most one gets through. It fails with ErrBusy for the other.
func (p *Pipeline) claim(ctx context.Context, job string, mark int64, o *Option) *Error {
	r := p.newRequest(ctx, Option{wait: o.wait})
	gen := p.pin(1)
	defer p.unpin(gen, 1)
	pt := part{key: job, plan: gen.plan(job)}
	stages := pt.plan.stages()
	switch {
	case p.closing.Load():
		return r.fail(job, "", ErrClosed, nil)
	case ctx.Err() != nil:
		return r.cancelled(job, "")
	case len(stages) == 0 && !p.marks.advance(job, mark):
		return r.fail(job, p.localName, ErrBusy, nil)
	}

	g := newGrant(pt.plan, stages, job, &r.Option)
	defer func() { g.release(r.now) }()
	for h := range g.each {
		if err := r.await(&pt, h, h.open(Mark, mark, r.now)); err != nil {
			return err
		}
	}
	return nil
}

// marks has the last slot of each job that has no backend.
type marks struct {
	mu   sync.Mutex
	last map[string]int64
}

func (m *marks) advance(job string, mark int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.last[job] >= mark {
		return false
	}
	if m.last == nil {
		m.last = make(map[string]int64)
	}
	m.last[job] = mark
	return true
}
