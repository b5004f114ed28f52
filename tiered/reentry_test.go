package tiered_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/tiered"
)

func TestBorrowersTakeTurnsAndTheLastOneReleases(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		lender := a.hold("k")
		first := a.queue(lender.Context(), "k").granted(t)
		assert.True(t, first.Borrowed())
		assert.Equal(t, lender.Token(), first.Token())
		require.NoError(t, a.Do(first.Context(), "k", nothing))

		_, err := a.TryLock(lender.Context(), "k")
		assert.ErrorIs(t, err, tiered.ErrBusy)
		assert.ErrorIs(t, a.queue(lender.Context(), "k").failure(), tiered.ErrTimeout)
		second := a.queue(lender.Context(), "k")
		assert.True(t, second.waiting())
		require.NoError(t, first.Unlock())
		last := second.granted(t)

		require.NoError(t, lender.Unlock())
		assert.False(t, b.free("k"))
		require.NoError(t, last.Unlock())
		assert.True(t, b.free("k"))
	})
}

func TestReentryLooksThroughLeasesOnOtherKeys(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		outer := a.hold("x")
		inner := a.queue(outer.Context(), "y").granted(t)
		require.NoError(t, a.DoMany(inner.Context(), []string{"x", "y", "z"}, nothing))
		assert.False(t, b.free("x"))
		assert.True(t, b.free("z"))
		assert.ErrorIs(t, b.queue(inner.Context(), "x").failure(), tiered.ErrTimeout, "another pipeline borrows nothing")
	})
}

func TestAFinishedLeaseLendsNothing(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		old := a.hold("k")
		require.NoError(t, old.Unlock())
		a.hold("k")
		_, err := a.TryLock(context.WithoutCancel(old.Context()), "k")
		assert.ErrorIs(t, err, tiered.ErrBusy)
	})
}

func TestALostLeaseLendsItsLoss(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, a, _ node) {
		l := a.hold("k")
		detached := context.WithoutCancel(l.Context())
		borrower := a.queue(detached, "k").granted(t)
		server.Lose("k")
		<-borrower.Context().Done()
		assert.ErrorIs(t, a.Do(l.Context(), "k", nothing), tiered.ErrLost)
		assert.ErrorIs(t, a.Do(detached, "k", nothing), tiered.ErrLost)
		assert.ErrorIs(t, borrower.Unlock(), tiered.ErrLost)
	})
}

func TestAShareIsLentButNotUpgraded(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		reader := a.hold("r", tiered.Shared())
		assert.ErrorIs(t, a.Do(reader.Context(), "r", nothing), tiered.ErrUpgrade)
		assert.NoError(t, a.Do(reader.Context(), "r", nothing, tiered.Shared()))
		assert.NoError(t, a.Do(a.hold("w").Context(), "w", nothing, tiered.Shared()))

		sem, err := a.Semaphore("s", 5)
		require.NoError(t, err)
		two, err := sem.Acquire(t.Context(), 2)
		require.NoError(t, err)
		assert.NoError(t, sem.Do(two.Context(), 2, nothing))
		assert.ErrorIs(t, sem.Do(two.Context(), 3, nothing), tiered.ErrUpgrade)
		assert.ErrorIs(t, a.Do(two.Context(), "s", nothing, tiered.Shared()), tiered.ErrCapacity)
	})
}

// countedContext counts how often it is asked whether it has ended.
type countedContext struct {
	context.Context
	asked int
}

func (c *countedContext) Err() error {
	c.asked++
	return c.Context.Err()
}

func TestReenteringManyKeysAsksTheLenderOnce(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
		keys := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
		l, err := a.LockMany(t.Context(), keys)
		require.NoError(t, err)
		ctx := &countedContext{Context: l.Context()}
		require.NoError(t, a.DoMany(ctx, keys, nothing))
		assert.Equal(t, 1, ctx.asked)
	})
}
