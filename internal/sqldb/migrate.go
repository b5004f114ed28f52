package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"gorm.io/gorm"
)

// Migrate runs the DDL that ddl returns for db's dialect, under db's context.
// See [ExecDDL].
func Migrate(db *gorm.DB, ddl func(Dialect) string) error {
	dialect, err := DialectOf(db)
	if err != nil {
		return err
	}
	pool, err := Pool(db)
	if err != nil {
		return err
	}
	return ExecDDL(db.Statement.Context, pool, dialect, ddl(dialect))
}

// ExecDDL runs a script, which any number of processes may do at once. Each of
// its statements ends in a semicolon at the end of a line, and does no harm when
// repeated (IF NOT EXISTS). No comment follows the last.
func ExecDDL(ctx context.Context, pool *sql.DB, dialect Dialect, script string) error {
	if dialect == Postgres {
		// PostgreSQL's IF NOT EXISTS does not see a table that another session is
		// creating. The number is "tierlock" in ASCII.
		script = "SELECT pg_advisory_xact_lock(8388347323074175851);\n" + script
	}
	return Retry(ctx, func() error {
		tx, err := pool.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // It does nothing after Commit.
		for statement := range strings.SplitSeq(script, ";\n") {
			if strings.TrimSpace(statement) == "" {
				continue
			}
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return tx.Commit()
	})
}

// Retry calls try, and again after a short random pause while it meets a
// [Conflict] or a [LockTimeout], up to ten times in all.
func Retry(ctx context.Context, try func() error) error {
	const attempts = 10
	for attempt := 1; ; attempt++ {
		err := try()
		if class := Classify(err); attempt == attempts || class != Conflict && class != LockTimeout {
			return err
		}
		select {
		case <-time.After(rand.N(time.Millisecond << attempt)): //nolint:gosec // Jitter.
		case <-ctx.Done():
			return fmt.Errorf("%w, after: %w", ctx.Err(), err)
		}
	}
}
