package dbversion_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/tiered"
)

type Receipt struct{ Balance int64 }

// pay debits an account once.
func (n *node) pay(way way, account int64, id string, amount int64) (receipt Receipt, err error) {
	row := n.accounts.Row(account)
	err = way.run(n.Context(), dbversion.Rows{row}, func() error {
		if row.Get().Balance < amount {
			return errFunds
		}
		row.Get().Balance -= amount
		receipt.Balance = row.Get().Balance
		return nil
	}, dbversion.Once(id, amount, &receipt))
	return receipt, err
}

func TestOnceAnswersARepeatWithTheFirstResult(t *testing.T) {
	onAll(t, bothWays(func(n *node, way way, account int64) {
		id := way.name
		_, err := n.pay(way, account, id, 101)
		require.Equal(n, errFunds, err, "which is not stored")
		for _, node := range []*node{n, n.node()} {
			receipt, err := node.pay(way, account, id, 60)
			require.NoError(n, err)
			assert.EqualValues(n, 40, receipt.Balance)
		}
		_, err = n.pay(way, account, id, 1)
		assert.ErrorIs(n, err, dbversion.ErrIDReused)
		assert.NoError(n, change(n.Context(), way, n.accounts.Row(99), spend, dbversion.Once(id, 60, nil)), "a repeat needs no row")
		assert.Equal(n, Account{ID: account, Balance: 40, Version: 1}, n.account(account))
	}))
}

func TestOnceComparesIDsExactlyWithinATable(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(1, 100)
		n := w.node()
		long := strings.Repeat("x", dbversion.MaxIDLen-1)
		ids := []string{"a", "A", "a ", "á", "a\x00", "\xff'?", "b:c", long + "1", long + "2"}
		names := []string{"account", "account:b", strings.Repeat("n", dbversion.MaxNameLen)}
		for range 2 {
			for _, name := range names {
				for _, id := range append(ids, "c") {
					require.NoError(w, tableOf[Account](n, name).Apply(w.Context(), 1, debit(1), dbversion.Once(id, nil, nil)))
				}
			}
		}
		assert.Equal(w, 30, w.audit(1, 100))
	})
}

func TestOnceWithinOneGroup(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(1, 100)
		n := w.node()
		receipts := make([]Receipt, 4)
		pay := func(i int, id string, amount int64) func() error {
			return func() (err error) { receipts[i], err = n.pay(ways[1], 1, id, amount); return err }
		}
		errs := n.together(pay(0, "a", 1), pay(1, "b", 2), pay(2, "a", 1), pay(3, "a", 5))
		assert.NoError(w, errors.Join(errs[:3]...))
		assert.ErrorIs(w, errs[3], dbversion.ErrIDReused)
		assert.Equal(w, []Receipt{{99}, {97}, {99}, {}}, receipts)
		assert.Equal(w, []int{4}, n.events.groups())
	})
}

func TestOnceRacesOnDifferentRows(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(8, 100)
		nodes := w.fleet(4)
		require.NoError(w, errors.Join(parallel(8, func(i int) error {
			return errorOf(nodes[i%4].pay(ways[i/4], int64(i+1), "id", 1))
		})...))
		var total int64
		require.NoError(w, w.db.Raw("SELECT SUM(balance) FROM accounts").Scan(&total).Error)
		assert.EqualValues(w, 799, total)
	})
}

func TestOnceOverrulesAnErrorThatATwinCaused(t *testing.T) {
	onServers(t, func(w *world) {
		w.fund(1, 100)
		nodes := w.fleet(2, unlocked)
		book := func(_ *Account, tx *gorm.DB) error { return tx.Create(&Entry{Ref: new("id")}).Error }
		require.NoError(w, nodes[0].accounts.Update(w.Context(), 1, func(a *Account, tx *gorm.DB) error {
			require.NoError(w, nodes[1].accounts.Update(w.Context(), 1, book, dbversion.Once("id", nil, nil)))
			return book(a, tx)
		}, dbversion.Once("id", nil, nil)))
		assert.Len(w, w.entries(), 1)
	})
}

func TestPurgeForgetsTheTablesOldIDs(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(1, 100)
		n := w.node()
		require.NoError(w, errorOf(n.pay(ways[1], 1, "old", 1)))
		w.exec("UPDATE tierlock_once SET created = created - ?", (2 * time.Hour).Milliseconds())
		require.NoError(w, errorOf(n.pay(ways[1], 1, "new", 10)))
		for _, name := range []string{"accoun", "accounu", "account:"} { // whose ids must stay
			require.NoError(w, tableOf[Account](n, name).Apply(w.Context(), 1, debit(0), dbversion.Once("old", nil, nil)))
		}
		w.exec("UPDATE tierlock_once SET created = 0 WHERE id <> ? AND id <> ?", []byte("7:account:old"), []byte("7:account:new"))
		ancient := make([]map[string]any, 1001)
		for i := range ancient {
			ancient[i] = map[string]any{"id": append([]byte("7:account:"), byte(i), byte(i>>8)), "digest": []byte{0}, "result": []byte{0}, "txn": 0, "created": 0}
		}
		require.NoError(w, w.db.Table("tierlock_once").CreateInBatches(ancient, 100).Error)

		purged, err := n.accounts.Purge(w.Context(), time.Hour)
		require.NoError(w, err)
		assert.EqualValues(w, 1002, purged)
		require.NoError(w, errors.Join(errorOf(n.pay(ways[1], 1, "old", 1)), errorOf(n.pay(ways[1], 1, "new", 10))))
		assert.EqualValues(w, 88, w.account(1).Balance)
		assert.ErrorContains(w, errorOf(n.accounts.Purge(w.Context(), -1)), "negative")

		stock := n.stock(1)
		require.NoError(w, stock.Add(w.Context(), "sku", 1, dbversion.Once("old", nil, nil)))
		purged, err = stock.Purge(w.Context(), 0)
		require.NoError(w, err)
		assert.EqualValues(w, 1, purged)
	})
}

func TestOnceRefusesBadUse(t *testing.T) {
	on(t, func(w *world) {
		w.fund(1, 100)
		n := w.node()
		type hidden struct{ amount int }
		for want, once := range map[string]dbversion.Option{
			"not 0":                 dbversion.Once("", nil, nil),
			"not 256":               dbversion.Once(strings.Repeat("x", 256), nil, nil),
			"must be a pointer":     dbversion.Once("id", nil, Receipt{}),
			"request for Once: js":  dbversion.Once("id", func() {}, nil),
			"result for Once: json": dbversion.Once("id", nil, new(chan int)),
			"no exported field":     dbversion.Once("id", hidden{amount: 1}, nil),
		} {
			err := n.apply(1, debit(1), once)()
			assert.ErrorIs(w, err, tiered.ErrInvalidOption)
			assert.ErrorContains(w, err, want)
		}
		w.exec("DROP TABLE tierlock_once")
		assert.ErrorContains(w, errorOf(n.pay(ways[1], 1, "id", 1)), "run dbversion.Migrate")
		assert.Zero(w, w.account(1).Version)

		require.NoError(w, errors.Join(parallel(3, func(int) error { return dbversion.Migrate(w.db) })...))
		assert.NoError(w, errorOf(n.pay(ways[1], 1, "id", 1)))
	}, "sqlite")
}
