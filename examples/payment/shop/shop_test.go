package shop_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/examples/payment/gateway"
	"github.com/tierlock/tierlock/examples/payment/shop"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world is a database and a lock service, on which a test can start shops.
type world struct {
	db      *gorm.DB
	backend *locktest.Memory
	gateway gateway.Gateway
}

func newWorld(t *testing.T) world {
	t.Helper()
	db, err := dburl.Open("sqlite://" + filepath.Join(t.TempDir(), "books.db") + "?_pragma=synchronous(OFF)")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dburl.Close(db)) })
	require.NoError(t, db.Migrator().CreateTable(append(shop.Models(), &gateway.Charge{})...))
	require.NoError(t, dbversion.Migrate(db))
	return world{db, locktest.NewMemory(), gateway.Gateway{DB: db}}
}

// shop starts an instance, and opens the account "ann" with 1,000 unless another has.
func (w world) shop(t *testing.T, g shop.Gateway) *shop.Shop {
	t.Helper()
	policies, err := policy.New(policy.Policy{Match: "*", Wait: time.Minute, Lease: time.Minute, Commit: policy.Commit{Timeout: time.Minute}})
	require.NoError(t, err)
	locks, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), w.backend}, Policies: policies})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, locks.Close()) })
	s, err := shop.New(w.db, locks, g)
	require.NoError(t, err)
	_, err = s.OpenAccount(t.Context(), "ann", shop.Account{ID: "ann", Balance: 1000})
	require.NoError(t, err)
	return s
}

func (w world) audit(t *testing.T) shop.Report {
	t.Helper()
	report, err := shop.Audit(t.Context(), w.db)
	require.NoError(t, err)
	return report
}

// afterCharge is a gateway that calls then once it has charged the card.
type afterCharge struct {
	shop.Gateway
	then func(ctx context.Context, key string) error
}

func (g afterCharge) Charge(ctx context.Context, key string, amount int64) (bool, error) {
	approved, err := g.Gateway.Charge(ctx, key, amount)
	return approved, errors.Join(err, g.then(ctx, key))
}

func TestAChargeIsRecordedOnceWhateverHappensAfterIt(t *testing.T) {
	t.Parallel()
	for name, mishap := range map[string]func(ctx context.Context, w world, key string) error{
		"the lock is lost": func(ctx context.Context, w world, key string) error {
			if w.backend.Lose("charge:" + key) {
				<-ctx.Done()
			}
			return nil
		},
		"the reply is lost": func(context.Context, world, string) error { return gateway.ErrUnavailable },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, w := t.Context(), newWorld(t)
			unlucky := w.shop(t, afterCharge{w.gateway, func(ctx context.Context, key string) error { return mishap(ctx, w, key) }})
			other := w.shop(t, w.gateway)
			req := shop.Payment{Account: "ann", Amount: 70}
			charges := func() []gateway.Charge {
				charges, err := gorm.G[gateway.Charge](w.db).Find(ctx)
				require.NoError(t, err)
				return charges
			}

			capture, err := unlucky.StartCapture(ctx, "k", req)
			require.NoError(t, err)
			require.Equal(t, shop.Pending, capture.Status)
			require.Len(t, charges(), 1)
			require.NoError(t, other.Reconcile(ctx, time.Now().Add(-time.Hour)))
			assert.EqualValues(t, 1, w.audit(t).Pending, "a young capture is left to its request")
			assert.NoError(t, w.audit(t).Err())

			require.NoError(t, other.Reconcile(ctx, time.Now().Add(48*time.Hour)))
			assert.Zero(t, w.audit(t).Pending)
			capture, err = unlucky.StartCapture(ctx, "k", req)
			require.NoError(t, err)
			assert.Equal(t, shop.Captured, capture.Status)
			assert.Equal(t, []gateway.Charge{{ID: string(capture.ID), Amount: 70}}, charges())
			ann, err := other.Account(ctx, "ann")
			require.NoError(t, err)
			assert.EqualValues(t, 1070, ann.Balance)
			assert.NoError(t, w.audit(t).Err())
		})
	}
}

// Two shops on different lock services stand for a lock that has failed unnoticed.
func TestACaptureIsCreditedOnceWithTwoHolders(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	rival := world{w.db, locktest.NewMemory(), w.gateway}.shop(t, w.gateway)
	s := w.shop(t, afterCharge{w.gateway, func(context.Context, string) error {
		return rival.Reconcile(t.Context(), time.Now().Add(48*time.Hour))
	}})
	capture, err := s.StartCapture(t.Context(), "k", shop.Payment{Account: "ann", Amount: 70})
	require.NoError(t, err)
	assert.Equal(t, shop.Captured, capture.Status)
	assert.NoError(t, w.audit(t).Err())
}

func TestASlotIsSettledOnceAndWhole(t *testing.T) {
	t.Parallel()
	ctx, w := t.Context(), newWorld(t)
	a, b := w.shop(t, w.gateway), w.shop(t, w.gateway)
	settle := func(s *shop.Shop, minute int) bool {
		ran, err := s.Settle(ctx, time.Date(2030, 1, 1, 0, minute, 0, 0, time.UTC))
		require.NoError(t, err)
		return ran
	}
	assert.True(t, settle(a, 1))

	// Together they would overflow an int64.
	orders := make([]shop.Order, 1030)
	for i := range orders {
		orders[i] = shop.Order{ID: shop.ID(fmt.Sprint(i)), Total: shop.MaxMoney}
	}
	require.NoError(t, w.db.CreateInBatches(orders, 50).Error)
	assert.False(t, settle(b, 1), "the slot is over, although its runner holds no lock")
	assert.True(t, settle(b, 3))
	assert.False(t, settle(a, 2))

	settlements, err := a.Settlements(ctx)
	require.NoError(t, err)
	require.Len(t, settlements, 2)
	assert.Equal(t, []shop.Money{30 * shop.MaxMoney, 1000 * shop.MaxMoney}, []shop.Money{settlements[0].Total, settlements[1].Total})
}
