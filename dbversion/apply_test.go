package dbversion_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// statements returns a function that lists the statements that have passed GORM's callbacks.
func (n *node) statements(describe func(*gorm.Statement) string) func() []string {
	var (
		mu  sync.Mutex
		all []string
	)
	note := func(db *gorm.DB) {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, describe(db.Statement))
	}
	c := n.db.Callback()
	require.NoError(n, errors.Join(c.Query().After("*").Register("test", note), c.Update().After("*").Register("test", note), c.Create().After("*").Register("test", note)))
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(all)
	}
}

func verb(s *gorm.Statement) string { return s.SQL.String()[:6] }

func TestCallsOnOneRowShareACommit(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(1, 10)
		n := w.node()
		sent := n.statements(verb)
		errs := n.together(n.apply(1, debit(4)), n.apply(1, debit(7)), n.apply(1, debit(5)), n.apply(1, debit(1)))
		assert.Equal(w, []error{nil, errFunds, nil, nil}, errs)
		assert.Equal(w, Account{ID: 1, Version: 3}, w.account(1))
		assert.Equal(w, 3, w.audit(1, 10))
		assert.Equal(w, []int{4}, n.events.groups())
		assert.Equal(w, []string{"SELECT", "UPDATE", "INSERT"}, sent())
		assert.Len(w, n.events.of(tiered.EventCommit), 4)
	})
}

func TestCallsOnManyRowsShareACommit(t *testing.T) {
	onAll(t, func(w *world) {
		const rows = 140 // more than one UPDATE takes
		w.fund(rows, 1000)
		n := w.node()
		sent := n.statements(verb)
		calls := make([]func() error, rows)
		for i := range calls {
			calls[i] = n.apply(int64(i+1), debit(int64(i+1)))
		}
		require.NoError(w, errors.Join(n.together(calls...)...))
		assert.Equal(w, rows, w.audit(rows, 1000))
		assert.Equal(w, []int{rows}, n.events.groups())
		assert.Equal(w, []string{"SELECT", "SELECT", "UPDATE", "UPDATE", "INSERT"}, sent())

		dbversion.StartRush(n.accounts)
		require.NoError(w, errors.Join(n.together(calls[:3]...)...))
		assert.Equal(w, []string{"SELECT", "UPDATE", "INSERT"}, sent()[5:])
	})
}

func TestGroupsKeepToThePolicysSize(t *testing.T) {
	on(t, func(w *world) {
		w.fund(1, 10)
		n := w.node(commits(policy.Commit{MaxGroup: 2}))
		require.NoError(w, errors.Join(n.together(slices.Repeat([]func() error{n.apply(1, debit(1))}, 5)...)...))
		assert.Equal(w, []int{2, 2, 1}, n.events.groups())
	}, "sqlite")
}

func TestCallsInOneProcessShareAGrant(t *testing.T) {
	on(t, func(w *world) {
		w.fund(1, 10)
		n := w.node()
		require.NoError(w, errors.Join(n.together(slices.Repeat([]func() error{n.apply(1, debit(1))}, 5)...)...))
		assert.Len(w, n.events.of(tiered.EventHandOff), 4)
	}, "sqlite")
}

type Cart struct {
	ID      int64
	Limit   *int
	Items   []string       `gorm:"serializer:json"`
	Counts  map[string]int `gorm:"serializer:json"`
	Version int64
}

func TestAFailedCallDiscardsItsOwnChangesOnly(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Cart{})
		require.NoError(w, w.db.Create(&Cart{ID: 1, Limit: new(0), Items: []string{""}, Counts: map[string]int{}}).Error)
		n := w.node()
		carts := tableOf[Cart](n, "cart")
		call := func(name string, end func() error) func() error {
			return func() (err error) {
				exited := make(chan struct{})
				go func() {
					defer close(exited)
					defer func() { err = errors.Join(err, asError(recover())) }()
					err = errors.New("exited")
					err = carts.Apply(w.Context(), 1, func(c *Cart, writes *dbversion.Writes) error {
						*c.Limit++
						c.Items[0] += name
						c.Counts[name]++
						writes.Insert(&Entry{Ref: &name})
						return end()
					})
				}()
				<-exited
				return err
			}
		}
		var missing *Cart
		errs := n.together(
			call("a", nothing),
			call("b", func() error { return errFunds }),
			call("c", func() error { panic(errFunds) }),
			call("d", func() error { missing.ID++; return nil }),
			call("e", func() error { runtime.Goexit(); return nil }),
			call("f", nothing),
		)
		assert.NoError(w, errors.Join(errs[0], errs[5]))
		assert.ErrorIs(w, errs[1], errFunds)
		assert.ErrorIs(w, errs[2], errFunds)
		assert.ErrorContains(w, errs[3], "apply_test.go", "a run-time error says where it happened")
		assert.EqualError(w, errs[4], "exited")
		assert.Equal(w, Cart{ID: 1, Limit: new(2), Items: []string{"af"}, Counts: map[string]int{"a": 1, "f": 1}, Version: 2}, load[Cart](w))
		assert.Len(w, w.entries(), 2)
	})
}

func asError(recovered any) error {
	err, _ := recovered.(error)
	return err
}

func TestADatabaseErrorFailsOnlyTheCallThatCausedIt(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(2, 100)
		n := w.node()
		var calls []func() error
		entries := make([]Entry, 7)
		for i, ref := range []string{"a", "b", "a", "c", "d", "c", "e"} {
			calls = append(calls, n.apply(int64(1+i%2), func(a *Account, writes *dbversion.Writes) error {
				a.Balance--
				e := &entries[i]
				e.AccountID, e.Amount, e.After, e.Ref = a.ID, -1, a.Balance, &ref
				writes.Insert(e)
				return nil
			}))
		}
		for i, err := range n.together(calls...) {
			if i == 2 || i == 5 {
				assert.Error(w, err)
				assert.Zero(w, entries[i].ID, "an attempt that is rolled back leaves no id")
			} else if assert.NoError(w, err) {
				assert.Equal(w, load[Entry](w, entries[i].ID), entries[i])
			}
		}
		assert.Equal(w, 5, w.audit(2, 100))
	})
}

func TestAnErrorAtCommitFailsOnlyTheCallThatCausedIt(t *testing.T) {
	on(t, func(w *world) {
		w.fund(1, 100)
		w.exec("CREATE TABLE counters (id bigint PRIMARY KEY, n bigint REFERENCES accounts (id) DEFERRABLE INITIALLY DEFERRED)")
		n := w.node()
		refer := func(id, account int64) func() error {
			return n.apply(1, func(a *Account, writes *dbversion.Writes) error {
				a.Balance--
				writes.Insert(&Counter{ID: id, N: account})
				return nil
			})
		}
		errs := n.together(refer(1, 1), refer(2, 99), refer(3, 1))
		assert.NoError(w, errors.Join(errs[0], errs[2]))
		require.Error(w, errs[1])
		assert.NotErrorIs(w, errs[1], dbversion.ErrOutcomeUnknown)
		assert.EqualValues(w, 98, w.account(1).Balance)
	}, "postgres", "sqlite")
}

func TestConstraintsSeeTheGroupsFinalState(t *testing.T) {
	onAll(t, func(w *world) {
		w.exec("CREATE TABLE checked (id bigint PRIMARY KEY, balance bigint CHECK (balance >= 0), owner text, version bigint)")
		w.exec("INSERT INTO checked VALUES (1, 0, '', 0)")
		n := w.nodeOn(w.open(w.url).Table("checked"))
		add := func(amount int64) func() error {
			return n.apply(1, func(a *Account, _ *dbversion.Writes) error { a.Balance += amount; return nil })
		}
		assert.Equal(w, []error{nil, nil}, n.together(add(-5), add(5)))
		assert.Error(w, add(-5)())
	})
}

func TestARefusalWaitsForTheStateThatItSaw(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(1, 10)
		n := w.node()
		ctx, cancel := context.WithCancel(w.Context())
		errs := n.together(
			func() error { return n.accounts.Apply(ctx, 1, debit(10)) },
			n.apply(1, func(a *Account, writes *dbversion.Writes) error {
				cancel() // the debit that has left nothing is withdrawn
				return debit(10)(a, writes)
			}),
		)
		assert.ErrorIs(w, errs[0], context.Canceled)
		assert.NoError(w, errs[1])
		assert.Equal(w, 1, w.audit(1, 10))
	})
}

func TestARefusalOnSeveralRowsIsConfirmed(t *testing.T) {
	onServers(t, func(w *world) {
		w.fund(2, 0)
		n := w.node()
		a, b := n.accounts.Row(1), n.accounts.Row(2)
		topUp := sync.OnceValue(func() error { return w.db.Exec("UPDATE accounts SET balance = 5 WHERE id = 2").Error })
		require.NoError(w, dbversion.Apply(w.Context(), dbversion.Rows{a, b}, func(*dbversion.Writes) error {
			if assert.NoError(w, topUp()); a.Get().Balance+b.Get().Balance == 0 {
				return errFunds
			}
			return nil
		}))
	})
}

func TestAConflictCountsAgainstItsOwnRowOnly(t *testing.T) {
	onServers(t, func(w *world) {
		w.fund(2, 100)
		n := w.node(commits(policy.Commit{Retries: policy.None}))
		errs := n.together(n.apply(1, debit(1)), n.apply(2, func(a *Account, writes *dbversion.Writes) error {
			assert.NoError(w, w.db.Exec("UPDATE accounts SET version = 5 WHERE id = 2").Error)
			return debit(1)(a, writes)
		}))
		assert.NoError(w, errs[0])
		assert.ErrorIs(w, errs[1], dbversion.ErrConflict)
		assert.Equal(w, 1, w.audit(2, 100))
	})
}

func TestARowHeldInATierHoldsUpNoOther(t *testing.T) {
	on(t, func(w *world) {
		w.fund(2, 100)
		w.slice = time.Nanosecond // so that the transfer's grant on account 1 admits nobody else
		n := w.node()
		lease, err := w.node().p.Lock(w.Context(), "account:2")
		require.NoError(w, err)
		held := start(func() error { return n.transfer(2, 1, false) })
		w.until(func() bool { return len(n.events.of(tiered.EventWait)) >= 3 }) // it has account 1
		require.NoError(w, n.apply(1, debit(1))())
		require.NoError(w, lease.Unlock())
		require.NoError(w, held())
	}, "sqlite")
}

func TestRowsLockedInTheDatabaseHoldUpNoOther(t *testing.T) {
	for _, check := range []policy.Check{policy.Version, policy.RowLock} {
		t.Run(string(check), func(t *testing.T) {
			onServers(t, func(w *world) {
				const locked, merchant, free = 8, 9, 10 // more are locked than the pool has connections
				w.fund(free, 100)
				separator := map[string]string{"mysql": "?", "postgres": "&"}[w.dialect]
				w.slice = time.Millisecond
				n := w.nodeOn(w.open(w.url+separator+"pool=4"), commits(policy.Commit{Check: check}))
				var releases []func()
				for id := range int64(locked) {
					releases = append(releases, w.lockRow(id+1))
				}

				var held []func() error
				passed := make(chan error, 1)
				held = append(held, start(func() error {
					return errors.Join(n.together(
						n.apply(1, debit(1)),
						func() error { return n.transfer(2, merchant, false) },
						func() error { passed <- n.apply(free, debit(1))(); return nil },
					)...)
				}))
				require.NoError(w, <-passed)
				for id := int64(3); id <= locked; id++ {
					held = append(held, start(n.apply(id, debit(1))))
					if id%3 == 0 {
						held = append(held, start(func() error { return n.transfer(id, merchant, false) }))
					}
					require.NoError(w, n.transfer(free, merchant, false))
				}

				for _, release := range releases {
					release()
				}
				for _, done := range held {
					require.NoError(w, done())
				}
				assert.Equal(w, 8+2*9, w.audit(free, 100))
			})
		})
	}
}

type tenant struct{}

func TestStatementsCarryTheTablesContext(t *testing.T) {
	on(t, func(w *world) {
		w.fund(1, 10)
		n := w.node()
		sent := n.statements(func(s *gorm.Statement) string { return fmt.Sprint(s.Context.Value(tenant{})) })
		for _, name := range []string{"a", "b"} {
			accounts, err := dbversion.New[Account](n.db.WithContext(context.WithValue(w.Context(), tenant{}, name)), n.p, name)
			require.NoError(w, err)
			require.NoError(w, accounts.Apply(context.WithValue(w.Context(), tenant{}, "caller"), 1, debit(1)))
		}
		assert.Equal(w, []string{"a", "a", "a", "b", "b", "b"}, sent())
	}, "sqlite")
}

type Order struct {
	ID    int64
	State string `gorm:"size:10;default:open"`
	Lines []*Line
}

type Line struct {
	ID      int64
	OrderID int64
	SKU     string
}

func TestInsertsGetTheirIDsAndAssociations(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Order{}, &Line{})
		w.fund(1, 10)
		url := w.url
		if w.dialect == "mysql" {
			url += "?auto_increment_increment=3" // as in a cluster
		}
		n := w.nodeOn(w.open(url))
		var calls []func() error
		for i, id := range []int64{0, 500, 0, 0} {
			calls = append(calls, func() error {
				line := &Line{SKU: strconv.Itoa(i)}
				order, entries := Order{ID: id, Lines: []*Line{line}}, []Entry{{Amount: int64(i)}, {After: int64(i)}}
				err := n.accounts.Apply(w.Context(), 1, func(_ *Account, writes *dbversion.Writes) error {
					writes.Insert(&order, entries)
					return nil
				})
				assert.Equal(w, "open", order.State)
				assert.Equal(w, order.ID, line.OrderID)
				assert.Equal(w, load[Line](w, line.ID), *line)
				assert.Equal(w, []Entry{load[Entry](w, entries[0].ID), load[Entry](w, entries[1].ID)}, entries)
				return err
			})
		}
		require.NoError(w, errors.Join(n.together(calls...)...))
		assert.Equal(w, []int{4}, n.events.groups())
	})
}

func TestInsertRefusesWhatIsNoModel(t *testing.T) {
	on(t, func(w *world) {
		w.fund(1, 10)
		n := w.node()
		for _, value := range []any{nil, Entry{}, (*Entry)(nil), []*Entry{nil}, 7, map[string]any{}} {
			err := n.apply(1, func(_ *Account, writes *dbversion.Writes) error { writes.Insert(value); return nil })()
			assert.ErrorContains(w, err, "pointer to a model", "%#v", value)
		}
		assert.Zero(w, w.account(1).Version)
	}, "sqlite")
}

func TestALargeCallStaysWithinTheDatabasesLimits(t *testing.T) {
	onAll(t, func(w *world) {
		const size = 1100
		w.fund(size, 10)
		n := w.node()
		rows := make(dbversion.Rows, size)
		for i := range rows {
			rows[i] = n.accounts.Row(i + 1)
		}
		require.NoError(w, dbversion.Apply(w.Context(), rows, func(writes *dbversion.Writes) error {
			if w.dialect == "postgres" {
				writes.Insert(make([]Entry, 16_500)) // more than 65,535 parameters
			}
			return nil
		}))
		assert.EqualValues(w, 1, w.account(size).Version)
	})
}
