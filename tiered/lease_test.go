package tiered_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func TestALeaseIsRenewedEveryThirdUntilUnlock(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		l := a.hold("k", tiered.WithLease(3*time.Second))
		a.sent()
		time.Sleep(10*time.Second + time.Millisecond)
		assert.Len(t, a.sent(), 10)
		assert.NoError(t, l.Context().Err())
		assert.False(t, b.free("k"))

		require.NoError(t, l.Unlock())
		require.NoError(t, l.Unlock())
		time.Sleep(lease)
		assert.Len(t, a.sent(), 1, "one release, and no more renewals")
		assert.Equal(t, context.Canceled, context.Cause(l.Context()))
	})
}

func TestTheDeadlineCountsFromTheSendingOfTheRequest(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		sent := time.Now()
		a.slow(time.Second)
		l := a.hold("k")
		a.cut()
		next := b.queue(t.Context(), "k")

		<-l.Context().Done()
		assert.Equal(t, lease-lease/10, time.Since(sent))
		assert.ErrorIs(t, context.Cause(l.Context()), tiered.ErrLost)
		assert.True(t, next.waiting())
		assert.Greater(t, next.granted(t).Token(), l.Token())

		err := l.Unlock()
		assert.ErrorIs(t, err, tiered.ErrLost)
		assert.NotErrorIs(t, err, context.DeadlineExceeded, "a renewal's timeout is not the caller's")
		assert.ErrorIs(t, l.Unlock(), tiered.ErrLost)
	})
}

func TestLossReachesDerivedContextsAndDo(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		own := errors.New("gave up")
		err := a.Do(t.Context(), "k", func(ctx context.Context) error {
			assert.Positive(t, tiered.FromContext(ctx).Token())
			child, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			server.Lose("k")
			<-child.Done()
			assert.ErrorIs(t, context.Cause(child), tiered.ErrLost)
			return own
		})
		assert.ErrorIs(t, err, own)
		assert.ErrorIs(t, err, tiered.ErrLost)
	})
}

func TestTheLocalTierIsHeldUntilALostHolderReturns(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		l := a.hold("k")
		next := a.queue(t.Context(), "k")
		server.Lose("k")
		<-l.Context().Done()
		assert.True(t, next.waiting())

		require.ErrorIs(t, l.Unlock(), tiered.ErrLost)
		fresh := next.granted(t)
		assert.False(t, b.free("k"), "a lost grant is not handed on")
		assert.NoError(t, fresh.Unlock())
	})
}

func TestUnlockReportsALossThatOnlyTheReleaseFinds(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		l := a.hold("k")
		a.intercept(func(_ context.Context, _ []tiered.Op, send func() ([]tiered.Result, error)) ([]tiered.Result, error) {
			server.Lose("k")
			return send()
		})
		assert.ErrorIs(t, l.Unlock(), tiered.ErrLost)
	})
}

func TestAReplayedReleaseIsNoLoss(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		l := a.hold("k")
		a.intercept(func(_ context.Context, _ []tiered.Op, send func() ([]tiered.Result, error)) ([]tiered.Result, error) {
			a.intercept(nil)
			_, err := send()
			return nil, errors.Join(err, errDropped)
		})
		assert.NoError(t, l.Unlock())
	})
}

func TestUnlockIsBoundedAndGoesOnInTheBackground(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		l := a.hold("k")
		a.cut()
		began := time.Now()
		assert.ErrorIs(t, l.Unlock(), tiered.ErrUnavailable)
		assert.Equal(t, 2*time.Second, time.Since(began))

		a.intercept(nil)
		time.Sleep(time.Second)
		assert.True(t, b.free("k"))
		assert.True(t, a.free("k"))
	})
}

func TestRenewalsPassAJamOfOtherOps(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		l := a.hold("k")
		jam := make(chan struct{})
		defer close(jam)
		a.intercept(func(_ context.Context, ops []tiered.Op, send func() ([]tiered.Result, error)) ([]tiered.Result, error) {
			if ops[0].Kind != tiered.Renew {
				<-jam // as a client does that ignores its context
			}
			return send()
		})
		assert.ErrorIs(t, a.queue(t.Context(), "other").failure(), tiered.ErrUnavailable)
		time.Sleep(3 * lease)
		assert.NoError(t, l.Context().Err())
	})
}

func TestMaxHoldEndsTheContextAndTheRenewal(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		began := time.Now()
		l := a.hold("k")
		<-l.Context().Done()
		assert.Equal(t, 15*time.Second, time.Since(began))
		assert.ErrorIs(t, context.Cause(l.Context()), tiered.ErrHeldTooLong)
		assert.False(t, b.free("k"), "the holder has the rest of its lease to stop")

		time.Sleep(lease)
		assert.True(t, b.free("k"))
		assert.ErrorIs(t, l.Unlock(), tiered.ErrLost)
	}, policy.Policy{MaxHold: 15 * time.Second})
}

func TestARevokedHolderIsToldFirst(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		l := a.hold("k")
		next := b.queue(t.Context(), "k")
		held, err := inspect(t, server).Revoke(t.Context(), "k", locksOn(t, server)[0].Holders[0].Owner)
		require.NoError(t, err)
		require.True(t, held)

		synctest.Wait()
		assert.ErrorIs(t, context.Cause(l.Context()), tiered.ErrLost)
		assert.True(t, next.waiting())
		assert.ErrorIs(t, l.Unlock(), tiered.ErrLost)
		assert.False(t, next.waiting())
	})
}

func TestAnUnlockThatOverlapsAnotherWaitsForItsOutcome(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, b node) {
		kept, lost := a.hold("kept"), a.hold("lost")
		a.intercept(func(ctx context.Context, ops []tiered.Op, send func() ([]tiered.Result, error)) ([]tiered.Result, error) {
			if err := pause(ctx, time.Second); err != nil {
				return nil, err
			}
			if ops[0].Key == "lost" {
				server.Lose("lost")
			}
			return send()
		})
		twice := func(l *tiered.Lease) error {
			start(func() (*tiered.Lease, error) { return nil, l.Unlock() })
			return l.Unlock()
		}
		assert.NoError(t, twice(kept))
		assert.True(t, b.free("kept"))
		assert.ErrorIs(t, twice(lost), tiered.ErrLost)
	})
}
