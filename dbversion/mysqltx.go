package dbversion

import (
	"context"
	"database/sql"
	"sync"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// A mysqlTx is a transaction that stays failed after a deadlock, as PostgreSQL's do. MySQL
// rolls the loser back and then commits each further statement by itself, so a function or
// hook that overlooked the error would have half of its call applied.
type mysqlTx struct {
	gorm.Tx
	ctx  context.Context
	pool *sql.DB

	mu       sync.Mutex
	latest   *sql.Rows // whose error may come after QueryContext has returned
	deadlock error
}

// undone notes err, which may be nil, and returns the deadlock if there has been one.
func (tx *mysqlTx) undone(err error) error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if err == nil && tx.latest != nil {
		err = tx.latest.Err()
	}
	if tx.deadlock == nil && err != nil && sqldb.Classify(err) == sqldb.Conflict {
		tx.deadlock = err
		// Only so that database/sql refuses whatever gets past this type.
		_ = within(tx.ctx, func() { _ = tx.Rollback() })
	}
	return tx.deadlock
}

func (tx *mysqlTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if err := tx.undone(nil); err != nil {
		return nil, err
	}
	conn := tx.Tx
	// MySQL cannot prepare SAVEPOINT, and GORM steps around its cache only if it sees it.
	if cache, ok := conn.(*gorm.PreparedStmtTX); ok && len(args) == 0 {
		conn = cache.Tx
	}
	result, err := conn.ExecContext(ctx, query, args...)
	_ = tx.undone(err)
	return result, err
}

func (tx *mysqlTx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if err := tx.undone(nil); err != nil {
		return nil, err
	}
	rows, err := tx.Tx.QueryContext(ctx, query, args...)
	_ = tx.undone(err)
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.latest = rows
	return rows, err
}

func (tx *mysqlTx) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	_ = tx.undone(nil)
	row := tx.Tx.QueryRowContext(ctx, query, args...)
	_ = tx.undone(row.Err())
	return row
}

func (tx *mysqlTx) Commit() error {
	if err := tx.undone(nil); err != nil {
		return err
	}
	return tx.Tx.Commit()
}

// GetDBConn implements [gorm.GetDBConnector].
func (tx *mysqlTx) GetDBConn() (*sql.DB, error) { return tx.pool, nil }
