package sqllock

import (
	"context"

	"github.com/tierlock/tierlock/internal/sqldb"
)

const (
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

// shortcutFrom returns the shortcut for a journal that was seen earlier, if it is
// worth sending.
func shortcutFrom(seen string) shortcut {
	if len(seen) >= shortJournal {
		if v := viewOf(row{journal: seen}); v.err == nil {
			return v.shortcut()
		}
	}
	return shortcut{}
}

// vacate releases a lock that nobody else has asked for, by swapping the journal
// seen for its outcome. There is then nothing to read back, which spares MySQL a
// round trip and the others a result set. It reports false, and has done nothing, if
// the release must be appended after all.
func (t table) vacate(ctx context.Context, name, owner, seen string) (done bool, err error) {
	if t.swap == "" {
		return false, nil
	}
	l, err := replay(seen)
	if err != nil || len(l.claims) != 1 || l.claims[0].owner != owner {
		return false, err
	}
	l.claims = nil
	err = sqldb.Retry(ctx, func() error {
		result, err := t.swapOne(ctx, t.swap, l.fold(), []byte(name), seen)
		if err != nil {
			return err
		}
		changed, err := result.RowsAffected()
		done = changed == 1
		return err
	})
	return done, explain(err)
}
