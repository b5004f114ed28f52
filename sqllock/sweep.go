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

	// shortJournal is the length below which a journal costs less to carry than a
	// shortcut does to send.
	shortJournal = 256
	// longJournal is the length from which a journal may be worth a write that
	// does nothing but shorten it.
	longJournal = 2048
)

func writeOf(name string, r record, s shortcut) write {
	return write{name: name, line: string(r.appendUntimed(make([]byte, 0, 160))), shortcut: s}
}

func (v view) shortcut() shortcut { return shortcut{seen: v.journal, folded: v.fold()} }

// appendTidy appends a write that folds the journal, if it is mostly history.
// That happens when clients write that have no shortcut, such as failing tries.
func (v view) appendTidy(tidies []write, name string) []write {
	if len(v.journal) < longJournal {
		return tidies
	}
	s := v.shortcut()
	if len(s.seen) < 2*len(s.folded) {
		return tidies
	}
	return append(tidies, writeOf(name, record{verb: opTidy, owner: nobody}, s))
}

// tidy performs writes that may as well fail: the next writer will make them.
func (t table) tidy(ctx context.Context, tidies []write) {
	if len(tidies) > 0 {
		_, _ = t.append(ctx, tidies)
	}
}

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
