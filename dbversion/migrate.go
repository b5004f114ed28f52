package dbversion

import (
	_ "embed"
	"fmt"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/sqldb"
)

var (
	//go:embed ddl/mysql.sql
	mysqlDDL string
	//go:embed ddl/postgres.sql
	postgresDDL string
	//go:embed ddl/sqlite.sql
	sqliteDDL string
)

func ddl(d sqldb.Dialect) string {
	return map[sqldb.Dialect]string{sqldb.MySQL: mysqlDDL, sqldb.Postgres: postgresDDL, sqldb.SQLite: sqliteDDL}[d]
}

// Migrate creates the tables of [Once], [Fence] and [Stock] unless they exist. Nothing
// else needs them. Any number of processes may call it at once.
func Migrate(db *gorm.DB) error {
	if err := sqldb.Migrate(db, ddl); err != nil {
		return fmt.Errorf("dbversion: migrate: %w", err)
	}
	return nil
}

// DDL returns the statements that [Migrate] runs, for those who keep their schema with
// other tools. The dialect is "mysql", "postgres" or "sqlite".
func DDL(dialect string) (string, error) {
	d, err := sqldb.ParseDialect(dialect)
	if err != nil {
		return "", fmt.Errorf("dbversion: %w", err)
	}
	return ddl(d), nil
}
