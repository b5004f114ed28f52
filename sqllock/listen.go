package sqllock

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tierlock/tierlock/tiered"
)

const (
	// channel carries the owners to wake, with spaces between them.
	channel = "tierlock_locks"
	// ownersPerNotice keeps a payload below PostgreSQL's limit of 8000 bytes.
	ownersPerNotice = 7999 / (tiered.MaxOwnerLen + 1)

	// listenTimeout is how long the listener waits for an answer, and how long it trusts
	// a silent connection.
	listenTimeout = 5 * time.Second
	minRelisten   = 50 * time.Millisecond
	maxRelisten   = 5 * time.Second
)

var errNotPgx = errors.New("only the pgx driver can listen")

// notify wakes owners on all clients of a PostgreSQL database.
func notify(ctx context.Context, pool *sql.DB, owners []string) error {
	for some := range slices.Chunk(owners, ownersPerNotice) {
		if _, err := pool.ExecContext(ctx, "SELECT pg_notify('"+channel+"', $1)", strings.Join(some, " ")); err != nil {
			return err
		}
	}
	return nil
}

// A listener turns PostgreSQL's notifications into hints. It dials a connection
// of its own, so that the pool keeps all of its.
type listener struct {
	pool  *sql.DB
	hints tiered.Hints
	// hearing is set while notifications are known to arrive.
	hearing atomic.Bool
}

// hears reports whether waiters can count on being woken. l may be nil.
func (l *listener) hears() bool { return l != nil && l.hearing.Load() }

func (l *listener) run(ctx context.Context) {
	for pause := minRelisten; ; pause = min(2*pause, maxRelisten) {
		err := l.listen(ctx)
		if ctx.Err() != nil || errors.Is(err, errNotPgx) {
			return
		}
		if l.hearing.Swap(false) {
			l.hints.WakeAll() // so that they poll
			pause = minRelisten
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// listen passes on notifications until its connection fails or ctx ends.
func (l *listener) listen(ctx context.Context) error {
	// A pooler may accept LISTEN and deliver nothing, so waiters go on polling until
	// this owner, whom nobody else knows, has come back.
	probe := rand.Text()
	conn, err := l.dial(ctx, probe)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)

	err = patiently(ctx, func(ctx context.Context) error {
		if err := conn.Exec(ctx, "LISTEN "+channel).Close(); err != nil {
			return err
		}
		return notify(ctx, l.pool, []string{probe})
	})
	for err == nil {
		if err = patiently(ctx, conn.WaitForNotification); pgconn.Timeout(err) && ctx.Err() == nil {
			err = patiently(ctx, conn.Ping)
		}
	}
	return err
}

// dial connects with the settings of one of the pool's connections.
func (l *listener) dial(ctx context.Context, probe string) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	borrowed, err := l.pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	var config *pgconn.Config
	err = borrowed.Raw(func(driverConn any) error {
		c, ok := driverConn.(interface{ Conn() *pgx.Conn })
		if !ok {
			return errNotPgx
		}
		config = &c.Conn().Config().Config // of a copy
		return nil
	})
	if err = errors.Join(err, borrowed.Close()); err != nil {
		return nil, err
	}

	config.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) {
		if n.Payload == probe {
			l.hearing.Store(true)
			l.hints.WakeAll() // for what was sent before LISTEN
			return
		}
		for owner := range strings.FieldsSeq(n.Payload) {
			l.hints.Wake(owner)
		}
	}
	return pgconn.ConnectConfig(ctx, config)
}

func patiently(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	return f(ctx)
}
