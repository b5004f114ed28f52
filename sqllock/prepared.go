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
	direct
	life context.Context

	stmt atomic.Pointer[sql.Stmt]
	// refused is set if the server, or a proxy, would not prepare the statement.
	refused atomic.Bool
}

func (p *prepared) run(ctx context.Context, statement string, args []any) ([]row, error) {
	if !p.refused.Load() {
		rows, err := collect(p.query(ctx, statement, args))
		if sqldb.Classify(err) != sqldb.Rejected {
			return rows, err
		}
	}
	rows, err := p.direct.run(ctx, statement, args)
	if err == nil { // So it was the preparing that the server minded.
		p.refused.Store(true)
	}
	return rows, err
}

func (p *prepared) query(ctx context.Context, statement string, args []any) (*sql.Rows, error) {
	if p.stmt.Load() == nil {
		stmt, err := p.pool.PrepareContext(ctx, statement)
		if err != nil {
			return nil, err
		}
		// Closing waits for those who use it, which a Conn's Close must not.
		context.AfterFunc(p.life, func() { _ = stmt.Close() })
		p.stmt.CompareAndSwap(nil, stmt)
	}
	return p.stmt.Load().QueryContext(ctx, args...)
}
