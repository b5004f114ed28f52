package contender

import (
	"context"
	"strconv"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/bench/internal/ledger"
	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/tiered"
)

// payments returns tierlock's way to make the scenario's kind of payment.
func payments(env *Env, p *tiered.Pipeline, db *gorm.DB) (Func, error) {
	if env.Wide {
		return paymentsOn[ledger.WideAccount](env, p, db)
	}
	return paymentsOn[ledger.Account](env, p, db)
}

// An account is a pointer to a row of either width.
type account[T any] interface {
	*T
	Row() *ledger.Account
}

func paymentsOn[T any, P account[T]](env *Env, p *tiered.Pipeline, db *gorm.DB) (Func, error) {
	accounts, err := dbversion.New[T](db, p, "account")
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, c *Call) error {
		var (
			payment = c.Payment
			balance int64
			options []dbversion.Option
		)
		if env.Once {
			options = append(options, dbversion.Once(strconv.FormatInt(c.Serial, 10), payment, &balance))
		}
		// debit returns the ledger row to add. It is a new one each time that a call runs.
		debit := func(row *T) (*ledger.Entry, error) {
			payer := P(row).Row()
			if payer.Balance < payment.Amount {
				return nil, errInsufficientFunds
			}
			payer.Balance -= payment.Amount
			balance = payer.Balance
			return new(payment), nil
		}
		record := func(row *T, w *dbversion.Writes) error {
			entry, err := debit(row)
			if err == nil {
				w.Insert(entry)
			}
			return err
		}

		switch env.Op {
		case scenario.Update:
			return accounts.Update(ctx, payment.Payer, func(row *T, tx *gorm.DB) error {
				entry, err := debit(row)
				if err != nil {
					return err
				}
				return tx.Create(entry).Error
			}, options...)
		case scenario.Transfer:
			payer, payee := accounts.Row(payment.Payer), accounts.Row(payment.Payee)
			return dbversion.Apply(ctx, dbversion.Rows{payer, payee}, func(w *dbversion.Writes) error {
				P(payee.Get()).Row().Balance += payment.Amount
				return record(payer.Get(), w)
			}, options...)
		default:
			return accounts.Apply(ctx, payment.Payer, record, options...)
		}
	}, nil
}
