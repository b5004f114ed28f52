// Package gateway stands in for a card processor. Like a real one it is slow, fails
// before and after it has charged, and charges once for each idempotency key.
//
// It keeps its charges in a table, so that all instances meet the same gateway and the
// audit can compare its records with the shop's.
package gateway

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// Limit is the greatest amount that is not declined.
const Limit = 1_000_000

// ErrUnavailable says nothing of whether the card was charged.
var ErrUnavailable = errors.New("the payment gateway did not answer")

// A Charge is money that was taken from a card.
type Charge struct {
	// ID is the idempotency key.
	ID     string `gorm:"size:64"`
	Amount int64
}

// A Gateway charges cards.
type Gateway struct {
	// DB has the table of [Charge].
	DB *gorm.DB
	// Delay is the time that a call takes.
	Delay time.Duration
	// FailureRate is the share of calls that fail, half of them after charging.
	FailureRate float64
}

// Charge takes amount from a card, unless a call with the same key has done so. It
// reports false if the card is declined, and will do so again.
func (g Gateway) Charge(ctx context.Context, key string, amount int64) (approved bool, err error) {
	select {
	case <-time.After(g.Delay):
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
	luck := rand.Float64()
	switch {
	case luck < g.FailureRate/2:
		return false, ErrUnavailable
	case amount > Limit:
		return false, nil
	}
	if err := g.DB.WithContext(ctx).Clauses(clause.OnConflict{DoNothing: true}).Create(&Charge{ID: key, Amount: amount}).Error; err != nil {
		return false, errors.Join(ErrUnavailable, err)
	}
	if luck < g.FailureRate {
		return false, ErrUnavailable
	}
	return true, nil
}
