// Package shop keeps accounts, stock and orders. Each flow shows one way to use tierlock,
// in a file of its own:
//
//	pay.go       Apply and Once on one hot row
//	account.go   create if absent
//	transfer.go  two rows
//	checkout.go  rows of several tables, all or nothing
//	refund.go    Update, for code that has to query
//	capture.go   Do around a slow call to another system
//	sale.go      striped stock
//	settle.go    a job that runs once for each slot
//
// Every flow that changes something takes a key. A repeat with the same key and request
// changes nothing and gets the first result.
package shop

import (
	"context"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/tiered"
)

// A Shop is one instance's view of the books. It is safe for concurrent use, and any
// number of instances may share a database.
type Shop struct {
	db      *gorm.DB
	locks   *tiered.Pipeline
	gateway Gateway

	accounts *dbversion.Table[Account]
	products *dbversion.Table[Product]
	captures *dbversion.Table[Capture]
	sales    *dbversion.Table[Sale]
	stock    *dbversion.Stock
}

// New returns a shop on a database that has the tables of [Models] and of
// dbversion.Migrate. The names given here begin the keys that policies match.
func New(db *gorm.DB, locks *tiered.Pipeline, gateway Gateway) (*Shop, error) {
	s := &Shop{db: db, locks: locks, gateway: gateway}
	var errs [5]error
	s.accounts, errs[0] = dbversion.New[Account](db, locks, "account")
	s.products, errs[1] = dbversion.New[Product](db, locks, "product")
	s.captures, errs[2] = dbversion.New[Capture](db, locks, "capture")
	s.sales, errs[3] = dbversion.New[Sale](db, locks, "sale")
	s.stock, errs[4] = dbversion.NewStock(db, locks, "sale-stock", stripes)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return s, nil
}

// Purge forgets the keys of requests that are older than age. A key belongs to the
// table of its call's first row.
func (s *Shop) Purge(ctx context.Context, age time.Duration) error {
	for _, purge := range []func(context.Context, time.Duration) (int64, error){
		s.accounts.Purge, s.products.Purge, s.captures.Purge, s.sales.Purge,
	} {
		if _, err := purge(ctx, age); err != nil {
			return err
		}
	}
	return nil
}

// Models returns a value for each of the shop's tables.
func Models() []any {
	return []any{
		&Account{}, &Entry{}, &Refund{}, &Product{}, &Order{}, &Line{}, &Event{},
		&Capture{}, &Sale{}, &Settlement{}, &plainRequest{},
	}
}

// find reads the row with the given ID. Its errors call the row what.
func find[T any](ctx context.Context, db *gorm.DB, what string, id ID) (row T, err error) {
	if err := id.check(what); err != nil {
		return row, err
	}
	err = db.WithContext(ctx).Take(&row, "id = ?", id).Error
	return row, named(err, what, id)
}

// named gives a missing row the same error as Apply and Update do.
func named(err error, what string, id ID) error {
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return fmt.Errorf("%s %s: %w", what, id, dbversion.ErrNotFound)
	}
	return err
}
