package sqllock

import (
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// A prepared runs one statement, always the same, and spares the server from
// parsing it again. Only statements about one row get one: a server limits how
// many all its clients may keep, and one for each size of batch on each of a
// pool's connections could leave the application none.
type prepared struct {
	pool *sql.DB
	life context.Context

	stmt atomic.Pointer[sql.Stmt]
	// refused is set if the server, or a proxy, would not prepare the statement.
	refused atomic.Bool
}

func (p *prepared) run(ctx context.Context, statement string, args []any) ([]row, error) {
	return collect(send(ctx, p, statement, args, (*sql.Stmt).QueryContext, p.pool.QueryContext))
}

func (p *prepared) exec(ctx context.Context, statement string, args ...any) (sql.Result, error) {
	return send(ctx, p, statement, args, (*sql.Stmt).ExecContext, p.pool.ExecContext)
}

// send runs the statement in its prepared form or, failing that, as text.
func send[T any](ctx context.Context, p *prepared, statement string, args []any,
	asPrepared func(*sql.Stmt, context.Context, ...any) (T, error),
	asText func(context.Context, string, ...any) (T, error),
) (result T, err error) {
	if !p.refused.Load() {
		if err = p.prepare(ctx, statement); err == nil {
			result, err = asPrepared(p.stmt.Load(), ctx, args...)
		}
		if sqldb.Classify(err) != sqldb.Rejected {
			return result, err
		}
	}
	if result, err = asText(ctx, statement, args...); err == nil {
		p.refused.Store(true) // So it was the preparing that the server minded.
	}
	return result, err
}

func (p *prepared) prepare(ctx context.Context, statement string) error {
	if p.stmt.Load() != nil {
		return nil
	}
	stmt, err := p.pool.PrepareContext(ctx, statement)
	if err != nil {
		return err
	}
	// Closing waits for those who use it, which a Conn's Close must not.
	context.AfterFunc(p.life, func() { _ = stmt.Close() })
	p.stmt.CompareAndSwap(nil, stmt)
	return nil
}
