package contender

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/internal/dburl"
)

// DB opens one of the run's databases, with its default pool. Every contender gets
// the same driver settings, under which a statement takes one round trip.
func (e *Env) DB(server scenario.Server) (*gorm.DB, error) {
	db, err := dburl.Open(e.Addresses[server].URL)
	if err != nil {
		return nil, err
	}
	e.onClose(func() error { return dburl.Close(db) })
	return db, nil
}

func dropTables(db *gorm.DB, prefix string) error {
	tables, err := db.Migrator().GetTables()
	for _, table := range tables {
		if err == nil && strings.HasPrefix(table, prefix) {
			err = db.Migrator().DropTable(table)
		}
	}
	return err
}

// A plainDB serves the peers, which do without GORM and its cost.
type plainDB struct {
	*sql.DB
	server scenario.Server
}

func (e *Env) plainDB(ctx context.Context, server scenario.Server, connections int) (plainDB, error) {
	db, err := e.DB(server)
	if err != nil {
		return plainDB{}, err
	}
	pool, err := db.DB()
	if err != nil {
		return plainDB{}, err
	}
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	return plainDB{pool, server}, e.connect(ctx, db)
}

// connect opens all the connections that a node can use, so that no run pays for that.
func (e *Env) connect(ctx context.Context, db *gorm.DB) error {
	pool, err := db.DB()
	if err != nil {
		return err
	}
	for range min(pool.Stats().MaxOpenConnections, e.nodeCallers()) {
		conn, err := pool.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close() // back to the pool, once all are open
	}
	return nil
}

// bind rewrites the placeholders of query for db's server.
func (db plainDB) bind(query string) string {
	for n := 1; db.server == scenario.Postgres && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

// transact commits what fn has done, unless fn fails.
func (db plainDB) transact(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := fn(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

var errNoRow = errors.New("the statement changed no row")

// oneRow turns a statement that changed nothing into errNoRow.
func oneRow(result sql.Result, err error) error {
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		return errNoRow
	}
	return err
}
