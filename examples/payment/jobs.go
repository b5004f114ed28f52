package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// keyRetention is how long an idempotency key is remembered.
const keyRetention = 7 * 24 * time.Hour

// settle runs the settlement in every slot, on whichever instance claims the slot first.
func (a *app) settle(ctx context.Context, period time.Duration) {
	every(ctx, period, "settlement", func(slot time.Time) error {
		ran, err := a.shop.Settle(ctx, slot)
		if ran && err == nil {
			slog.InfoContext(ctx, "settlement ran", "slot", slot)
		}
		return err
	})
}

// purge forgets old idempotency keys, once an hour across the fleet.
func (a *app) purge(ctx context.Context) {
	every(ctx, time.Hour, "purge", func(slot time.Time) error {
		_, err := a.locks.RunOnce(ctx, "job:purge", slot, func(ctx context.Context) error {
			return a.shop.Purge(ctx, keyRetention)
		})
		return err
	})
}

// reconcile has one instance at a time finish the captures that have been pending for a
// whole period. If that instance dies, another takes over.
func (a *app) reconcile(ctx context.Context, period time.Duration) error {
	err := a.locks.Lead(ctx, "leader:reconciler", func(ctx context.Context) error {
		every(ctx, period, "reconciler", func(slot time.Time) error { return a.shop.Reconcile(ctx, slot.Add(-period)) })
		return nil
	})
	if ctx.Err() != nil || errors.Is(err, tiered.ErrClosed) {
		return nil
	}
	return err
}

// every calls job at each multiple of period until ctx ends. All instances compute the
// same slots, however their clocks differ. A failed run is made up for by the next.
func every(ctx context.Context, period time.Duration, name string, job func(slot time.Time) error) {
	for {
		slot := time.Now().Truncate(period).Add(period)
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(slot)):
		}
		if err := job(slot); err != nil && ctx.Err() == nil {
			slog.WarnContext(ctx, "job failed", "job", name, "error", err)
		}
	}
}
