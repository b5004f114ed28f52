package sessiontest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/session"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

// ExcludesForeign checks that b and other software exclude each other on [Key], in order
// of arrival. The function lock waits for that software's lock, and returns its release.
func ExcludesForeign(t *testing.T, b tiered.Backend, lock func() (unlock func() error, err error)) {
	c := Connect(t, b)
	first := c.Expect(tiered.OK, tiered.Try, Key, "first")
	granted := make(chan func() error, 1)
	go func() {
		unlock, err := lock()
		if assert.NoError(t, err) {
			granted <- unlock
		}
	}()
	Eventually(t, "the other software waits", func() bool { return c.Lock(Key).Waiters == 1 })
	c.Expect(tiered.Queued, tiered.Acquire, Key, "second")
	require.Empty(t, granted, "the other software has a lock that is held")

	c.Expect(tiered.OK, tiered.Release, Key, "first")
	unlock := Await(t, "the other software has the lock", granted)
	c.Expect(tiered.Queued, tiered.Acquire, Key, "second")
	reader := c.Op(tiered.Try, Key, "reader")
	reader.Share = tiered.Share{Weight: 1, Capacity: tiered.ReadCapacity}
	require.Equal(t, tiered.Busy, c.Once(Context(t), reader).Status)

	holders := c.Lock(Key).Holders
	require.Len(t, holders, 1)
	require.NotEqual(t, "second", holders[0].Owner)
	_, err := c.Revoke(Context(t), Key, holders[0].Owner)
	require.ErrorIs(t, err, session.ErrForeign)

	require.NoError(t, unlock())
	require.Greater(t, c.AwaitGrant(Key, "second").Fence, first.Fence)
}

// Refuses checks that b is turned down for a reason that is told, rather than tried again
// until time runs out.
func Refuses(t *testing.T, b tiered.Backend, reason, password string) {
	c := Connect(t, b)
	err := c.Expect(tiered.Refused, tiered.Acquire, Key, "stranger").Err
	require.ErrorContains(t, err, reason)
	require.NotContains(t, err.Error(), password)
	_, err = c.Diagnose(Context(t))
	require.ErrorContains(t, err, reason)
}

// SurvivesFailover checks that a grant and a place in the queue outlast followers that
// hang, the death of a cluster's leader, and then a restart of all its members.
func SurvivesFailover(t *testing.T, b tiered.Backend, cluster *testserver.Ensemble) {
	holder, waiter := Connect(t, b), Connect(t, b)
	require.Equal(t, tiered.Healthy, holder.Findings()["members"].Severity)
	first := holder.Expect(tiered.OK, tiered.Acquire, Key, "holder")
	waiter.Expect(tiered.Queued, tiered.Acquire, Key, "waiter")
	requireUnchanged := func() {
		holder.Expect(tiered.OK, tiered.Renew, Key, "holder")
		waiter.Expect(tiered.Queued, tiered.Acquire, Key, "waiter")
		waiter.Expect(tiered.Busy, tiered.Try, Key, "newcomer")
	}

	leader, err := cluster.Leader()
	require.NoError(t, err)
	for _, member := range cluster.Group {
		if member != leader {
			member.Pause()
			require.LessOrEqual(t, holder.timeoutsUntilSteady(), 4, "calls keep going to a member that hangs")
			member.Resume()
		}
	}
	leader, err = cluster.Leader()
	require.NoError(t, err)
	leader.Kill()
	requireUnchanged()
	require.NoError(t, cluster.Restart())
	requireUnchanged()

	holder.Expect(tiered.OK, tiered.Release, Key, "holder")
	require.Greater(t, waiter.AwaitGrant(Key, "waiter").Fence, first.Fence)
}

// timeoutsUntilSteady renews the holder's grant until that has worked many times in a row.
func (c *Client) timeoutsUntilSteady() (timeouts int) {
	c.t.Helper()
	streak := 0
	Eventually(c.t, "renewals work again", func() bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second) // As in a pipeline.
		defer cancel()
		if streak++; c.Once(ctx, c.Op(tiered.Renew, Key, "holder")).Status != tiered.OK {
			streak = 0
		}
		if ctx.Err() != nil {
			timeouts++
		}
		return streak == 10
	})
	return timeouts
}

// Interrupt sends op, and gives up on it as soon as the fault has happened.
func (c *Client) Interrupt(op tiered.Op, fault <-chan struct{}) {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	answer := make(chan tiered.Result, 1)
	go func() { answer <- c.Once(ctx, op) }()
	Await(c.t, "the fault happens", fault)
	cancel()
	require.Equal(c.t, tiered.Failed, Await(c.t, "Exec returns", answer).Status)
}
