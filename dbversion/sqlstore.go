package dbversion

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// An sqlStore is the store on a real database.
type sqlStore struct {
	dialect sqldb.Dialect
	// writer admits one transaction at a time to SQLite, which would leave the others to
	// sleep and poll, or fail them. It is nil for other databases.
	writer chan struct{}
	// idStep is MySQL's auto_increment_increment, or zero until that has been asked.
	idStep atomic.Int64
}

func newSQLStore(dialect sqldb.Dialect) *sqlStore {
	s := &sqlStore{dialect: dialect}
	if dialect == sqldb.SQLite {
		s.writer = make(chan struct{}, 1)
	}
	return s
}

// An sqlTx is an sqlStore's transaction. Its statements are in sqlrows.go and sqlonce.go.
type sqlTx struct {
	*sqlStore
	ctx  context.Context
	lead *table
	conn gorm.ConnPool // also a gorm.TxCommitter

	// The driver's transaction has a context of its own, which ends with ctx unless
	// detach comes first, and on abort.
	detach func() bool
	abort  context.CancelFunc
	// ending is set by COMMIT or ROLLBACK, whichever is first.
	ending atomic.Bool
	leave  func() // gives up the writer's place
}

// withValues is a context that also has the values of another.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if v := c.Context.Value(key); v != nil {
		return v
	}
	return c.values.Value(key)
}

func (s *sqlStore) begin(ctx context.Context, t *table) (transaction, error) {
	tx := &sqlTx{sqlStore: s, ctx: ctx, lead: t, leave: func() {}}
	if s.writer != nil {
		select {
		case s.writer <- struct{}{}:
			tx.leave = sync.OnceFunc(func() { <-s.writer })
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	var own context.Context
	own, tx.abort = context.WithCancel(context.WithoutCancel(tx.context(t)))
	tx.detach = context.AfterFunc(ctx, tx.abort)

	var db *gorm.DB
	start := func() { db = t.clean.WithContext(own).Begin() }
	var err error
	if s.writer == nil {
		start()
	} else {
		err = within(ctx, start) // SQLite waits for another process whatever the context says
	}
	if err == nil {
		err = db.Error
	}
	if err != nil {
		tx.release()
		return nil, err
	}
	tx.conn = db.Statement.ConnPool
	if conn, ok := tx.conn.(gorm.Tx); ok && s.dialect == sqldb.MySQL {
		tx.conn = &mysqlTx{Tx: conn, ctx: ctx, pool: t.pool}
	}
	return tx, nil
}

// within runs f, but stops waiting for it when ctx ends.
func within(ctx context.Context, f func()) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (tx *sqlTx) context(t *table) context.Context {
	return withValues{tx.ctx, t.clean.Statement.Context}
}

// on returns db, which is one of t's, inside the transaction.
func (tx *sqlTx) on(t *table, db *gorm.DB) *gorm.DB {
	db = db.Session(&gorm.Session{Context: tx.context(t), SkipDefaultTransaction: true})
	db.Statement.ConnPool = tx.conn
	return db
}

func (tx *sqlTx) session(t *table) *gorm.DB { return tx.on(t, t.clean) }

func (tx *sqlTx) commit() error {
	if !tx.detach() || tx.ending.Swap(true) {
		return context.Canceled // and nothing was sent
	}
	defer tx.leave()
	err := tx.conn.(gorm.TxCommitter).Commit()
	switch class := sqldb.Classify(err); {
	case err == nil, class != sqldb.Other && class != sqldb.Connection:
		return err
	case strings.Contains(err.Error(), "commit unexpectedly resulted in rollback"): // pgx, after a failed statement
		return err
	}
	return unanswered{err}
}

func (tx *sqlTx) close() {
	if !tx.ending.Swap(true) {
		// The MySQL driver waits for the answer whatever the context says. If ROLLBACK
		// fails, the connection is dropped, which comes to the same.
		_ = within(tx.ctx, func() { _ = tx.conn.(gorm.TxCommitter).Rollback() })
	}
	tx.release()
}

func (tx *sqlTx) release() {
	tx.detach()
	tx.abort()
	tx.leave()
}
