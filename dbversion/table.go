package dbversion

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// MaxNameLen is the most bytes in the name of a [Table] or a [Stock].
const MaxNameLen = 128

// A Table gives locked and checked access to the rows of a GORM model. It is safe for
// concurrent use, and meant to be made once.
type Table[T any] struct {
	table *table
}

// table is the part of a Table that does not depend on its type.
type table struct {
	*model
	*database
	name string

	origin *gorm.DB // as given to New
	scoped *gorm.DB // origin, safe to build on
	clean  *gorm.DB // origin without its table and conditions, for other models
	// relation is the table's name in SQL.
	relation string
	// integerKey says that a row's id has one spelling only.
	integerKey bool
	handle
}

// New returns the table of model T in db, whose rows are locked in p under the keys
// name:id. It does no I/O.
//
// T needs a primary key, and an integer field that is named Version or tagged
// `tierlock:"version"`. It can do without if the policy for name:* says rowlock.
//
// Db's table name, conditions and context values apply to every statement on the rows.
// It must not be a transaction, because the locks would be released before its commit.
func New[T any](db *gorm.DB, p *tiered.Pipeline, name string) (*Table[T], error) {
	t, err := newTable(db, p, name, reflect.TypeFor[T]())
	if err != nil {
		return nil, fmt.Errorf("dbversion: table %.40q: %w", name, err)
	}
	return &Table[T]{t}, nil
}

func newTable(db *gorm.DB, p *tiered.Pipeline, name string, typ reflect.Type) (*table, error) {
	switch {
	case name == "" || len(name) > MaxNameLen:
		return nil, fmt.Errorf("a name has 1 to %d bytes, not %d", MaxNameLen, len(name))
	case p == nil:
		return nil, errors.New("the pipeline is nil")
	case typ.Kind() != reflect.Struct:
		return nil, fmt.Errorf("the model must be a struct, not %v", typ)
	}
	d, err := databaseOf(db, p)
	if err != nil {
		return nil, err
	}
	m, err := parseModel(db, typ)
	if err != nil {
		return nil, err
	}
	if len(m.primary) == 0 {
		return nil, fmt.Errorf("%v has no primary key", typ)
	}
	if err := m.findVersion(); err != nil {
		return nil, err
	}
	if m.version == nil && p.Policy(name+":").Commit.Check != policy.RowLock {
		return nil, fmt.Errorf(`%v has no Version field: add one, tag one tierlock:"version", or give %s:* a policy with check: rowlock`, typ, name)
	}
	if db.Statement.Unscoped {
		m.deleted = nil
	}

	t := &table{
		model: m, database: d, name: name, origin: db,
		scoped:     db.WithContext(db.Statement.Context),
		clean:      db.Session(&gorm.Session{NewDB: true, Initialized: true}).Session(&gorm.Session{}),
		relation:   cmp.Or(db.Statement.Table, m.Table),
		integerKey: !slices.ContainsFunc(m.primary, func(c *column) bool { return !c.integer }),
	}
	if err := t.readHandle(); err != nil {
		return nil, err
	}
	return t, nil
}

// is reports whether two tables are certain to mean the same rows by the same keys.
func (t *table) is(other *table) bool {
	if t == other {
		return true
	}
	return t.typ == other.typ && t.name == other.name && t.relation == other.relation &&
		(t.origin == other.origin || t.database == other.database && t.bare && other.bare)
}

// Key returns the key that locks a row, such as "account:7". For an id that [Table.Row]
// would refuse it returns "", which a pipeline refuses too.
func (t *Table[T]) Key(id any) string { return t.Row(id).target.key }

// Row names a row for [Update] or [Apply]. The id is converted to the type of the
// primary key; for a composite key it is an [ID]. If it does not fit, or a part of it is
// zero, the call fails with [tiered.ErrInvalidKey].
func (t *Table[T]) Row(id any) *Row[T] {
	r := new(Row[T])
	if t != nil && t.table != nil {
		r.target = target{table: t.table, slot: &r.slot}
		r.target.id, r.target.key, r.err = t.table.identify(id)
	}
	return r
}

// Update is [Update] for one row.
func (t *Table[T]) Update(ctx context.Context, id any, fn func(*T, *gorm.DB) error, opts ...Option) error {
	if fn == nil {
		return errNoFunction
	}
	row := t.Row(id)
	return Update(ctx, Rows{row}, func(tx *gorm.DB) error { return fn(row.Get(), tx) }, opts...)
}

// Apply is [Apply] for one row, so fn must read nothing but that row, write nothing but
// it and [Writes], and not block, lock or query.
func (t *Table[T]) Apply(ctx context.Context, id any, fn func(*T, *Writes) error, opts ...Option) error {
	if fn == nil {
		return errNoFunction
	}
	row := t.Row(id)
	return Apply(ctx, Rows{row}, func(w *Writes) error { return fn(row.Get(), w) }, opts...)
}

// Rows lists the rows of one call. They may be of any tables that share a database
// and a pipeline. The first one's policy gives the commit settings.
type Rows []Ref

// A Ref is a [*Row], or what [Stock.Take] returns.
type Ref interface {
	// addTo adds the rows that it stands for to c.
	addTo(c *call) error
}

// A Row names one row, and holds a call's copy of it. It serves one call at a time.
type Row[T any] struct {
	target target
	slot   slot
	err    error
}

// A slot is where a function finds its private copy of a row.
type slot struct {
	value reflect.Value
	isNew bool
}

// OrCreate lets the call go on if the row does not exist. The function then finds a
// zero T with the id set, which is inserted if it returns nil. OrCreate returns r.
func (r *Row[T]) OrCreate() *Row[T] {
	r.target.create = true
	return r
}

// Get returns the row to the call's function, which may change it. After a call whose
// function was committed, it returns the row as that call left it, with the new version
// and, if it was created, what GORM's Create fills in. Otherwise, as after a repeat under
// [Once], it returns nil.
func (r *Row[T]) Get() *T {
	if !r.slot.value.IsValid() {
		return nil
	}
	return r.slot.value.Addr().Interface().(*T)
}

// IsNew reports whether the row that [Row.Get] returns did not exist before the call.
func (r *Row[T]) IsNew() bool { return r.slot.isNew }

func (r *Row[T]) addTo(c *call) error {
	if r == nil || r.target.table == nil {
		return errNoRow
	}
	if r.err != nil {
		return failure(r.target.table.name+":", tiered.ErrInvalidKey, r.err)
	}
	return c.add(r.target)
}
