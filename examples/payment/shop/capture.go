package shop

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/dbversion"
)

// A Gateway charges cards.
type Gateway interface {
	// Charge charges at most once for each key, and gives every repeat the same
	// verdict. After an error it may or may not have charged.
	Charge(ctx context.Context, key string, amount int64) (approved bool, err error)
}

// A Capture is a charge to a card, which is credited to an account.
type Capture struct {
	ID        ID        `json:"id"`
	AccountID ID        `json:"account"`
	Amount    Money     `json:"amount"`
	Status    Status    `json:"status" gorm:"size:16;index"`
	CreatedAt time.Time `json:"-"`
	Version   int64     `json:"-"`
}

// Status is how far a [Capture] has got.
type Status string

// A capture is pending until it is captured or declined, for good.
const (
	Pending  Status = "pending"
	Captured Status = "captured"
	Declined Status = "declined"
)

// StartCapture charges a card and credits the account. If the gateway fails or the lock
// is lost, it returns the capture as pending, and [Shop.Reconcile] will finish it.
//
// No lock can undo a charge. So the intent is committed before the gateway is called,
// and its ID is the gateway's idempotency key: whatever breaks after that, somebody
// finds the intent and can safely ask the gateway again.
func (s *Shop) StartCapture(ctx context.Context, key string, req Payment) (Capture, error) {
	if err := req.check(); err != nil {
		return Capture{}, err
	}
	intent := Capture{ID: newID(), AccountID: req.Account, Amount: req.Amount, Status: Pending}
	err := s.accounts.Apply(ctx, req.Account, func(a *Account, w *dbversion.Writes) error {
		if a.Balance+req.Amount > MaxMoney {
			return fmt.Errorf("account %s: %w", a.ID, ErrOverflow)
		}
		w.Insert(new(intent))
		return nil
	}, dbversion.Once(key, struct{ Capture Payment }{req}, &intent)) // Wrapped, or it would pass for a repeat of Pay.
	if err != nil {
		return Capture{}, err
	}

	capture, err := s.finish(ctx, intent.ID)
	switch {
	case err != nil:
		slog.WarnContext(ctx, "capture is left to the reconciler", "capture", intent.ID, "error", err)
		return intent, nil
	case capture.Status == Declined:
		return capture, ErrDeclined
	}
	return capture, nil
}

// finish asks the gateway about a pending capture, and records its verdict. The slow
// call holds the capture's lock only: no transaction, and nothing that a payment needs.
func (s *Shop) finish(ctx context.Context, id ID) (capture Capture, err error) {
	err = s.locks.Do(ctx, "charge:"+string(id), func(ctx context.Context) error {
		if capture, err = s.Capture(ctx, id); err != nil || capture.Status != Pending {
			return err
		}
		approved, err := s.gateway.Charge(ctx, string(id), int64(capture.Amount))
		if err != nil {
			return err
		}
		row, wallet := s.captures.Row(id), s.accounts.Row(capture.AccountID)
		return dbversion.Apply(ctx, dbversion.Rows{row, wallet}, func(w *dbversion.Writes) error {
			switch c, a := row.Get(), wallet.Get(); {
			case c.Status != Pending: // The lock was lost unnoticed, and another holder was faster.
			case approved:
				// The money has been taken, so the credit is not refused even above MaxMoney.
				c.Status, a.Balance = Captured, a.Balance+c.Amount
				w.Insert(&Entry{Ref: id, AccountID: a.ID, Kind: KindCapture, Amount: c.Amount})
			default:
				c.Status = Declined
			}
			capture = *row.Get()
			return nil
		})
	})
	return capture, err
}

// Reconcile finishes up to 1,000 of the captures that have been pending since before the
// given time, and returns the first error. One that fails holds up no other.
func (s *Shop) Reconcile(ctx context.Context, before time.Time) error {
	var ids []ID
	pending := s.db.WithContext(ctx).Model(&Capture{}).Where("status = ? AND created_at < ?", Pending, before.UTC())
	if err := pending.Order("id").Limit(1000).Pluck("id", &ids).Error; err != nil {
		return err
	}
	var calls errgroup.Group
	calls.SetLimit(8)
	for _, id := range ids {
		calls.Go(func() error {
			_, err := s.finish(ctx, id)
			return err
		})
	}
	return calls.Wait()
}

// Capture returns a capture as last committed.
func (s *Shop) Capture(ctx context.Context, id ID) (Capture, error) {
	return find[Capture](ctx, s.db, "capture", id)
}
