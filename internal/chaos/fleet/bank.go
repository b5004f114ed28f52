package fleet

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/internal/chaos/history"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/tiered"
)

// All workers fight over one small group of accounts, and move on to the next after
// a while: checking an account's history takes memory by the square of its length.
const (
	groupSize = 6
	groupTime = 5 * time.Second
	// unlocked ends the id of one account in each group. It has no distributed lock,
	// so the commit check has rivals to catch even between faults.
	unlocked = "unlocked"
)

func groupsFor(d time.Duration) int { return 1 + int(d/groupTime) }

func groupAt(t history.Time, groups int) int { return int(t/history.Time(groupTime)) % groups }

func accountID(group, i int) string {
	return fmt.Sprintf("%d-%s", group, [groupSize]string{"a", "b", "c", "d", "e", unlocked}[i])
}

func randomPayment(r *rand.Rand, id string, group int) history.Payment {
	order := r.Perm(groupSize)
	return history.Payment{
		ID: id, Payer: accountID(group, order[0]), Payee: accountID(group, order[1]),
		Amount: 1 + r.Int64N(history.Opening/2),
	}
}

type account struct {
	ID                    string `gorm:"size:32"`
	Seq, Balance, Version int64
}

func (a *account) state() history.State { return history.State{Seq: a.Seq, Balance: a.Balance} }

// An entry has no unique key but its own, so a payment that is made twice shows.
type entry struct {
	ID      int64
	Details history.Entry `gorm:"serializer:json;type:text"`
}

var errTooLittle = errors.New("insufficient funds")

// A method is a way to make a payment.
type method struct {
	// once sends the payment's id along, and update uses Update in place of Apply.
	once, update bool
}

type bank struct{ accounts *dbversion.Table[account] }

func newBank(db *gorm.DB, p *tiered.Pipeline) (*bank, error) {
	accounts, err := dbversion.New[account](db, p, "account")
	return &bank{accounts}, err
}

// transfer makes a payment, and calls running whenever the library runs its function.
func (b *bank) transfer(ctx context.Context, p history.Payment, m method, running func()) (history.Receipt, error) {
	var receipt history.Receipt
	payer, payee := b.accounts.Row(p.Payer), b.accounts.Row(p.Payee)
	move := func(insert func(*entry) error) error {
		defer running()
		from, to := payer.Get(), payee.Get()
		if from.Balance < p.Amount {
			receipt = history.Receipt{Payer: from.state(), Payee: to.state()}
			return errTooLittle
		}
		from.Seq, from.Balance = from.Seq+1, from.Balance-p.Amount
		to.Seq, to.Balance = to.Seq+1, to.Balance+p.Amount
		receipt = history.Receipt{Payer: from.state(), Payee: to.state()}
		return insert(&entry{Details: history.Entry{Payment: p, Receipt: receipt}})
	}

	var opts []dbversion.Option
	if m.once {
		opts = append(opts, dbversion.Once(p.ID, p, &receipt))
	}
	var err error
	if rows := (dbversion.Rows{payer, payee}); m.update {
		err = dbversion.Update(ctx, rows, func(tx *gorm.DB) error {
			return move(func(e *entry) error { return tx.Create(e).Error })
		}, opts...)
	} else {
		err = dbversion.Apply(ctx, rows, func(w *dbversion.Writes) error {
			return move(func(e *entry) error { w.Insert(e); return nil })
		}, opts...)
	}
	return receipt, err
}

func openAccounts(url string, groups int) error {
	db, err := dburl.Open(url)
	if err != nil {
		return err
	}
	defer dburl.Close(db)
	if err := errors.Join(db.AutoMigrate(&account{}, &entry{}), dbversion.Migrate(db)); err != nil {
		return err
	}
	var accounts []account
	for i := range groups * groupSize {
		accounts = append(accounts, account{ID: accountID(i/groupSize, i%groupSize), Balance: history.Opening})
	}
	return db.CreateInBatches(accounts, 1000).Error
}

// readBooks uses plain GORM, and one snapshot.
func readBooks(url string) (history.Books, error) {
	db, err := dburl.Open(url)
	if err != nil {
		return history.Books{}, err
	}
	defer dburl.Close(db)
	var accounts []account
	var entries []entry
	err = db.Transaction(func(tx *gorm.DB) error {
		return errors.Join(tx.Find(&accounts).Error, tx.Find(&entries).Error)
	}, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})

	books := history.Books{Accounts: map[string]history.State{}}
	for _, a := range accounts {
		books.Accounts[a.ID] = a.state()
	}
	for _, e := range entries {
		books.Entries = append(books.Entries, e.Details)
	}
	return books, err
}
