package sqllock

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// Migrate creates the table tierlock_locks unless it exists. Any number of
// processes may call it at once.
func Migrate(db *gorm.DB) error {
	if err := sqldb.Migrate(db, func(d sqldb.Dialect) string { return dialects[d].ddl }); err != nil {
		return fmt.Errorf("sqllock: migrate: %w", err)
	}
	return nil
}

// Migrate is the function [Migrate] for the tier's database.
func (t *Tier) Migrate(ctx context.Context) error {
	db, err := t.open()
	if err == nil {
		defer db.close()
		err = sqldb.ExecDDL(ctx, db.pool, db.dialect, dialects[db.dialect].ddl)
	}
	if err != nil {
		return fmt.Errorf("sqllock: migrate: %w", err)
	}
	return nil
}

// DDL returns the statement that [Migrate] runs, for those who keep their schema
// with other tools. The dialect is "mysql", "postgres" or "sqlite".
func DDL(dialect string) (string, error) {
	d, err := sqldb.ParseDialect(dialect)
	if err != nil {
		return "", fmt.Errorf("sqllock: %w", err)
	}
	return dialects[d].ddl, nil
}
