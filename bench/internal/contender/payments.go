package contender

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/tierlock/tierlock/bench/internal/ledger"
	"github.com/tierlock/tierlock/bench/internal/scenario"
)

// The peers add the ledger row first, so that they hold the account's row for as
// few round trips as they can. They read no column that they do not need.
const (
	insertEntry   = "INSERT INTO bench_entries (payer, payee, amount) VALUES (?, ?, ?)"
	selectAccount = "SELECT balance, version FROM bench_accounts WHERE id = ?"
	storeBalance  = "UPDATE bench_accounts SET balance = ?, version = version + 1 WHERE id = ? AND version = ?"
	guardedDebit  = "UPDATE bench_accounts SET balance = balance - ?, version = version + 1 WHERE id = ? AND balance >= ?"
	credit        = "UPDATE bench_accounts SET balance = balance + ?, version = version + 1 WHERE id = ?"

	// PostgreSQL can do a whole guarded payment in one statement and one round trip.
	guardedPayment = `
		WITH debit AS (
			UPDATE bench_accounts SET balance = balance - $3, version = version + 1
			WHERE id = $1 AND balance >= $3 RETURNING id
		), credit AS (
			UPDATE bench_accounts SET balance = balance + $3, version = version + 1
			WHERE $2::bigint <> 0 AND id = $2 AND EXISTS (SELECT FROM debit)
		)
		INSERT INTO bench_entries (payer, payee, amount) SELECT id, $2, $3 FROM debit`
)

var errInsufficientFunds = errors.New("insufficient funds")

// keepsLedger reports whether s makes payments in the tables of package ledger.
func keepsLedger(s scenario.Scenario) bool { return s.Op.Pays() && s.Op != scenario.HTTP }

func openBooks(ctx context.Context, env *Env) (Audit, error) {
	db, err := env.DB(env.Database)
	if err != nil {
		return nil, err
	}
	audit := func(ctx context.Context, acknowledged ledger.Total) error { return ledger.Audit(ctx, db, acknowledged) }
	return audit, ledger.Reset(ctx, db, env.Population(), env.Wide)
}

func paymentPeers() []Contender {
	pays := func(s scenario.Scenario) bool { return keepsLedger(s) && !s.Once }
	debits := func(s scenario.Scenario) bool { return pays(s) && s.Op != scenario.Transfer }
	return []Contender{
		{
			Name: "for-update", Role: Peer, Open: openForUpdate,
			Enters: func(s scenario.Scenario) bool { return debits(s) && s.Database != scenario.SQLite },
		},
		{Name: "guarded-update", Role: Peer, Open: openGuardedUpdate, Enters: pays},
		{
			Name: "mutex+redislock+version", Role: Peer, Open: openStacked,
			Enters: func(s scenario.Scenario) bool { return debits(s) && s.Backend == scenario.Redis },
		},
	}
}

// paymentPool is a plain SQL peer's number of connections in each node. On a hot row,
// more of them only lengthen the database's queue of row locks.
func paymentPool(env *Env) int {
	hot, zipf := 4, 8
	if env.Database == scenario.Postgres {
		hot, zipf = 1, 4
	}
	switch {
	case env.Pool > 0:
		return env.Pool
	case env.Keys == scenario.Hot || env.Op == scenario.Transfer:
		return hot
	case env.Keys == scenario.Zipf:
		return zipf
	}
	return 64
}

// inTurn admits so many calls at a time, in order of arrival. Left to itself,
// database/sql gives a free connection to a random waiter, which triples the p99.
func inTurn(places int, next Func) Func {
	taken := make(chan struct{}, places)
	return func(ctx context.Context, c *Call) error {
		taken <- struct{}{}
		defer func() { <-taken }()
		return next(ctx, c)
	}
}

func openForUpdate(ctx context.Context, env *Env) (Func, error) {
	db, err := env.plainDB(ctx, env.Database, paymentPool(env))
	if err != nil {
		return nil, err
	}
	insert, lock, store := db.bind(insertEntry), db.bind(selectAccount+" FOR UPDATE"), db.bind(storeBalance)
	return inTurn(paymentPool(env), func(ctx context.Context, c *Call) error {
		p := c.Payment
		return db.transact(ctx, func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, insert, p.Payer, p.Payee, p.Amount); err != nil {
				return err
			}
			balance, version, err := debited(tx.QueryRowContext(ctx, lock, p.Payer), p.Amount)
			if err != nil {
				return err
			}
			return oneRow(tx.ExecContext(ctx, store, balance, p.Payer, version))
		})
	}), nil
}

func openGuardedUpdate(ctx context.Context, env *Env) (Func, error) {
	db, err := env.plainDB(ctx, env.Database, paymentPool(env))
	if err != nil {
		return nil, err
	}
	return inTurn(paymentPool(env), func(ctx context.Context, c *Call) error {
		p := c.Payment
		if env.Database == scenario.Postgres {
			return oneRow(db.ExecContext(ctx, guardedPayment, p.Payer, p.Payee, p.Amount))
		}
		return db.transact(ctx, func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, insertEntry, p.Payer, p.Payee, p.Amount); err != nil {
				return err
			}
			if err := oneRow(tx.ExecContext(ctx, guardedDebit, p.Amount, p.Payer, p.Amount)); err != nil || p.Payee == 0 {
				return err
			}
			return oneRow(tx.ExecContext(ctx, credit, p.Amount, p.Payee))
		})
	}), nil
}

// openStacked has tierlock's three tiers, without their cooperation.
func openStacked(ctx context.Context, env *Env) (Func, error) {
	db, err := env.plainDB(ctx, env.Database, cmp.Or(env.Pool, 64))
	if err != nil {
		return nil, err
	}
	insert, read, store := db.bind(insertEntry), db.bind(selectAccount), db.bind(storeBalance)
	pay := func(ctx context.Context, c *Call) error {
		p := c.Payment
		balance, version, err := debited(db.QueryRowContext(ctx, read, p.Payer), p.Amount)
		if err != nil {
			return err
		}
		return db.transact(ctx, func(tx *sql.Tx) error {
			if err := oneRow(tx.ExecContext(ctx, store, balance, p.Payer, version)); err != nil {
				return err
			}
			_, err := tx.ExecContext(ctx, insert, p.Payer, p.Payee, p.Amount)
			return err
		})
	}
	return behindMutex(underRedislock(env, goRedis(env)[0], redisRetry(env, true), pay)), nil
}

// debited returns what an account holds once amount is taken from it.
func debited(account *sql.Row, amount int64) (balance, version int64, err error) {
	if err := account.Scan(&balance, &version); err != nil {
		return 0, 0, err
	}
	if balance < amount {
		return 0, 0, errInsufficientFunds
	}
	return balance - amount, version, nil
}
