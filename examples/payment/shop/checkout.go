package shop

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tierlock/tierlock/dbversion"
)

const maxItems = 100

// A Cart asks for several products, to be paid from an account.
type Cart struct {
	Account ID     `json:"account"`
	Items   []Item `json:"items"`
}

// An Item is a quantity of one product.
type Item struct {
	SKU      ID    `json:"sku"`
	Quantity int64 `json:"quantity"`
}

// Checkout takes the stock, charges the wallet and inserts the order with its lines
// and its outbox event: rows of six tables, all or nothing.
func (s *Shop) Checkout(ctx context.Context, key string, req Cart) (order Order, err error) {
	if err := req.check(); err != nil {
		return order, err
	}
	wallet := s.accounts.Row(req.Account)
	rows := dbversion.Rows{wallet}
	products := make([]*dbversion.Row[Product], len(req.Items))
	for i, item := range req.Items {
		products[i] = s.products.Row(item.SKU)
		rows = append(rows, products[i])
	}
	err = dbversion.Apply(ctx, rows, func(w *dbversion.Writes) error {
		// The function may run again after a conflict, so it starts the order afresh.
		order = Order{ID: newID(), AccountID: req.Account}
		for i, item := range req.Items {
			p := products[i].Get()
			if p.Stock < item.Quantity {
				return fmt.Errorf("%w: %d of %s left", dbversion.ErrSoldOut, p.Stock, p.ID)
			}
			p.Stock -= item.Quantity
			order.Lines = append(order.Lines, Line{SKU: p.ID, Quantity: item.Quantity, Price: p.Price})
		}
		return order.place(wallet.Get(), w)
	}, dbversion.Once(key, req, &order))
	return order, err
}

func (c Cart) check() error {
	err := cmp.Or(c.Account.check("account"), inRange("the number of items", len(c.Items), 1, maxItems))
	seen := make(map[ID]bool)
	for _, item := range c.Items {
		err = cmp.Or(err, item.SKU.check("sku"), inRange("quantity", item.Quantity, 1, maxQuantity))
		if err == nil && seen[item.SKU] {
			err = fmt.Errorf("%w: sku %s is listed twice", ErrInvalid, item.SKU)
		}
		seen[item.SKU] = true
	}
	return err
}
