package dbversion

import (
	"reflect"
)

// lockRows reads the rows that are to be locked from the start. It comes before load,
// because MySQL takes its snapshot at the first plain read.
func (u *unit) lockRows() error {
	for _, s := range u.sheets {
		rows := filter(s.rows, func(r *row) bool { return r.rowlock })
		_, err := u.fetch(s, rows, u.locking(), nil, func(r *row, value reflect.Value) {
			r.stored, r.state, r.locked = value, value, true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// load reads the rows that lockRows has left, and then the calls' records. In that order,
// a call that sees what its twin did to a row also sees the twin's record.
func (u *unit) load() error {
	var setback error
	for _, s := range u.sheets {
		rest := filter(s.rows, func(r *row) bool { return !r.locked })
		if err := u.find(s, rest); err != nil {
			return err
		}
		for _, r := range rest {
			if r.rowlock && r.stored.IsValid() {
				setback = u.missed(r)
			}
		}
	}
	if setback != nil {
		return setback
	}
	u.now = u.lead().clean.NowFunc()
	return u.recall()
}

func (u *unit) locking() locking {
	if u.mayWait {
		return waitForLock
	}
	return skipLocked
}

// missed notes that a locking read has not returned a row that a plain one has.
func (u *unit) missed(r *row) error {
	if u.mayWait {
		r.stale = true
		return errStale
	}
	r.held = true
	return errHeld
}

// find reads rows. A database may find one under another spelling of its id, as "bob"
// finds "Bob", and says so only by what it returns for that id alone.
func (u *unit) find(s *sheet, rows []*row) error {
	values, err := u.fetch(s, rows, noLock, nil, func(r *row, value reflect.Value) { r.stored, r.state = value, value })
	if err != nil || s.integerKey || len(values) == 0 {
		return err
	}
	switch missing := filter(rows, func(r *row) bool { return !r.stored.IsValid() }); {
	case len(missing) < len(rows):
		return u.find(s, missing)
	case len(rows) == 1:
		id := s.idOf(values[0])
		key, err := s.keyOf(id)
		rows[0].spelling = &target{id: id, key: key}
		return err
	}
	for i := range rows {
		if err := u.find(s, rows[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

// fetch reads rows and passes on each that comes back under its own id. It returns all
// that came back.
func (u *unit) fetch(s *sheet, rows []*row, lock locking, only []*column, found func(*row, reflect.Value)) ([]reflect.Value, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	ids := make([]ID, len(rows))
	for i, r := range rows {
		ids[i], r.asked = r.id, true
	}
	values, err := u.tx.read(s.table, ids, lock, only)
	for _, value := range values {
		// A key that cannot be spelled is none that was asked for.
		key, _ := s.keyOf(s.idOf(value))
		if r := s.byKey[key]; r != nil && r.asked {
			found(r, value)
		}
	}
	for _, r := range rows {
		r.asked = false
	}
	return values, err
}

func (u *unit) recall() error {
	var ids []recordID
	for _, c := range u.calls {
		if c.options.once != nil {
			ids = append(ids, c.recordID())
		}
	}
	if len(ids) == 0 {
		return nil
	}
	records, err := u.tx.recall(ids)
	u.records = make(map[recordID]*record, len(ids))
	for _, r := range records {
		u.records[r.recordID] = r
	}
	return err
}

// refresh writes and reads again those of a step's rows that earlier steps have left
// obscure. They are checked and locked first, so nobody else's change comes with them.
func (u *unit) refresh(s *step) error {
	rows := filter(s.rows, func(r *row) bool { return r.obscure })
	if len(rows) == 0 {
		return nil
	}
	for _, r := range rows {
		r.seen = r.seen || !r.dirty
	}
	if err := u.flush(); err != nil {
		return err
	}
	for _, r := range rows {
		r.stored, r.state, r.obscure = reflect.Value{}, reflect.Value{}, false
		if err := u.find(r.sheet, []*row{r}); err != nil {
			return err
		}
		r.locked = r.locked && r.stored.IsValid()
	}
	return nil
}

func filter(rows []*row, keep func(*row) bool) (kept []*row) {
	for i, r := range rows {
		if keep(r) {
			if kept == nil {
				kept = make([]*row, 0, len(rows)-i)
			}
			kept = append(kept, r)
		}
	}
	return kept
}
