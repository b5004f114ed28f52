package shop

import (
	"context"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
)

// An Order is what a checkout or a purchase in a flash sale has bought.
type Order struct {
	ID        ID     `json:"id"`
	AccountID ID     `json:"account"`
	Total     Money  `json:"total"`
	Lines     []Line `json:"lines" gorm:"constraint:-"`
	// FlashSale says that the line's SKU names a [Sale], not a [Product].
	FlashSale bool `json:"flash_sale,omitempty"`
	// SettlementID is empty until the order is settled.
	SettlementID ID `json:"settlement,omitempty" gorm:"index"`
}

// A Line is one SKU of an order, at the price of one piece.
type Line struct {
	OrderID  ID    `json:"-" gorm:"primaryKey"`
	SKU      ID    `json:"sku" gorm:"primaryKey"`
	Quantity int64 `json:"quantity"`
	Price    Money `json:"price"`
}

// An Event is a row of the outbox. It is committed with its order, so a relay that
// publishes the outbox misses no order and announces none that failed.
type Event struct {
	ID      ID
	Topic   string `gorm:"size:32"`
	OrderID ID
}

// place charges the wallet for the order's lines, and inserts the order with its
// lines, its ledger entry and its event.
func (o *Order) place(wallet *Account, w *dbversion.Writes) error {
	for _, line := range o.Lines {
		if line.Price > (MaxMoney-o.Total)/Money(line.Quantity) {
			return ErrOverflow
		}
		o.Total += line.Price * Money(line.Quantity)
	}
	entry, err := wallet.post(KindOrder, o.ID, -o.Total)
	if err != nil {
		return err
	}
	w.Insert(o, entry, &Event{ID: newID(), Topic: "order.placed", OrderID: o.ID})
	return nil
}

// Order returns an order, with its lines in order of SKU.
func (s *Shop) Order(ctx context.Context, id ID) (Order, error) {
	bySKU := func(db *gorm.DB) *gorm.DB { return db.Order("sku") }
	return find[Order](ctx, s.db.Preload("Lines", bySKU), "order", id)
}
