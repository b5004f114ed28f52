// Package rig builds the pipelines that the observers' tests watch.
package rig

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// Wait is how long a call waits for a key under the policy "order:*".
const Wait = 5 * time.Second

// Open returns a pipeline of the tiers "local" and "memory", which lasts as long
// as the test.
func Open(tb testing.TB, server *locktest.Memory, observers ...tiered.Observer) *tiered.Pipeline {
	tb.Helper()
	set, err := policy.New(
		policy.Policy{Match: "order:*", Wait: Wait},
		policy.Policy{Match: "job:*", MaxHold: time.Minute, Tiers: []policy.Tier{{Name: "memory"}}},
	)
	require.NoError(tb, err)
	p, err := tiered.New(tiered.Config{
		Tiers: []tiered.Tier{local.New(), server}, Policies: set, Observers: observers, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = p.Close() })
	return p
}

// Hold locks key until the lease is unlocked or the test ends.
func Hold(tb testing.TB, p *tiered.Pipeline, key string) *tiered.Lease {
	tb.Helper()
	l, err := p.Lock(tb.Context(), key)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = l.Unlock() })
	return l
}

// HoldFor locks key, and unlocks it in the background after d.
func HoldFor(tb testing.TB, p *tiered.Pipeline, key string, d time.Duration) {
	tb.Helper()
	l := Hold(tb, p, key)
	time.AfterFunc(d, func() { _ = l.Unlock() })
}
