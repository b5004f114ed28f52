package dbversion_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/tiered"
)

func isCommit(request []byte) bool {
	return len(request) < 20 && bytes.Contains(bytes.ToUpper(request), []byte("COMMIT"))
}

// throughProxy is bothWays for a node behind a proxy.
func throughProxy(test func(n *node, proxy *netfault.Proxy, way way, id int64)) func(*world) {
	return bothWays(func(n *node, way way, id int64) {
		n, proxy := n.proxied()
		test(n, proxy, way, id)
	})
}

func assertUnknown(t assert.TestingT, err error) {
	assert.ErrorIs(t, err, dbversion.ErrOutcomeUnknown)
	for _, notApplied := range []error{context.Canceled, context.DeadlineExceeded, tiered.ErrTimeout, tiered.ErrUnavailable} {
		assert.NotErrorIs(t, err, notApplied)
	}
}

func TestALostCommitReplyIsUnknownAndNotRetried(t *testing.T) {
	onServers(t, throughProxy(func(n *node, proxy *netfault.Proxy, way way, id int64) {
		proxy.DropReply(isCommit)
		assertUnknown(n, change(n.Context(), way, n.accounts.Row(id), spend))
		assert.EqualValues(n, 99, n.account(id).Balance)
	}))
}

func TestACallerWhoLeavesDuringTheCommitIsToldThatItIsUnknown(t *testing.T) {
	onServers(t, throughProxy(func(n *node, proxy *netfault.Proxy, way way, id int64) {
		trap := proxy.DelayReply(isCommit, netfault.Forever)
		ctx, cancel := context.WithCancel(n.Context())
		done := start(func() error { return change(ctx, way, n.accounts.Row(id), spend) })
		n.await(trap.Sprung())
		cancel()
		assertUnknown(n, done())
		require.NoError(n, change(n.Context(), way, n.accounts.Row(id), spend), "the row is not stuck")
		assert.EqualValues(n, 98, n.account(id).Balance)
	}))
}

func TestOnceSettlesAnUnansweredCommit(t *testing.T) {
	onServers(t, throughProxy(func(n *node, proxy *netfault.Proxy, way way, id int64) {
		balance := int64(100)
		for name, fault := range map[string]func() *netfault.Trap{
			"reply lost":   func() *netfault.Trap { return proxy.DropReply(isCommit) },
			"request lost": func() *netfault.Trap { return proxy.DropRequest(isCommit) },
			"silence":      func() *netfault.Trap { return proxy.DelayReply(isCommit, netfault.Forever) },
		} {
			trap := fault()
			receipt, err := n.pay(way, id, way.name+name, 1)
			require.NoError(n, err, name)
			n.await(trap.Sprung())
			balance--
			assert.Equal(n, balance, receipt.Balance, name)
			assert.Equal(n, balance, n.account(id).Balance, name)
		}
	}))
}

func TestOnceWaitsForACommitThatIsStillInFlight(t *testing.T) {
	onServers(t, throughProxy(func(n *node, proxy *netfault.Proxy, way way, id int64) {
		trap, inserts := proxy.DelayRequest(isCommit, netfault.Forever), proxy.Count(netfault.Contains("INSERT INTO tierlock_once"))
		runs := 0
		done := start(func() error {
			return change(n.Context(), way, n.accounts.Row(id), func(a *Account) { runs++; a.Balance-- }, dbversion.Once(way.name, nil, nil))
		})
		trap.HangUp()
		n.until(func() bool { return inserts.Load() >= 2 })
		trap.Release()
		require.NoError(n, done())
		assert.Equal(n, 1, runs)
		assert.EqualValues(n, 99, n.account(id).Balance)
	}))
}

func TestOneIDSettlesItsWholeGroup(t *testing.T) {
	onServers(t, func(w *world) {
		w.fund(2, 100)
		n, proxy := w.proxied()
		for i, fault := range []func(netfault.Match) *netfault.Trap{proxy.DropReply, proxy.DropRequest} {
			trap := fault(isCommit)
			require.NoError(w, errors.Join(n.together(n.apply(1, debit(1)), n.apply(2, debit(1), dbversion.Once("ab"[i:], nil, nil)))...))
			w.await(trap.Sprung())
		}
		assert.Equal(w, 4, w.audit(2, 100))
	})
}

func TestAnUnknownCommitIsNoGroundForARefusal(t *testing.T) {
	onServers(t, func(w *world) {
		w.fund(1, 10)
		n, proxy := w.proxied()
		proxy.DropRequest(isCommit)
		errs := n.together(n.apply(1, debit(10)), n.apply(1, debit(10)))
		assertUnknown(w, errs[0])
		assert.NoError(w, errs[1])
		assert.Equal(w, 1, w.audit(1, 10))
	})
}

func TestALockLostDuringTheCommitLosesNothing(t *testing.T) {
	onServers(t, throughProxy(func(n *node, proxy *netfault.Proxy, way way, id int64) {
		key, rival := n.accounts.Key(id), n.node()
		lease, err := n.p.Lock(n.Context(), key)
		require.NoError(n, err)
		defer func() { _ = lease.Unlock() }()
		trap := proxy.DelayRequest(isCommit, netfault.Forever)
		first := start(func() error { return change(lease.Context(), way, n.accounts.Row(id), spend) })
		n.await(trap.Sprung())
		n.locks.Lose(key)
		n.await(lease.Context().Done())

		read := make(chan int64, 2)
		second := start(func() error {
			return change(n.Context(), way, rival.accounts.Row(id), func(a *Account) { read <- a.Balance; a.Balance-- })
		})
		assert.EqualValues(n, 100, <-read)
		trap.Release()
		require.NoError(n, errors.Join(first(), second()))
		assert.EqualValues(n, 98, n.account(id).Balance)
	}))
}

func TestTheLockOutlastsASlowCommit(t *testing.T) {
	onServers(t, throughProxy(func(n *node, proxy *netfault.Proxy, way way, id int64) {
		trap, rival := proxy.DelayRequest(isCommit, netfault.Forever), n.node()
		first := start(func() error { return change(n.Context(), way, n.accounts.Row(id), spend) })
		n.await(trap.Sprung())
		assert.ErrorIs(n, errorOf(rival.p.TryLock(n.Context(), n.accounts.Key(id))), tiered.ErrBusy)
		second := start(func() error { return change(n.Context(), way, rival.accounts.Row(id), spend) })
		trap.Release()
		require.NoError(n, errors.Join(first(), second()))
		assert.Empty(n, rival.events.of(tiered.EventConflict))
		assert.EqualValues(n, 98, n.account(id).Balance)
	}))
}

func TestAFailureBeforeTheCommitIsNotApplied(t *testing.T) {
	onServers(t, throughProxy(func(n *node, proxy *netfault.Proxy, way way, id int64) {
		err := change(n.Context(), way, n.accounts.Row(id), func(a *Account) { proxy.Refuse(); proxy.Cut(); a.Balance-- })
		assert.ErrorIs(n, err, tiered.ErrUnavailable)
		assert.ErrorIs(n, change(n.Context(), way, n.accounts.Row(id), spend), tiered.ErrUnavailable)
		proxy.Heal()

		// A silent server keeps neither the statement nor the rollback from returning.
		ctx, cancel := context.WithCancel(n.Context())
		err = way.run(ctx, dbversion.Rows{n.accounts.Row(id)}, func() error { proxy.Hold(netfault.Both); cancel(); return nil })
		assert.ErrorIs(n, err, context.Canceled)
		assert.Equal(n, Account{ID: id, Balance: 100}, n.account(id))
	}))
}
