package shop

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"
)

// maxBatch is the most orders in a settlement. Their totals add up without overflow.
const maxBatch = 1000

// A Settlement is a batch of orders whose total is due to the merchant.
type Settlement struct {
	ID     ID        `json:"id"`
	Slot   time.Time `json:"slot"`
	Orders int       `json:"orders"`
	Total  Money     `json:"total"`
}

// Settle runs the settlement that was due at slot, unless another instance has, and
// reports whether this one did.
//
// A slot whose runner crashes is not run again. So a run settles all orders that are
// outstanding, not only those of its own slot.
func (s *Shop) Settle(ctx context.Context, slot time.Time) (ran bool, err error) {
	return s.locks.RunOnce(ctx, "job:settlement", slot, func(ctx context.Context) error {
		for {
			batch := Settlement{ID: newID(), Slot: slot.UTC()}
			if err := s.db.WithContext(ctx).Transaction(batch.fill); err != nil || batch.Orders < maxBatch {
				return err
			}
		}
	})
}

// fill claims the oldest unsettled orders, and inserts the settlement if there are any.
func (b *Settlement) fill(tx *gorm.DB) error {
	var orders []Order
	if err := tx.Where("settlement_id = ''").Order("id").Limit(maxBatch).Find(&orders).Error; err != nil || len(orders) == 0 {
		return err
	}
	ids := make([]ID, len(orders))
	for i, o := range orders {
		ids[i] = o.ID
		b.Orders++
		b.Total += o.Total
	}
	// The condition stops a runner that was paused until its lock had passed to another.
	claim := tx.Model(&Order{}).Where("id IN ? AND settlement_id = ''", ids).Update("settlement_id", b.ID)
	if claim.Error != nil {
		return claim.Error
	}
	if taken := int64(b.Orders) - claim.RowsAffected; taken > 0 {
		return fmt.Errorf("%d orders were settled by another run", taken)
	}
	return tx.Create(b).Error
}

// Settlements returns the latest 100 settlements, newest first.
func (s *Shop) Settlements(ctx context.Context) ([]Settlement, error) {
	return gorm.G[Settlement](s.db).Order("id DESC").Limit(100).Find(ctx)
}
