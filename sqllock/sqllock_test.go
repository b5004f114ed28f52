package sqllock

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/tiered"
)

func diagnose(c client) map[string]tiered.Finding {
	c.t.Helper()
	findings, err := c.Diagnose(c.t.Context())
	require.NoError(c.t, err)
	byCheck := map[string]tiered.Finding{}
	for _, f := range findings {
		require.NotContains(c.t, f.Detail, "could not be checked")
		byCheck[f.Check] = f
	}
	return byCheck
}

// requireRefusal checks that Lock says what is wrong, and does not wait for it to pass.
func (s site) requireRefusal(want string) error {
	s.t.Helper()
	_, err := s.pipeline(s.tier(), longLease).Lock(s.t.Context(), "k")
	require.ErrorIs(s.t, err, tiered.ErrUnavailable)
	require.NotErrorIs(s.t, err, tiered.ErrTimeout)
	require.ErrorContains(s.t, err, want)
	s.client().expect(tiered.Refused, op(tiered.Acquire, "k", "a"))
	return err
}

func TestAMissingTableSaysSo(t *testing.T) {
	eachEmpty(t, everywhere, func(t *testing.T, s site) {
		_ = s.requireRefusal("sqllock.Migrate")
		c := s.client()
		assert.Equal(t, tiered.Danger, diagnose(c)["table"].Severity)
		c.expect(tiered.Refused, op(tiered.Try, "k", "a"))

		require.NoError(t, Migrate(s.gorm()))
		c.expect(tiered.OK, op(tiered.Try, "k", "a"))
		s.exec("DROP TABLE tierlock_locks")
		assert.ErrorIs(t, c.expect(tiered.Refused, op(tiered.Renew, "k", "a")).Err, errNoTable)
	})
}

func TestAWrongPasswordSaysSo(t *testing.T) {
	eachEmpty(t, onServers, func(t *testing.T, s site) {
		err := s.replace("@", "-hunter2@").requireRefusal("check the user, password")
		assert.NotContains(t, err.Error(), "hunter2")
		_ = s.replace("/tierlock_", "/absent_").requireRefusal("database name")
	})
}

func TestAFileThatCannotBeOpenedSaysSo(t *testing.T) {
	eachEmpty(t, []sqldb.Dialect{sqldb.SQLite}, func(_ *testing.T, s site) {
		_ = s.replace("locks.db", "absent/locks.db").requireRefusal("unable to open")
	})
}

func TestAServerThatCannotBeTrustedSaysSo(t *testing.T) {
	eachEmpty(t, onServers, func(_ *testing.T, s site) {
		if s.dialect == sqldb.MySQL {
			_ = s.with("tls", "true").requireRefusal("TLS")
		} else {
			_ = s.replace("sslmode=disable", "sslmode=verify-full").requireRefusal("TLS")
		}
	})
}

func TestSessionSettings(t *testing.T) {
	each(t, onServers, func(_ *testing.T, s site) {
		sessions := []site{s.with("default_transaction_isolation", "serializable"), s.with("default_query_exec_mode", "simple_protocol")}
		if s.dialect == sqldb.MySQL {
			_ = s.with("autocommit", "0").requireRefusal("autocommit")
			sessions = []site{
				s.with("sql_mode", "''"), // which truncates in silence
				s.with("sql_mode", "'ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL'"),
				s.with("interpolateParams", "false"), s.with("clientFoundRows", "true"), s.with("charset", "latin1"),
			}
		}
		// The longest names, differing in their last byte, mean the same to all.
		prefix, stem := Prefix(strings.Repeat("p", maxPrefixLen)), "'\\\x00é"+strings.Repeat("\xff", tiered.MaxKeyLen-6)
		plain := s.client(prefix)
		for _, session := range sessions {
			c := session.client(prefix)
			c.expect(tiered.OK, op(tiered.Try, stem+"a", "1"), op(tiered.Try, stem+"A", "2"))
			c.expect(tiered.OK, op(tiered.Try, stem+" ", "3"))
			for _, last := range []string{"a", "A", " "} {
				plain.expect(tiered.Busy, op(tiered.Try, stem+last, "4"))
			}
			c.expect(tiered.OK, op(tiered.Release, stem+"a", "1"))
			c.expect(tiered.OK, op(tiered.Release, stem+"A", "2"), op(tiered.Release, stem+" ", "3"))
		}
	})
}

func TestProcessesMigrateTogether(t *testing.T) {
	eachEmpty(t, everywhere, func(t *testing.T, s site) {
		var processes sync.WaitGroup
		for range 6 {
			tier := s.tier()
			processes.Go(func() { assert.NoError(t, tier.Migrate(t.Context())) })
		}
		processes.Wait()
		c := s.client()
		c.expect(tiered.OK, op(tiered.Try, "k", "a"))
		require.NoError(t, Migrate(s.gorm()))
		c.expect(tiered.OK, op(tiered.Renew, "k", "a"))
	})
}

func TestThePrintedDDLIsEnough(t *testing.T) {
	_, err := DDL("oracle")
	require.ErrorContains(t, err, "mysql, postgres or sqlite")
	eachEmpty(t, everywhere, func(t *testing.T, s site) {
		ddl, err := DDL(string(s.dialect))
		require.NoError(t, err)
		s.exec(ddl)
		s.client().expect(tiered.OK, op(tiered.Try, "k", "a"))
	})
}

func TestNewLeavesThePoolToItsOwner(t *testing.T) {
	each(t, everywhere, func(t *testing.T, s site) {
		db := s.gorm()
		p := s.pipeline(New(db, Name("db")), longLease)
		l, err := p.Lock(t.Context(), "k")
		require.NoError(t, err)
		require.NoError(t, l.Unlock())
		require.NoError(t, p.Close())

		tx := db.Begin()
		require.NoError(t, tx.Error)
		defer tx.Rollback()
		_, err = New(tx).Connect(nil)
		assert.ErrorIs(t, err, sqldb.ErrInTransaction)
	})
}

func TestBadSetUpsAreRefused(t *testing.T) {
	for want, tier := range map[string]*Tier{
		"nil":           New(nil),
		"name is empty": New(nil, Name("")),
		"may have 128":  New(nil, Prefix(strings.Repeat("p", 129))),
	} {
		_, err := tier.Connect(nil)
		assert.ErrorContains(t, err, want)
	}
	backend, err := Driver().Open("db", "redis://:hunter2@127.0.0.1")
	require.ErrorContains(t, err, "must start with mysql://")
	assert.True(t, backend == nil, "a nil *Tier in an interface")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestADamagedRowStopsItsOwnKeyOnly(t *testing.T) {
	each(t, everywhere, func(t *testing.T, s site) {
		c := s.client()
		c.expect(tiered.OK, op(tiered.Try, "bad", "a"))
		s.exec("UPDATE tierlock_locks SET journal = 'by hand' WHERE name = ?", []byte("bad"))
		results, err := c.Exec(t.Context(), []tiered.Op{op(tiered.Try, "bad", "b"), op(tiered.Try, "good", "c"), op(tiered.Try, "k", "two words")})
		require.NoError(t, err)
		assert.ErrorIs(t, results[0].Err, errUnreadable)
		assert.Equal(t, tiered.OK, results[1].Status)
		assert.Equal(t, tiered.Refused, results[2].Status)

		locks, err := c.List(t.Context(), "bad")
		require.NoError(t, err)
		assert.Equal(t, "(unreadable row)", locks[0].Holders[0].Owner)
	})
}

func TestDiagnoseFindsRiskySettings(t *testing.T) {
	each(t, everywhere, func(t *testing.T, s site) {
		want := map[string]tiered.Severity{"durability": tiered.Warning} // Test servers do not sync.
		switch s.dialect {
		case sqldb.MySQL:
			s, want["autocommit"] = s.with("autocommit", "0"), tiered.Danger
		case sqldb.Postgres:
			s, want["primary"] = s.with("default_transaction_read_only", "on"), tiered.Danger
		case sqldb.SQLite:
			s, want = s.with("_pragma", "busy_timeout(0)"), map[string]tiered.Severity{"busy-timeout": tiered.Warning}
		}
		got := map[string]tiered.Severity{}
		for check, f := range diagnose(s.client()) {
			if f.Severity != tiered.Healthy {
				got[check] = f.Severity
			}
		}
		assert.Equal(t, want, got)
	})
}
