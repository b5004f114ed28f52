package shop

import (
	"cmp"
	"context"
	"fmt"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
)

// A Refund gives back a part of a payment. Its ID is the shop's to choose.
type Refund struct {
	ID        ID    `json:"-"`
	PaymentID ID    `json:"payment" gorm:"index"`
	Amount    Money `json:"amount"`
}

// Refund credits the payer, as long as the payment's refunds stay within its amount.
//
// It has to query another table, so it is an Update, which gets a transaction of its
// own. The sum cannot change meanwhile, because every refund changes the account.
func (s *Shop) Refund(ctx context.Context, key string, req Refund) (receipt Receipt, err error) {
	if err := cmp.Or(req.PaymentID.check("payment"), req.Amount.check("amount")); err != nil {
		return receipt, err
	}
	var payment Entry
	if err := s.db.WithContext(ctx).Take(&payment, "ref = ? AND kind = ?", req.PaymentID, KindPayment).Error; err != nil {
		return receipt, named(err, "payment", req.PaymentID)
	}
	refund := Refund{ID: newID(), PaymentID: req.PaymentID, Amount: req.Amount}
	err = s.accounts.Update(ctx, payment.AccountID, func(a *Account, tx *gorm.DB) error {
		var refunded Money
		if err := tx.Model(&Refund{}).Where("payment_id = ?", req.PaymentID).Select("COALESCE(SUM(amount), 0)").Scan(&refunded).Error; err != nil {
			return err
		}
		if left := -payment.Amount - refunded; req.Amount > left {
			return fmt.Errorf("%w: %d is left", ErrRefundTooLarge, left)
		}
		entry, err := a.post(KindRefund, refund.ID, req.Amount)
		if err != nil {
			return err
		}
		if err := tx.Create(&refund).Error; err != nil {
			return err
		}
		receipt = Receipt{ID: refund.ID, Account: a.ID, Amount: req.Amount, Balance: a.Balance}
		return tx.Create(entry).Error
	}, dbversion.Once(key, req, &receipt))
	return receipt, err
}
