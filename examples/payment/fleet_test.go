package main

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/examples/payment/shop"
	"github.com/tierlock/tierlock/internal/dburl"
)

var full = flag.Bool("full", false, "sell 1,000 items to 20,000 buyers in TestFleet, and not 60 to 600")

// A fleet is a client of several instances, as a load balancer and a retrying client make one.
type fleet struct {
	instances []*instance
	// cut counts the requests whose connection broke.
	cut atomic.Int64
}

// post tries one instance after another, under one key, until it has a verdict.
func (f *fleet) post(ctx context.Context, turn int, path, key, body string) (response, error) {
	for ; ctx.Err() == nil; turn++ {
		r, err := f.instances[turn%len(f.instances)].send(ctx, http.MethodPost, path, key, body)
		switch {
		case err != nil && !strings.Contains(err.Error(), "dial"):
			f.cut.Add(1)
		case err != nil:
		case r.status == http.StatusInternalServerError:
			return r, fmt.Errorf("%s: %s", path, r.body)
		case r.header.Get("Retry-After") == "":
			return r, nil
		default:
			time.Sleep(tick)
		}
	}
	return response{}, ctx.Err()
}

// crowd calls do for 0 to n-1, on many connections at once.
func crowd(t *testing.T, n int, do func(ctx context.Context, i int) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*patience)
	defer cancel()
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(min(n/20, 192))
	for i := range n {
		calls.Go(func() error { return do(ctx, i) })
	}
	require.NoError(t, calls.Wait())
}

// Three instances sell a flash sale's stock, while every tenth buyer also pays from one hot
// account and every hundredth charges a card. One instance is killed when a third is sold.
func TestFleet(t *testing.T) {
	t.Parallel()
	const price, wallet, hot = 1999, 5000, 1_000_000
	items, buyers := 60, 600
	if *full {
		items, buyers = 1000, 20_000
	}
	db, redis := mysqlDB(t), privateRedis(t).URL()
	policies := writePolicy(t, `policies: [{match: "*", wait: 1m, lease: 3s}, {match: migration, lease: 1m}]`)
	var f fleet
	for range 3 {
		f.instances = append(f.instances, startInstance(t, "-db", db, "-redis", redis, "-policy", policies,
			"-settle-every", "500ms", "-reconcile-every", "200ms", "-gateway-delay", "50ms", "-gateway-failures", "0.5"))
	}
	for _, in := range f.instances {
		in.get(t, http.StatusOK, "/settlements")
	}
	survivor, victim := f.instances[0], f.instances[2]

	create := func(ctx context.Context, turn int, path, key, body string) error {
		r, err := f.post(ctx, turn, path, key, body)
		if err == nil && r.status != http.StatusCreated && r.status != http.StatusAccepted {
			err = fmt.Errorf("%s: %d %s", path, r.status, r.body)
		}
		return err
	}
	require.NoError(t, create(t.Context(), 0, "/sales", "drop", fmt.Sprintf(`{"id":"drop","price":%d,"quantity":%d}`, price, items)))
	require.NoError(t, create(t.Context(), 1, "/accounts", "hot", fmt.Sprintf(`{"id":"hot","balance":%d}`, hot)))
	crowd(t, buyers, func(ctx context.Context, i int) error {
		return create(ctx, i, "/accounts", fmt.Sprint("open-", i), fmt.Sprintf(`{"id":"buyer-%d","balance":%d}`, i, wallet))
	})

	buy := func(ctx context.Context, turn, i int) (response, error) {
		return f.post(ctx, turn, "/purchases", fmt.Sprint("buy-", i), fmt.Sprintf(`{"sale":"drop","account":"buyer-%d"}`, i))
	}
	var sold atomic.Int64
	verdicts := make([]response, buyers)
	start := time.Now()
	crowd(t, buyers, func(ctx context.Context, i int) (err error) {
		if i%10 == 0 {
			err = create(ctx, i, "/payments", fmt.Sprint("pay-", i), amount("hot", 7))
		}
		if i%100 == 2 && err == nil {
			err = create(ctx, i, "/captures", fmt.Sprint("card-", i), amount("hot", 1000))
		}
		if err != nil {
			return err
		}
		verdicts[i], err = buy(ctx, i, i)
		if verdicts[i].status == http.StatusCreated && sold.Add(1) == int64(items/3) {
			return victim.cmd.Process.Kill()
		}
		return err
	})
	t.Logf("%d buyers were answered in %v; the kill cut %d requests short", buyers, time.Since(start), f.cut.Load())
	require.EqualError(t, victim.wait(), "signal: killed")
	require.Positive(t, f.cut.Load(), "the kill must hit requests under way")
	assert.EqualValues(t, items, sold.Load())

	// A winner who asks again, elsewhere and after the stock is gone, gets the same order.
	crowd(t, buyers, func(ctx context.Context, i int) error {
		if verdicts[i].status != http.StatusCreated {
			assert.Equal(t, "sold_out", verdicts[i].text("code"))
			return nil
		}
		again, err := buy(ctx, i+1, i)
		assert.Equal(t, verdicts[i].body, again.body)
		return err
	})
	assert.Contains(t, survivor.get(t, http.StatusOK, "/sales/drop").body, `"left":0`)

	books, err := openDB(t.Context(), db)
	require.NoError(t, err)
	defer dburl.Close(books)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var pending, settled int
		require.NoError(c, books.Model(&shop.Capture{}).Where("status = ?", shop.Pending).Select("COUNT(*)").Scan(&pending).Error)
		require.NoError(c, books.Model(&shop.Settlement{}).Select("COALESCE(SUM(total), 0)").Scan(&settled).Error)
		assert.Equal(c, []int{0, items * price}, []int{pending, settled})
	}, patience, 5*tick)

	// Everybody has paid for just what they were told that they had bought.
	want := map[shop.ID]shop.Money{"hot": shop.Money(hot - 7*buyers/10 + 1000*buyers/100)}
	for i, verdict := range verdicts {
		id := shop.ID(fmt.Sprint("buyer-", i))
		if want[id] = wallet; verdict.status == http.StatusCreated {
			want[id] -= price
		}
	}
	accounts, err := gorm.G[shop.Account](books).Find(t.Context())
	require.NoError(t, err)
	require.Len(t, accounts, len(want))
	for _, a := range accounts {
		require.Equal(t, want[a.ID], a.Balance, a.ID)
	}
	assert.Contains(t, requireBalanced(t, db), fmt.Sprintf("orders: %d, pending captures: 0", items))

	slots := make(map[string]bool)
	for _, in := range f.instances {
		if in != victim {
			in.stop(t)
		}
		for line := range strings.Lines(in.log.String()) {
			if _, slot, ok := strings.Cut(line, "settlement ran"); ok {
				assert.False(t, slots[slot], "settled twice:%s", slot)
				slots[slot] = true
			}
		}
	}
	assert.NotEmpty(t, slots)
}
