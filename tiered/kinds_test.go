package tiered_test

import (
	"context"
	"errors"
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

func TestOverlappingReadersDoNotStarveAWriterElsewhere(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		first, second := a.hold("k", tiered.Shared()), a.hold("k", tiered.Shared())
		assert.Len(t, a.sent(), 1, "readers in one process share a grant")
		writer := b.queue(t.Context(), "k")
		time.Sleep(slice)
		late := a.queue(t.Context(), "k", tiered.Shared())
		assert.True(t, late.waiting())

		require.NoError(t, errors.Join(first.Unlock(), second.Unlock()))
		assert.True(t, late.waiting())
		require.NoError(t, writer.granted(t).Unlock())
		assert.Greater(t, late.granted(t).Token(), writer.lease.Token())
	})
}

func TestASemaphoreChecksItsArguments(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		_, err := a.Semaphore("k", 0)
		assert.ErrorIs(t, err, tiered.ErrInvalidOption)
		three, err := a.Semaphore("k", 3)
		require.NoError(t, err)
		assert.ErrorIs(t, three.Do(t.Context(), 4, nothing), tiered.ErrInvalidOption)

		_, err = three.Acquire(t.Context(), 2)
		require.NoError(t, err)
		_, err = three.TryAcquire(t.Context(), 2)
		assert.ErrorIs(t, err, tiered.ErrBusy)
		for _, n := range []node{a, b} {
			four, err := n.Semaphore("k", 4)
			require.NoError(t, err)
			assert.ErrorIs(t, four.Do(t.Context(), 1, nothing), tiered.ErrCapacity)
		}

		quorum := open(t, tiered.Config{Tiers: []tiered.Tier{&wire{Backend: server, traits: tiered.Traits{NoSemaphores: true}}}})
		_, err = quorum.Semaphore("k", 3)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	})
}

func TestLockAnyTakesWhicheverStripeIsFreeFirst(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		stripes := []string{"s0", "s1", "s2", "s3", "s4", "s5"}
		held := map[int]*tiered.Lease{}
		for range stripes {
			l, i, err := a.LockAny(t.Context(), stripes)
			require.NoError(t, err)
			require.NotContains(t, held, i)
			held[i] = l
		}
		_, i, err := b.LockAny(t.Context(), stripes)
		assert.ErrorIs(t, err, tiered.ErrTimeout)
		assert.Equal(t, -1, i)

		call := start(func() (l *tiered.Lease, err error) {
			l, i, err = b.LockAny(t.Context(), stripes)
			return l, err
		})
		require.NoError(t, held[4].Unlock())
		l := call.granted(t)
		assert.Equal(t, 4, i)

		inner, i, err := b.LockAny(l.Context(), stripes)
		require.NoError(t, err)
		assert.Equal(t, 4, i)
		assert.True(t, inner.Borrowed())

		synctest.Wait()
		for _, info := range locksOn(t, server) {
			assert.Zero(t, info.Waiters, info.Key)
		}
	})
}

func TestASlotRunsOnceAlthoughClocksDiffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, alone := locktest.NewMemory(), open(t, tiered.Config{Tiers: []tiered.Tier{local.New()}})
		for _, fleet := range [][2]*tiered.Pipeline{{join(t, server).Pipeline, join(t, server).Pipeline}, {alone, alone}} {
			runs, slot := 0, time.Now()
			run := func(p *tiered.Pipeline, slot time.Time) bool {
				claimed, err := p.RunOnce(t.Context(), "job", slot, func(context.Context) error { runs++; return nil })
				require.NoError(t, err)
				return claimed
			}
			assert.True(t, run(fleet[0], slot))
			time.Sleep(time.Hour)
			assert.False(t, run(fleet[1], slot))
			assert.False(t, run(fleet[1], slot.Add(-time.Minute)))
			assert.True(t, run(fleet[1], slot.Add(time.Minute)))
			assert.Equal(t, 2, runs)

			_, err := fleet[0].RunOnce(t.Context(), "job", time.Time{}, nothing)
			assert.ErrorIs(t, err, tiered.ErrInvalidOption)
		}
	})
}

func TestALeaderCampaignsAgainAfterLossAndOutage(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		terms := make(chan context.Context)
		lead := start(func() (*tiered.Lease, error) {
			return nil, a.Lead(t.Context(), "k", func(ctx context.Context) error {
				terms <- ctx
				<-ctx.Done()
				return ctx.Err()
			})
		})
		term := <-terms
		assert.False(t, b.free("k"))

		server.SetOutage(locktest.Failing)
		<-term.Done()
		time.Sleep(time.Minute)
		server.SetOutage(locktest.NoOutage)
		<-terms
		server.Lose("k")
		term = <-terms

		require.NoError(t, a.Shutdown(t.Context()))
		assert.ErrorIs(t, context.Cause(term), tiered.ErrClosed)
		assert.ErrorIs(t, lead.failure(), tiered.ErrClosed)
		assert.True(t, b.free("k"))
	}, policy.Policy{Wait: time.Second})
}

func TestALeaderStepsDownWhenItsFunctionReturns(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		own := errors.New("done")
		assert.Equal(t, own, a.Lead(t.Context(), "k", func(context.Context) error { return own }))

		b.hold("k")
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		assert.ErrorIs(t, a.Lead(ctx, "k", nothing), context.DeadlineExceeded)
	})
}

var twoStripes = []string{"x", "y"}

func (n node) queueForAny(ctx context.Context) *pending {
	return start(func() (*tiered.Lease, error) {
		l, _, err := n.LockAny(ctx, twoStripes)
		return l, err
	})
}

func TestLockAnyIsNotTiedToTheStripeOfAFinishedLease(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		l := a.hold("x")
		require.NoError(t, l.Unlock())
		b.hold("x")
		assert.NotZero(t, a.queueForAny(context.WithoutCancel(l.Context())).granted(t).TokenOf("y"))
	})
}

func TestLockAnyCountsAgainstThePipelinesLimit(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		l := a.hold("x")
		a.hold("y")
		calls := []*pending{a.queueForAny(t.Context()), a.queueForAny(t.Context()), a.queueForAny(t.Context())}
		assert.Equal(t, 3, a.Stats().Waiting)
		assert.ErrorIs(t, a.queueForAny(t.Context()).failure(), tiered.ErrOverloaded)
		for _, call := range calls {
			require.NoError(t, l.Unlock())
			l = call.granted(t)
		}
	}, policy.Policy{Queue: policy.Queue{Total: 3}})
}

func TestLockAnyWaitsForMoreStripesThanThePipelinesLimit(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		b.hold("x")
		l := b.hold("y")
		call := a.queueForAny(t.Context())
		require.NoError(t, l.Unlock())
		call.granted(t)
	}, policy.Policy{Queue: policy.Queue{Total: 1}})
}

func TestLockAnyOutwaitsAStripeWhoseQueueIsFull(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		l := a.hold("x")
		b.hold("y")
		plain := a.queue(t.Context(), "x")
		call := a.queueForAny(t.Context())
		require.True(t, call.waiting())
		require.NoError(t, l.Unlock())
		require.NoError(t, plain.granted(t).Unlock())
		assert.NotZero(t, call.granted(t).TokenOf("x"))
	}, policy.Policy{Queue: policy.Queue{PerKey: 1}})
}

func TestLockAnyMeetsAnOutageAsLockDoes(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		server.SetOutage(locktest.Failing)
		call := a.queueForAny(t.Context())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := a.queueForAny(ctx).failure()
		assert.ErrorIs(t, err, tiered.ErrUnavailable)
		assert.ErrorIs(t, err, tiered.ErrTimeout)

		server.SetOutage(locktest.NoOutage)
		require.NoError(t, call.granted(t).Unlock())

		server.SetOutage(locktest.Failing)
		began := time.Now()
		var failure *tiered.Error
		require.ErrorAs(t, b.queueForAny(t.Context()).failure(), &failure)
		assert.Equal(t, tiered.ErrUnavailable, failure.Kind)
		assert.Equal(t, time.Since(began), failure.Waited)
		assert.Less(t, failure.Waited, 4*time.Second)
	})
}

func TestALeaderThatReentersStepsDownAtShutdown(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		terms := 0
		lead := start(func() (*tiered.Lease, error) {
			return nil, a.Do(t.Context(), "k", func(ctx context.Context) error {
				return a.Lead(ctx, "k", func(ctx context.Context) error {
					terms++
					<-ctx.Done()
					return pause(t.Context(), time.Millisecond)
				})
			})
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.NoError(t, a.Shutdown(ctx))
		assert.ErrorIs(t, lead.failure(), tiered.ErrClosed)
		assert.Equal(t, 1, terms)
	})
}
