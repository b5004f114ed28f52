package shop_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/examples/payment/shop"
)

// trade runs every flow once.
func trade(t *testing.T, s *shop.Shop) {
	t.Helper()
	ctx := t.Context()
	ok := func(_ any, err error) {
		t.Helper()
		require.NoError(t, err)
	}
	paid, err := s.Pay(ctx, "pay", shop.Payment{Account: "ann", Amount: 100})
	require.NoError(t, err)
	ok(s.Refund(ctx, "refund", shop.Refund{PaymentID: paid.ID, Amount: 100}))
	ok(s.OpenAccount(ctx, "bob", shop.Account{ID: "bob"}))
	ok(s.Transfer(ctx, "transfer", shop.Transfer{From: "ann", To: "bob", Amount: 50}))
	ok(s.AddProduct(ctx, "tea", shop.Product{ID: "tea", Price: 10, Stock: 5}))
	ok(s.Checkout(ctx, "cart", shop.Cart{Account: "ann", Items: []shop.Item{{SKU: "tea", Quantity: 2}}}))
	ok(s.StartSale(ctx, "sale", shop.Sale{ID: "tea", Price: 7, Quantity: 3}))
	ok(s.Buy(ctx, "buy", shop.Purchase{Sale: "tea", Account: "bob"}))
	ok(s.StartCapture(ctx, "card", shop.Payment{Account: "bob", Amount: 30}))
	ok(s.Settle(ctx, time.Now()))
}

func TestAuditCatchesCookedBooks(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	trade(t, w.shop(t, w.gateway))
	clean := w.audit(t)
	require.NoError(t, clean.Err())

	untried := make(map[string]bool)
	for _, f := range clean.Findings {
		untried[f.Rule] = true
	}
	for fraud, rule := range map[string]string{
		"UPDATE accounts SET balance = balance + 1 WHERE id = 'ann'":       "Every balance",
		"DELETE FROM accounts WHERE id = 'bob'":                            "Every balance",
		"UPDATE accounts SET balance = -1":                                 "No balance",
		"DELETE FROM entries WHERE kind = 'transfer' AND amount < 0":       "Every transfer",
		"UPDATE entries SET account_id = 'eve' WHERE kind = 'order'":       "Every order was paid",
		"INSERT INTO entries VALUES ('again', 'bob', 'order', -7)":         "Every order was paid",
		"UPDATE lines SET price = price - 1":                               "Every order's total",
		"DELETE FROM events":                                               "Every order has one event",
		"INSERT INTO events SELECT 'x' || id, topic, order_id FROM events": "Every order has one event",
		"UPDATE products SET stock = 5":                                    "Every product's stock",
		"UPDATE sales SET quantity = 2":                                    "Every flash sale's stock",
		"UPDATE products SET stock = -1, supplied = 1":                     "Nothing is oversold",
		"DELETE FROM entries WHERE kind = 'refund'":                        "Every refund",
		"INSERT INTO refunds SELECT 'x', payment_id, 1 FROM refunds":       "No payment is refunded",
		"UPDATE refunds SET payment_id = 'none'":                           "No payment is refunded",
		"UPDATE captures SET status = 'pending'":                           "Every finished capture",
		"INSERT INTO charges VALUES ('unrecorded', 5)":                     "The gateway's charges",
		"DELETE FROM charges":                                              "The gateway's charges",
		"UPDATE settlements SET total = total - 1":                         "Every settlement",
		"UPDATE orders SET settlement_id = '' WHERE flash_sale":            "Every settlement",
	} {
		cooked := world{db: w.db.Begin()}
		require.NoError(t, cooked.db.Exec(fraud).Error)
		report := cooked.audit(t)
		require.NoError(t, cooked.db.Rollback().Error)

		assert.ErrorContains(t, report.Err(), rule, fraud)
		maps.DeleteFunc(untried, func(name string, _ bool) bool { return strings.HasPrefix(name, rule) })
	}
	assert.Empty(t, untried, "every rule must be seen to fail")
}
