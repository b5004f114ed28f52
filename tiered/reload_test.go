package tiered_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func TestCallsKeepThePoliciesThatTheyBeganWith(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		l := a.hold("k")
		before, hash := a.queue(t.Context(), "k"), a.Stats().PolicyHash
		require.NoError(t, a.SetPolicies(policies(t, policy.Policy{Match: "*", Lease: time.Minute})))
		assert.NotEqual(t, hash, a.Stats().PolicyHash)
		assert.Equal(t, time.Minute, a.Policy("k").Lease)
		after := a.queue(t.Context(), "k")

		require.NoError(t, l.Unlock())
		l = before.granted(t)
		assert.Equal(t, lease, locksOn(t, server)[0].Holders[0].Left)
		require.NoError(t, l.Unlock())
		after.granted(t)
		assert.Equal(t, time.Minute, locksOn(t, server)[0].Holders[0].Left, "hand-off does not cross generations")
	})
}

// migrating returns a node on [local, old], and a function that reloads it.
func migrating(t *testing.T) (node, func(order string) error) {
	t.Helper()
	route := func(order string) *policy.Set { return policies(t, policy.Policy{Match: "*", Tiers: tierOrder(order)}) }
	p := open(t, tiered.Config{
		Tiers:    []tiered.Tier{local.New(), locktest.NewMemory(locktest.Name("old")), locktest.NewMemory(locktest.Name("new"))},
		Policies: route("local old"),
	})
	return node{Pipeline: p, t: t}, func(order string) error { return p.SetPolicies(route(order)) }
}

func TestAReloadMustOverlapEveryLiveGeneration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, reload := migrating(t)
		assert.Error(t, reload("local new"))
		assert.Error(t, reload("local unknown"))
		l := n.hold("k")
		require.NoError(t, reload("local old new"))
		assert.Error(t, reload("local new old"))
		assert.ErrorContains(t, reload("local new"), "still in use")
		assert.Len(t, n.Policy("k").Tiers, 3)
		assert.Equal(t, 1, n.Stats().Draining)

		require.NoError(t, l.Unlock())
		assert.Zero(t, n.Stats().Draining)
		assert.NoError(t, reload("local new"))
	})
}

func TestTokensRiseOverAMoveForAKeyThatWasIdleDuringIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Unix(tiered.FenceEpoch, 0)) + time.Hour)
		n, reload := migrating(t)
		var last int64
		for range 5 {
			l := n.hold("k")
			last = l.Token()
			require.NoError(t, l.Unlock())
		}
		require.NoError(t, reload("local old new"))
		require.NoError(t, reload("local new"))
		assert.Greater(t, n.hold("k").Token(), last)
	})
}

func TestAReloadEndsCachedLeases(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		for range 3 {
			require.NoError(t, a.Do(t.Context(), "idle", nothing))
			require.NoError(t, a.Do(t.Context(), "held", nothing))
			synctest.Wait() // the history is written in the background
		}
		require.False(t, b.free("idle"))
		l := a.hold("held")

		require.NoError(t, a.SetPolicies(nil))
		assert.True(t, a.free("idle"))
		require.NoError(t, l.Unlock())
		assert.True(t, b.free("held"))
	}, policy.Policy{Cache: policy.On, Slice: time.Second})
}
