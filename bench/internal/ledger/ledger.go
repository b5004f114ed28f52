// Package ledger holds the tables that payments change, and audits them.
package ledger

import (
	"context"
	"fmt"

	"gorm.io/gorm"
)

const (
	// Merchant is the account that transfers credit. Payers follow it.
	Merchant = 1
	// opening is more than any run can spend, so that no payment is refused.
	opening = 1 << 50
)

// Payer returns the account with the given index, counted from zero.
func Payer(index int) int64 { return Merchant + 1 + int64(index) }

// An Account is the narrow row.
type Account struct {
	ID      int64 `gorm:"primaryKey;autoIncrement:false"`
	Balance int64
	Version int64
}

// A WideAccount is the row of 40 columns.
type WideAccount struct {
	Account
	Holder   string  `gorm:"size:64"`
	Home     Address `gorm:"embedded;embeddedPrefix:home_"`
	Billing  Address `gorm:"embedded;embeddedPrefix:billing_"`
	Shipping Address `gorm:"embedded;embeddedPrefix:shipping_"`
	Bank     Address `gorm:"embedded;embeddedPrefix:bank_"`
}

// An Address is nine of a wide row's columns.
type Address struct {
	Name, Street, City, Region, Country, Phone string `gorm:"size:64"`
	Postcode, Floor                            int64
	Verified                                   bool
}

// An Entry records one payment.
type Entry struct {
	ID    int64
	Payer int64
	// Payee is zero, except in a transfer.
	Payee  int64
	Amount int64
}

// TableName keeps the benchmark out of a shared database's other tables.
func (Account) TableName() string { return "bench_accounts" }

// TableName keeps the benchmark out of a shared database's other tables.
func (Entry) TableName() string { return "bench_entries" }

// Row gives code that is generic over both widths the columns that they share.
func (a *Account) Row() *Account { return a }

// Reset makes the tables anew, with the merchant and so many payers.
func Reset(ctx context.Context, db *gorm.DB, payers int, wide bool) error {
	if !wide {
		return reset(db.WithContext(ctx), payers, func(a Account) Account { return a })
	}
	address := Address{
		Name: "Head office", Street: "1 Example Street", City: "Example City", Region: "North",
		Country: "Exampleland", Phone: "555 0100", Postcode: 12345, Floor: 3, Verified: true,
	}
	return reset(db.WithContext(ctx), payers, func(a Account) WideAccount {
		return WideAccount{Account: a, Holder: "Example Trading Ltd", Home: address, Billing: address, Shipping: address, Bank: address}
	})
}

func reset[T any](db *gorm.DB, payers int, model func(Account) T) error {
	rows := make([]T, 1+payers)
	for i := range rows {
		rows[i] = model(Account{ID: Merchant + int64(i), Balance: opening})
	}
	if err := db.Migrator().DropTable(new(T), new(Entry)); err != nil {
		return fmt.Errorf("drop the tables: %w", err)
	}
	if err := db.Migrator().CreateTable(new(T), new(Entry)); err != nil {
		return fmt.Errorf("create the tables: %w", err)
	}
	if err := db.CreateInBatches(rows, 500).Error; err != nil {
		return fmt.Errorf("open the accounts: %w", err)
	}
	// A planner that takes the new table for empty would scan it.
	analyze := "ANALYZE bench_accounts"
	if db.Name() == "mysql" {
		analyze = "ANALYZE TABLE bench_accounts"
	}
	return db.Exec(analyze).Error
}

// A Total counts payments and sums their amounts.
type Total struct{ Count, Amount int64 }

// Add includes other in t.
func (t *Total) Add(other Total) {
	t.Count += other.Count
	t.Amount += other.Amount
}

// Audit checks that the ledger holds exactly the payments that callers were told
// had succeeded, and that it explains each account's balance and version.
func Audit(ctx context.Context, db *gorm.DB, acknowledged Total) error {
	db = db.WithContext(ctx)
	var flows []struct{ Payer, Payee, Count, Amount int64 }
	err := db.Model(&Entry{}).Select("payer, payee, COUNT(*) AS count, SUM(amount) AS amount").Group("payer, payee").Scan(&flows).Error
	if err != nil {
		return fmt.Errorf("read the ledger: %w", err)
	}
	var recorded Total
	changes := make(map[int64]Total)
	change := func(account int64, by Total) {
		by.Add(changes[account])
		changes[account] = by
	}
	for _, flow := range flows {
		recorded.Add(Total{flow.Count, flow.Amount})
		change(flow.Payer, Total{flow.Count, -flow.Amount})
		change(flow.Payee, Total{flow.Count, flow.Amount})
	}
	if recorded != acknowledged {
		return fmt.Errorf("the books are off: callers made %d payments of %d in all, but the ledger holds %d of %d",
			acknowledged.Count, acknowledged.Amount, recorded.Count, recorded.Amount)
	}

	var accounts []Account
	if err := db.Select("id", "balance", "version").Find(&accounts).Error; err != nil {
		return fmt.Errorf("read the accounts: %w", err)
	}
	for _, a := range accounts {
		if c := changes[a.ID]; a.Balance-opening != c.Amount || a.Version != c.Count {
			return fmt.Errorf("the books are off: account %d moved by %d in %d versions, but by %d in %d ledger rows",
				a.ID, a.Balance-opening, a.Version, c.Amount, c.Count)
		}
	}
	return nil
}
