package shop

import (
	"cmp"
	"context"

	"github.com/tierlock/tierlock/dbversion"
)

// A Payment asks to take money from an account.
type Payment struct {
	Account ID    `json:"account"`
	Amount  Money `json:"amount"`
}

// A Receipt confirms a payment or a refund, with the balance that it left.
type Receipt struct {
	ID      ID    `json:"id"`
	Account ID    `json:"account"`
	Amount  Money `json:"amount"`
	Balance Money `json:"balance"`
}

// Pay debits an account and writes its ledger, once for each key: a repeat, on any
// instance, gets the first receipt.
//
// The function below sees the account as if no other payment ran. Payments that queue
// on one account are applied in turn and share a commit, so the hotter the account,
// the less each of them costs.
func (s *Shop) Pay(ctx context.Context, key string, req Payment) (receipt Receipt, err error) {
	if err := req.check(); err != nil {
		return receipt, err
	}
	id := newID()
	err = s.accounts.Apply(ctx, req.Account, func(a *Account, w *dbversion.Writes) error {
		if a.Balance < req.Amount {
			return ErrInsufficientFunds
		}
		a.Balance -= req.Amount
		w.Insert(&Entry{Ref: id, AccountID: a.ID, Kind: KindPayment, Amount: -req.Amount})
		receipt = Receipt{ID: id, Account: a.ID, Amount: req.Amount, Balance: a.Balance}
		return nil
	}, dbversion.Once(key, req, &receipt))
	return receipt, err
}

func (p Payment) check() error {
	return cmp.Or(p.Account.check("account"), p.Amount.check("amount"))
}
