package shop

import (
	"context"
	"errors"
	"fmt"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/tierlock/tierlock/dbversion"
)

// A plainRequest is the record by which [Shop.PayPlain] knows a repeat.
type plainRequest struct {
	ID      []byte  `gorm:"primaryKey;size:255"`
	Receipt Receipt `gorm:"embedded;embeddedPrefix:receipt_"`
}

// PayPlain is [Shop.Pay] as it is written without tierlock, to compare the two: a
// transaction for each payment, on a row that is read with SELECT … FOR UPDATE.
// Neither knows the keys that the other has seen.
func (s *Shop) PayPlain(ctx context.Context, key string, req Payment) (Receipt, error) {
	if err := req.check(); err != nil {
		return Receipt{}, err
	}
	receipt := Receipt{ID: newID(), Account: req.Account, Amount: req.Amount}
	err := s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		a, err := find[Account](ctx, tx.Clauses(clause.Locking{Strength: clause.LockingStrengthUpdate}), "account", req.Account)
		if err != nil {
			return err
		}
		entry, err := a.post(KindPayment, receipt.ID, -req.Amount)
		if err != nil {
			return err
		}
		receipt.Balance = a.Balance
		if err := tx.Model(&a).Update("balance", a.Balance).Error; err != nil {
			return err
		}
		if err := tx.Create(entry).Error; err != nil {
			return err
		}
		return tx.Create(&plainRequest{ID: []byte(key), Receipt: receipt}).Error
	})
	if err == nil {
		return receipt, nil
	}

	// A repeat has failed on the record's key, or on the balance that the first left.
	// Looking only now saves every other payment a query.
	var first plainRequest
	switch lookup := s.db.WithContext(ctx).Take(&first, "id = ?", []byte(key)).Error; {
	case errors.Is(lookup, gorm.ErrRecordNotFound):
		return Receipt{}, err
	case lookup != nil:
		return Receipt{}, lookup
	case first.Receipt.Account != req.Account || first.Receipt.Amount != req.Amount:
		return Receipt{}, fmt.Errorf("key %q: %w", key, dbversion.ErrIDReused)
	}
	return first.Receipt, nil
}
