package dbversion

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/tiered"
)

// Update locks rows, reads them, runs fn, writes what fn changed in them, and commits,
// all in one transaction and on the caller's goroutine. Fn finds the rows through
// [Row.Get], and may run any GORM code on tx, whose context ends if the lock is lost.
// It must change the rows in memory only: a write through tx counts as a conflict.
//
// If another writer got in between, the transaction is rolled back and fn runs again
// on fresh rows, within the policy's limits. If fn returns an error or panics, the
// transaction is rolled back and Update does the same.
func Update(ctx context.Context, rows Rows, fn func(tx *gorm.DB) error, opts ...Option) error {
	if fn == nil {
		return errNoFunction
	}
	m := method{name: "Update", commit: (*call).update}
	return m.perform(ctx, rows, func(w *Writes) error { return fn(w.tx) }, opts)
}

// update runs units for c alone until one gives it an outcome.
func (c *call) update() (o outcome) {
	err := commit.Retry(c.held, c.lead().pipeline, c.key(), func(ctx context.Context, conflicts int) (err error) {
		c.conflicts = conflicts
		o, err = c.attempt(ctx)
		if o.detour() != nil {
			return nil
		}
		return c.judge(ctx, o.err, err)
	})
	if err != nil {
		return outcome{err: err}
	}
	return o
}

// judge turns what an attempt's function refused with, or else what its unit failed
// with, into what [commit.Retry] needs to know.
func (c *call) judge(ctx context.Context, refusal, err error) error {
	_, unknown := errors.AsType[unanswered](err)
	switch {
	case ctx.Err() == nil && errors.Is(cmp.Or(err, refusal), sql.ErrTxDone):
		return commit.Unknown(c.key(), errors.New("the function has ended the transaction itself"))
	case refusal != nil && contended(refusal) && !errors.Is(refusal, ErrConflict):
		return commit.Conflict(refusal) // the function's own statement lost a deadlock
	case refusal != nil && ctx.Err() != nil && (errors.Is(refusal, sql.ErrTxDone) || sqldb.Classify(refusal) == sqldb.Connection):
		return ctx.Err() // as drivers put it
	case err == nil:
		return refusal
	case !unknown && ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, errStale):
		return commit.Conflict(fmt.Errorf("%w, perhaps through the function's own tx", err))
	case c.retriable(err):
		return commit.Conflict(err)
	}
	return databaseFailure(c.key(), err)
}

// attempt runs one unit for c.
func (c *call) attempt(ctx context.Context) (o outcome, err error) {
	start := time.Now()
	u := newUnit([]*call{c}, false)
	ctx = context.WithValue(ctx, updating{}, updating{c})
	if err := u.begin(ctx); err != nil {
		return outcome{}, err
	}
	defer u.close()
	defer func() {
		e := tiered.Event{Kind: tiered.EventGroup, Key: c.key(), Count: 1, Duration: time.Since(start), Err: err}
		c.lead().pipeline.Report(c.ctx, e)
	}()

	if err := u.lockRows(); err != nil {
		return outcome{}, err
	}
	if err := u.load(); err != nil {
		return outcome{}, err
	}
	s := &u.steps[0]
	s.w.tx = u.tx.session(c.lead())
	if err := u.run(s); err != nil {
		return outcome{}, err
	}
	if s.writes == nil {
		return c.reconsider(ctx, u, s.outcome), nil
	}
	if err := u.flush(); err != nil {
		return outcome{}, err
	}
	if err := ctx.Err(); err != nil {
		return outcome{}, err
	}

	// From here on, losing the lock is no reason to stop listening.
	listening, cancel := context.WithDeadline(context.WithoutCancel(ctx), c.deadline)
	defer cancel()
	defer context.AfterFunc(c.ctx, func() {
		if !errors.Is(context.Cause(c.ctx), tiered.ErrLost) {
			cancel()
		}
	})()
	if err := u.commit(listening); err != nil {
		return outcome{}, err
	}
	return s.outcome, nil
}

// reconsider looks for c's record again after its function has failed. If the locks
// have too, a twin of c may have committed meanwhile, and be the reason.
func (c *call) reconsider(ctx context.Context, u *unit, o outcome) outcome {
	if c.options.once == nil || !u.steps[0].ran {
		return o
	}
	u.close()
	if first, err := u.lookUp(ctx, c.recordID()); err == nil && first != nil {
		return c.repeat(first)
	}
	return o
}
