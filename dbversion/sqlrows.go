package dbversion

import (
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/tierlock/tierlock/internal/sqldb"
)

const (
	// maxParams is below the limit of every database on the parameters of a statement.
	maxParams = 30_000
	// maxSQLiteParams is far lower: a round trip costs nothing there, and a very long
	// statement takes more time than many short ones.
	maxSQLiteParams = 1000
	// maxRead keeps a chain of ORs within the depth that SQLite allows.
	maxRead = 500
	// maxCases bounds the rows of an UPDATE, whose cost grows with their square.
	maxCases = 128
)

// capacity returns how many rows of so many parameters go into one statement.
func (s *sqlStore) capacity(params int) int {
	limit := maxParams
	if s.dialect == sqldb.SQLite {
		limit = maxSQLiteParams
	}
	return max(limit/max(params, 1), 1)
}

// rows starts a statement on those of t's rows that meet all conditions.
func (tx *sqlTx) rows(t *table, conditions ...clause.Expression) *gorm.DB {
	where := clause.Where{Exprs: conditions}
	db := tx.on(t, t.scoped).Clauses(where)
	if t.conditional {
		// An Or in the handle, or in a scope that runs later, must not reach past ours.
		c := db.Statement.Clauses["WHERE"]
		c.AfterNameExpression, c.AfterExpression = clause.Expr{SQL: "? AND (", Vars: []any{clause.And(conditions...)}}, clause.Expr{SQL: ")"}
		db.Statement.Clauses["WHERE"] = c
	}
	return db
}

func (tx *sqlTx) read(t *table, ids []ID, lock locking, only []*column) ([]reflect.Value, error) {
	var columns []clause.Column
	if only != nil && !t.AfterFind { // which may need any column
		for _, c := range slices.Concat(t.primary, only) {
			if name := c.qualified(); c.Readable && !slices.Contains(columns, name) {
				columns = append(columns, name)
			}
		}
	}
	rows := make([]reflect.Value, 0, len(ids))
	for ids := range slices.Chunk(ids, maxRead) {
		db := tx.rows(t, anyOf{t.primary, ids})
		if columns != nil {
			db = db.Clauses(clause.Select{Columns: columns})
		}
		// An SQLite transaction fails if anybody has written since it read.
		if lock != noLock && tx.dialect != sqldb.SQLite {
			locking := clause.Locking{Strength: clause.LockingStrengthUpdate}
			if tx.dialect == sqldb.Postgres {
				locking.Strength = "NO KEY UPDATE" // as an UPDATE does, so foreign keys are not in the way
			}
			if lock == skipLocked {
				locking.Options = clause.LockingOptionsSkipLocked
			}
			db = db.Clauses(locking)
		}
		found := reflect.New(t.values)
		found.Elem().Grow(len(ids))
		if err := db.Find(found.Interface()).Error; err != nil {
			return nil, err
		}
		for i := range found.Elem().Len() {
			rows = append(rows, found.Elem().Index(i))
		}
	}
	return rows, nil
}

func (tx *sqlTx) update(t *table, changes []change, guard bool) (matched int, err error) {
	columns := changes[0].columns
	perRow := (len(columns) + 1) * (len(t.primary) + 1)
	for changes := range slices.Chunk(changes, min(maxCases, tx.capacity(perRow))) {
		ids := make([]ID, len(changes))
		for i, c := range changes {
			ids[i] = c.id
		}
		where := []clause.Expression{anyOf{t.primary, ids}}
		if guard {
			where = append(where, unchanged(changes[0]))
		}
		db := tx.rows(t, where...).Model(reflect.New(t.typ).Interface())
		db = db.Clauses(tx.assignments(t, changes)).Omit(clause.Associations).UpdateColumns(map[string]any{})
		if db.Error != nil {
			return 0, db.Error
		}
		matched += int(db.RowsAffected)
	}
	return matched, nil
}

func (tx *sqlTx) assignments(t *table, changes []change) clause.Set {
	ctx, first := tx.context(t), changes[0]
	set := make(clause.Set, len(first.columns))
	for i, c := range first.columns {
		set[i].Column.Name = c.DBName
		// A serializer may give one value a different form in each row.
		if len(changes) == 1 || c.Serializer == nil && !slices.ContainsFunc(changes, func(o change) bool { return !c.same(first.after, o.after) }) {
			set[i].Value, _ = c.ValueOf(ctx, first.after)
		} else {
			set[i].Value = cases{ctx: ctx, primary: t.primary, column: c, changes: changes, typed: tx.dialect == sqldb.Postgres}
		}
	}
	return set
}

func (tx *sqlTx) save(t *table, c change) error {
	row := c.after.Addr().Interface()
	set := lateSet(func() clause.Set {
		c.columns = t.changes(c.before, c.after)
		return tx.assignments(t, []change{c})
	})
	return tx.rows(t, anyOf{t.primary, []ID{c.id}}).Model(row).Clauses(set).Omit(clause.Associations).Updates(row).Error
}

func (tx *sqlTx) create(t *table, rows []reflect.Value) error {
	return tx.createAll(tx.on(t, t.scoped), t.model, rows, len(rows))
}

func (tx *sqlTx) insert(t *table, m *model, rows []reflect.Value) error {
	limit := len(rows)
	// GORM takes the ids of a statement to be consecutive, which in a cluster they are not.
	if f := m.PrioritizedPrimaryField; tx.dialect == sqldb.MySQL && limit > 1 && f != nil && f.AutoIncrement {
		step := tx.idStep.Load()
		if step == 0 {
			if err := tx.conn.QueryRowContext(tx.context(t), "SELECT @@auto_increment_increment").Scan(&step); err != nil {
				return err
			}
			tx.idStep.Store(step)
		}
		if step != f.AutoIncrementIncrement {
			limit = 1
		}
	}
	return tx.createAll(tx.on(t, t.clean), m, rows, limit)
}

// createAll inserts rows, at most limit of them with one statement.
func (s *sqlStore) createAll(db *gorm.DB, m *model, rows []reflect.Value, limit int) error {
	// If it has no column to send, GORM inserts one row however many it is given.
	if !slices.ContainsFunc(m.Fields, alwaysSent) {
		limit = 1
	}
	for rows := range slices.Chunk(rows, min(limit, s.capacity(len(m.DBNames)))) {
		value := rows[0].Addr()
		if len(rows) > 1 {
			value = reflect.MakeSlice(m.pointers, len(rows), len(rows))
			for i, row := range rows {
				value.Index(i).Set(row.Addr())
			}
		}
		if err := db.Create(value.Interface()).Error; err != nil {
			return err
		}
	}
	return nil
}

// alwaysSent reports whether GORM names f in an INSERT whatever its value.
func alwaysSent(f *schema.Field) bool {
	return f.DBName != "" && f.Creatable && (!f.HasDefaultValue || f.DefaultValueInterface != nil)
}
