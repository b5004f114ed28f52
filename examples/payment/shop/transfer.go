package shop

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tierlock/tierlock/dbversion"
)

// A Transfer asks to move money between two accounts.
type Transfer struct {
	From   ID    `json:"from"`
	To     ID    `json:"to"`
	Amount Money `json:"amount"`
}

// Transfer changes two rows in one commit, and returns the payer's receipt. Transfers
// in opposite directions cannot deadlock, whichever row they name first.
func (s *Shop) Transfer(ctx context.Context, key string, req Transfer) (receipt Receipt, err error) {
	if err := cmp.Or(req.From.check("from"), req.To.check("to"), req.Amount.check("amount")); err != nil {
		return receipt, err
	}
	if req.From == req.To {
		return receipt, fmt.Errorf("%w: from and to are the same account", ErrInvalid)
	}
	id, from, to := newID(), s.accounts.Row(req.From), s.accounts.Row(req.To)
	err = dbversion.Apply(ctx, dbversion.Rows{from, to}, func(w *dbversion.Writes) error {
		debit, err := from.Get().post(KindTransfer, id, -req.Amount)
		if err != nil {
			return err
		}
		credit, err := to.Get().post(KindTransfer, id, req.Amount)
		if err != nil {
			return err // An error discards the debit too.
		}
		w.Insert(debit, credit)
		receipt = Receipt{ID: id, Account: req.From, Amount: req.Amount, Balance: from.Get().Balance}
		return nil
	}, dbversion.Once(key, req, &receipt))
	return receipt, err
}
