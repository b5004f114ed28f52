package locktest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// lockCases check exclusive locks while nothing goes wrong.
var lockCases = []testCase{
	{name: "LateGrantIsValid", run: lateGrantIsValid},
	{name: "WaitersAreQuiet", run: waitersAreQuiet, alsoAlone: true},
	{name: "ShutdownKeepsRenewing", run: shutdownKeepsRenewing},
	{name: "ChurnLeavesNothing", run: churnLeavesNothing, alsoAlone: true},
	{name: "OneHolderAtATime", run: oneHolderAtATime, alsoAlone: true},
	{name: "UnlockFreesTheKeyAtOnce", run: unlockFreesTheKeyAtOnce, alsoAlone: true},
	{name: "CancellingReleasesNothing", run: cancellingReleasesNothing},
	{name: "GivingUpLeavesNothing", run: givingUpLeavesNothing, alsoAlone: true},
	{name: "ProcessesAreServedInOrder", run: processesAreServedInOrder, needs: needFIFO, alsoAlone: true},
	{name: "BusyProcessLetsOthersIn", run: busyProcessLetsOthersIn, needs: needFIFO},
	{name: "LastBorrowerReleases", run: lastBorrowerReleases},
	{name: "SeveralKeysAreAllOrNone", run: severalKeysAreAllOrNone},
	{name: "OppositeOrdersDoNotDeadlock", run: oppositeOrdersDoNotDeadlock, alsoAlone: true},
	{name: "NewNeighboursDoNotCollide", run: newNeighboursDoNotCollide},
	{name: "CloseLeavesLocksToExpire", run: closeLeavesLocksToExpire},
}

func oneHolderAtATime(s *scene) {
	r := room{capacity: 1, tokens: s.has(needTokens)}
	s.together([]*client{s.client(), s.client(), s.client()}, 3, func(c *client, _ int) error {
		return s.repeat(6, func(int) error {
			return c.Do(s.Context(), key, func(ctx context.Context) error { return r.visit(ctx, 1) })
		})
	})
}

func unlockFreesTheKeyAtOnce(s *scene) {
	a, b := s.client(), s.client()
	for range 5 {
		lease := a.lock(key)
		b.requireBusy(key)
		a.requireBusy(key)
		s.unlock(lease)
		require.Error(s, lease.Context().Err())
		next, err := b.TryLock(s.Context(), key)
		require.NoError(s, err)
		s.requireTokenAbove(lease.Token(), next)

		s.unlock(lease) // A second Unlock touches nobody else's grant.
		a.requireBusy(key)
		s.unlock(next)
	}
}

func cancellingReleasesNothing(s *scene) {
	a, b := s.client(), s.client()
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	lease, err := a.Lock(ctx, key)
	require.NoError(s, err)
	cancel()
	await(s, "the lease's context ends", lease.Context().Done())
	throughout(200*time.Millisecond, func() { b.requireBusy(key) })
	s.unlock(lease)
	b.requireFree(key)
}

// givingUpLeavesNothing sweeps a waiter's deadline across the holder's release.
func givingUpLeavesNothing(s *scene) {
	a, b := s.client(), s.client()
	held := a.lock(key)
	_, err := b.Lock(s.Context(), key, tiered.WithWait(100*time.Millisecond))
	require.ErrorIs(s, err, tiered.ErrTimeout)

	const releaseAfter = 4 * time.Millisecond
	for i := range 20 {
		call := b.lockAsync(key, tiered.WithWait(time.Duration(i+1)*releaseAfter/8))
		time.Sleep(releaseAfter)
		s.unlock(held)
		if o := await(s, "the waiter returns", call); o.err == nil {
			s.unlock(o.lease)
		} else {
			require.ErrorIs(s, o.err, tiered.ErrTimeout)
		}
		held = a.lock(key)
	}
	s.unlock(held)
	a.awaitFree(key)
}

func churnLeavesNothing(s *scene) {
	a := s.mortalClient()
	keys := numberedKeys(3)
	s.together([]*client{a}, 6, func(c *client, worker int) error {
		return s.repeat(15, func(i int) error {
			ctx, cancel := context.WithTimeout(s.Context(), time.Duration(i*i)*50*time.Microsecond)
			defer cancel()
			err := c.Do(ctx, keys[(worker+i)%len(keys)], func(context.Context) error { return nil })
			if errors.Is(err, tiered.ErrTimeout) {
				return nil
			}
			return err
		})
	})
	// Half a lease has room for a renewal, and is too short for an orphan to expire.
	s.eventually("the client falls silent", func() bool {
		before := a.ops.Load()
		time.Sleep(s.shortLease() / 2)
		return a.ops.Load() == before
	})
	b := s.client()
	for _, k := range keys {
		b.awaitFree(k)
	}
}

func lateGrantIsValid(s *scene) {
	a, b := s.client(), s.mortalClient()
	held := a.lock(key)
	call := b.queueFor(key)
	time.Sleep(s.shortLease() * 5 / 4)
	s.unlock(held)
	lease := s.granted(call)
	throughout(s.shortLease()*5/4, func() { a.requireBusy(key) })
	s.unlock(lease)
}

func waitersAreQuiet(s *scene) {
	const waiters = 50
	perSecond := 5.0 // for each waiter
	if !s.has(needPush) {
		perSecond = 25
	}
	a, b := s.client(), s.client()
	a.lock(key)
	b.queueFor(key)
	for range waiters - 1 {
		b.lockAsync(key)
	}
	time.Sleep(time.Second) // A backend that polls may start eagerly.
	start, before := time.Now(), b.ops.Load()
	time.Sleep(2 * time.Second)
	sent := float64(b.ops.Load() - before)
	require.LessOrEqual(s, sent, waiters*perSecond*time.Since(start).Seconds(), "ops sent while waiting")
}

func processesAreServedInOrder(s *scene) {
	held := s.client().lock(key)
	var calls []<-chan outcome
	for range 4 {
		calls = append(calls, s.client().queueFor(key))
	}
	for i := range calls {
		s.unlock(held)
		s.eventually("a waiter is served", func() bool {
			return slices.ContainsFunc(calls, func(call <-chan outcome) bool { return len(call) > 0 })
		})
		require.Len(s, calls[i], 1, "waiter %d was overtaken", i)
		next := s.granted(calls[i])
		s.requireTokenAbove(held.Token(), next)
		held = next
	}
}

func busyProcessLetsOthersIn(s *scene) {
	busy, other := s.client(), s.client()
	var stop atomic.Bool
	defer stop.Store(true)
	var calls []<-chan error
	held := busy.lock(key)
	for range 3 { // So the process always has a caller to hand the grant to.
		calls = append(calls, async(s, func() (err error) {
			for err == nil && !stop.Load() {
				err = busy.Do(s.Context(), key, func(context.Context) error { time.Sleep(2 * time.Millisecond); return nil })
			}
			return err
		}))
	}
	s.unlock(held)
	for range 3 {
		time.Sleep(50 * time.Millisecond)
		s.unlock(other.lock(key))
	}
	stop.Store(true)
	for _, call := range calls {
		require.NoError(s, await(s, "the busy process stops", call))
	}
}

func lastBorrowerReleases(s *scene) {
	a, b := s.client(), s.client()
	outer := a.lock(key)
	inner, err := a.TryLock(outer.Context(), key)
	require.NoError(s, err)
	s.unlock(outer)
	b.requireBusy(key)
	s.unlock(inner)
	b.requireFree(key)
}

func severalKeysAreAllOrNone(s *scene) {
	a, b := s.client(), s.client()
	keys := []string{"c", "a", "b"}
	middle := a.lock("b")
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	call := queue(b, func() outcome { return outcomeOf(b.LockMany(ctx, keys)) })
	a.requireFree("c") // No call waits for a key while it holds a later one.
	cancel()
	require.ErrorIs(s, await(s, "the cancelled call returns", call).err, context.Canceled)
	a.awaitFree("a")
	s.unlock(middle)

	all, err := b.LockMany(s.Context(), keys)
	require.NoError(s, err)
	for _, k := range keys {
		a.requireBusy(k)
	}
	s.unlock(all)
	for _, k := range keys {
		a.requireFree(k)
	}
}

func oppositeOrdersDoNotDeadlock(s *scene) {
	orders := [][]string{{"a", "b", "c"}, {"c", "b", "a"}, {"b", "a"}}
	r := room{capacity: 1}
	s.together([]*client{s.client(), s.client()}, 3, func(c *client, worker int) error {
		return s.repeat(4, func(int) error {
			return c.DoMany(s.Context(), orders[worker%len(orders)], func(ctx context.Context) error { return r.visit(ctx, 1) })
		})
	})
}

// newNeighboursDoNotCollide has clients race to create keys that sort side by
// side, which makes a database deadlock on the gaps between rows.
func newNeighboursDoNotCollide(s *scene) {
	s.together([]*client{s.client(), s.client(), s.client(), s.client()}, 8, func(c *client, worker int) error {
		return s.repeat(4, func(round int) error {
			return c.Do(s.Context(), fmt.Sprintf("new:%d:%02d", round, worker/2), func(context.Context) error { return nil })
		})
	})
}

func shutdownKeepsRenewing(s *scene) {
	a, b := s.mortalClient(), s.client()
	lease, elsewhere := a.lock(key), b.lock("elsewhere")
	waiting := a.queueFor("elsewhere")
	shutdown := async(s, func() error { return a.Shutdown(s.Context()) })
	require.ErrorIs(s, await(s, "the waiter is turned away", waiting).err, tiered.ErrClosed)

	throughout(s.shortLease()*5/4, func() { b.requireBusy(key) })
	require.Empty(s, shutdown, "Shutdown returned before the holder did")
	s.unlock(lease)
	require.NoError(s, await(s, "Shutdown returns", shutdown))
	b.requireFree(key)
	s.unlock(elsewhere)
	b.requireFree("elsewhere")
}

func closeLeavesLocksToExpire(s *scene) {
	a, b := s.client(), s.client()
	lasting := a.lock("lasting")
	brief := a.lock("brief", tiered.WithLease(s.shortLease()))
	require.NoError(s, a.Close())
	await(s, "the lease's context ends", lasting.Context().Done())
	s.requireTokenAbove(brief.Token(), b.lock("brief"))
	b.requireBusy("lasting")
}
