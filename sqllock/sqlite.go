package sqllock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// eagerMillis is how long SQLite waits for a busy file before it is asked again:
// its first four sleeps. Asking again costs parsing the statement again.
const eagerMillis = 18

// An eagerWriter runs writes on an SQLite file that others write too.
//
// SQLite has no queue. A writer that finds the file busy sleeps for longer and
// longer, up to 100 ms, so newcomers pass it, and a renewal could starve. This one
// starts over while the sleeps are short, for as long as the connection's
// busy_timeout allows. It also notices when its context ends, as SQLite's sleep
// does not.
type eagerWriter struct{ pool *sql.DB }

func (w eagerWriter) run(ctx context.Context, statement string, args []any) (rows []row, err error) {
	conn, err := w.pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	// The pool may be the application's, so the setting must be put back whatever
	// becomes of ctx.
	steady := context.WithoutCancel(ctx)
	var usual int
	if err := conn.QueryRowContext(steady, "PRAGMA busy_timeout").Scan(&usual); err != nil {
		return nil, err
	}
	wait := func(millis int) error {
		_, err := conn.ExecContext(steady, fmt.Sprint("PRAGMA busy_timeout = ", millis))
		return err
	}
	if err := wait(eagerMillis); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, wait(usual)) }()

	for deadline := time.Now().Add(time.Duration(usual) * time.Millisecond); ; {
		rows, err = collect(conn.QueryContext(ctx, statement, args...))
		if sqldb.Classify(err) != sqldb.Conflict || time.Now().After(deadline) {
			return rows, err
		}
		time.Sleep(time.Millisecond) // SQLite reports some conflicts without waiting.
	}
}
