package shop

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tierlock/tierlock/dbversion"
)

const maxQuantity = 1_000_000_000

// A Product is a SKU with its price and stock.
type Product struct {
	ID    ID    `json:"sku"`
	Price Money `json:"price"`
	Stock int64 `json:"stock"`
	// Supplied is the stock at the start, for the audit.
	Supplied int64 `json:"-"`
	Version  int64 `json:"-"`
}

// AddProduct creates a product, unless its SKU is taken.
func (s *Shop) AddProduct(ctx context.Context, key string, req Product) (added Product, err error) {
	if err := cmp.Or(req.ID.check("sku"), req.Price.check("price"), inRange("stock", req.Stock, 0, maxQuantity)); err != nil {
		return added, err
	}
	row := s.products.Row(req.ID).OrCreate()
	err = dbversion.Apply(ctx, dbversion.Rows{row}, func(*dbversion.Writes) error {
		if !row.IsNew() {
			return fmt.Errorf("product %s %w", req.ID, ErrExists)
		}
		p := row.Get()
		p.Price, p.Stock, p.Supplied = req.Price, req.Stock, req.Stock
		added = *p
		return nil
	}, dbversion.Once(key, req, &added))
	return added, err
}

// Product returns a product as last committed.
func (s *Shop) Product(ctx context.Context, sku ID) (Product, error) {
	return find[Product](ctx, s.db, "product", sku)
}
