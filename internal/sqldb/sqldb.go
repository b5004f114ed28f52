// Package sqldb holds what the packages that work on a user's *gorm.DB have in
// common: its dialect and pool, the meaning of its errors, and migration. It
// links no database driver.
package sqldb

import (
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"
)

// A Dialect is a family of databases, under the name that GORM gives it.
type Dialect string

// The supported dialects.
const (
	MySQL    Dialect = "mysql" // and MariaDB
	Postgres Dialect = "postgres"
	SQLite   Dialect = "sqlite"
)

var (
	// ErrInTransaction refuses a *gorm.DB that is an open transaction.
	ErrInTransaction = errors.New("the *gorm.DB is an open transaction; pass the one that gorm.Open returned")

	errNotOpen = errors.New("the *gorm.DB is nil or was not opened")
)

// ParseDialect returns the dialect of the given name.
func ParseDialect(name string) (Dialect, error) {
	switch d := Dialect(name); d {
	case MySQL, Postgres, SQLite:
		return d, nil
	default:
		return "", fmt.Errorf("unsupported SQL dialect %q: want mysql, postgres or sqlite", name)
	}
}

// DialectOf returns the dialect that db speaks.
func DialectOf(db *gorm.DB) (Dialect, error) {
	if !opened(db) {
		return "", errNotOpen
	}
	return ParseDialect(db.Name())
}

// InTransaction reports whether db is an open transaction.
func InTransaction(db *gorm.DB) bool {
	if !opened(db) {
		return false
	}
	_, ok := db.Statement.ConnPool.(gorm.TxCommitter)
	return ok
}

// Pool returns the pool that db was opened on. Statements on it pass none of
// GORM's callbacks, so no plug-in can send them to a replica. An open
// transaction is refused with [ErrInTransaction].
func Pool(db *gorm.DB) (*sql.DB, error) {
	if !opened(db) {
		return nil, errNotOpen
	}
	if InTransaction(db) {
		return nil, ErrInTransaction
	}
	pool, err := db.DB()
	if err != nil {
		return nil, fmt.Errorf("the *gorm.DB is not backed by a connection pool: %w", err)
	}
	return pool, nil
}

func opened(db *gorm.DB) bool {
	return db != nil && db.Config != nil && db.Dialector != nil && db.Statement != nil
}
