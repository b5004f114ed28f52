package sqllock

import (
	_ "embed"
	"encoding/hex"
	"strings"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// A dialect is the SQL for one family of databases. None of it knows what a
// journal means.
type dialect struct {
	ddl string
	// now is the time in microseconds since 1970, whatever the session's zone.
	now string
	// upsert appends to each row's journal, after swapping seen for folded if the
	// journal still starts with it. It returns name, journal and time, except on
	// MySQL proper, where it returns nothing.
	upsert func([]write) (string, []any)
	// named is a condition for the rows of the given names.
	named func([]string) (string, []any)
	// from is a condition for the rows from a name on, last written before a time.
	from string
	// remove deletes the rows that meet a named condition, and were last written
	// before a time.
	remove func(named string) string
	// swap sets a journal, given the new one, the name and the old one. SQLite has
	// none: it makes no round trips, and its writes go through an [eagerWriter].
	swap   string
	checks []check
}

var (
	//go:embed ddl/mysql.sql
	mysqlDDL string
	//go:embed ddl/postgres.sql
	postgresDDL string
	//go:embed ddl/sqlite.sql
	sqliteDDL string
)

var dialects = map[sqldb.Dialect]*dialect{
	sqldb.MySQL: {
		ddl: mysqlDDL, now: mysqlNow, checks: mysqlChecks,
		upsert: upsertValues(mysqlRow, mysqlUpdate), named: namedInList, from: fromName, remove: removeIdle,
		swap: "UPDATE tierlock_locks SET journal = ? WHERE name = ? AND journal = ?",
	},
	sqldb.Postgres: {
		ddl: postgresDDL, now: postgresNow, checks: postgresChecks,
		upsert: upsertArrays, named: namedInArray, from: "name >= $1 AND written < $2", remove: removeIdleUnlocked,
		swap: "UPDATE tierlock_locks SET journal = $1 WHERE name = $2 AND journal = $3",
	},
	sqldb.SQLite: {
		ddl: sqliteDDL, now: sqliteNow, checks: sqliteChecks,
		upsert: upsertValues(sqliteRow, sqliteUpdate), named: namedInList, from: fromName, remove: removeIdle,
	},
}

const (
	insert   = "INSERT INTO tierlock_locks (name, written, journal, seen, folded) "
	fromName = "name >= ? AND written < ?"

	mysqlNow = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
	mysqlRow = "(?, " + mysqlNow + ", CONCAT(written, ?), ?, ?)"
	// Only MariaDB reads the comment.
	mysqlUpdate = `
ON DUPLICATE KEY UPDATE written = VALUES(written), journal = CONCAT(
	IF(LEFT(journal, LENGTH(VALUES(seen))) = VALUES(seen),
		CONCAT(VALUES(folded), SUBSTRING(journal, LENGTH(VALUES(seen)) + 1)), journal),
	VALUES(journal))
/*M!100500 RETURNING name, journal, written */`

	postgresNow = "(extract(epoch FROM statement_timestamp()) * 1000000)::bigint"
	// The subqueries hide the arrays' lengths from the planner, which would
	// otherwise plan every small batch anew.
	postgresUpsert = insert + "SELECT name, " + postgresNow + ", " + postgresNow + ` || line, seen, folded
FROM unnest((SELECT $1::bytea[]), (SELECT $2::text[]), (SELECT $3::text[]), (SELECT $4::text[])) AS batch (name, line, seen, folded)` + onConflict

	sqliteNow    = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000"
	sqliteRow    = "(?, " + sqliteNow + ", (" + sqliteNow + ") || ?, ?, ?)"
	sqliteUpdate = onConflict

	onConflict = `
ON CONFLICT (name) DO UPDATE SET written = excluded.written, journal =
	CASE WHEN substr(tierlock_locks.journal, 1, length(excluded.seen)) = excluded.seen
		THEN excluded.folded || substr(tierlock_locks.journal, length(excluded.seen) + 1)
		ELSE tierlock_locks.journal END
	|| excluded.journal
RETURNING name, journal, written`
)

// upsertValues builds statements that differ only in their number of rows.
func upsertValues(row, update string) func([]write) (string, []any) {
	return func(writes []write) (string, []any) {
		args := make([]any, 0, 4*len(writes))
		for _, w := range writes {
			args = append(args, []byte(w.name), w.line, w.seen, w.folded)
		}
		return insert + "VALUES " + repeat(row, len(writes)) + update, args
	}
}

func namedInList(names []string) (string, []any) {
	args := make([]any, len(names))
	for i, name := range names {
		args[i] = []byte(name)
	}
	return "name IN (" + repeat("?", len(names)) + ")", args
}

func repeat(item string, n int) string { return strings.Repeat(item+", ", n-1) + item }

func removeIdle(named string) string {
	return "DELETE FROM tierlock_locks WHERE " + named + " AND written < ?"
}

// upsertArrays has one text for all batches, because pgx prepares and keeps each
// text on each connection.
func upsertArrays(writes []write) (string, []any) {
	return postgresUpsert, []any{
		array(writes, func(w write) string { return bytea(w.name) }),
		array(writes, func(w write) string { return w.line }),
		array(writes, func(w write) string { return w.seen }),
		array(writes, func(w write) string { return w.folded }),
	}
}

func namedInArray(names []string) (string, []any) {
	return "name = ANY($1::bytea[])", []any{array(names, bytea)}
}

// removeIdleUnlocked waits for no row. PostgreSQL might lock them in another
// order than an upsert does, and takes a second to notice a deadlock.
func removeIdleUnlocked(named string) string {
	return "DELETE FROM tierlock_locks WHERE name IN (SELECT name FROM tierlock_locks WHERE " +
		named + " AND written < $2 FOR UPDATE SKIP LOCKED)"
}

// array returns an argument in the text form of an array, which every driver can
// send. No element needs escaping: names are in hex, and a journal that could be
// replayed has neither quotes nor backslashes.
func array[T any](items []T, element func(T) string) string {
	var b strings.Builder
	separator := `{"`
	for _, item := range items {
		b.WriteString(separator)
		b.WriteString(element(item))
		separator = `","`
	}
	b.WriteString(`"}`)
	return b.String()
}

func bytea(s string) string { return `\\x` + hex.EncodeToString([]byte(s)) }
