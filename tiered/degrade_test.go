package tiered_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

var (
	degrading = policy.Policy{Degrade: policy.On}
	commit    = tiered.ForCommit(nil)
)

func TestCommitsDegradeBehindABreakerAndRecover(t *testing.T) {
	for _, outage := range []locktest.Outage{locktest.Failing, locktest.Silent} {
		pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
			degraded := func() bool {
				l := a.hold("k", commit)
				defer func() { require.NoError(t, l.Unlock()) }()
				assert.Equal(t, l.Degraded(), l.Token() == 0)
				return l.Degraded()
			}
			server.SetOutage(outage)
			began := time.Now()
			assert.True(t, degraded())
			assert.Less(t, time.Since(began), time.Second)

			began = time.Now()
			assert.True(t, degraded())
			assert.Zero(t, time.Since(began), "only the first call pays")

			server.SetOutage(locktest.NoOutage)
			for degraded() {
				require.Less(t, time.Since(began), time.Second)
				time.Sleep(10 * time.Millisecond)
			}
		}, degrading)
	}
}

func TestCommitsDoNotDegradeByDefault(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		server.SetOutage(locktest.Failing)
		assert.ErrorIs(t, a.queue(t.Context(), "k", commit).failure(), tiered.ErrUnavailable)
	})
}

func TestABusyKeyIsNoReasonToDegrade(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		a.hold("k")
		b.slow(20 * time.Millisecond)
		assert.ErrorIs(t, b.queue(t.Context(), "k", commit).failure(), tiered.ErrTimeout)
	}, degrading)
}

func TestPlainLocksNeverGetADegradedGrant(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		server.SetOutage(locktest.Failing)
		l := a.hold("k", commit)
		require.True(t, l.Degraded())
		assert.ErrorIs(t, a.Do(l.Context(), "k", nothing), tiered.ErrUnavailable)

		next := a.queue(t.Context(), "k")
		require.NoError(t, l.Unlock())
		assert.ErrorIs(t, next.failure(), tiered.ErrUnavailable)
	}, degrading)
}

func TestCommitsThatWereQueuedWhenTheOutageBeganDoNotEachPay(t *testing.T) {
	for _, outage := range []locktest.Outage{locktest.Failing, locktest.Silent} {
		pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
			server.SetOutage(outage)
			began := time.Now()
			var callers sync.WaitGroup
			for range 100 {
				callers.Go(func() { assert.NoError(t, a.Do(t.Context(), "hot", nothing, commit)) })
			}
			callers.Wait()
			assert.Less(t, time.Since(began), time.Second)
		}, degrading)
	}
}
