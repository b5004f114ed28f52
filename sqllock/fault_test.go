package sqllock

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

func TestWaitersLeaveTheHolderItsConnections(t *testing.T) {
	const waiters = 50
	each(t, everywhere, func(t *testing.T, s site) {
		db := s.with("pool", "4").gorm()
		pool, err := sqldb.Pool(db)
		require.NoError(t, err)
		p, operator := s.pipeline(New(db), longLease), s.client()
		holder, err := p.Lock(t.Context(), "k")
		require.NoError(t, err)

		var callers sync.WaitGroup
		for range waiters {
			callers.Go(func() {
				assert.NoError(t, p.Do(t.Context(), "k", func(ctx context.Context) error { return pool.PingContext(ctx) }))
			})
		}
		defer callers.Wait()
		defer func() { assert.NoError(t, holder.Unlock()) }()
		eventually(t, "all have queued", func() bool {
			locks, err := operator.List(t.Context(), "k")
			require.NoError(t, err)
			return locks[0].Waiters == waiters
		})

		// The holder can have the whole pool, and the library gets by on one connection.
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		for i := range 4 {
			taken, err := pool.Conn(ctx)
			require.NoError(t, err)
			defer taken.Close()
			if i == 3 {
				require.NoError(t, taken.Close())
			}
		}
		renewer, err := New(db).Connect(make(hintLog))
		require.NoError(t, err)
		defer renewer.Close()
		locks, err := operator.List(ctx, "k")
		require.NoError(t, err)
		client{conn: renewer.(*conn), t: t}.expect(tiered.OK, op(tiered.Renew, "k", locks[0].Holders[0].Owner))
		require.NoError(t, holder.Unlock())
		callers.Wait()
	})
}

func TestRacesOnNewNeighboursReachNoCaller(t *testing.T) {
	const clients, rounds, names = 32, 4, 8
	each(t, everywhere, func(t *testing.T, s site) {
		var (
			wins    [rounds * names]atomic.Int32
			racers  sync.WaitGroup
			sweeper = s.client()
		)
		for i := range clients {
			c := s.client(NoListen())
			racers.Go(func() {
				for round := range rounds {
					order := rand.New(rand.NewPCG(uint64(i), uint64(round))).Perm(names)
					ops := make([]tiered.Op, names)
					for j, n := range order {
						ops[j] = op(tiered.Try, fmt.Sprintf("%d-%d", round, n), fmt.Sprint(i, "-", round, "-", n))
					}
					results, err := c.Exec(t.Context(), ops)
					assert.NoError(t, err)
					for j, r := range results {
						assert.NoError(t, r.Err)
						if r.Status == tiered.OK {
							wins[round*names+order[j]].Add(1)
						}
					}
				}
			})
		}
		for range rounds {
			assert.NoError(t, sweeper.sweepNow(t.Context(), ""))
		}
		racers.Wait()
		for i := range wins {
			assert.EqualValues(t, 1, wins[i].Load(), "winners of name %d", i)
		}
	})
}

// An outsider's transaction locks the rows in the other order. Each database picks
// the batch as its victim: InnoDB because it is the lighter, and PostgreSQL because
// the outsider takes longer to look for deadlocks.
func TestADeadlocksVictimIsRepeated(t *testing.T) {
	each(t, onServers, func(t *testing.T, s site) {
		c, db := s.client(), s.gorm()
		for i := range 20 {
			c.expect(tiered.OK, op(tiered.Raise, fmt.Sprintf("k%02d", i), "setup"))
		}
		tx := db.Begin()
		defer tx.Rollback()
		if s.dialect == sqldb.Postgres {
			require.NoError(t, tx.Exec("SET LOCAL deadlock_timeout = '5s'").Error)
		}
		const touch = "UPDATE tierlock_locks SET written = written + 1 WHERE name = ?"
		for i := 1; i < 20; i++ {
			require.NoError(t, tx.Exec(touch, fmt.Appendf(nil, "k%02d", i)).Error)
		}

		answered := make(chan []tiered.Result, 1)
		go func() {
			results, _ := c.Exec(t.Context(), []tiered.Op{op(tiered.Try, "k00", "a"), op(tiered.Try, "k01", "b")})
			answered <- results
		}()
		eventually(t, "the batch has the first row", func() bool {
			err := db.Exec("SELECT 1 FROM tierlock_locks WHERE name = ? FOR UPDATE NOWAIT", []byte("k00")).Error
			return sqldb.Classify(err) == sqldb.LockTimeout
		})
		// This returns only once one of the two has been rolled back. On a stalled machine
		// that can be the outsider.
		if err := tx.Exec(touch, []byte("k00")).Error; err != nil {
			require.Equal(t, sqldb.Conflict, sqldb.Classify(err), "%v", err)
		}
		tx.Rollback()
		for _, r := range <-answered {
			assert.Equal(t, tiered.OK, r.Status, "%v", r.Err)
		}
	})
}

func TestABusyFileHoldsUpAWriteOnlyUntilItsContextEnds(t *testing.T) {
	each(t, []sqldb.Dialect{sqldb.SQLite}, func(t *testing.T, s site) {
		const tenMinutes = 600_000
		c := s.with("pool", "1").with("_pragma", fmt.Sprintf("busy_timeout(%d)", tenMinutes)).client()
		c.expect(tiered.OK, op(tiered.Try, "k", "a"))
		tx := s.gorm().Begin()
		require.NoError(t, tx.Error)

		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		results, err := c.Exec(ctx, []tiered.Op{op(tiered.Renew, "k", "a")})
		require.NoError(t, err)
		assert.Equal(t, tiered.Failed, results[0].Status)

		time.AfterFunc(50*time.Millisecond, func() { tx.Rollback() })
		c.expect(tiered.OK, op(tiered.Renew, "k", "a"))
		var timeout int
		require.NoError(t, c.db.pool.QueryRow("PRAGMA busy_timeout").Scan(&timeout))
		assert.Equal(t, tenMinutes, timeout, "the pool's own setting")
	})
}

func TestTimeZonesDoNotMoveDeadlines(t *testing.T) {
	each(t, onServers, func(t *testing.T, s site) {
		east, west := s.with("time_zone", "'+13:00'").with("loc", "Local"), s.with("time_zone", "'-12:00'")
		if s.dialect == sqldb.Postgres {
			east, west = s.with("timezone", "Pacific/Kiritimati"), s.with("timezone", "Pacific/Pago_Pago")
		}
		a, b := east.client(), west.client()
		for key, pair := range map[string][2]client{"east": {a, b}, "west": {b, a}} {
			holder, rival := pair[0], pair[1]
			granted := holder.expect(tiered.OK, op(tiered.Try, key, "holder"))
			rival.expect(tiered.Busy, op(tiered.Try, key, "rival"))
			locks, err := rival.List(t.Context(), key)
			require.NoError(t, err)
			assert.InDelta(t, longLease, locks[0].Holders[0].Left, float64(2*patience))
			assert.WithinDuration(t, time.Now(), time.Unix(tiered.FenceEpoch, 0).Add(time.Duration(granted.Fence)*tiered.FenceTick), 2*patience)
		}
	})
}

// MySQL lets a session set its clock, which stands in for a server whose clock is wrong.
func TestOnlyTheDatabasesClockCounts(t *testing.T) {
	each(t, []sqldb.Dialect{sqldb.MySQL}, func(t *testing.T, s site) {
		start := time.Now().Add(-24 * time.Hour)
		at := func(d time.Duration) client {
			return s.with("timestamp", fmt.Sprint(start.Add(d).Unix())).client()
		}
		first := at(0).expect(tiered.OK, op(tiered.Try, "k", "first"))
		at(longLease-time.Second).expect(tiered.Busy, op(tiered.Try, "k", "early"))
		second := at(longLease).expect(tiered.OK, op(tiered.Try, "k", "second"))
		assert.Greater(t, second.Fence, first.Fence)

		back := at(-time.Hour)
		back.expect(tiered.Gone, op(tiered.Renew, "k", "first"))
		back.expect(tiered.OK, op(tiered.Release, "k", "second"))
		assert.Greater(t, back.expect(tiered.OK, op(tiered.Try, "k", "third")).Fence, second.Fence)
		assert.Equal(t, tiered.Warning, diagnose(back)["clock"].Severity)
	})
}

func TestARequestThatLandsAfterItsReleaseBlocksNobody(t *testing.T) {
	each(t, onServers, func(t *testing.T, s site) {
		far, proxy := s.proxied()
		c, direct := far.client(), s.client()
		c.expect(tiered.OK, op(tiered.Try, "other", "warm-up"))

		trap := proxy.DelayRequest(netfault.Contains("latecomer"), netfault.Forever)
		go trap.HangUp()
		c.expect(tiered.Failed, op(tiered.Acquire, "k", "latecomer"))
		release := op(tiered.Release, "k", "latecomer")
		release.Doubt = true
		c.expect(tiered.Gone, release)

		trap.Release()
		eventually(t, "the request has landed", func() bool { return strings.Contains(direct.rows("k")[0].journal, "acquire latecomer") })
		direct.expect(tiered.OK, op(tiered.Try, "k", "next"))
	})
}

func TestGrantsSurviveACrashOfTheServer(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testserver.SQLConfig) (*testserver.SQL, error){
		"mysql": testserver.StartMySQL, "postgres": testserver.StartPostgres,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Private(t, start, testserver.SQLConfig{})
			s := siteOn(t, server)
			require.NoError(t, s.tier().Migrate(t.Context()))
			c := s.client()
			granted := c.expect(tiered.OK, op(tiered.Try, "k", "holder"))

			server.Kill()
			c.expect(tiered.Failed, op(tiered.Renew, "k", "holder"))
			require.NoError(t, server.Restart())

			s.client().expect(tiered.Busy, op(tiered.Try, "k", "rival"))
			c.expect(tiered.OK, op(tiered.Renew, "k", "holder"))
			c.expect(tiered.OK, op(tiered.Release, "k", "holder"))
			assert.Greater(t, c.expect(tiered.OK, op(tiered.Try, "k", "next")).Fence, granted.Fence)

			if s.dialect == sqldb.MySQL { // This server is ours to reconfigure.
				s.exec("SET GLOBAL max_prepared_stmt_count = 0")
				unprepared := s.client()
				unprepared.expect(tiered.OK, op(tiered.Try, "other", "a"))
				unprepared.expect(tiered.OK, op(tiered.Release, "other", "a"))
			}
		})
	}
}

func TestClosingAfterAResetIsNoError(t *testing.T) {
	each(t, []sqldb.Dialect{sqldb.MySQL}, func(t *testing.T, s site) {
		far, proxy := s.proxied()
		c := far.client()
		c.expect(tiered.OK, op(tiered.Try, "k", "a"))
		proxy.Cut()
		require.NoError(t, c.Close())
	})
}

func TestAListenerThatHearsNothingIsReplaced(t *testing.T) {
	each(t, []sqldb.Dialect{sqldb.Postgres}, func(t *testing.T, s site) {
		far, proxy := s.proxied()
		holder, waiter := s.client(), far.client()
		holder.expect(tiered.OK, op(tiered.Try, "k", "holder"))
		waiter.expect(tiered.Queued, op(tiered.Acquire, "k", "waiter"))
		eventually(t, "the waiter listens", waiter.listener.hears)

		proxy.Discard(netfault.Both)
		eventually(t, "the silence is noticed", func() bool { return !waiter.listener.hears() })
		proxy.Heal()
		eventually(t, "the waiter listens again", waiter.listener.hears)
		holder.expect(tiered.OK, op(tiered.Release, "k", "holder"))
		waiter.awaitHint("waiter")
	})
}

func TestNoListenPolls(t *testing.T) {
	each(t, []sqldb.Dialect{sqldb.Postgres}, func(t *testing.T, s site) {
		// This is how pgx is set for a pooler in transaction mode.
		far, proxy := s.with("default_query_exec_mode", "exec").proxied()
		listens := proxy.Count(netfault.Contains("LISTEN"))
		holder, waiter := s.client(), far.client(NoListen())
		holder.expect(tiered.OK, op(tiered.Try, "k", "holder"))
		assert.LessOrEqual(t, waiter.expect(tiered.Queued, op(tiered.Acquire, "k", "waiter")).Recheck, maxHeadPoll)
		holder.expect(tiered.OK, op(tiered.Release, "k", "holder"))
		waiter.expect(tiered.OK, op(tiered.Acquire, "k", "waiter"))
		assert.Zero(t, listens.Load())
	})
}
