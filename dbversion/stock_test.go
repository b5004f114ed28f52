package dbversion_test

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/tiered"
)

func (n *node) stock(stripes int) *dbversion.Stock {
	s, err := dbversion.NewStock(n.db, n.p, "stock", stripes)
	require.NoError(n, err)
	return s
}

func (w *world) left(s *dbversion.Stock, item string) int64 {
	left, err := s.Left(w.Context(), item)
	require.NoError(w, err)
	return left
}

func nothing() error { return nil }

func (w *world) flashSale(nodes []*node) {
	const buyers, items = 60, 25
	w.fund(buyers, 10)
	stocks := []*dbversion.Stock{nodes[0].stock(4), nodes[1].stock(4)}
	require.NoError(w, stocks[0].Add(w.Context(), "sku", items))

	buy := func(i int) error {
		wallet := nodes[i%2].accounts.Row(i + 1)
		return ways[min(i%7, 1)].run(w.Context(), dbversion.Rows{wallet, stocks[i%2].Take("sku", 1)}, func() error {
			wallet.Get().Balance -= 3
			return nil
		}, dbversion.Once(strconv.Itoa(i), nil, nil))
	}
	first := parallel(buyers, buy)
	require.Equal(w, items, count(first, nil), errors.Join(first...))
	require.Equal(w, buyers-items, count(first, dbversion.ErrSoldOut))
	assert.Zero(w, w.left(stocks[1], "sku"))

	for i, err := range parallel(buyers, buy) {
		assert.Equal(w, first[i] == nil, err == nil, "a repeat gets the first answer: %v", err)
		assert.Equal(w, err == nil, w.account(int64(i+1)).Balance == 7)
	}
}

func TestFlashSaleSellsExactlyTheStock(t *testing.T) {
	onAll(t, func(w *world) { w.flashSale(w.fleet(2)) })
}

func TestFlashSaleWithNoLockBetweenProcesses(t *testing.T) {
	onAll(t, func(w *world) { w.flashSale(w.fleet(2, unlocked)) })
}

func TestStockTakesFromSeveralStripes(t *testing.T) {
	onAll(t, func(w *world) {
		s := w.node().stock(4)
		for _, way := range ways {
			take := func(refs ...dbversion.Ref) error { return way.run(w.Context(), refs, nothing) }
			require.ErrorIs(w, take(s.Take(way.name, 1)), dbversion.ErrSoldOut)
			require.NoError(w, s.Add(w.Context(), way.name, 10))
			var spread []int
			require.NoError(w, w.db.Raw("SELECT quantity FROM tierlock_stock WHERE item = ? ORDER BY stripe", way.name).Scan(&spread).Error)
			assert.Equal(w, []int{3, 3, 2, 2}, spread)

			require.NoError(w, take(s.Take(way.name, 1)))
			require.NoError(w, take(s.Take(way.name, 2), s.Take(way.name, 3)))
			require.ErrorIs(w, take(s.Take(way.name, 5)), dbversion.ErrSoldOut)
			refused := way.run(w.Context(), dbversion.Rows{s.Take(way.name, 4)}, func() error { return errFunds })
			require.Equal(w, errFunds, refused)
			assert.EqualValues(w, 4, w.left(s, way.name))
			require.NoError(w, take(s.Take(way.name, 4), s.Put("other", 1)))
			assert.Zero(w, w.left(s, way.name))
		}
		assert.EqualValues(w, 2, w.left(s, "other"))
		assert.Zero(w, w.left(s, "OTHER"))
	})
}

func TestStockTakesFromAFreeStripe(t *testing.T) {
	on(t, func(w *world) {
		n, rival := w.node(), w.node()
		s := n.stock(3)
		require.NoError(w, s.Add(w.Context(), "a:b", 30))
		lease, err := rival.p.LockMany(w.Context(), []string{`stock:a\:b:1`, `stock:a\:b:3`})
		require.NoError(w, err)
		defer func() { _ = lease.Unlock() }()

		for _, way := range ways {
			require.NoError(w, way.run(w.Context(), dbversion.Rows{s.Take("a:b", 2)}, nothing))
		}
		var spread []int
		require.NoError(w, w.db.Raw("SELECT quantity FROM tierlock_stock ORDER BY stripe").Scan(&spread).Error)
		assert.Equal(w, []int{10, 6, 10}, spread)
	}, "sqlite")
}

func TestStockRefusesBadUse(t *testing.T) {
	on(t, func(w *world) {
		n := w.node()
		for _, stripes := range []int{0, dbversion.MaxStripes + 1} {
			_, err := dbversion.NewStock(n.db, n.p, "stock", stripes)
			assert.ErrorContains(w, err, "stripes")
		}
		s := n.stock(2)
		for _, item := range []string{"", "\xff", "a\x00", strings.Repeat("x", dbversion.MaxItemLen+1)} {
			assert.ErrorIs(w, s.Add(w.Context(), item, 1), tiered.ErrInvalidKey)
			_, err := s.Left(w.Context(), item)
			assert.ErrorIs(w, err, tiered.ErrInvalidKey)
		}
		assert.ErrorIs(w, s.Add(w.Context(), "sku", 0), tiered.ErrInvalidOption)
		require.NoError(w, s.Add(w.Context(), "sku", math.MaxInt64))
		assert.ErrorContains(w, s.Add(w.Context(), "sku", 1), "overflows")

		take := func(refs ...dbversion.Ref) error {
			return dbversion.Update(w.Context(), refs, func(*gorm.DB) error { return nil })
		}
		assert.ErrorIs(w, take(s.Take("sku", -1)), tiered.ErrInvalidOption)
		assert.ErrorContains(w, take(s.Take("sku", math.MaxInt64), s.Take("sku", 1)), "overflows")
		for _, stripes := range []int{1, 8} {
			assert.ErrorIs(w, take(n.stock(stripes).Take("sku", 1)), tiered.ErrCapacity)
		}
		assert.EqualValues(w, int64(math.MaxInt64), w.left(s, "sku"))
	}, "sqlite")
}
