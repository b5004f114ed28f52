package dbversion

import (
	"context"
	"errors"
	"time"

	"github.com/tierlock/tierlock/internal/sqldb"
)

const (
	// maxSilence is how long a COMMIT may go unanswered before the unit looks for itself.
	maxSilence = time.Second
	// probePause is the time between looks while the database cannot be reached.
	probePause = 20 * time.Millisecond
)

// commit commits the unit, and listens for the outcome until ctx ends. It returns an
// [unanswered] if that is still open then.
func (u *unit) commit(ctx context.Context) error {
	answer := make(chan error, 1)
	go func() { answer <- u.tx.commit() }()

	var (
		silence <-chan time.Time
		verdict chan error
		doubt   error
	)
	if u.witness != nil {
		timer := time.NewTimer(min(maxSilence, time.Until(u.witness.deadline)/2))
		defer timer.Stop()
		silence = timer.C
	}
	for {
		select {
		case doubt = <-answer:
			if _, open := errors.AsType[unanswered](doubt); !open || u.witness == nil {
				return doubt
			}
		case <-silence:
		case err := <-verdict:
			return err
		case <-ctx.Done():
			if doubt == nil {
				doubt = unanswered{ctx.Err()}
			}
			return doubt
		}
		if verdict == nil {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			verdict = make(chan error, 1)
			go func() { verdict <- u.settle(ctx) }()
		}
	}
}

// settle finds out whether the unit was committed, by inserting one of its records
// again. A read could miss a commit that is still in flight, but the insert waits for it.
func (u *unit) settle(ctx context.Context) error {
	ours := u.records[u.witness.recordID()]
	for taken := false; ; {
		var err error
		if !taken {
			if err = u.probe(ctx, ours); err == nil {
				return errUndone
			}
			taken = sqldb.Classify(err) == sqldb.Duplicate
		}
		if taken {
			var stored *record
			switch stored, err = u.lookUp(ctx, ours.recordID); {
			case err != nil:
			case stored == nil:
				return unanswered{errors.New("its id has been purged")}
			case stored.unit == u.id:
				return nil
			default:
				return errUndone // and a twin has been committed since
			}
		}
		select {
		case <-time.After(probePause):
		case <-ctx.Done():
			return unanswered{err}
		}
	}
}

// probe inserts a record in a transaction that it rolls back.
func (u *unit) probe(ctx context.Context, r *record) error {
	tx, err := u.lead().store.begin(ctx, u.lead())
	if err != nil {
		return err
	}
	defer tx.close()
	return tx.remember([]*record{r})
}

// lookUp returns a record as it is committed now, or nil.
func (u *unit) lookUp(ctx context.Context, id recordID) (*record, error) {
	tx, err := u.lead().store.begin(ctx, u.lead())
	if err != nil {
		return nil, err
	}
	defer tx.close()
	records, err := tx.recall([]recordID{id})
	if err != nil || len(records) == 0 {
		return nil, err
	}
	return records[0], nil
}
