package locktest_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/tiered"
)

func newProcess(t *testing.T, m *locktest.Memory) *tiered.Pipeline {
	t.Helper()
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), m}, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func TestLoseFreesTheKeyAndTellsItsHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := locktest.NewMemory()
		a, b := newProcess(t, m), newProcess(t, m)
		lost, err := a.Lock(t.Context(), "lost")
		require.NoError(t, err)
		kept, err := a.Lock(t.Context(), "kept")
		require.NoError(t, err)

		require.False(t, m.Lose("free"))
		require.True(t, m.Lose("lost"))
		synctest.Wait()
		require.ErrorIs(t, context.Cause(lost.Context()), tiered.ErrLost)
		require.NoError(t, kept.Unlock())
		next, err := b.TryLock(t.Context(), "lost")
		require.NoError(t, err)
		require.Greater(t, next.Token(), lost.Token())
	})
}

func TestOutageCostsALeaseOnlyIfItLasts(t *testing.T) {
	for name, outage := range map[string]locktest.Outage{"failing": locktest.Failing, "silent": locktest.Silent} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := locktest.NewMemory()
				p := newProcess(t, m)
				lease, err := p.Lock(t.Context(), "held", tiered.WithLease(time.Minute))
				require.NoError(t, err)

				m.SetOutage(outage)
				_, err = p.TryLock(t.Context(), "other")
				require.ErrorIs(t, err, tiered.ErrUnavailable)
				m.SetOutage(locktest.NoOutage)
				time.Sleep(2 * time.Minute)
				require.NoError(t, lease.Context().Err())

				m.SetOutage(outage)
				time.Sleep(time.Minute)
				require.ErrorIs(t, context.Cause(lease.Context()), tiered.ErrLost)
			})
		})
	}
}
