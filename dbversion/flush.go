package dbversion

import (
	"reflect"
	"slices"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// flush writes what the steps so far have done. Rows go first: their locks then order
// the inserts, and a conflict is found before anything that follows from it.
func (u *unit) flush() error {
	for _, s := range u.sheets {
		if err := u.write(s); err != nil {
			return err
		}
	}
	if err := u.create(); err != nil {
		return err
	}
	if len(u.unsaved) > 0 {
		if err := u.tx.remember(u.unsaved); err != nil {
			return collided(err, 0)
		}
	}
	for _, b := range u.batches {
		if err := u.tx.insert(b.table, b.model, b.rows); err != nil {
			return err
		}
	}
	u.unsaved, u.batches = nil, nil
	return nil
}

func collided(err error, absent int) error {
	if sqldb.Classify(err) == sqldb.Duplicate {
		return collision{err, absent}
	}
	return err
}

// write checks and writes the rows of a sheet that existed.
//
// The check is that the version and each changed column still have their old values.
// For a single row of integers, the UPDATE itself can make it. Otherwise the rows are
// locked, read again and compared here: SQL's idea of equal differs from Go's for text,
// floats, times and JSON, and an UPDATE can neither skip a locked row nor say which
// row failed.
func (u *unit) write(s *sheet) error {
	rows := filter(s.rows, func(r *row) bool { return r.stored.IsValid() && (r.dirty || r.seen && !r.locked) })
	if len(rows) == 0 {
		return nil
	}
	changes := make([]change, len(rows))
	for i, r := range rows {
		changes[i] = change{id: r.id, before: r.stored, after: r.state}
		if r.dirty {
			changes[i].columns = s.changes(r.stored, r.state)
		}
	}

	var err error
	if r := rows[0]; len(rows) == 1 && u.mayWait && r.dirty && !r.locked && s.guardable(changes[0]) {
		err = u.update(s, rows, changes, true)
	} else if err = u.claim(s, rows, changes); err == nil {
		err = u.writeLocked(s, rows, changes)
	}
	if err != nil {
		return err
	}
	for _, r := range rows {
		r.stored, r.dirty, r.locked = r.state, false, true
	}
	// The same row may be on another sheet too, under another name.
	for _, other := range u.sheets {
		if other != s && other.relation == s.relation {
			for _, r := range other.rows {
				r.locked = false
			}
		}
	}
	return nil
}

// guardable reports whether an UPDATE can check c by itself.
func (s *sheet) guardable(c change) bool {
	return s.version != nil && !s.hooked() && !slices.ContainsFunc(c.columns, func(c *column) bool { return c.checked() && !c.integer })
}

// claim locks those of the rows that are not locked yet, and checks them.
func (u *unit) claim(s *sheet, rows []*row, changes []change) error {
	var (
		unlocked []*row
		only     []*column // all that are compared
	)
	for i, r := range rows {
		if r.locked {
			continue
		}
		// A hook may yet change any column, and a refusal may depend on any.
		if r.compared = changes[i].columns; s.hooked() || r.seen || s.version == nil {
			r.compared = s.writable
		}
		for _, c := range r.compared {
			if !slices.Contains(only, c) {
				only = append(only, c)
			}
		}
		unlocked = append(unlocked, r)
	}

	var setback error
	_, err := u.fetch(s, unlocked, u.locking(), only, func(r *row, now reflect.Value) {
		r.locked = true
		if slices.ContainsFunc(r.compared, func(c *column) bool { return c.checked() && !c.same(r.stored, now) }) {
			r.stale, setback = true, errStale
		}
	})
	if err != nil {
		return err
	}
	for _, r := range unlocked {
		if !r.locked {
			setback = u.missed(r)
		}
	}
	return setback
}

// writeLocked writes changes with one statement for each set of columns.
func (u *unit) writeLocked(s *sheet, rows []*row, changes []change) error {
	done := make([]bool, len(rows))
	for i, first := range changes {
		if s.hooked() && rows[i].dirty {
			if err := u.tx.save(s.table, first); err != nil {
				return err
			}
			continue
		}
		if done[i] || len(first.columns) == 0 {
			continue
		}
		alike, theirs := make([]change, 0, len(rows)-i), make([]*row, 0, len(rows)-i)
		for j := i; j < len(changes); j++ {
			if slices.Equal(changes[j].columns, first.columns) {
				alike, theirs, done[j] = append(alike, changes[j]), append(theirs, rows[j]), true
			}
		}
		if err := u.update(s, theirs, alike, false); err != nil {
			return err
		}
	}
	return nil
}

func (u *unit) update(s *sheet, rows []*row, changes []change, guard bool) error {
	matched, err := u.tx.update(s.table, changes, guard)
	// MySQL counts only the rows that differ afterwards, as one with a new version does.
	if err != nil || matched >= len(rows) || s.version == nil {
		return err
	}
	for _, r := range rows {
		r.stale = true
	}
	return errStale
}

// create inserts the rows that were absent, in the order in which they were named.
func (u *unit) create() error {
	fresh, absent := make([][]*row, len(u.sheets)), 0
	for i, s := range u.sheets {
		fresh[i] = filter(s.rows, func(r *row) bool { return r.dirty })
		absent += len(fresh[i])
	}
	for i, s := range u.sheets {
		for rows := fresh[i]; len(rows) > 0; {
			var values []reflect.Value
			for bits := s.defaulted(rows[0].state); len(rows) > 0 && s.defaulted(rows[0].state) == bits; rows = rows[1:] {
				r := rows[0]
				r.stored, r.dirty, r.locked, r.created = r.state, false, true, true
				values = append(values, r.state)
			}
			if err := u.tx.create(s.table, values); err != nil {
				return collided(err, absent)
			}
		}
	}
	return nil
}
