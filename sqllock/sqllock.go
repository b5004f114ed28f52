// Package sqllock is a distributed tier on MySQL, MariaDB, PostgreSQL or SQLite.
//
// It keeps leases in one table, which [Migrate] creates, and times them by the
// database's clock. Waiters are served in order of arrival and hold no
// connection while they wait. With SQLite it locks across the processes of one
// host.
//
// # How it works
//
// A lock is a row, and the row holds a journal. An operation appends a line to
// it, which the database stamps with its time, and gets the journal back. Every
// client replays the lines by the same rules, and so agrees on who holds the lock
// and who waits. A client's next write swaps the lines that it has seen for their
// outcome, provided that they are still there, which keeps the journal short.
//
// So a batch of operations is one upsert that commits by itself. There is no
// transaction for a paused client to leave open, and no compare-and-swap for a
// distant client to lose again and again.
package sqllock

import (
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/dburl/pool"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/tiered"
)

// maxPrefixLen is what the name column has left beside the longest key.
const maxPrefixLen = 640 - tiered.MaxKeyLen

// A Tier is a [tiered.Backend] on an SQL database.
type Tier struct {
	name     string
	prefix   string
	noListen bool
	open     func() (database, error)
}

// A database is a pool, and what to do with it after use.
type database struct {
	pool    *sql.DB
	dialect sqldb.Dialect
	// owned says that the pool is not the application's.
	owned bool
}

// close has no error: a connection that cannot say goodbye is closed all the same.
func (db database) close() {
	if db.owned {
		_ = db.pool.Close()
	}
}

// An Option configures a [Tier].
type Option func(*Tier)

// Name sets what policies, errors and metrics call the tier. The default is "sql".
func Name(name string) Option { return func(t *Tier) { t.name = name } }

// Prefix puts up to 128 bytes before every key, so that applications can share
// the table. The default is none.
func Prefix(prefix string) Option { return func(t *Tier) { t.prefix = prefix } }

// NoListen has waiters on PostgreSQL poll, as they do elsewhere, and saves the
// connection that listens for wake-ups. Use it behind a pooler in transaction
// mode, where LISTEN does not work.
func NoListen() Option { return func(t *Tier) { t.noListen = true } }

// New returns a tier on the pool of db, which stays the caller's to close. It
// does no I/O. Its statements pass none of GORM's callbacks, plug-ins or loggers.
// An open transaction is refused when the pipeline is built.
func New(db *gorm.DB, opts ...Option) *Tier {
	return newTier(opts, func() (database, error) {
		dialect, err := sqldb.DialectOf(db)
		if err != nil {
			return database{}, err
		}
		conns, err := sqldb.Pool(db)
		return database{pool: conns, dialect: dialect}, err
	})
}

// Open returns a tier with a pool of its own, which is closed with the pipeline.
// It contacts no server.
//
//	mysql://user:password@host:3306/shop?tls=true
//	postgres://user:password@host:5432/shop?sslmode=verify-full
//	sqlite:///var/lib/shop/locks.db
//
// This package links no SQLite driver, because two under one name would panic.
// For sqlite:// the program imports modernc.org/sqlite, or a GORM driver that is
// built on it.
func Open(url string, opts ...Option) (*Tier, error) {
	t := newTier(opts, func() (database, error) {
		conns, dialect, err := pool.Open(url)
		return database{pool: conns, dialect: dialect, owned: true}, err
	})
	db, err := t.open()
	if err != nil {
		return nil, fmt.Errorf("sqllock: %w", err)
	}
	db.close()
	return t, nil
}

func newTier(opts []Option, open func() (database, error)) *Tier {
	t := &Tier{name: "sql", open: open}
	for _, opt := range opts {
		opt(t)
	}
	return t
}

// Driver lets a configuration file name this backend by the URLs of [Open].
func Driver() tiered.Driver {
	return tiered.Driver{
		Schemes: pool.Schemes(),
		Open: func(name, url string) (tiered.Backend, error) {
			t, err := Open(url, Name(name))
			if err != nil {
				return nil, err
			}
			return t, nil
		},
	}
}

// Name implements [tiered.Tier].
func (t *Tier) Name() string { return t.name }

// Connect implements [tiered.Backend]. The Conn is also a [tiered.Inspector].
func (t *Tier) Connect(hints tiered.Hints) (tiered.Conn, error) {
	switch {
	case t.name == "":
		return nil, errors.New("sqllock: the tier's name is empty")
	case len(t.prefix) > maxPrefixLen:
		return nil, fmt.Errorf("sqllock: the prefix has %d bytes, and may have %d", len(t.prefix), maxPrefixLen)
	}
	db, err := t.open()
	if err != nil {
		return nil, fmt.Errorf("sqllock: %w", err)
	}
	return newConn(t, db, hints), nil
}
