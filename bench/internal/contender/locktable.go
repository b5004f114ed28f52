package contender

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/internal/sqldb"
)

func lockTablePeers() []Contender {
	peers := bareAndGated("lock-table", locksOn(scenario.MySQL, scenario.Postgres, scenario.SQLite), openLockTable)
	for i := range peers {
		peers[i].Prepare = createLockTable
	}
	return peers
}

func createLockTable(ctx context.Context, env *Env) error {
	db, err := env.plainDB(ctx, env.Backend, 1)
	if err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, "DROP TABLE IF EXISTS bench_locks"); err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, "CREATE TABLE bench_locks (name VARCHAR(64) PRIMARY KEY, owner BIGINT NOT NULL)")
	return err
}

// openLockTable locks by inserting a row under a unique index, and polls while that
// fails. It is spared the expiry that a real one would need.
func openLockTable(ctx context.Context, env *Env, gated bool) (Func, error) {
	db, err := env.plainDB(ctx, env.Backend, cmp.Or(env.Pool, 32))
	if err != nil {
		return nil, err
	}
	retry := cmp.Or(env.Retry, 100*time.Millisecond)
	if gated {
		retry = cmp.Or(env.Retry, 20*time.Millisecond)
	}
	insert := db.bind("INSERT INTO bench_locks (name, owner) VALUES (?, ?) ON CONFLICT DO NOTHING")
	if env.Backend == scenario.MySQL {
		insert = "INSERT IGNORE INTO bench_locks (name, owner) VALUES (?, ?)"
	}
	remove := db.bind("DELETE FROM bench_locks WHERE name = ? AND owner = ?")

	// A statement is never cancelled, which would leave its outcome unknown, and is
	// repeated if the server picks it as a deadlock's victim.
	exec := func(ctx context.Context, query string, c *Call) error {
		for {
			err := oneRow(db.ExecContext(context.WithoutCancel(ctx), query, c.Key, c.Serial))
			if sqldb.Classify(err) != sqldb.Conflict {
				return err
			}
		}
	}
	return func(ctx context.Context, c *Call) error {
		err := exec(ctx, insert, c)
		for ; errors.Is(err, errNoRow); err = exec(ctx, insert, c) {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(jitter(retry)):
			}
		}
		if err != nil {
			return err
		}
		c.Hold(0)
		return exec(ctx, remove, c)
	}, nil
}
