package dbversion

import (
	"context"
	"reflect"

	"gorm.io/gorm"
)

// A store is the database as units see it.
type store interface {
	// begin starts a transaction on t's connections. Ending ctx interrupts and undoes
	// it, until commit is called.
	begin(ctx context.Context, t *table) (transaction, error)
}

// A transaction executes what a unit has decided, in as few statements as it can.
type transaction interface {
	// read returns, in any order, the rows that the database finds for ids. If only is
	// not nil, columns other than those and the primary key may be left out.
	read(t *table, ids []ID, lock locking, only []*column) ([]reflect.Value, error)
	// update writes changes that all have the same columns, and returns how many rows
	// matched. With guard, there is one change, and it matches only if the columns
	// that it checks have their old values.
	update(t *table, changes []change, guard bool) (int, error)
	// save runs the hooks on the changed row, and writes the columns that differ then.
	save(t *table, c change) error
	// create inserts rows of t, and insert rows of another model, in order.
	create(t *table, rows []reflect.Value) error
	insert(t *table, m *model, rows []reflect.Value) error

	// recall returns those of the records that exist.
	recall(ids []recordID) ([]*record, error)
	// remember inserts records. It waits for any transaction that has inserted one of
	// their ids, and fails if that commits.
	remember(records []*record) error

	// session returns the transaction as the function of an Update sees it.
	session(t *table) *gorm.DB

	// commit may block for ever. Its error is an [unanswered] if the outcome is open.
	commit() error
	// close undoes what was not committed, and interrupts a commit if it can.
	close()
}

// A locking says whether a read locks its rows, and what it does about locked ones.
type locking uint8

const (
	noLock locking = iota
	waitForLock
	skipLocked
)

// A change is what a unit has done to a row that exists.
type change struct {
	id            ID
	before, after reflect.Value
	columns       []*column
}

// checked reports whether a write of c depends on its old value. One of UpdatedAt does
// not, nor one of a column that cannot be read.
func (c *column) checked() bool { return c.AutoUpdateTime == 0 && c.Readable }
