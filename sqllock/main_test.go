package sqllock

import (
	"context"
	"log/slog"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

const (
	// patience bounds the wait for what must happen, on the busiest machine.
	patience = 30 * time.Second
	// longLease outlasts a test.
	longLease = 10 * time.Minute
	// endOfTime is later than any write.
	endOfTime micros = 1 << 62
)

func TestMain(m *testing.M) {
	locktest.ServeChild(openTiers)
	testserver.Main(m)
}

var (
	everywhere = []sqldb.Dialect{sqldb.MySQL, sqldb.Postgres, sqldb.SQLite}
	onServers  = everywhere[:2]
)

// A site is a database that belongs to one test.
type site struct {
	t       *testing.T
	dialect sqldb.Dialect
	url     string
	addr    string // of the server, if there is one
}

// each runs test on a new database of each dialect, which has the table.
func each(t *testing.T, dialects []sqldb.Dialect, test func(*testing.T, site)) {
	t.Helper()
	eachEmpty(t, dialects, func(t *testing.T, s site) {
		require.NoError(t, s.tier().Migrate(t.Context()))
		test(t, s)
	})
}

func eachEmpty(t *testing.T, dialects []sqldb.Dialect, test func(*testing.T, site)) {
	t.Helper()
	t.Parallel()
	for _, dialect := range dialects {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			switch dialect {
			case sqldb.MySQL:
				test(t, siteOn(t, testserver.SharedMySQL(t)))
			case sqldb.Postgres:
				test(t, siteOn(t, testserver.SharedPostgres(t)))
			case sqldb.SQLite:
				file := filepath.Join(t.TempDir(), "locks.db")
				test(t, site{t: t, dialect: dialect, url: "sqlite://" + file}.with("_pragma", "synchronous(OFF)"))
			}
		})
	}
}

func siteOn(t *testing.T, server *testserver.SQL) site {
	t.Helper()
	db := server.Fresh(t)
	return site{t, sqldb.Dialect(db.Scheme), db.URL(), db.Addr}
}

// with returns the site as reached with one more parameter.
func (s site) with(name, value string) site {
	separator := "?"
	if strings.Contains(s.url, "?") {
		separator = "&"
	}
	s.url += separator + name + "=" + url.QueryEscape(value)
	return s
}

// replace returns the site as reached with a part of its URL replaced.
func (s site) replace(old, with string) site {
	require.Contains(s.t, s.url, old)
	s.url = strings.Replace(s.url, old, with, 1)
	return s
}

// proxied returns the site as reached through a new proxy.
func (s site) proxied() (site, *netfault.Proxy) {
	proxy := netfault.New(s.t, s.addr)
	return s.replace(s.addr, proxy.Addr()), proxy
}

func (s site) tier(opts ...Option) *Tier {
	s.t.Helper()
	tier, err := Open(s.url, opts...)
	require.NoError(s.t, err)
	return tier
}

func (s site) gorm() *gorm.DB {
	s.t.Helper()
	db, err := dburl.Open(s.url)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, dburl.Close(db)) })
	return db
}

func (s site) exec(statement string, args ...any) {
	s.t.Helper()
	require.NoError(s.t, s.gorm().Exec(statement, args...).Error)
}

// pipeline has no local tier, so that every caller reaches the database.
func (s site) pipeline(tier *Tier, lease time.Duration) *tiered.Pipeline {
	s.t.Helper()
	set, err := policy.New(policy.Policy{Match: "*", Lease: lease, Wait: 4 * patience})
	require.NoError(s.t, err)
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{tier}, Policies: set, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = p.Close() })
	return p
}

// A client sends single ops, and hears hints.
type client struct {
	*conn
	t     *testing.T
	woken hintLog
}

// A hintLog has the owners that were woken, and "" for all.
type hintLog chan string

func (h hintLog) WakeAll() { h.Wake("") }

func (h hintLog) Wake(owner string) {
	select {
	case h <- owner:
	default:
	}
}

func (s site) client(opts ...Option) client {
	s.t.Helper()
	woken := make(hintLog, 1000)
	c, err := s.tier(opts...).Connect(woken)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, c.Close()) })
	return client{c.(*conn), s.t, woken}
}

func op(kind tiered.OpKind, key, owner string) tiered.Op {
	return tiered.Op{Kind: kind, Key: key, Owner: owner, Lease: longLease}
}

// expect returns the result of the first op.
func (c client) expect(want tiered.Status, ops ...tiered.Op) tiered.Result {
	c.t.Helper()
	results, err := c.Exec(c.t.Context(), ops)
	require.NoError(c.t, err)
	for i, r := range results {
		require.Equal(c.t, want, r.Status, "%+v: %v", ops[i], r.Err)
	}
	return results[0]
}

// awaitHint waits until owner is woken.
func (c client) awaitHint(owner string) {
	c.t.Helper()
	for timeout := time.After(patience); ; {
		select {
		case woken := <-c.woken:
			if woken == owner {
				return
			}
		case <-timeout:
			require.FailNow(c.t, "no hint came", "for owner %q", owner)
		}
	}
}

// sweepNow sweeps as if the retention were nil.
func (c client) sweepNow(ctx context.Context, prefix string) error {
	_, now, err := c.table.checkClock(ctx)
	if err != nil {
		return err
	}
	return c.table.sweep(ctx, prefix, now)
}

func (c client) rows(prefix string) (all []row) {
	c.t.Helper()
	for page, err := range c.table.scan(c.t.Context(), prefix, endOfTime) {
		require.NoError(c.t, err)
		all = append(all, page...)
	}
	return all
}

func eventually(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}
