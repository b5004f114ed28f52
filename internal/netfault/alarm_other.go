//go:build !linux

package netfault

import (
	"context"
	"time"
)

// An alarm sleeps precisely. Where the runtime polls with kqueue, its own timers do.
type alarm struct{}

// sleepUntil returns at due, or when ctx ends.
func (alarm) sleepUntil(ctx context.Context, due time.Time) {
	select {
	case <-time.After(time.Until(due)):
	case <-ctx.Done():
	}
}

func (alarm) close() {}
