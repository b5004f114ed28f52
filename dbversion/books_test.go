package dbversion_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// transfer moves 7 between two accounts, by Update if slow is set and otherwise by Apply.
func (n *node) transfer(from, to int64, slow bool, opts ...dbversion.Option) error {
	payer, payee := n.accounts.Row(from), n.accounts.Row(to)
	move := func() ([]*Entry, error) {
		a, b := payer.Get(), payee.Get()
		if a.Balance < 7 {
			return nil, errFunds
		}
		a.Balance -= 7
		out := &Entry{AccountID: a.ID, Amount: -7, After: a.Balance}
		b.Balance += 7
		return []*Entry{out, {AccountID: b.ID, Amount: 7, After: b.Balance}}, nil
	}
	if slow {
		return dbversion.Update(n.Context(), dbversion.Rows{payer, payee}, func(tx *gorm.DB) error {
			entries, err := move()
			if err != nil {
				return err
			}
			return tx.Create(entries).Error
		}, opts...)
	}
	return dbversion.Apply(n.Context(), dbversion.Rows{payer, payee}, func(w *dbversion.Writes) error {
		entries, err := move()
		w.Insert(entries)
		return err
	}, opts...)
}

// audit checks that the entries, in order of their ids, lead to every account's balance.
func (w *world) audit(accounts int, opening int64) (entries int) {
	balances := make(map[int64]int64)
	all := w.entries()
	for _, e := range all {
		balances[e.AccountID] += e.Amount
		require.Equal(w, opening+balances[e.AccountID], e.After, "entry %d", e.ID)
		require.GreaterOrEqual(w, e.After, int64(0))
	}
	for id := range int64(accounts) {
		assert.Equal(w, opening+balances[id+1], w.account(id+1).Balance, "account %d", id+1)
	}
	return len(all)
}

// trade has callers on all nodes make random transfers, each of which two of them send.
func (w *world) trade(nodes []*node, midway func()) {
	const accounts, opening, callers, rounds = 6, 20, 16, 6
	w.fund(accounts, opening)
	var paid [callers][rounds]bool
	errs := parallel(callers, func(i int) error {
		random := rand.New(rand.NewPCG(1, uint64(i/2)))
		for round := range rounds {
			if i == 0 && round == rounds/2 {
				midway()
			}
			from, to := 1+random.Int64N(accounts), 1+random.Int64N(accounts)
			once := dbversion.Once(fmt.Sprint(i/2, "-", round), [2]int64{from, to}, nil)
			err := tiered.ErrLost
			for errors.Is(err, tiered.ErrLost) {
				err = nodes[i%len(nodes)].transfer(from, to, i%5 == 0, once)
			}
			if paid[i][round] = err == nil; err != nil && !errors.Is(err, errFunds) {
				return err
			}
		}
		return nil
	})
	require.NoError(w, errors.Join(errs...))

	transfers := 0
	for i := 0; i < callers; i += 2 {
		for round := range rounds {
			if paid[i][round] || paid[i+1][round] {
				transfers++
			}
		}
	}
	assert.Positive(w, transfers)
	assert.Equal(w, 2*transfers, w.audit(accounts, opening))
}

func TestBooksBalance(t *testing.T) {
	onAll(t, func(w *world) { w.trade(w.fleet(3), func() {}) })
}

func TestBooksBalanceWhenTheLockServiceForgets(t *testing.T) {
	onAll(t, func(w *world) { w.trade(w.fleet(3), w.locks.Wipe) })
}

func TestBooksBalanceWithNoLockBetweenProcesses(t *testing.T) {
	onAll(t, func(w *world) { w.trade(w.fleet(3, unlocked), func() {}) })
}

func TestBooksBalanceUnderRowLocksAlone(t *testing.T) {
	onAll(t, func(w *world) {
		p := unlocked
		p.Commit.Check = policy.RowLock
		w.trade(w.fleet(3, p), func() {})
	})
}

func TestDegradedCallsGoOnAndRecover(t *testing.T) {
	onAll(t, func(w *world) {
		nodes := w.fleet(3, policy.Policy{Match: "account:*", Degrade: policy.On})
		w.trade(nodes, func() { w.locks.SetOutage(locktest.Failing) })
		n := nodes[0]
		assert.NotEmpty(w, n.events.of(tiered.EventDegrade))

		w.locks.SetOutage(locktest.NoOutage)
		w.until(func() bool {
			before := len(n.events.of(tiered.EventDegrade))
			require.NoError(w, n.apply(1, debit(0))())
			return len(n.events.of(tiered.EventDegrade)) == before
		})
	})
}

func TestAnOutageFailsCallsByDefault(t *testing.T) {
	on(t, func(w *world) {
		w.fund(1, 10)
		n := w.node()
		w.locks.SetOutage(locktest.Failing)
		for _, way := range ways {
			err := change(w.Context(), way, n.accounts.Row(1), spend, dbversion.WithWait(policy.MinLease))
			assert.ErrorIs(w, err, tiered.ErrUnavailable, way.name)
		}
		assert.EqualValues(w, 10, w.account(1).Balance)
	}, "sqlite")
}

func TestBooksBalanceInARush(t *testing.T) {
	onAll(t, func(w *world) {
		nodes := w.fleet(3, unlocked)
		dbversion.StartRush(nodes[0].accounts)
		dbversion.StartRush(nodes[1].accounts)
		w.trade(nodes, func() {})
	})
}
