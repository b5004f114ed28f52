package dbversion

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/tiered"
)

// A flight sees a group of calls through. If a unit fails, it sends away the calls
// that must wait, and runs the others again: in halves, if it cannot tell who is at
// fault. Nobody joins then, so every failure brings it nearer to its end.
type flight struct {
	queue *queue
	// groups is a stack of calls that are yet to run together.
	groups [][]*call
	// boarding says that latecomers may still join, and departed when most of them had.
	boarding bool
	departed time.Time
	// mayWait lets a unit on a single row wait for that row's lock.
	mayWait bool
	// rush has rows locked as they are read, which saves reading them again to check
	// them. The price is that they are locked while the functions run.
	rush bool
	// awaited is a row to lock first.
	awaited *target

	// The queue's mutex guards these.
	size, limit         int // calls that have boarded, and how many may
	keys                []string
	behind              []*call // wait for one of the keys
	timer               *time.Timer
	slow, stuck, landed bool
}

func (f *flight) run() {
	var u *unit
	defer func() {
		if u == nil {
			f.queue.land(f)
			return
		}
		// A hook has panicked, or somebody has called Goexit, which cannot be stopped.
		f.sortOut(u, newCrash(recover()))
		go f.run()
	}()
	for len(f.groups) > 0 {
		last := len(f.groups) - 1
		calls := f.groups[last]
		f.groups = f.groups[:last]

		ctx, cancel := context.WithCancel(context.Background())
		a := &audience{cancel: cancel}
		a.waiting.Add(1)
		calls = a.admit(calls)
		a.leave()
		if len(calls) > 0 {
			u = newUnit(calls, f.rush)
			start := time.Now()
			err := f.attempt(ctx, u, a)
			f.report(context.Background(), tiered.Event{Kind: tiered.EventGroup, Key: calls[0].key(), Count: len(u.calls), Duration: time.Since(start), Err: err})
			f.sortOut(u, err)
			u = nil
		}
		cancel()
	}
}

func (f *flight) report(ctx context.Context, e tiered.Event) {
	f.queue.database.pipeline.Report(ctx, e)
}

// attempt runs one unit. Callers that were answered together come back one by one, so the
// first unit of a flight starts with the first of them, and takes in the others while its
// statements are on their way.
func (f *flight) attempt(ctx context.Context, u *unit, a *audience) error {
	boarding := f.boarding
	f.boarding = false
	if err := u.begin(ctx); err != nil {
		return err
	}
	defer u.close()
	if boarding {
		f.queue.awaitCallers(f)
		u.add(a.admit(f.queue.latecomers(f, nil)), f.rush)
	}
	u.mayWait = f.mayWait && u.size == 1
	if f.awaited != nil {
		if err := u.await(f.awaited); err != nil {
			return err
		}
	}
	if err := u.lockRows(); err != nil {
		return err
	}
	if boarding {
		u.add(a.admit(f.queue.latecomers(f, u.hasLocked)), f.rush)
	}
	if err := u.load(); err != nil {
		return err
	}
	for i := range u.steps {
		if err := u.runShared(&u.steps[i]); err != nil {
			return err
		}
	}
	if err := u.flush(); err != nil || !u.applied {
		return err
	}
	if !seal(u.steps) {
		return errDeserted
	}
	return u.commit(ctx)
}

// await locks a row that another transaction has.
func (u *unit) await(t *target) error {
	defer time.AfterFunc(stuckAfter, func() {
		for i := range u.steps {
			u.steps[i].call.stepBack(t)
		}
	}).Stop()
	_, err := u.tx.read(t.table, []ID{t.id}, waitForLock, t.table.primary)
	return err
}

// seal seals all the calls that have changed something, or none if one of them has
// ended. Nobody else takes more than one of their mutexes.
func seal(steps []step) bool {
	complete := true
	for i := range steps {
		if s := &steps[i]; s.writes != nil {
			s.call.mu.Lock()
			complete = s.call.alive() && complete
		}
	}
	for i := range steps {
		if s := &steps[i]; s.writes != nil {
			s.call.sealed = complete
			s.call.mu.Unlock()
		}
	}
	return complete
}

// sortOut decides what becomes of each call of a unit that has ended with err.
func (f *flight) sortOut(u *unit, err error) {
	calls := u.calls
	_, unknown := errors.AsType[unanswered](err)
	crashed, _ := errors.AsType[*crash](err)
	switch {
	case err == nil:
		for i := range u.steps {
			u.steps[i].call.finish(u.steps[i].outcome)
		}
		return
	case unknown:
		f.sortOutUnknown(u, err)
		return
	}

	for _, c := range calls {
		c.join(nil) // so that none stays sealed while others go first
	}
	switch {
	case errors.Is(err, errStale), errors.Is(err, errHeld):
		f.sortOutRows(u)
	case contended(err), len(calls) == 1 && calls[0].retriable(err):
		for _, c := range calls {
			f.retry(c, err)
		}
	case len(calls) > 1 && u.tx != nil:
		// Halving also ends a run of desertions, however many callers are impatient.
		half := len(calls) / 2
		f.groups = append(f.groups, calls[half:], calls[:half:half])
	case crashed != nil:
		for _, c := range calls {
			c.finish(outcome{crash: crashed})
		}
	default:
		for _, c := range calls {
			c.finish(outcome{err: databaseFailure(c.key(), err)})
		}
	}
}

// sortOutUnknown tells the calls whose changes may have been committed. The others saw
// a state that may never have existed, and run again.
func (f *flight) sortOutUnknown(u *unit, err error) {
	var others []*call
	for i := range u.steps {
		if s := &u.steps[i]; s.writes != nil {
			s.call.finish(outcome{err: databaseFailure(s.call.key(), err)})
		} else {
			others = append(others, s.call)
		}
	}
	f.groups = append(f.groups, others)
}

// sortOutRows sends away the calls on rows that are locked or stale.
func (f *flight) sortOutRows(u *unit) {
	var others []*call
	waiting := make(map[*row][]*call)
	for i := range u.steps {
		s := &u.steps[i]
		if i := slices.IndexFunc(s.rows, func(r *row) bool { return r.held }); i >= 0 {
			waiting[s.rows[i]] = append(waiting[s.rows[i]], s.call)
		} else if slices.ContainsFunc(s.rows, func(r *row) bool { return r.stale }) {
			f.retry(s.call, errStale)
		} else {
			others = append(others, s.call)
		}
	}
	for _, sh := range u.sheets {
		for _, r := range sh.rows {
			if calls := waiting[r]; calls != nil {
				f.queue.await(&target{table: sh.table, id: r.id, key: r.key}, calls)
			}
		}
	}
	f.groups = append(f.groups, others)
}

// retry queues a call again after a conflict, if its policy allows.
func (f *flight) retry(c *call, cause error) {
	if !c.join(nil) {
		return
	}
	f.report(c.ctx, tiered.Event{Kind: tiered.EventConflict, Key: c.key()})
	c.conflicts++
	if pause, ok := commit.Pause(c.settings, c.conflicts); ok {
		f.queue.pushAfter(pause, c)
	} else {
		c.finish(outcome{err: commit.Exhausted(c.key(), cause)})
	}
}
