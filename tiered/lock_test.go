package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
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

type namedOnly string

func (n namedOnly) Name() string { return string(n) }

func TestNewNamesWhatIsWrong(t *testing.T) {
	memory := locktest.NewMemory()
	for want, cfg := range map[string]tiered.Config{
		"Config.Tiers is empty":      {},
		"Config.Tiers[1] is nil":     {Tiers: []tiered.Tier{local.New(), nil}},
		"two tiers have this name":   {Tiers: []tiered.Tier{memory, memory}},
		"the name is empty":          {Tiers: []tiered.Tier{locktest.NewMemory(locktest.Name(""))}},
		"neither a tiered.Local nor": {Tiers: []tiered.Tier{namedOnly("odd")}},
		"Config.Observers holds nil": {Tiers: []tiered.Tier{memory}, Observers: []tiered.Observer{nil}},
		`"redis"`:                    {Tiers: []tiered.Tier{local.New()}, Policies: policies(t, policy.Policy{Match: "*", Tiers: tierOrder("redis")})},
	} {
		_, err := tiered.New(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestBadArgumentsReachNoBackend(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		for _, keys := range [][]string{nil, {""}, {"k", strings.Repeat("k", tiered.MaxKeyLen+1)}, slices.Repeat([]string{"k"}, tiered.MaxKeys+1)} {
			_, err := a.LockMany(t.Context(), keys)
			assert.ErrorIs(t, err, tiered.ErrInvalidKey)
			_, _, err = a.LockAny(t.Context(), keys)
			assert.ErrorIs(t, err, tiered.ErrInvalidKey)
		}
		for _, opts := range [][]tiered.Option{{tiered.WithWait(0)}, {tiered.WithLease(time.Millisecond)}, {tiered.Shared(), tiered.ForCommit(nil)}} {
			assert.ErrorIs(t, a.Do(t.Context(), "k", nothing, opts...), tiered.ErrInvalidOption)
		}
		assert.Empty(t, a.sent())
	})
}

func TestALoneCallerTakesTwoRoundTripsAndNoTime(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		began := time.Now()
		require.NoError(t, a.Do(t.Context(), "k", nothing))
		assert.Len(t, a.sent(), 2)
		assert.Zero(t, time.Since(began))
	})
}

func TestTheShortestWaitApplies(t *testing.T) {
	tiers := []policy.Tier{{Name: "local", Wait: 4 * time.Second}, {Name: "memory", Wait: 2 * time.Second}}
	for name, c := range map[string]struct {
		sameProcess bool
		opt         tiered.Option
		deadline    time.Duration
		tier        string
		want        time.Duration
	}{
		"the tier's":   {deadline: time.Hour, tier: "memory", want: 2 * time.Second},
		"the policy's": {deadline: time.Hour, sameProcess: true, tier: "local", want: 3 * time.Second},
		"the call's":   {deadline: time.Hour, opt: tiered.WithWait(7 * time.Second), tier: "memory", want: 7 * time.Second},
		"the caller's": {deadline: time.Second, tier: "memory", want: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
				held := a.hold("k")
				if c.sameProcess {
					b = a
				}
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				defer cancel()
				_, err := b.Lock(ctx, "k", c.opt)

				var e *tiered.Error
				require.ErrorAs(t, err, &e)
				assert.Equal(t, tiered.Error{Key: "k", Tier: c.tier, Waited: c.want, Kind: tiered.ErrTimeout, Cause: ctx.Err()}, *e)
				require.NoError(t, held.Unlock())
				synctest.Wait()
				assert.Empty(t, locksOn(t, server))
			}, policy.Policy{Wait: 3 * time.Second, Tiers: tiers})
		})
	}
}

func TestCancellingTheCallerEndsTheContextButKeepsTheLock(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		reason := errors.New("the client hung up")
		ctx, cancel := context.WithCancelCause(t.Context())
		l, err := a.Lock(ctx, "k")
		require.NoError(t, err)
		waiter := b.queue(ctx, "k")
		cancel(reason)

		assert.ErrorIs(t, waiter.failure(), context.Canceled)
		assert.ErrorIs(t, waiter.failure(), reason)
		assert.ErrorIs(t, context.Cause(l.Context()), reason)
		time.Sleep(3 * lease)
		assert.False(t, b.free("k"))
		require.NoError(t, l.Unlock())
		assert.True(t, b.free("k"))
	})
}

func TestDoUnlocksWhenItsFunctionPanics(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		assert.PanicsWithValue(t, "bug", func() {
			_ = a.Do(t.Context(), "k", func(context.Context) error { panic("bug") })
		})
		assert.True(t, b.free("k"))
	})
}

func TestSeveralKeysAreTakenInOrderAndAllOrNone(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		middle := a.hold("m")
		many := start(func() (*tiered.Lease, error) { return b.LockMany(t.Context(), []string{"z", "m", "a", "z"}) })
		assert.False(t, a.free("a"))
		assert.True(t, a.free("z"), "no call waits for a key while it holds a later one")
		require.ErrorIs(t, many.failure(), tiered.ErrTimeout)
		synctest.Wait()
		assert.True(t, a.free("a"))

		require.NoError(t, middle.Unlock())
		l, err := b.LockMany(t.Context(), []string{"z", "m", "a", "z"})
		require.NoError(t, err)
		assert.Equal(t, l.TokenOf("z"), l.Token())
		assert.Positive(t, l.TokenOf("a"))
		assert.Zero(t, l.TokenOf("b"))
		require.NoError(t, l.Unlock())
	})
}

func TestAKeyThatIsLostWhileWaitingForAnotherIsTakenAgain(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		last := a.hold("z")
		many := start(func() (*tiered.Lease, error) { return b.LockMany(t.Context(), []string{"a", "z"}) })
		require.True(t, server.Lose("a"))
		synctest.Wait()
		require.NoError(t, last.Unlock())

		l := many.granted(t)
		assert.False(t, a.free("a"))
		assert.NoError(t, l.Unlock())
	})
}

func TestPendingOpsShareARoundTrip(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		a.slow(time.Millisecond)
		var calls []*pending
		for i := range 200 {
			calls = append(calls, a.queue(t.Context(), fmt.Sprint(i)))
		}
		for _, call := range calls {
			call.granted(t)
		}
		batches := a.sent()
		require.Len(t, batches, 2)
		assert.Len(t, batches[0], 1, "no timer waits for a batch to fill")
		assert.Len(t, batches[1], 199)
	})
}

func TestFullQueuesRefuseAtOnce(t *testing.T) {
	for _, order := range []string{"local memory", "memory"} {
		pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
			a.hold("x")
			a.hold("y")
			began := time.Now()
			for range 2 {
				require.True(t, a.queue(t.Context(), "x").waiting())
			}
			assert.ErrorIs(t, a.queue(t.Context(), "x").failure(), tiered.ErrOverloaded, order)
			require.True(t, a.queue(t.Context(), "y").waiting())
			assert.ErrorIs(t, a.queue(t.Context(), "y").failure(), tiered.ErrOverloaded, order)
			assert.Zero(t, time.Since(began))
		}, policy.Policy{Tiers: tierOrder(order), Queue: policy.Queue{PerKey: 2, Total: 3}})
	}
}

func TestAnOutageIsNotBusy(t *testing.T) {
	for _, outage := range []locktest.Outage{locktest.Failing, locktest.Silent} {
		pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
			server.SetOutage(outage)
			_, err := a.TryLock(t.Context(), "k")
			assert.ErrorIs(t, err, tiered.ErrUnavailable)
			assert.NotErrorIs(t, err, tiered.ErrBusy)

			began := time.Now()
			_, err = a.Lock(t.Context(), "k")
			assert.ErrorIs(t, err, tiered.ErrUnavailable)
			assert.Less(t, time.Since(began), wait/2)
			assert.True(t, a.Stats().Backends[0].Down)

			server.SetOutage(locktest.NoOutage)
			require.NoError(t, a.Do(t.Context(), "k", nothing))
			assert.Equal(t, tiered.BackendState{Name: "memory"}, a.Stats().Backends[0])
		})
	}
}

func TestAWaitingCallSitsOutAShortOutage(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		server.SetOutage(locktest.Failing)
		call := a.queue(t.Context(), "k")
		time.Sleep(time.Second)
		server.SetOutage(locktest.NoOutage)
		assert.NoError(t, call.granted(t).Unlock())
	})
}

func TestABackendThatBreaksItsContractGrantsNothing(t *testing.T) {
	for _, results := range [][]tiered.Result{nil, {{Status: tiered.Gone}}, {{Status: tiered.OK, Fence: tiered.MaxFence, Valid: lease}}} {
		pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
			a.intercept(func(context.Context, []tiered.Op, func() ([]tiered.Result, error)) ([]tiered.Result, error) {
				return results, nil
			})
			err := a.Do(t.Context(), "k", nothing)
			assert.ErrorIs(t, err, tiered.ErrUnavailable)
			assert.ErrorContains(t, err, "broke its contract")
		})
	}
}

func TestAnErrorQuotesTheKey(t *testing.T) {
	err := &tiered.Error{Key: "a\n\x1b[2J", Tier: "redis", Waited: 1500 * time.Microsecond, Kind: tiered.ErrTimeout, Cause: context.DeadlineExceeded}
	assert.EqualError(t, err, `tierlock: key "a\n\x1b[2J", tier redis, after 2ms: timed out: context deadline exceeded`)
}

func TestAnOwnerIDNamesItsProcess(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		a.hold("k")
		_, pid, ok := tiered.ParseOwner(locksOn(t, server)[0].Holders[0].Owner)
		assert.True(t, ok)
		assert.Equal(t, os.Getpid(), pid)
		_, _, ok = tiered.ParseOwner("some.other.tool.wrote.this")
		assert.False(t, ok)
	})
}

func TestABackendThatPanicsIsUnavailable(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		a.intercept(func(_ context.Context, _ []tiered.Op, send func() ([]tiered.Result, error)) ([]tiered.Result, error) {
			_, err := send()
			assert.NoError(t, err)
			panic("short reply")
		})
		err := a.Do(t.Context(), "k", nothing)
		assert.ErrorIs(t, err, tiered.ErrUnavailable)
		assert.ErrorContains(t, err, "short reply")
		synctest.Wait()
		assert.True(t, b.free("k"))

		a.intercept(nil)
		assert.True(t, a.free("k"))
	})
}

func TestANilContextIsRefused(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		var ctx context.Context
		require.NotPanics(t, func() {
			assert.ErrorIs(t, a.Do(ctx, "k", nothing), tiered.ErrInvalidOption)
			assert.ErrorIs(t, a.Lead(ctx, "k", nothing), tiered.ErrInvalidOption)
			_, _, err := a.LockAny(ctx, []string{"k"})
			assert.ErrorIs(t, err, tiered.ErrInvalidOption)
			_, err = a.RunOnce(ctx, "k", time.Now(), nothing)
			assert.ErrorContains(t, err, "context is nil")
		})
		assert.NoError(t, a.Shutdown(t.Context()))
	})
}

func TestACallThatHasWaitedIsNotShedAtALaterKey(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		first, lent := a.hold("a"), a.hold("lent").Context()
		call := start(func() (*tiered.Lease, error) { return a.LockMany(t.Context(), []string{"a", "b"}) })

		// Borrowers are never refused, so they can take the count past the limit.
		a.queue(lent, "lent").granted(t)
		require.True(t, a.queue(lent, "lent").waiting())

		require.NoError(t, first.Unlock())
		call.granted(t)
	}, policy.Policy{Queue: policy.Queue{Total: 1}})
}

func TestTryLockDoesNotPersistWithABackendSlowerThanTheLease(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		a.slow(time.Second)
		began := time.Now()
		_, err := a.TryLock(t.Context(), "k", tiered.WithLease(time.Second))
		assert.ErrorIs(t, err, tiered.ErrUnavailable)
		assert.NotErrorIs(t, err, tiered.ErrLost)
		assert.Less(t, time.Since(began), wait/4)
	})
}
