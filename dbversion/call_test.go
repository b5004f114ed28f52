package dbversion_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// The tests in this file are of what Update and Apply both promise.

// bothWays runs a test for Update on account 1, and for Apply on account 2. Both hold 100.
func bothWays(test func(n *node, way way, id int64), policies ...policy.Policy) func(*world) {
	return func(w *world) {
		w.fund(2, 100)
		for i, way := range ways {
			w.Run(way.name, func(t *testing.T) {
				sub := *w
				sub.T = t
				test(sub.node(policies...), way, int64(i+1))
			})
		}
	}
}

func TestTheLockIsHeldFromReadToCommit(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		rival, key := n.node(), n.accounts.Key(id)
		lease, err := rival.p.Lock(n.Context(), key)
		require.NoError(n, err)

		var atRead, atWrite error
		require.NoError(n, n.db.Callback().Update().After("gorm:update").Register("test", func(*gorm.DB) {
			_, atWrite = rival.p.TryLock(n.Context(), key)
		}))
		row := n.accounts.Row(id)
		done := start(func() error {
			return change(n.Context(), way, row, func(a *Account) {
				_, atRead = rival.p.TryLock(n.Context(), key)
				a.Balance--
			})
		})
		n.exec("UPDATE accounts SET balance = 50 WHERE id = ?", id)
		require.NoError(n, lease.Unlock())
		require.NoError(n, done())

		assert.ErrorIs(n, atRead, tiered.ErrBusy)
		assert.ErrorIs(n, atWrite, tiered.ErrBusy)
		assert.Equal(n, Account{ID: id, Balance: 49, Version: 1}, n.account(id))
		assert.Equal(n, n.account(id), *row.Get())
		assert.Empty(n, n.events.of(tiered.EventConflict))
		lease, err = rival.p.TryLock(n.Context(), key)
		require.NoError(n, err)
		require.NoError(n, lease.Unlock())
	}))
}

func TestEveryReadIsInTheTransaction(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		// A plug-in for replicas leaves alone exactly the statements of transactions.
		var reads, outside int
		require.NoError(n, n.db.Callback().Query().Before("gorm:query").Register("test", func(db *gorm.DB) {
			reads++
			if _, ok := db.Statement.ConnPool.(gorm.TxCommitter); !ok {
				outside++
			}
		}))
		require.NoError(n, change(n.Context(), way, n.accounts.Row(id), spend))
		assert.Equal(n, 1, reads)
		assert.Zero(n, outside)
	}))
}

func TestVersionRisesByOnePerSuccessfulCall(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		row := n.accounts.Row(id)
		require.NoError(n, change(n.Context(), way, row, func(*Account) {}))
		require.NoError(n, change(n.Context(), way, row, func(a *Account) { a.Version = 77 }))
		err := way.run(n.Context(), dbversion.Rows{row}, func() error { row.Get().Balance = 0; return errFunds })
		assert.Equal(n, errFunds, err)
		assert.Nil(n, row.Get())
		assert.Equal(n, Account{ID: id, Balance: 100, Version: 2}, n.account(id))
	}))
}

func TestAnotherWriterIsNeverOverwritten(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		for _, tc := range []struct {
			name, outsider string
			fn             func(*Account)
			want           Account
		}{
			{"it raises the version", "balance = 50, version = 9", spend, Account{Balance: 49, Owner: "bob", Version: 10}},
			{"it forgets the version", "balance = 50", spend, Account{Balance: 49, Owner: "bob", Version: 1}},
			{"it does the same", "balance = 99", spend, Account{Balance: 98, Owner: "bob", Version: 1}},
			{"it has another column", "owner = 'eve'", spend, Account{Balance: 99, Owner: "eve", Version: 1}},
			{"it changes only case", "owner = 'BOB'", func(a *Account) { a.Owner += "!" }, Account{Balance: 100, Owner: "BOB!", Version: 1}},
			{"it changes what was read", "balance = 5, version = 1", func(a *Account) { a.Owner = "rich"[:min(4, a.Balance-4)] }, Account{Balance: 5, Owner: "r", Version: 2}},
		} {
			for _, version := range []any{0, nil} {
				n.exec("UPDATE accounts SET balance = 100, owner = 'bob', version = ? WHERE id = ?", version, id)
				runs := 0
				require.NoError(n, change(n.Context(), way, n.accounts.Row(id), func(a *Account) {
					if runs++; runs == 1 {
						assert.NoError(n, n.world.db.Exec("UPDATE accounts SET "+tc.outsider+" WHERE id = ?", id).Error)
					}
					tc.fn(a)
				}), tc.name)
				tc.want.ID = id
				assert.Equal(n, tc.want, n.account(id), "%s, from version %v", tc.name, version)
			}
		}
	}))
}

func TestARowThatIsDeletedMeanwhileStaysDeleted(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		err := change(n.Context(), way, n.accounts.Row(id), func(a *Account) {
			assert.NoError(n, n.world.db.Delete(&Account{ID: id}).Error)
			a.Balance--
		})
		assert.ErrorIs(n, err, dbversion.ErrNotFound)
		assert.ErrorIs(n, n.db.Take(&Account{}, id).Error, gorm.ErrRecordNotFound)
	}))
}

func TestConflictsEndAtThePolicysLimit(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		var seen []int64
		err := change(n.Context(), way, n.accounts.Row(id), func(a *Account) {
			seen = append(seen, a.Version)
			assert.NoError(n, n.world.db.Exec("UPDATE accounts SET version = version + 1 WHERE id = ?", id).Error)
			a.Balance--
		})
		require.ErrorIs(n, err, dbversion.ErrConflict)
		failed, ok := errors.AsType[*tiered.Error](err)
		require.True(n, ok)
		assert.Equal(n, n.accounts.Key(id), failed.Key)
		assert.Equal(n, []int64{0, 1, 2}, seen, "each attempt reads afresh")
		assert.EqualValues(n, 100, n.account(id).Balance)

		assert.Len(n, n.events.of(tiered.EventConflict), 3)
		for _, kind := range []tiered.EventKind{tiered.EventCommit, tiered.EventEnd} {
			events := n.events.of(kind)
			require.Len(n, events, 1)
			assert.Equal(n, err, events[0].Err)
			assert.Positive(n, events[0].Duration)
		}
		assert.Equal(n, way.name, n.events.of(tiered.EventEnd)[0].Op)
	}, commits(policy.Commit{Retries: 2})))
}

func TestASerialisationFailureIsAConflict(t *testing.T) {
	on(t, func(w *world) {
		w.url += "&default_transaction_isolation=serializable"
		bothWays(func(n *node, way way, id int64) {
			runs := 0
			require.NoError(n, change(n.Context(), way, n.accounts.Row(id), func(a *Account) {
				if runs++; runs == 1 {
					assert.NoError(n, n.world.db.Exec("UPDATE accounts SET owner = 'eve' WHERE id = ?", id).Error)
				}
				a.Balance--
			}))
			assert.Equal(n, 2, runs)
			assert.Equal(n, Account{ID: id, Balance: 99, Owner: "eve", Version: 1}, n.account(id))
		})(w)
	}, "postgres")
}

func TestADeadlockIsAConflict(t *testing.T) {
	onServers(t, func(w *world) {
		w.fund(4, 100)
		n := w.node()
		var arrived atomic.Int32
		errs := parallel(2, func(i int) error {
			return n.accounts.Update(w.Context(), i+1, func(a *Account, tx *gorm.DB) error {
				const take = "UPDATE accounts SET balance = balance - 1 WHERE id = ?"
				if err := tx.Exec(take, 3+i).Error; err != nil {
					return err
				}
				arrived.Add(1)
				w.until(func() bool { return arrived.Load() >= 2 })
				a.Balance += 2
				return tx.Exec(take, 4-i).Error
			})
		})
		require.NoError(w, errors.Join(errs...))
		assert.NotEmpty(w, n.events.of(tiered.EventConflict))
		for i, want := range []int64{102, 102, 98, 98} {
			assert.Equal(w, want, w.account(int64(i+1)).Balance)
		}
	})
}

func TestAnOverlookedDeadlockAppliesNothingByHalves(t *testing.T) {
	const take = "UPDATE accounts SET balance = balance - 1 WHERE id = ?"
	statements := map[string]func(tx *gorm.DB, id int){
		"write": func(tx *gorm.DB, id int) { tx.Exec(take, id) },
		"locking read": func(tx *gorm.DB, id int) {
			tx.Raw("SELECT balance FROM accounts WHERE id BETWEEN ? AND ? + 0.5 FOR UPDATE", id, id).Scan(new([]int64))
			tx.Exec(take, id)
		},
	}
	on(t, func(w *world) {
		w.fund(4, 100)
		var rounds int64
		for _, prepared := range []bool{false, true} {
			for name, careless := range statements {
				n := w.nodeOn(w.open(w.url, func(c *gorm.Config) { c.PrepareStmt = prepared }))
				var arrived atomic.Int32
				require.NoError(w, errors.Join(parallel(2, func(i int) error {
					return n.accounts.Update(w.Context(), i+1, func(a *Account, tx *gorm.DB) error {
						if err := tx.Transaction(func(tx *gorm.DB) error { return tx.Exec(take, 3+i).Error }); err != nil {
							return err
						}
						arrived.Add(1)
						w.until(func() bool { return arrived.Load() >= 2 })
						careless(tx, 4-i)
						tx.Create(&Entry{AccountID: a.ID})
						a.Balance += 2
						return nil
					})
				})...), name)

				rounds++
				assert.NotEmpty(w, n.events.of(tiered.EventConflict), name)
				assert.Len(w, w.entries(), 2*int(rounds), name)
				for i, change := range []int64{2, 2, -2, -2} {
					require.Equal(w, 100+rounds*change, w.account(int64(i+1)).Balance, name)
				}
			}
		}
	}, "mysql")
}

type Counter struct { // has no version
	ID int64 `gorm:"primaryKey;autoIncrement:false"`
	N  int64
}

func TestRowLockNeedsNoVersion(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Counter{})
		plain := w.node()
		_, err := dbversion.New[Counter](plain.db, plain.p, "counter")
		require.ErrorContains(w, err, "no Version field")

		p := unlocked
		p.Commit.Check = policy.RowLock
		nodes := w.fleet(2, p)
		tables := []*dbversion.Table[Counter]{tableOf[Counter](nodes[0], "counter"), tableOf[Counter](nodes[1], "counter")}
		add := func(c *Counter) { c.N++ }
		require.NoError(w, errors.Join(parallel(64, func(i int) error {
			return change(w.Context(), ways[min(i%5, 1)], tables[i%2].Row(1+i/2%4).OrCreate(), add)
		})...))
		for id := range 4 {
			assert.EqualValues(w, 16, load[Counter](w, id+1).N)
		}

		n := nodes[0]
		call := func() error { return change(w.Context(), ways[1], tables[0].Row(1), add) }
		require.NoError(w, errors.Join(n.together(call, call, call)...))
		assert.EqualValues(w, 19, load[Counter](w, 1).N)
		groups := n.events.groups()
		assert.Equal(w, 3, groups[len(groups)-1])
	})
}

func TestRowLockLocksBeforeTheFunctionRuns(t *testing.T) {
	onServers(t, bothWays(func(n *node, way way, id int64) {
		require.NoError(n, change(n.Context(), way, n.accounts.Row(id), func(*Account) {
			assert.Error(n, n.world.db.Exec("SELECT id FROM accounts WHERE id = ? FOR UPDATE NOWAIT", id).Error)
		}))
	}, commits(policy.Commit{Check: policy.RowLock})))
}

func TestARowNamedTwiceIsOneRow(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		other, err := dbversion.New[Account](n.db.Table("accounts"), n.p, "account")
		require.NoError(n, err)
		a, b := n.accounts.Row(id), other.Row("0"+n.accounts.Key(id)[len("account:"):])
		require.NoError(n, way.run(n.Context(), dbversion.Rows{a, b, a}, func() error {
			assert.Same(n, a.Get(), b.Get())
			a.Get().Balance--
			b.Get().Balance--
			return nil
		}))
		assert.Equal(n, Account{ID: id, Balance: 98, Version: 1}, n.account(id))
	}))
}

func TestOneRowUnderTwoNamesLosesNoUpdate(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(2, 100)
		for i, check := range []policy.Check{policy.Version, policy.RowLock} {
			n := w.node(policy.Policy{Match: "*:*", Commit: policy.Commit{Check: check}})
			alias := tableOf[Account](n, "alias")
			require.NoError(w, errors.Join(n.together(n.apply(int64(i+1), debit(1)), func() error {
				return alias.Apply(w.Context(), i+1, debit(10))
			})...))
		}
		assert.Equal(w, 4, w.audit(2, 100))
	})
}

type User struct {
	Name    string `gorm:"primaryKey;size:20"`
	Visits  int
	Version int
}

func TestTwoSpellingsOfAnIDAreOneRow(t *testing.T) {
	onAll(t, func(w *world) {
		name := map[string]string{"mysql": "varchar(20) COLLATE utf8mb4_general_ci", "postgres": "char(20)", "sqlite": "text COLLATE NOCASE"}
		w.exec("CREATE TABLE users (name " + name[w.dialect] + " PRIMARY KEY, visits int, version int)")
		w.exec("INSERT INTO users VALUES ('Bob', 0, 0), ('Eve', 0, 0)")
		other := "bob"
		if w.dialect == "postgres" {
			other = "Bob "
		}
		n := w.node()
		users := tableOf[User](n, "user")
		for _, way := range ways {
			a, b := users.Row("Bob"), users.Row(other).OrCreate()
			require.NoError(w, way.run(w.Context(), dbversion.Rows{a, b}, func() error {
				assert.Same(w, a.Get(), b.Get())
				a.Get().Visits++
				b.Get().Visits++
				return nil
			}))
		}
		visit := func(name string) func() error {
			return func() error { return change(w.Context(), ways[1], users.Row(name), func(u *User) { u.Visits++ }) }
		}
		errs := n.together(visit(other), visit("Bob"), visit("Eve"), visit(other), visit("Nobody"))
		require.NoError(w, errors.Join(errs[:4]...))
		assert.ErrorIs(w, errs[4], dbversion.ErrNotFound)
		bob := load[User](w, "name = 'Bob'")
		assert.Equal(w, []int{7, 5}, []int{bob.Visits, bob.Version})
	})
}

func TestCreateIfAbsentHasOneWinner(t *testing.T) {
	onAll(t, func(w *world) {
		nodes := w.fleet(3, unlocked)
		err := nodes[0].apply(1, debit(0))()
		require.ErrorIs(w, err, dbversion.ErrNotFound)
		require.Equal(w, errFunds, nodes[0].apply(1, debit(1), dbversion.CreateIfAbsent())())
		require.ErrorIs(w, w.db.Take(&Account{}).Error, gorm.ErrRecordNotFound)

		var created atomic.Int32
		require.NoError(w, errors.Join(parallel(48, func(i int) error {
			row := nodes[i%3].accounts.Row(1 + i%8)
			err := change(w.Context(), ways[min(i%5, 1)], row, func(a *Account) { a.Balance++ }, dbversion.CreateIfAbsent())
			if row.IsNew() {
				created.Add(1)
			}
			return err
		})...))
		assert.EqualValues(w, 8, created.Load())
		for id := range int64(8) {
			assert.Equal(w, Account{ID: id + 1, Balance: 6, Version: 6}, w.account(id+1))
		}
	})
}

type Member struct {
	gorm.Model
	Plan    string `gorm:"size:20;default:free"`
	Version int64
}

func TestACreatedRowShowsWhatWasFilledIn(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Member{})
		members := tableOf[Member](w.node(), "member")
		for i, way := range ways {
			row := members.Row(i + 1).OrCreate()
			require.NoError(w, change(w.Context(), way, row, func(*Member) {}))
			assert.Equal(w, "free", row.Get().Plan)
			assert.WithinDuration(w, load[Member](w, i+1).CreatedAt, row.Get().CreatedAt, time.Second)

			require.NoError(w, w.db.Delete(row.Get()).Error)
			assert.ErrorContains(w, change(w.Context(), way, row, func(*Member) {}), "soft-deleted")
		}
	})
}

func TestCreatingADuplicateOfAnotherKeyIsNoConflict(t *testing.T) {
	onAll(t, func(w *world) {
		w.exec("CREATE UNIQUE INDEX owners ON accounts (owner)")
		w.fund(1, 0)
		n := w.node()
		for _, way := range ways {
			err := change(w.Context(), way, n.accounts.Row(2).OrCreate(), spend)
			require.Error(w, err)
			assert.NotErrorIs(w, err, dbversion.ErrConflict)
		}
	})
}

func TestCallsReenterALease(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		var outsider func() error
		require.NoError(n, n.p.Do(n.Context(), n.accounts.Key(id), func(ctx context.Context) error {
			outsider = start(n.apply(id, func(a *Account, _ *dbversion.Writes) error { a.Balance *= 2; return nil }))
			return errors.Join(parallel(4, func(int) error { return change(ctx, way, n.accounts.Row(id), spend) })...)
		}))
		require.NoError(n, outsider())
		assert.EqualValues(n, 2*96, n.account(id).Balance)
	}))
}

func TestOpenTransactionsAreRefused(t *testing.T) {
	on(t, bothWays(func(n *node, way way, id int64) {
		require.NoError(n, n.accounts.Update(n.Context(), id, func(_ *Account, tx *gorm.DB) error {
			_, err := dbversion.New[Account](tx, n.p, "account")
			assert.ErrorContains(n, err, "open transaction")
			assert.ErrorContains(n, change(tx.Statement.Context, way, n.accounts.Row(id), spend), "open transaction")
			return nil
		}))
		assert.EqualValues(n, 100, n.account(id).Balance)
	}), "sqlite")
}

func TestALockLostBeforeTheCommitAppliesNothing(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		key := n.accounts.Key(id)
		lease, err := n.p.Lock(n.Context(), key)
		require.NoError(n, err)
		defer func() { _ = lease.Unlock() }()
		err = change(lease.Context(), way, n.accounts.Row(id), func(a *Account) {
			n.locks.Lose(key)
			<-lease.Context().Done()
			a.Balance--
		})
		assert.ErrorIs(n, err, tiered.ErrLost)
		assert.EqualValues(n, 100, n.account(id).Balance)
	}))
}

func TestACancelledCallAppliesNothing(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		ctx, cancel := context.WithCancel(n.Context())
		returned := false // the race detector checks that the function does not outlive the call
		err := change(ctx, way, n.accounts.Row(id), func(a *Account) {
			cancel()
			time.Sleep(5 * time.Millisecond)
			a.Balance, returned = 0, true
		})
		assert.ErrorIs(n, err, context.Canceled)
		assert.True(n, returned)
		assert.EqualValues(n, 100, n.account(id).Balance)
	}))
}

func TestTheCommitTimeoutEndsAWaitForARow(t *testing.T) {
	onServers(t, bothWays(func(n *node, way way, id int64) {
		release := n.lockRow(id)
		err := change(n.Context(), way, n.accounts.Row(id), spend)
		assert.ErrorIs(n, err, tiered.ErrTimeout)
		release()
		n.exec("UPDATE accounts SET owner = '' WHERE id = ?", id) // waits for whatever is left of the call
		assert.EqualValues(n, 100, n.account(id).Balance)
	}, commits(policy.Commit{Timeout: 200 * time.Millisecond})))
}

func TestAPanicReachesTheCallerAndLeavesNothingHeld(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, id int64) {
		assert.PanicsWithValue(n, "boom", func() {
			_ = change(n.Context(), way, n.accounts.Row(id), func(a *Account) { a.Balance = 0; panic("boom") })
		})
		assert.Error(n, n.events.of(tiered.EventEnd)[0].Err)
		require.NoError(n, change(n.Context(), way, n.node().accounts.Row(id), spend))
		assert.EqualValues(n, 99, n.account(id).Balance)
	}))
}

func TestShutdownFinishesCommits(t *testing.T) {
	on(t, bothWays(func(n *node, way way, id int64) {
		var shutdown func() error
		require.NoError(n, change(n.Context(), way, n.accounts.Row(id), func(a *Account) {
			shutdown = start(func() error { return n.p.Shutdown(n.Context()) })
			<-n.p.Done()
			a.Balance--
		}))
		require.NoError(n, shutdown())
		assert.ErrorIs(n, change(n.Context(), way, n.accounts.Row(id), spend), tiered.ErrClosed)
		assert.EqualValues(n, 99, n.account(id).Balance)
	}), "sqlite")
}

func TestUpdateRunsOnTheCallersContextAndRollsBack(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(1, 100)
		ctx := context.WithValue(w.Context(), tenant{}, "mine")
		err := w.node().accounts.Update(ctx, 1, func(_ *Account, tx *gorm.DB) error {
			assert.Equal(w, "mine", tx.Statement.Context.Value(tenant{}))
			assert.Positive(w, tiered.FromContext(tx.Statement.Context).Token())
			require.NoError(w, tx.Create(&Entry{}).Error)
			return errFunds
		})
		assert.Equal(w, errFunds, err)
		assert.Empty(w, w.entries())
	})
}
