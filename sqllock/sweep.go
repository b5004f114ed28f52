package sqllock

import (
	"context"
	"crypto/rand"
	"time"
)

const (
	// retention is how long a row outlives its last use. It is far longer than a
	// statement whose answer anybody waits for, and it is how far the database's
	// clock may step back without a deleted row's fences being repeated.
	retention = time.Minute

	// sweepEvery is how often one of the table's clients looks for old rows, and
	// sweepCheck how often each asks whether that is its job.
	sweepEvery = 30 * time.Second
	sweepCheck = 10 * time.Second
	// sweepTimeout frees a sweeper from a connection that has gone silent.
	sweepTimeout = 2 * time.Minute

	// sweeperName is the lock that elects the sweeper. No key is empty.
	sweeperName = ""
)

// perform appends one record and returns the outcome.
func (t table) perform(ctx context.Context, name string, r record) (view, error) {
	rows, err := t.append(ctx, []write{writeOf(name, r, shortcut{})})
	if err != nil {
		return view{}, err
	}
	v := viewOf(rows[name])
	if v.err == nil {
		t.tidy(ctx, v.appendTidy(nil, name))
	}
	return v, v.err
}

// sweepRegularly deletes old rows until ctx ends. What a sweep fails to delete is
// left to the next, and [conn.Diagnose] reports a backlog.
func (t table) sweepRegularly(ctx context.Context) {
	ticker := time.NewTicker(sweepCheck)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_ = t.sweepIfDue(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// sweepIfDue sweeps the whole table, unless another client has begun to lately.
func (t table) sweepIfDue(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	owner := rand.Text()
	v, err := t.perform(ctx, sweeperName, record{verb: opTry, owner: owner, args: [4]int64{sweepEvery.Microseconds()}})
	if err != nil || !v.find(owner).holds() {
		return err
	}
	return t.sweep(ctx, "", v.now-retention.Microseconds())
}

// sweep deletes the rows under prefix that have been of no use since the given
// time. It walks the primary key, so that writes have no second index to keep.
func (t table) sweep(ctx context.Context, prefix string, since micros) error {
	for page, err := range t.scan(ctx, prefix, since) {
		if err != nil {
			return err
		}
		if names := forgettable(page, since); len(names) > 0 {
			if err := t.delete(ctx, names, since); err != nil {
				return err
			}
		}
	}
	return nil
}

func forgettable(rows []row, since micros) (names []string) {
	for _, r := range rows {
		if v := viewOf(r); v.err == nil && v.forgettable(since) {
			names = append(names, r.name)
		}
	}
	return names
}
