package sqldb_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/internal/testserver"
)

func TestMain(m *testing.M) {
	// Nothing stops GORM's cache of prepared statements.
	testserver.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

const script = `-- Two statements.
CREATE TABLE IF NOT EXISTS items (id INT PRIMARY KEY, n INT NOT NULL);
CREATE TABLE IF NOT EXISTS others (id INT PRIMARY KEY);
`

var servers = map[sqldb.Dialect]func(testing.TB) *testserver.SQL{
	sqldb.MySQL: testserver.SharedMySQL, sqldb.Postgres: testserver.SharedPostgres,
}

// open returns a database with the items 1 and 2.
func open(t *testing.T, url string) *gorm.DB {
	t.Helper()
	db, err := dburl.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dburl.Close(db)) })
	for range 2 {
		require.NoError(t, sqldb.Migrate(db, func(sqldb.Dialect) string { return script }))
	}
	require.NoError(t, db.Exec("INSERT INTO items VALUES (1, 0), (2, 0)").Error)
	return db
}

func openFile(t *testing.T) *gorm.DB {
	t.Helper()
	return open(t, "sqlite://"+filepath.Join(t.TempDir(), "test.db")+"?_pragma=busy_timeout(0)")
}

func onServers(t *testing.T, test func(*testing.T, testserver.Database)) {
	t.Helper()
	t.Parallel()
	for dialect, server := range servers {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			test(t, server(t).Fresh(t))
		})
	}
}

func begin(t *testing.T, db *gorm.DB, opts ...*sql.TxOptions) *gorm.DB {
	t.Helper()
	tx := db.Begin(opts...)
	require.NoError(t, tx.Error)
	t.Cleanup(func() { tx.Rollback() })
	return tx
}

func bump(db *gorm.DB, id int) error {
	return db.Exec("UPDATE items SET n = n + 1 WHERE id = ?", id).Error
}

func assertClass(t *testing.T, want sqldb.Class, err error) {
	t.Helper()
	assert.Equal(t, want, sqldb.Classify(err), "%v", err)
	assert.Equal(t, want, sqldb.Classify(errors.Join(errors.New("another"), fmt.Errorf("wrapped: %w", err))), "%v", err)
}

func TestRefusedStatementsAreClassified(t *testing.T) {
	check := func(t *testing.T, db *gorm.DB) {
		assertClass(t, sqldb.Other, db.Exec("DELETE FROM others").Error)
		assertClass(t, sqldb.Duplicate, db.Exec("INSERT INTO items VALUES (1, 0)").Error)
		assertClass(t, sqldb.Rejected, db.Exec("INSERT INTO items VALUES (3, NULL)").Error)
		assertClass(t, sqldb.MissingTable, db.Exec("DELETE FROM absent").Error)
	}
	check(t, openFile(t))
	onServers(t, func(t *testing.T, d testserver.Database) { check(t, open(t, d.URL())) })
}

func TestADeadlockIsAConflict(t *testing.T) {
	onServers(t, func(t *testing.T, d testserver.Database) {
		db := open(t, d.URL())
		a, b := begin(t, db), begin(t, db)
		require.NoError(t, bump(a, 1))
		require.NoError(t, bump(b, 2))
		assertClass(t, sqldb.LockTimeout, db.Exec("SELECT n FROM items WHERE id = 1 FOR UPDATE NOWAIT").Error)

		first := make(chan error)
		go func() { first <- bump(a, 2) }()
		assertClass(t, sqldb.Conflict, errors.Join(bump(b, 1), <-first))
	})
}

func TestAStaleSnapshotIsAConflictThatEndsTheTransaction(t *testing.T) {
	t.Parallel()
	db := open(t, testserver.SharedPostgres(t).Fresh(t).URL())
	tx := begin(t, db, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	require.NoError(t, tx.Exec("SELECT n FROM items").Error)
	require.NoError(t, bump(db, 1))
	assertClass(t, sqldb.Conflict, bump(tx, 1))
	assertClass(t, sqldb.Rejected, bump(tx, 2))
}

func TestABusyFileIsAConflict(t *testing.T) {
	db := openFile(t)
	begin(t, db)
	assertClass(t, sqldb.Conflict, bump(db, 1))
}

func TestALostReplyLeavesTheOutcomeOpen(t *testing.T) {
	onServers(t, func(t *testing.T, d testserver.Database) {
		proxy := netfault.New(t, d.Addr)
		db := open(t, d.Via(proxy.Addr()).URL())
		proxy.DropReply(netfault.Contains("n + 7"))
		assertClass(t, sqldb.Connection, db.Exec("UPDATE items SET n = n + 7").Error)
		proxy.Refuse()
		proxy.Cut()
		assertClass(t, sqldb.Connection, bump(db, 1))
	})
}

func TestErrorsThatNoTestServerGives(t *testing.T) {
	noTLS := errors.New("tls error: server refused TLS connection")
	for class, errs := range map[sqldb.Class][]error{
		sqldb.Other:     {errors.New("mine"), context.Canceled, context.DeadlineExceeded, gorm.ErrRecordNotFound},
		sqldb.Duplicate: {gorm.ErrDuplicatedKey},
		sqldb.Rejected:  {gorm.ErrForeignKeyViolated},
		sqldb.Conflict:  {&mysql.MySQLError{Number: 1020}},
		sqldb.Denied:    {noTLS, &pgconn.PgError{Code: "42501"}},
		sqldb.Connection: {
			driver.ErrBadConn, &net.DNSError{}, &mysql.MySQLError{Number: 1180}, &pgconn.PgError{Code: "57P01"},
			errors.Join(noTLS, io.EOF), errors.Join(noTLS, &pgconn.PgError{Code: "53300"}),
		},
	} {
		for _, err := range errs {
			assertClass(t, class, err)
		}
	}
}

func TestOnlyAnOpenedPoolIsAccepted(t *testing.T) {
	db := openFile(t)
	dialect, err := sqldb.DialectOf(db)
	require.NoError(t, err)
	assert.Equal(t, sqldb.SQLite, dialect)

	prepared := db.Session(&gorm.Session{PrepareStmt: true})
	_, err = sqldb.Pool(prepared)
	require.NoError(t, err)
	for _, db := range []*gorm.DB{db, prepared} {
		tx := begin(t, db)
		_, err = sqldb.Pool(tx.Where("n = 0"))
		require.ErrorIs(t, err, sqldb.ErrInTransaction)
		tx.Rollback()
	}
	for _, db := range []*gorm.DB{nil, {}} {
		assert.ErrorContains(t, sqldb.Migrate(db, nil), "nil or was not opened")
		assert.False(t, sqldb.InTransaction(db))
	}
}

func TestRetryRepeatsOnlyConflictsAndNotForEver(t *testing.T) {
	deadlock := &mysql.MySQLError{Number: 1213}
	synctest.Test(t, func(t *testing.T) {
		attempts := func(ctx context.Context, always error) (n int, err error) {
			err = sqldb.Retry(ctx, func() error { n++; return always })
			return n, err
		}
		for always, want := range map[error]int{nil: 1, io.EOF: 1, deadlock: 10} {
			n, err := attempts(t.Context(), always)
			assert.Equal(t, want, n)
			assert.Equal(t, always, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Microsecond)
		defer cancel()
		_, err := attempts(ctx, deadlock)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, deadlock)
	})
}
