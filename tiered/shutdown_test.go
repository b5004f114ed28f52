package tiered_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func TestShutdownRefusesCallersAndWaitsForHolders(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		l, remote := a.hold("mine"), b.hold("theirs")
		inLocal, inBackend := a.queue(t.Context(), "mine"), a.queue(t.Context(), "theirs")
		shutdown := start(func() (*tiered.Lease, error) { return nil, a.Shutdown(t.Context()) })

		<-a.Done()
		assert.ErrorIs(t, inLocal.failure(), tiered.ErrClosed)
		assert.ErrorIs(t, inBackend.failure(), tiered.ErrClosed)
		assert.ErrorIs(t, a.Do(t.Context(), "new", nothing), tiered.ErrClosed)
		assert.ErrorIs(t, a.SetPolicies(nil), tiered.ErrClosed)

		time.Sleep(3 * lease)
		assert.True(t, shutdown.waiting())
		assert.NoError(t, a.Do(l.Context(), "mine", nothing))
		require.NoError(t, l.Unlock())
		assert.NoError(t, shutdown.failure())
		require.NoError(t, remote.Unlock())
		assert.Empty(t, locksOn(t, server))
	})
}

func TestAtItsDeadlineShutdownLetsLeasesExpire(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		l := a.hold("k")
		done := l.Context().Done()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, a.Shutdown(ctx), context.DeadlineExceeded)

		<-done
		assert.ErrorIs(t, context.Cause(l.Context()), tiered.ErrClosed)
		assert.False(t, b.free("k"), "the work may still be running")
		time.Sleep(lease)
		assert.True(t, b.free("k"))
		assert.ErrorIs(t, l.Unlock(), tiered.ErrLost)
	})
}

func TestCloseDoesNotWaitForASilentBackend(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		l := a.hold("k")
		a.cut()
		unlock := start(func() (*tiered.Lease, error) { return nil, l.Unlock() })
		began := time.Now()
		require.NoError(t, a.Close())
		assert.ErrorIs(t, unlock.failure(), tiered.ErrUnavailable)
		assert.Less(t, time.Since(began), time.Second)
	})
}

func TestCloseReleasesCachedLeases(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		for len(locksOn(t, server)) == 0 {
			require.NoError(t, a.Do(t.Context(), "k", nothing))
		}
		require.NoError(t, a.Close())
		assert.Empty(t, locksOn(t, server))
	}, policy.Policy{Cache: policy.On})
}

func TestShutdownSaysSoWhenCloseCutsItShort(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		a.hold("k")
		shutdown := start(func() (*tiered.Lease, error) { return nil, a.Shutdown(t.Context()) })
		require.NoError(t, a.Close())
		assert.ErrorIs(t, shutdown.failure(), tiered.ErrClosed)
	})
}
