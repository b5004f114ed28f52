package shop

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tierlock/tierlock/dbversion"
)

// An Account is a wallet. Its balance is always the sum of its entries.
type Account struct {
	ID      ID    `json:"id"`
	Balance Money `json:"balance"`
	Version int64 `json:"-"`
}

// An Entry is a line of the ledger. It never changes.
type Entry struct {
	// Ref is the ID of the payment, transfer, order, refund or capture.
	Ref       ID    `gorm:"primaryKey"`
	AccountID ID    `gorm:"primaryKey"`
	Kind      Kind  `gorm:"size:16"`
	Amount    Money // negative if it left the account
}

// Kind says what moved the money of an [Entry].
type Kind string

// The kinds of entries.
const (
	KindOpening  Kind = "opening"
	KindPayment  Kind = "payment"
	KindTransfer Kind = "transfer"
	KindOrder    Kind = "order"
	KindRefund   Kind = "refund"
	KindCapture  Kind = "capture"
)

// post changes the balance, and returns the entry to be inserted in the same commit.
func (a *Account) post(kind Kind, ref ID, amount Money) (*Entry, error) {
	switch balance := a.Balance + amount; {
	case balance < 0:
		return nil, ErrInsufficientFunds
	case amount > 0 && balance > MaxMoney:
		return nil, fmt.Errorf("account %s: %w", a.ID, ErrOverflow)
	}
	a.Balance += amount
	return &Entry{Ref: ref, AccountID: a.ID, Kind: kind, Amount: amount}, nil
}

// OpenAccount creates an account, unless its ID is taken.
func (s *Shop) OpenAccount(ctx context.Context, key string, req Account) (opened Account, err error) {
	if err := cmp.Or(req.ID.check("id"), inRange("balance", req.Balance, 0, MaxMoney)); err != nil {
		return opened, err
	}
	row := s.accounts.Row(req.ID).OrCreate()
	err = dbversion.Apply(ctx, dbversion.Rows{row}, func(w *dbversion.Writes) error {
		if !row.IsNew() {
			return fmt.Errorf("account %s %w", req.ID, ErrExists)
		}
		entry, err := row.Get().post(KindOpening, newID(), req.Balance)
		if err != nil {
			return err
		}
		w.Insert(entry)
		opened = *row.Get()
		return nil
	}, dbversion.Once(key, req, &opened))
	return opened, err
}

// Account returns an account as last committed. Reading takes no lock.
func (s *Shop) Account(ctx context.Context, id ID) (Account, error) {
	return find[Account](ctx, s.db, "account", id)
}
