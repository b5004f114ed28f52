package dbversion

import (
	"fmt"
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
	// Records go before inserts if they can, so that a twin shows as one at once.
	if len(u.unfinished) == 0 {
		if err := u.remember(); err != nil {
			return err
		}
	}
	for _, b := range u.batches {
		if err := u.tx.insert(b.table, b.model, b.rows); err != nil {
			if len(u.unfinished) > 0 {
				return collided(err, -1)
			}
			return err
		}
	}
	for _, s := range u.unfinished {
		if err := s.finishRecord(u.records[s.call.recordID()]); err != nil {
			return err
		}
	}
	u.batches, u.unfinished = nil, nil
	return u.remember()
}

func (u *unit) remember() error {
	records := u.unsaved
	if u.unsaved = nil; len(records) == 0 {
		return nil
	}
	return collided(u.tx.remember(records), 0)
}

// finishRecord stores the result as the caller will see it, with the inserts' ids.
func (s *step) finishRecord(r *record) (err error) {
	s.call.mu.Lock()
	defer s.call.mu.Unlock()
	if !s.call.ended {
		defer s.w.preview()()
		r.result, err = encode(s.call.options.once.result)
	}
	return err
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
	switch {
	case err == nil && matched > len(rows):
		return fmt.Errorf("the primary key of %v is not unique in %s", s.typ, s.relation)
	case err != nil, matched == len(rows), s.version == nil:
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
				r.stored, r.dirty, r.locked = r.state, false, true
				values = append(values, r.state)
			}
			if err := u.tx.create(s.table, values); err != nil {
				return collided(s.explainHidden(err), absent)
			}
		}
		if err := u.checkCreated(s, fresh[i]); err != nil {
			return err
		}
	}
	return nil
}

// explainHidden says how a row that was not found can still be in the way of a new one.
func (s *sheet) explainHidden(err error) error {
	if sqldb.Classify(err) != sqldb.Duplicate || s.deleted == nil && !s.conditional {
		return err
	}
	return fmt.Errorf("%w (the %v may exist, but be soft-deleted or outside the conditions of the table's *gorm.DB)", err, s.typ)
}

// checkCreated refuses new rows that the table would never find again.
func (u *unit) checkCreated(s *sheet, rows []*row) error {
	for _, r := range rows {
		if key, _ := s.keyOf(s.idOf(r.state)); key != r.key && (s.BeforeCreate || s.BeforeSave) {
			return fmt.Errorf("a hook changed the primary key of the new %v", s.typ)
		}
	}
	if !s.conditional {
		return nil
	}
	found, err := u.fetch(s, rows, noLock, s.primary, func(*row, reflect.Value) {})
	if err == nil && len(found) < len(rows) {
		return fmt.Errorf("the new %v does not meet the conditions of the table's *gorm.DB", s.typ)
	}
	return err
}
