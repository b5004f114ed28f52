package sqllock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// maxRows is the most rows in one statement.
const maxRows = 256

// A table runs statements on tierlock_locks. Each commits by itself, and keeps a
// connection only while it runs.
type table struct {
	pool *sql.DB
	*dialect
	// These run upserts and reads of one row, other writes, and other reads.
	upsertOne, readOne, writer, reader runner
	// swapOne runs the dialect's swap.
	swapOne func(ctx context.Context, statement string, args ...any) (sql.Result, error)
}

// A runner sends a statement. It returns rows only after the last, because a
// write's rows are sent before it commits.
type runner interface {
	run(ctx context.Context, statement string, args []any) ([]row, error)
}

// newTable returns a table that may keep statements on the server until life ends.
func newTable(life context.Context, db database) table {
	plain := direct{db.pool}
	t := table{
		pool: db.pool, dialect: dialects[db.dialect],
		upsertOne: plain, readOne: plain, writer: plain, reader: plain, swapOne: db.pool.ExecContext,
	}
	prepare := func() *prepared { return &prepared{pool: db.pool, life: life} }
	switch db.dialect {
	case sqldb.MySQL:
		t.upsertOne, t.readOne, t.swapOne = prepare(), prepare(), prepare().exec
	case sqldb.SQLite:
		t.upsertOne, t.readOne, t.writer = eagerWriter(plain), prepare(), eagerWriter(plain)
	case sqldb.Postgres: // pgx prepares by itself, unless told that a pooler forbids it.
	}
	return t
}

// direct hands statements to a pool as they are.
type direct struct{ pool *sql.DB }

func (d direct) run(ctx context.Context, statement string, args []any) ([]row, error) {
	return collect(d.pool.QueryContext(ctx, statement, args...))
}

// A row is a journal, and the database's time when it was read.
type row struct {
	name    string
	journal string
	now     micros
}

// A write appends a line to a journal.
type write struct {
	name string
	line string // without its time
	shortcut
}

// A shortcut says that the journal seen means the same as the journal folded.
// That is true for ever, so applying it is safe whatever has happened since, a
// failover or a restore included. The zero shortcut changes nothing.
type shortcut struct {
	seen, folded string
}

// append performs writes, whose names differ, and returns their rows as they were
// then or a little later.
func (t table) append(ctx context.Context, writes []write) (map[string]row, error) {
	// All statements lock rows in the same order.
	slices.SortFunc(writes, func(a, b write) int { return strings.Compare(a.name, b.name) })
	statement, args := t.upsert(writes)
	via := t.writer
	if len(writes) == 1 {
		via = t.upsertOne
	}
	rows, err := query(ctx, via, statement, args...)
	if err != nil || len(rows) > 0 {
		return byName(rows), err
	}
	names := make([]string, len(writes))
	for i, w := range writes {
		names[i] = w.name
	}
	return t.read(ctx, names)
}

// read returns those of the named rows that exist.
func (t table) read(ctx context.Context, names []string) (map[string]row, error) {
	named, args := t.named(names)
	via := t.reader
	if len(names) == 1 {
		via = t.readOne
	}
	rows, err := query(ctx, via, t.selectWhere(named), args...)
	return byName(rows), err
}

// scan yields, in pages and in byte order, the rows whose names start with prefix
// and that were last written before the given time.
func (t table) scan(ctx context.Context, prefix string, before micros) iter.Seq2[[]row, error] {
	statement := fmt.Sprintf("%s ORDER BY name LIMIT %d", t.selectWhere(t.from), maxRows)
	return func(yield func([]row, error) bool) {
		for from := prefix; ; {
			page, err := query(ctx, t.reader, statement, []byte(from), before)
			page = slices.DeleteFunc(page, func(r row) bool { return !strings.HasPrefix(r.name, prefix) })
			if !yield(page, err) || len(page) < maxRows {
				return
			}
			from = page[len(page)-1].name + "\x00"
		}
	}
}

// delete removes the named rows, unless they were written at or after the given time.
func (t table) delete(ctx context.Context, names []string, before micros) error {
	named, args := t.named(names)
	_, err := query(ctx, t.writer, t.remove(named), append(args, before)...)
	return err
}

func (t table) selectWhere(condition string) string {
	return "SELECT name, journal, " + t.now + " FROM tierlock_locks WHERE " + condition
}

// query repeats a statement that the database has undone to end a deadlock.
func query(ctx context.Context, via runner, statement string, args ...any) (rows []row, err error) {
	err = sqldb.Retry(ctx, func() (err error) {
		rows, err = via.run(ctx, statement, args)
		return err
	})
	if err != nil {
		return nil, explain(err)
	}
	return rows, nil
}

func collect(rows *sql.Rows, err error) ([]row, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var (
		all []row
		r   row
	)
	for rows.Next() {
		if err := rows.Scan(&r.name, &r.journal, &r.now); err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, rows.Err()
}

func byName(rows []row) map[string]row {
	m := make(map[string]row, len(rows))
	for _, r := range rows {
		m[r.name] = r
	}
	return m
}

// Errors that repeating a statement cannot mend.
var (
	errNoTable    = errors.New("the table tierlock_locks does not exist; create it with sqllock.Migrate or `tierlock migrate`")
	errDenied     = errors.New("no access to the database; check the user, password, database name, privileges and TLS")
	errAutocommit = errors.New("autocommit is off, so a grant would never be committed; add autocommit=1 to the DSN")
)

// explain adds to a driver's error what to do about it.
func explain(err error) error {
	switch class := sqldb.Classify(err); {
	case err == nil:
		return nil
	case class == sqldb.MissingTable:
		return fmt.Errorf("sqllock: %w: %w", errNoTable, err)
	case class == sqldb.Denied:
		return fmt.Errorf("sqllock: %w: %w", errDenied, err)
	default:
		return fmt.Errorf("sqllock: %w", err)
	}
}

func permanent(err error) bool {
	return errors.Is(err, errNoTable) || errors.Is(err, errDenied) || errors.Is(err, errAutocommit)
}
