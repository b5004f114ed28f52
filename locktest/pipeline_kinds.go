package locktest

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// kindCases check what is built on exclusive and shared locks.
var kindCases = []testCase{
	{name: "ReadersAndWritersNeverMeet", run: readersAndWritersNeverMeet, needs: needShares, alsoAlone: true},
	{name: "WriterDoesNotStarve", run: writerDoesNotStarve, needs: needShares | needFIFO, alsoAlone: true},
	{name: "UpgradeFailsAtOnce", run: upgradeFailsAtOnce, needs: needShares},
	{name: "SemaphoreAdmitsItsCapacity", run: semaphoreAdmitsItsCapacity, needs: needSemaphores, alsoAlone: true},
	{name: "CapacitiesMustAgree", run: capacitiesMustAgree, needs: needSemaphores},
	{name: "LockAnyTakesAFreeKey", run: lockAnyTakesAFreeKey},
	{name: "JobRunsOncePerSlot", run: jobRunsOncePerSlot, needs: needMarks},
	{name: "LeaderIsReplacedAndReturns", run: leaderIsReplacedAndReturns},
}

func readersAndWritersNeverMeet(s *scene) {
	const everybody = 100
	r := room{capacity: everybody}
	s.together([]*client{s.client(), s.client()}, 4, func(c *client, worker int) error {
		return s.repeat(6, func(i int) error {
			if (worker+i)%3 == 0 {
				return c.Do(s.Context(), key, func(ctx context.Context) error { return r.visit(ctx, everybody) })
			}
			return c.Do(s.Context(), key, func(ctx context.Context) error { return r.visit(ctx, 1) }, tiered.Shared())
		})
	})
}

func writerDoesNotStarve(s *scene) {
	a, b, c := s.client(), s.client(), s.client()
	first, second := a.lock(key, tiered.Shared()), b.lock(key, tiered.Shared())
	writing := c.queueFor(key)
	// Not even a process that reads already lets further readers in for ever.
	s.eventually("readers have to wait behind the writer", func() bool {
		lease, err := a.TryLock(s.Context(), key, tiered.Shared())
		if err == nil {
			s.unlock(lease)
			return false
		}
		require.ErrorIs(s, err, tiered.ErrBusy)
		return true
	})
	reading := s.client().queueFor(key, tiered.Shared())

	s.unlock(first)
	s.unlock(second)
	writer := s.granted(writing)
	s.requireTokenAbove(max(first.Token(), second.Token()), writer)
	require.Empty(s, reading, "a reader passed the writer")
	s.unlock(writer)
	s.requireTokenAbove(writer.Token(), s.granted(reading))
}

func upgradeFailsAtOnce(s *scene) {
	a, b := s.client(), s.client()
	read := a.lock(key, tiered.Shared())
	_, err := a.Lock(read.Context(), key)
	require.ErrorIs(s, err, tiered.ErrUpgrade)
	b.requireBusy(key)
	s.unlock(read)
	b.requireFree(key)
}

func (c *client) semaphore(capacity int) *tiered.Semaphore {
	sem, err := c.Semaphore(key, capacity)
	require.NoError(c.s, err)
	return sem
}

func semaphoreAdmitsItsCapacity(s *scene) {
	const capacity = 4
	a, b := s.client(), s.client()
	sems := map[*client]*tiered.Semaphore{a: a.semaphore(capacity), b: b.semaphore(capacity)}
	var full []*tiered.Lease
	for c, n := range map[*client]int{a: 1, b: 3} {
		lease, err := sems[c].TryAcquire(s.Context(), n)
		require.NoError(s, err)
		full = append(full, lease)
	}
	_, err := sems[a].TryAcquire(s.Context(), 1)
	require.ErrorIs(s, err, tiered.ErrBusy)
	for _, lease := range full {
		s.unlock(lease)
	}

	r := room{capacity: capacity}
	s.together([]*client{a, b}, 4, func(c *client, worker int) error {
		return s.repeat(5, func(i int) error {
			n := 1 + (worker+i)%3
			return sems[c].Do(s.Context(), n, func(ctx context.Context) error { return r.visit(ctx, n) })
		})
	})
}

func capacitiesMustAgree(s *scene) {
	a, b := s.client(), s.client()
	lease, err := a.semaphore(3).Acquire(s.Context(), 1)
	require.NoError(s, err)
	_, err = b.semaphore(5).Acquire(s.Context(), 1)
	require.ErrorIs(s, err, tiered.ErrCapacity)
	_, err = b.Lock(s.Context(), key, tiered.Shared())
	require.ErrorIs(s, err, tiered.ErrCapacity)
	s.unlock(lease)
	_, err = b.semaphore(5).Acquire(s.Context(), 5)
	require.NoError(s, err)
}

func lockAnyTakesAFreeKey(s *scene) {
	a, b := s.client(), s.client()
	keys := numberedKeys(3)
	held := make([]*tiered.Lease, len(keys))
	for range keys {
		lease, i, err := a.LockAny(s.Context(), keys)
		require.NoError(s, err)
		require.Nil(s, held[i], "%s was taken twice", keys[i])
		held[i] = lease
	}

	// With all of them taken, it gets whichever comes free.
	var got int
	call := async(s, func() (o outcome) {
		o.lease, got, o.err = b.LockAny(s.Context(), keys)
		return o
	})
	s.eventually("the call has found the keys taken", func() bool { return b.ops.Load() >= int64(len(keys)) })
	s.unlock(held[1])
	s.granted(call)
	require.Equal(s, 1, got)
	a.requireBusy(keys[1])
	for _, i := range []int{0, 2} {
		s.unlock(held[i])
		a.awaitFree(keys[i])
	}
}

func jobRunsOncePerSlot(s *scene) {
	clients := []*client{s.client(), s.client(), s.client()}
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	var runs, reported atomic.Int64
	tick := func(c *client, slot time.Time) error {
		ran, err := c.RunOnce(s.Context(), "settlement", slot, func(context.Context) error { runs.Add(1); return nil })
		if ran {
			reported.Add(1)
		}
		return err
	}
	for i := range int64(3) {
		slot := noon.Add(time.Duration(i) * time.Hour)
		s.together(clients, 2, func(c *client, _ int) error { return tick(c, slot) })
		// A node whose clock is behind, or in another zone, comes after the job is done.
		require.NoError(s, tick(clients[i], slot.In(time.FixedZone("east", 8*3600))))
		require.NoError(s, tick(clients[i], slot.Add(-time.Hour)))
		require.Equal(s, i+1, runs.Load())
		require.Equal(s, i+1, reported.Load())
	}
}

func leaderIsReplacedAndReturns(s *scene) {
	a, b := s.mortalClient(), s.client()
	terms := make(chan *tiered.Lease, 8)
	ctx, resign := context.WithCancel(s.Context())
	defer resign()
	campaign := async(s, func() error {
		return a.Lead(ctx, key, func(ctx context.Context) error {
			offer(terms, tiered.FromContext(ctx))
			<-ctx.Done()
			return ctx.Err()
		})
	})
	first := await(s, "the candidate leads", terms)
	call := b.succeed(first, key)
	a.inject(fail)
	s.awaitLoss(first)
	a.heal()

	interim := s.granted(call)
	if s.has(needFIFO) { // Otherwise the candidate may have led again in between.
		require.Empty(s, terms, "two leaders")
	}
	s.unlock(interim)
	s.requireTokenAbove(first.Token(), await(s, "the candidate leads again", terms))
	resign()
	require.ErrorIs(s, await(s, "Lead returns", campaign), context.Canceled)
	b.awaitFree(key)
}
