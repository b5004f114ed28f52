package dbversion_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/libtnb/sqlite"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// openShop returns a database in which account 7 holds 100, and a pipeline.
func openShop() (db *gorm.DB, p *tiered.Pipeline, closeShop func()) {
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	db, err = gorm.Open(sqlite.Open(filepath.Join(dir, "shop.db")))
	check(err)
	check(errors.Join(dbversion.Migrate(db), db.AutoMigrate(&Account{}, &Entry{}), db.Create(&Account{ID: 7, Balance: 100}).Error))
	p, err = tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New()}})
	check(err)
	return db, p, func() {
		pool, err := db.DB()
		check(errors.Join(err, p.Close(), pool.Close(), os.RemoveAll(dir)))
	}
}

func ExampleTable_Apply() {
	db, p, closeShop := openShop()
	defer closeShop()
	accounts, err := dbversion.New[Account](db, p, "account")
	check(err)

	pay := func(id string, amount int64) (receipt Receipt, err error) {
		err = accounts.Apply(context.Background(), 7, func(a *Account, w *dbversion.Writes) error {
			if a.Balance < amount {
				return errFunds
			}
			a.Balance -= amount
			w.Insert(&Entry{AccountID: a.ID, Amount: -amount})
			receipt = Receipt{Balance: a.Balance}
			return nil
		}, dbversion.Once(id, amount, &receipt))
		return receipt, err
	}
	fmt.Println(pay("first", 60))
	fmt.Println(pay("first", 60)) // a retry
	fmt.Println(pay("second", 60))
	// Output:
	// {40} <nil>
	// {40} <nil>
	// {0} insufficient funds
}

func ExampleTable_Update() {
	db, p, closeShop := openShop()
	defer closeShop()
	accounts, err := dbversion.New[Account](db, p, "account")
	check(err)

	// A bonus for the first entry only. It reads another table, so it is no job for Apply.
	for range 2 {
		check(accounts.Update(context.Background(), 7, func(a *Account, tx *gorm.DB) error {
			var entries int64
			if err := tx.Model(&Entry{}).Where("account_id = ?", a.ID).Count(&entries).Error; err != nil {
				return err
			}
			if entries == 0 {
				a.Balance += 5
			}
			fmt.Println(a.Balance)
			return tx.Create(&Entry{AccountID: a.ID}).Error
		}))
	}
	// Output:
	// 105
	// 105
}

func ExampleStock() {
	db, p, closeShop := openShop()
	defer closeShop()
	ctx := context.Background()
	accounts, err := dbversion.New[Account](db, p, "account")
	check(err)
	stock, err := dbversion.NewStock(db, p, "stock", 4)
	check(err)
	check(stock.Add(ctx, "sku-1", 5))

	for range 3 {
		wallet := accounts.Row(7)
		err := dbversion.Apply(ctx, dbversion.Rows{wallet, stock.Take("sku-1", 2)}, func(*dbversion.Writes) error {
			wallet.Get().Balance -= 20
			return nil
		})
		fmt.Println("sold out:", errors.Is(err, dbversion.ErrSoldOut))
	}
	fmt.Println(stock.Left(ctx, "sku-1"))
	// Output:
	// sold out: false
	// sold out: false
	// sold out: true
	// 1 <nil>
}

func ExampleFence() {
	db, p, closeShop := openShop()
	defer closeShop()

	fmt.Println(p.Do(context.Background(), "settlement", func(ctx context.Context) error {
		return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			if err := dbversion.Fence(tx, "settlement", tiered.FromContext(ctx).Token()); err != nil {
				return err
			}
			return tx.Create(&Entry{AccountID: 7}).Error
		})
	}))
	// Output: <nil>
}
