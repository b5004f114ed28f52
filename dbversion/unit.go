package dbversion

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// A unit is one transaction, for one call or many. It reads all their rows, runs their
// functions one after another in memory, and writes the sum of the changes.
type unit struct {
	calls  []*call
	steps  []step // one for each call
	sheets []*sheet
	size   int // rows in all
	// mayWait lets statements wait for row locks. Otherwise a locked row is errHeld.
	mayWait bool

	tx     transaction // nil until begin succeeds
	closed bool
	id     int64
	now    time.Time
	// applied says that a function has succeeded, so there is something to commit.
	applied bool

	// records has the stored ones, and those of the calls so far.
	records map[recordID]*record
	// witness is the first call that stores a record.
	witness *call
	// These are yet to be written.
	unsaved []*record
	batches []batch
	// unfinished is the steps whose results may yet gain generated ids.
	unfinished []*step
}

// A step is a call's part in a unit. Its outcome counts only if the unit succeeds.
type step struct {
	call *call
	rows []*row // one for each target
	w    Writes
	ran  bool // the function was called
	outcome
}

// A sheet is the rows of one table in a unit.
type sheet struct {
	*table
	rows  []*row
	byKey map[string]*row
}

// A row is the unit's view of one row, which exists if its state is valid.
type row struct {
	sheet   *sheet
	id      ID
	key     string
	rowlock bool

	// stored is the row as the transaction has it, and state as the calls so far have
	// left it. They are one value unless the row is dirty.
	stored, state reflect.Value
	// spelling is set if the database knows the row by another id.
	spelling *target

	dirty bool
	// deleted says that a call has soft-deleted the row.
	deleted bool
	// seen says that a refusal depends on the row's state.
	seen bool
	// locked says that the transaction has the row's lock, and stored is up to date.
	locked bool
	// obscure says that only the database can tell what the next call should see.
	obscure bool
	// compared is the columns that must not have changed since the row was read.
	compared []*column
	// asked marks the rows of the read in progress.
	asked bool
	// These are the reasons for errStale and errHeld.
	stale, held bool

	// lent is the copy that the running function has, and before what it was given.
	lent, before reflect.Value
}

func newUnit(calls []*call, rush bool) *unit {
	u := &unit{mayWait: true, id: rand.Int64()}
	u.add(calls, rush)
	return u
}

// add takes in calls, before any has run.
func (u *unit) add(calls []*call, rush bool) {
	u.calls, u.steps = append(u.calls, calls...), slices.Grow(u.steps, len(calls))
	targets := 0
	for _, c := range calls {
		targets += len(c.targets)
	}
	rows := make([]*row, 0, targets)
	for _, c := range calls {
		for j := range c.targets {
			t := &c.targets[j]
			r := u.row(t)
			// With no lock service to keep processes apart, they take turns at the row's lock.
			// To lock an absent row, MySQL locks the gap, in which others may be creating theirs.
			r.rowlock = r.rowlock || t.rowlock || !t.create && (rush || c.degraded && c.conflicts > 0)
			rows = append(rows, r)
		}
		u.steps = append(u.steps, step{call: c, rows: rows[len(rows)-len(c.targets):]})
	}
}

// hasLocked reports whether the unit has the locks of all c's rows. What it read of them
// is then still true, however late c came.
func (u *unit) hasLocked(c *call) bool {
	for i := range c.targets {
		t := &c.targets[i]
		s := u.sheet(t.table)
		if s == nil {
			return false
		}
		if r := s.byKey[t.key]; r == nil || !r.locked {
			return false
		}
	}
	return u.lead().rowLocks
}

// sheet returns the sheet of a table, or nil.
func (u *unit) sheet(t *table) *sheet {
	for _, s := range u.sheets {
		if s.is(t) {
			return s
		}
	}
	return nil
}

// row returns the row of a target, which it adds if need be.
func (u *unit) row(t *target) *row {
	s := u.sheet(t.table)
	if s == nil {
		s = &sheet{table: t.table, byKey: make(map[string]*row)}
		u.sheets = append(u.sheets, s)
	}
	r := s.byKey[t.key]
	if r == nil {
		r = &row{sheet: s, id: t.id, key: t.key}
		s.byKey[t.key], s.rows = r, append(s.rows, r)
		u.size++
	}
	return r
}

func (u *unit) lead() *table { return u.calls[0].lead() }

func (u *unit) begin(ctx context.Context) (err error) {
	u.tx, err = u.lead().store.begin(ctx, u.lead())
	return err
}

func (u *unit) close() {
	if !u.closed {
		u.closed = true
		u.tx.close()
	}
}

// run gives a step its outcome on the caller's own goroutine. An error is the unit's.
func (u *unit) run(s *step) error {
	if err := u.refresh(s); err != nil {
		return err
	}
	u.evaluate(s)
	return u.runHooks(s)
}

// runShared is run for a call whose caller waits on another goroutine, and may leave
// at any time. No statement runs while the caller is kept from leaving.
func (u *unit) runShared(s *step) error {
	if err := u.refresh(s); err != nil {
		return err
	}
	u.evaluateShared(s)
	return u.runHooks(s)
}

func (u *unit) evaluateShared(s *step) {
	s.call.mu.Lock()
	defer s.call.mu.Unlock()
	defer func() {
		if v := recover(); v != nil {
			s.outcome = outcome{crash: newCrash(v)}
			s.observe()
		}
	}()
	if s.call.alive() {
		u.evaluate(s)
	}
}

// evaluate sets the step's outcome. If that is a success, the unit's state moves on.
func (u *unit) evaluate(s *step) {
	c := s.call
	if c.options.once != nil {
		if first := u.records[c.recordID()]; first != nil {
			s.outcome = c.repeat(first)
			return
		}
	}
	defer func() {
		for _, r := range s.rows {
			// Even a refusal may have changed a field that copies share.
			r.obscure = r.obscure || s.ran && r.sheet.alwaysObscure && r.state.IsValid()
			r.lent, r.before = reflect.Value{}, reflect.Value{}
		}
	}()
	if s.err = s.lend(); s.err != nil {
		return
	}
	for _, t := range c.takes {
		if s.err = t.apply(c); s.err != nil {
			s.observe()
			return
		}
	}
	s.ran = true
	if s.err = c.fn(&s.w); s.err != nil {
		s.observe()
		return
	}
	if err := u.accept(s); err != nil {
		s.err = failure(c.key(), tiered.ErrInvalidOption, err)
	}
}

// repeat returns the outcome of a call whose id has the given record.
func (c *call) repeat(first *record) outcome {
	if first.digest != c.options.once.digest {
		return outcome{err: failure(c.key(), ErrIDReused, nil)}
	}
	return outcome{repeats: first}
}

// lend puts private copies of the rows where the function finds them.
func (s *step) lend() error {
	for i, r := range s.rows {
		t := &s.call.targets[i]
		switch {
		case r.spelling != nil:
			return &detour{key: t.key, spelling: r.spelling}
		case r.deleted, !r.state.IsValid() && !t.create && !r.lent.IsValid():
			return failure(t.key, ErrNotFound, nil)
		}
		if !r.lent.IsValid() {
			if r.before = r.state; !r.state.IsValid() {
				r.before = r.sheet.blank(r.id)
			}
			r.lent = r.sheet.clone(r.before)
		}
		*t.slot = slot{value: r.lent, isNew: !r.state.IsValid()}
	}
	return nil
}

// observe notes that the step has refused because of what it saw. One row's state was
// true when it was read, or is checked because an earlier step wrote it. Several rows
// must be shown to have had their states all at one time.
func (s *step) observe() {
	if len(s.rows) > 1 && s.detour() == nil {
		for _, r := range s.rows {
			r.seen = r.stored.IsValid()
		}
	}
}

// accept takes over what the function has done. It changes nothing if it fails.
func (u *unit) accept(s *step) error {
	c := s.call
	for _, r := range s.rows {
		if err := r.sheet.refuseUnsaved(r.before, r.lent, s.w.tx != nil); err != nil {
			return err
		}
		// Advancing a row that is named twice comes to the same.
		if err := r.sheet.advance(r.before, r.lent, u.now); err != nil {
			return err
		}
	}
	if err := s.w.detach(c.lead()); err != nil {
		return err
	}
	var rec *record
	if o := c.options.once; o != nil {
		result, err := encode(o.result)
		if err != nil {
			return fmt.Errorf("the result for Once: %w", err)
		}
		rec = &record{recordID: c.recordID(), digest: o.digest, result: result, unit: u.id}
	}

	meddles := s.w.meddles(c.lead())
	for _, r := range s.rows {
		r.obscure = r.obscure || meddles
		r.adopt()
		if !r.stored.IsValid() {
			s.w.created = append(s.w.created, insert{r.sheet.model, r.lent.Addr(), r.state.Addr()})
		}
	}
	u.batches = appendBatches(u.batches, c.lead(), s.w.inserts)
	if rec != nil {
		u.records[rec.recordID], u.unsaved = rec, append(u.unsaved, rec)
		if u.witness == nil {
			u.witness = c
		}
		if s.w.mayShowIn(c.options.once.result) {
			u.unfinished = append(u.unfinished, s)
		}
	}
	u.applied, s.writes = true, &s.w
	return nil
}

// adopt makes the function's copy the row's state. The copy stays the caller's.
func (r *row) adopt() {
	if c := r.sheet.deleted; c != nil && !c.same(r.before, r.lent) {
		r.deleted = !c.in(r.lent).IsZero()
	}
	next := r.lent
	if r.stored.IsValid() {
		next = r.sheet.written(r.before, r.lent)
	}
	// A new row gets defaults, and a changed one may no longer meet the table's conditions.
	r.obscure = r.obscure || !r.stored.IsValid() ||
		slices.ContainsFunc(r.sheet.watched, func(c *column) bool { return !c.same(r.before, r.lent) })
	if r.dirty {
		r.sheet.assign(r.state, next)
	} else {
		r.state, r.dirty = r.sheet.clone(next), true
	}
}

// runHooks writes at once what a step has done to a model with update hooks, so that they
// see every call and the next call sees what they did.
func (u *unit) runHooks(s *step) error {
	if s.writes == nil || !slices.ContainsFunc(s.rows, func(r *row) bool { return r.sheet.hooked() }) {
		return nil
	}
	if err := u.flush(); err != nil {
		return err
	}
	s.call.mu.Lock()
	defer s.call.mu.Unlock()
	if !s.call.ended {
		for i, r := range s.rows {
			r.sheet.assign(s.call.targets[i].slot.value, r.state)
		}
	}
	return nil
}
