// Package dburl opens a *gorm.DB from a URL, for programs.
//
// It links the drivers of all three databases, and registers the one for SQLite
// as "sqlite". So no package that users import may import it: see package pool.
package dburl

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/libtnb/sqlite"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/tierlock/tierlock/internal/dburl/pool"
	"github.com/tierlock/tierlock/internal/sqldb"
)

// Open returns a silent *gorm.DB on the pool that [pool.Open] makes of url. It
// contacts no server; an SQLite file is opened, and created if need be. Each
// option may change GORM's configuration.
func Open(url string, options ...func(*gorm.Config)) (*gorm.DB, error) {
	conns, dialect, err := pool.Open(url)
	if err != nil {
		return nil, err
	}
	if dialect == sqldb.SQLite {
		// Processes that turn a new file to WAL together are told "busy" at once.
		if err := sqldb.Retry(context.Background(), conns.Ping); err != nil {
			return nil, errors.Join(fmt.Errorf("open SQLite file: %w", err), conns.Close())
		}
	}
	config := &gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true}
	for _, option := range options {
		option(config)
	}
	return gorm.Open(dialector(dialect, conns), config)
}

// Close closes the pool of a *gorm.DB.
func Close(db *gorm.DB) error {
	conns, err := sqldb.Pool(db)
	if err != nil {
		return err
	}
	return conns.Close()
}

func dialector(dialect sqldb.Dialect, conns *sql.DB) gorm.Dialector {
	switch dialect {
	case sqldb.MySQL:
		// The server is not asked for its version, so keep to what MySQL and MariaDB share.
		return mysql.New(mysql.Config{
			Conn:                          conns,
			SkipInitializeWithVersion:     true,
			DontSupportForShareClause:     true,
			DontSupportNullAsDefaultValue: true,
		})
	case sqldb.Postgres:
		return postgres.New(postgres.Config{Conn: conns})
	default:
		return sqlite.New(sqlite.Config{Conn: conns})
	}
}
