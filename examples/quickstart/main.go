// Quickstart is the README's sample as a whole program: a hundred concurrent payments
// from one account, each sent twice. It makes tables in the database that it is given.
//
//	quickstart redis://127.0.0.1:6379 'user:password@tcp(127.0.0.1:3306)/scratch?interpolateParams=true'
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"

	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/tiered"
)

// An Account needs one integer Version field.
type Account struct{ ID, Balance, Version int64 }

// An Entry is a line of the ledger.
type Entry struct{ ID, AccountID, Amount int64 }

// A Payment is a client's request. A retry has the same ID.
type Payment struct {
	ID              string
	Account, Amount int64
}

var errInsufficientFunds = errors.New("insufficient funds")

func pay(ctx context.Context, accounts *dbversion.Table[Account], req Payment) error {
	return accounts.Apply(ctx, req.Account, func(a *Account, w *dbversion.Writes) error {
		if a.Balance < req.Amount {
			return errInsufficientFunds
		}
		a.Balance -= req.Amount
		w.Insert(&Entry{AccountID: a.ID, Amount: -req.Amount})
		return nil
	}, dbversion.Once(req.ID, req, nil)) // a retry is not charged again
}

func run(ctx context.Context, client *goredis.Client, db *gorm.DB) error {
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), redis.New(client)}})
	if err != nil {
		return err
	}
	defer p.Close()
	accounts, err := dbversion.New[Account](db, p, "account")
	if err != nil {
		return err
	}

	account := Account{Balance: 1000}
	if err := errors.Join(dbversion.Migrate(db), db.AutoMigrate(&Account{}, &Entry{}), db.Create(&account).Error); err != nil {
		return err
	}
	var payments errgroup.Group
	for range 100 {
		req := Payment{ID: rand.Text(), Account: account.ID, Amount: 3}
		for range 2 {
			payments.Go(func() error { return pay(ctx, accounts, req) })
		}
	}
	if err := errors.Join(payments.Wait(), db.First(&account).Error); err != nil {
		return err
	}
	fmt.Println("balance:", account.Balance)
	return nil
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: quickstart REDIS_URL MYSQL_DSN")
	}
	options, err := goredis.ParseURL(os.Args[1])
	if err != nil {
		log.Fatal("the Redis URL is not valid") // the error would quote its password
	}
	db, err := gorm.Open(mysql.Open(os.Args[2]))
	if err != nil {
		log.Fatal(err)
	}
	if err := run(context.Background(), goredis.NewClient(options), db); err != nil {
		log.Fatal(err)
	}
}
