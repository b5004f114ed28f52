package shop

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tierlock/tierlock/dbversion"
)

// stripes is how many rows a sale's stock is spread over, each with a lock of its own.
const stripes = 16

// A Sale offers a quantity of one item to whoever comes first. It never changes.
type Sale struct {
	ID       ID    `json:"id"`
	Price    Money `json:"price"`
	Quantity int64 `json:"quantity"`
	Version  int64 `json:"-"`
}

// SaleState is a sale with the quantity that is left.
type SaleState struct {
	Sale
	Left int64 `json:"left"`
}

// A Purchase asks for one piece of a sale.
type Purchase struct {
	Sale    ID `json:"sale"`
	Account ID `json:"account"`
}

// StartSale creates a sale with its stock, unless its ID is taken.
func (s *Shop) StartSale(ctx context.Context, key string, req Sale) (Sale, error) {
	if err := cmp.Or(req.ID.check("id"), req.Price.check("price"), inRange("quantity", req.Quantity, 1, maxQuantity)); err != nil {
		return Sale{}, err
	}
	row := s.sales.Row(req.ID).OrCreate()
	return req, dbversion.Apply(ctx, dbversion.Rows{row, s.stock.Put(string(req.ID), req.Quantity)}, func(*dbversion.Writes) error {
		if !row.IsNew() {
			return fmt.Errorf("sale %s %w", req.ID, ErrExists)
		}
		row.Get().Price, row.Get().Quantity = req.Price, req.Quantity
		return nil
	}, dbversion.Once(key, req, nil))
}

// Buy takes a piece from whichever stripe is free, and charges the wallet in the same
// commit. It fails with dbversion.ErrSoldOut only when all stripes are empty.
func (s *Shop) Buy(ctx context.Context, key string, req Purchase) (order Order, err error) {
	if err := cmp.Or(req.Sale.check("sale"), req.Account.check("account")); err != nil {
		return order, err
	}
	sale, err := find[Sale](ctx, s.db, "sale", req.Sale)
	if err != nil {
		return order, err
	}
	wallet := s.accounts.Row(req.Account)
	err = dbversion.Apply(ctx, dbversion.Rows{wallet, s.stock.Take(string(sale.ID), 1)}, func(w *dbversion.Writes) error {
		order = Order{ID: newID(), AccountID: req.Account, FlashSale: true, Lines: []Line{{SKU: sale.ID, Quantity: 1, Price: sale.Price}}}
		return order.place(wallet.Get(), w)
	}, dbversion.Once(key, req, &order))
	return order, err
}

// Sale returns a sale and what is left of it.
func (s *Shop) Sale(ctx context.Context, id ID) (state SaleState, err error) {
	if state.Sale, err = find[Sale](ctx, s.db, "sale", id); err != nil {
		return state, err
	}
	state.Left, err = s.stock.Left(ctx, string(id))
	return state, err
}
