package tiered_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func TestAGrantIsHandedOnInOrderWithNoRoundTrip(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		l := a.hold("k")
		var line []*pending
		for range 20 {
			line = append(line, a.queue(t.Context(), "k"))
		}
		a.sent()
		for _, next := range line {
			require.True(t, next.waiting())
			require.NoError(t, l.Unlock())
			assert.Greater(t, next.granted(t).Token(), l.Token())
			l = next.lease
		}
		assert.Empty(t, a.sent())
	})
}

func TestAnotherProcessGetsItsTurn(t *testing.T) {
	for name, c := range map[string]struct {
		policy policy.Policy
		held   time.Duration
	}{
		"after the slice":  {held: slice},
		"without hand-off": {policy: policy.Policy{Slice: policy.None}},
	} {
		t.Run(name, func(t *testing.T) {
			pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
				l := a.hold("k")
				neighbour, stranger := a.queue(t.Context(), "k"), b.queue(t.Context(), "k")
				time.Sleep(c.held)
				require.NoError(t, l.Unlock())
				assert.True(t, neighbour.waiting())
				require.NoError(t, stranger.granted(t).Unlock())
				assert.Greater(t, neighbour.granted(t).Token(), stranger.lease.Token())
			}, c.policy)
		})
	}
}

func TestProcessesShareAHotKeyEvenly(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		var (
			turns [2]int
			wg    sync.WaitGroup
		)
		end := time.Now().Add(time.Second)
		for i, n := range slices.Concat(slices.Repeat([]node{a}, 30), []node{b, b}) {
			wg.Go(func() {
				for time.Now().Before(end) {
					assert.NoError(t, n.Do(t.Context(), "k", func(context.Context) error {
						turns[i/30]++
						time.Sleep(time.Millisecond)
						return nil
					}))
				}
			})
		}
		wg.Wait()
		assert.InEpsilon(t, turns[0], turns[1], 0.1)
	})
}

func TestANearlyExpiredGrantIsNotHandedOn(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		l := a.hold("k")
		next := a.queue(t.Context(), "k")
		a.cut()
		time.Sleep(lease * 8 / 10)
		require.NoError(t, l.Unlock())
		assert.ErrorIs(t, next.failure(), tiered.ErrUnavailable)
	}, policy.Policy{Slice: time.Hour})
}

func TestTokensKeepRisingWhenAGrantsRangeIsUsedUp(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		var (
			tokens []int64
			wg     sync.WaitGroup
		)
		for range 2 {
			wg.Go(func() {
				for range 10_000 {
					assert.NoError(t, a.Do(t.Context(), "k", func(ctx context.Context) error {
						tokens = append(tokens, tiered.FromContext(ctx).Token())
						time.Sleep(time.Nanosecond)
						return nil
					}))
				}
			})
		}
		wg.Wait()
		assert.True(t, slices.IsSorted(tokens))
		assert.Len(t, slices.Compact(tokens), 20_000)
		assert.Len(t, a.sent(), 4, "two grants")
	})
}

func TestAProcessKeepsItsPlaceWhenItsFirstCallerGivesUp(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		l := a.hold("k")
		impatient := b.queue(t.Context(), "k", tiered.WithWait(time.Second))
		patient := b.queue(t.Context(), "k")
		late := join(t, server).queue(t.Context(), "k")
		require.ErrorIs(t, impatient.failure(), tiered.ErrTimeout)
		synctest.Wait()

		require.NoError(t, l.Unlock())
		assert.True(t, late.waiting())
		assert.NoError(t, patient.granted(t).Unlock())
	})
}

func TestAGrantIsNotHandedToACallerWhoWantsAnotherLease(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		l := a.hold("k")
		next := a.queue(t.Context(), "k", tiered.WithLease(time.Minute))
		require.NoError(t, l.Unlock())
		next.granted(t)
		assert.Equal(t, time.Minute, locksOn(t, server)[0].Holders[0].Left)
	})
}

func TestACachedLeaseServesALoneCallerUntilItsSliceEnds(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		require.NoError(t, a.Do(t.Context(), "once", nothing))
		assert.True(t, b.free("once"), "a key that is not reused is not cached")

		for range 3 {
			require.NoError(t, a.Do(t.Context(), "k", nothing))
			synctest.Wait() // the history is written in the background
		}
		a.sent()
		var last int64
		for range 100 {
			l := a.hold("k")
			assert.Greater(t, l.Token(), last)
			last = l.Token()
			require.NoError(t, l.Unlock())
		}
		assert.Empty(t, a.sent())

		began := time.Now()
		assert.Greater(t, b.hold("k").Token(), last)
		assert.Equal(t, slice, time.Since(began))
	}, policy.Policy{Cache: policy.On})
}

func TestAKeyThatOthersWantIsNotCached(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		require.NoError(t, a.Do(t.Context(), "k", nothing))
		rival := b.hold("k")
		call := a.queue(t.Context(), "k")
		require.NoError(t, rival.Unlock())
		require.NoError(t, call.granted(t).Unlock())
		require.NoError(t, a.Do(t.Context(), "k", nothing))
		assert.True(t, b.free("k"))
	}, policy.Policy{Cache: policy.On})
}

func TestAGroupSharesOneGrantAndExcludesOthers(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		group := tiered.ForCommit(tiered.NewGroup())
		first, second := a.hold("k", group), a.hold("k", group)
		assert.Len(t, a.sent(), 1)
		other := a.queue(t.Context(), "k", tiered.ForCommit(tiered.NewGroup()))

		require.NoError(t, first.Unlock())
		assert.True(t, other.waiting())
		assert.False(t, b.free("k"))
		require.NoError(t, second.Unlock())
		assert.NoError(t, other.granted(t).Unlock())
	})
}

func TestAGroupsCallThatWaitsForOneKeyDoesNotHoldUpAnother(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		payer := b.hold("payer")
		transfer := start(func() (*tiered.Lease, error) {
			return a.LockMany(t.Context(), []string{"merchant", "payer"}, tiered.ForCommit(tiered.NewGroup()))
		})
		time.Sleep(time.Second)
		assert.True(t, b.free("merchant"))

		time.Sleep(wait / 2)
		require.NoError(t, payer.Unlock())
		transfer.granted(t)
		assert.False(t, b.free("merchant"))
		assert.False(t, b.free("payer"))
	})
}
