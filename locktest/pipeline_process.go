package locktest

import (
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// processCases kill real processes.
var processCases = []testCase{
	{name: "KilledHolderIsSucceeded", run: killedHolderIsSucceeded, needs: needProcesses},
	{name: "KilledWaitersBlockNobody", run: killedWaitersBlockNobody, needs: needProcesses},
	{name: "KilledHoldersPermitComesBack", run: killedHoldersPermitComesBack, needs: needProcesses | needSemaphores},
}

func killedHolderIsSucceeded(s *scene) {
	holder := s.spawn(errand{})
	call := s.client().queueFor(key)
	throughout(s.shortLease()*5/4, func() { require.Empty(s, call, "the holder is alive and renews") })
	holder.kill()
	s.requireTokenAbove(holder.token, s.granted(call))
}

func killedWaitersBlockNobody(s *scene) {
	held := s.client().lock(key)
	waiters := []child{s.spawn(errand{Wait: true}), s.spawn(errand{Wait: true})}
	call := s.client().queueFor(key)
	for _, waiter := range waiters {
		waiter.kill()
	}
	s.unlock(held)
	s.granted(call)
}

func killedHoldersPermitComesBack(s *scene) {
	a, b := s.client(), s.client()
	survivor, err := a.semaphore(2).Acquire(s.Context(), 1)
	require.NoError(s, err)
	holder := s.spawn(errand{Capacity: 2})
	sem := b.semaphore(2)
	call := queue(b, func() outcome { return outcomeOf(sem.Acquire(s.Context(), 1)) })
	holder.kill()
	s.granted(call)
	s.requireAlive(survivor)
	_, err = sem.TryAcquire(s.Context(), 1)
	require.ErrorIs(s, err, tiered.ErrBusy)
}
