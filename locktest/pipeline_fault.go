package locktest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// faultCases check exclusive locks while things go wrong.
var faultCases = []testCase{
	{name: "RenewalWorksAfterALoss", run: renewalWorksAfterALoss},
	{name: "ExpiredWaiterIsNotGranted", run: expiredWaiterIsNotGranted, needs: needLink},
	{name: "StalledHolderIsToldFirst", run: stalled(cutOffHolderIsToldFirst), alsoAlone: true},
	{name: "PartitionedHolderIsToldFirst", run: partitioned(cutOffHolderIsToldFirst), needs: needLink},
	{name: "StalledCallerReturns", run: stalled(cutOffCallerReturns)},
	{name: "PartitionedCallerReturns", run: partitioned(cutOffCallerReturns), needs: needLink},
	{name: "StalledUnlockCatchesUp", run: stalled(cutOffUnlockCatchesUp)},
	{name: "PartitionedUnlockCatchesUp", run: partitioned(cutOffUnlockCatchesUp), needs: needLink},
	{name: "OutageIsNotBusy", run: outageIsNotBusy},
	{name: "LateReplyCountsOnce", run: lateReplyCountsOnce},
	{name: "LostReplyIsHarmless", run: lostReplyIsHarmless, alsoAlone: true},
	{name: "DroppedPacketsAreHarmless", run: droppedPacketsAreHarmless, needs: needLink},
	{name: "AbandonedRequestBlocksNobody", run: abandonedRequestBlocksNobody},
	{name: "SlowRequestBlocksNobody", run: slowRequestBlocksNobody, needs: needLink},
	{name: "HolderSurvivesACut", run: holderSurvivesACut, needs: needLink},
	{name: "UnlockDuringRenewalIsClean", run: unlockDuringRenewalIsClean},
	{name: "MissedHintCostsTimeOnly", run: missedHintCostsTimeOnly},
	{name: "WipeIsALossAndTokensRise", run: wipeIsALossAndTokensRise, needs: needWipe},
	{name: "RevokedHolderIsToldFirst", run: revokedHolderIsToldFirst, needs: needInspector},
}

// A victim is a client that can be cut off from its backends, in silence.
type victim struct {
	*client
	cutOff, reconnect func()
}

// stalled runs a case with victims whose calls to their Conns hang. Sessions that
// a Conn keeps alive by itself go on meanwhile.
func stalled(run func(*scene, func(lease time.Duration) victim)) func(*scene) {
	return func(s *scene) {
		run(s, func(lease time.Duration) victim {
			c := s.clientAt(s.h.Address, lease)
			return victim{client: c, cutOff: func() { c.inject(stall) }, reconnect: c.heal}
		})
	}
}

// partitioned runs a case with victims whose network stops.
func partitioned(run func(*scene, func(lease time.Duration) victim)) func(*scene) {
	return func(s *scene) {
		run(s, func(lease time.Duration) victim {
			address, faults := s.link()
			return victim{client: s.clientAt(address, lease), cutOff: faults.Partition, reconnect: faults.Heal}
		})
	}
}

// lockAfterTrouble is lock for a client that may still be reconnecting.
func (c *client) lockAfterTrouble(key string) *tiered.Lease {
	var o outcome
	c.s.eventually("the client has recovered", func() bool {
		o = await(c.s, "the lock is granted", c.lockAsync(key))
		return !errors.Is(o.err, tiered.ErrUnavailable)
	})
	require.NoError(c.s, o.err)
	return o.lease
}

func cutOffHolderIsToldFirst(s *scene, newVictim func(time.Duration) victim) {
	a, b := newVictim(s.shortLease()), s.client()
	lost := a.lock(key)
	call := b.succeed(lost, key)
	a.cutOff()
	s.awaitLoss(lost)
	// Whatever was held up lands now, and must not bring the grant back.
	a.reconnect()
	if !s.has(needOneBackend) { // A tier that has not lost the key may keep it until then.
		require.ErrorIs(s, lost.Unlock(), tiered.ErrLost)
	}
	next := s.granted(call)
	s.requireTokenAbove(lost.Token(), next)
	require.ErrorIs(s, lost.Unlock(), tiered.ErrLost)
	s.client().requireBusy(key)
	s.unlock(next)
	s.requireTokenAbove(next.Token(), a.lockAfterTrouble(key))
}

func cutOffCallerReturns(s *scene, newVictim func(time.Duration) victim) {
	a, b := newVictim(longLease), s.client()
	held := b.lock(key)
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	waiting := queue(a.client, func() outcome { return outcomeOf(a.Lock(ctx, key)) })

	a.cutOff()
	trying := async(s, func() outcome { return outcomeOf(a.TryLock(s.Context(), "tried")) })
	timed := a.lockAsync("timed", tiered.WithWait(100*time.Millisecond))
	cancel()
	require.ErrorIs(s, await(s, "the cancelled call returns", waiting).err, context.Canceled)
	require.ErrorIs(s, await(s, "the call times out", timed).err, tiered.ErrTimeout)
	require.ErrorIs(s, await(s, "TryLock gives up", trying).err, tiered.ErrUnavailable)

	a.reconnect()
	s.unlock(held)
	s.unlockInTrouble(a.lockAfterTrouble("unrelated")) // The stale requests have landed.
	for _, k := range []string{key, "tried", "timed"} {
		b.awaitFree(k)
	}
}

func cutOffUnlockCatchesUp(s *scene, newVictim func(time.Duration) victim) {
	a, b := newVictim(longLease), s.client()
	lease := a.lock(key)
	a.cutOff()
	require.ErrorIs(s, await(s, "Unlock returns", async(s, lease.Unlock)), tiered.ErrUnavailable)
	a.reconnect()
	s.unlockInTrouble(a.lockAfterTrouble(key))
	b.awaitFree(key)
}

func expiredWaiterIsNotGranted(s *scene) {
	address, faults := s.link()
	a, b, c := s.client(), s.clientAt(address, s.shortLease()), s.client()
	held := a.lock(key)
	expired := b.queueFor(key)
	behind := c.queueFor(key)
	faults.Partition()
	s.unlock(held)
	held = s.granted(behind)
	faults.Heal()

	// The waiter may have failed or queued again, but it must not get the key yet.
	time.Sleep(s.shortLease() / 2)
	if len(expired) > 0 {
		require.ErrorIs(s, (<-expired).err, tiered.ErrUnavailable)
		return
	}
	s.unlock(held)
	if o := await(s, "the waiter returns", expired); o.err != nil {
		require.ErrorIs(s, o.err, tiered.ErrUnavailable)
	} else {
		s.requireTokenAbove(held.Token(), o.lease)
	}
}

func renewalWorksAfterALoss(s *scene) {
	a, b := s.mortalClient(), s.client()
	lost := a.lock(key)
	a.inject(fail)
	s.awaitLoss(lost)
	a.heal()
	require.ErrorIs(s, lost.Unlock(), tiered.ErrLost)

	lease := a.lockAfterTrouble(key)
	throughout(3*s.shortLease(), func() { b.requireBusy(key) })
	s.unlock(lease)
}

func outageIsNotBusy(s *scene) {
	a := s.client()
	a.inject(fail)
	_, err := a.TryLock(s.Context(), key)
	require.ErrorIs(s, err, tiered.ErrUnavailable)
	require.NotErrorIs(s, err, tiered.ErrBusy)
	require.ErrorIs(s, err, errInjected)
	a.heal()
	a.lockAfterTrouble(key)
}

func lostReplyIsHarmless(s *scene) {
	a, b := s.client(), s.client()
	b.requireFree(key)
	for kind, take := range map[tiered.OpKind]func(context.Context, string, ...tiered.Option) (*tiered.Lease, error){
		tiered.Try: a.TryLock, tiered.Acquire: a.Lock,
	} {
		sprung := a.injectOnce(kind, loseReply)
		lease, err := take(s.Context(), key)
		require.NoError(s, err, "a repeated %s must not find the key busy with itself", kindNames[kind])
		await(s, "the reply is lost", sprung)
		b.requireBusy(key)

		sprung = a.injectOnce(tiered.Release, loseReply)
		s.unlockInTrouble(lease)
		await(s, "the reply is lost", sprung)
		b.awaitFree(key)
		s.unlock(a.lock(key)) // It waits for the repeated release.
	}
}

func lateReplyCountsOnce(s *scene) {
	a, b := s.client(), s.client()
	sprung := a.injectOnce(tiered.Acquire, delayReply)
	lease := a.lockAfterTrouble(key)
	await(s, "the reply is delayed", sprung)
	s.unlock(lease)
	b.awaitFree(key)
}

// droppedPacketsAreHarmless loses replies below the client library, which may
// resend on its own.
func droppedPacketsAreHarmless(s *scene) {
	address, faults := s.link()
	a, b := s.clientAt(address, longLease), s.client()
	s.unlock(a.lock("warm-up"))

	dropped := faults.DropReply()
	lease, err := a.TryLock(s.Context(), "tried")
	s.eventually("a reply is dropped", dropped)
	faults.Heal()
	if err == nil {
		b.requireBusy("tried")
		s.unlockInTrouble(lease)
	} else {
		require.ErrorIs(s, err, tiered.ErrUnavailable)
	}
	b.awaitFree("tried")

	dropped = faults.DropReply()
	lease = a.lockAfterTrouble(key)
	s.eventually("a reply is dropped", dropped)
	faults.Heal()
	b.requireBusy(key)

	dropped = faults.DropReply()
	s.unlockInTrouble(lease)
	s.eventually("a reply is dropped", dropped)
	faults.Heal()
	b.awaitFree(key)
}

// abandonedRequestBlocksNobody delivers an Acquire after its caller has left and
// the pipeline has cleaned up.
func abandonedRequestBlocksNobody(s *scene) {
	a, b := s.client(), s.client()
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	released := make(chan struct{}, 1)
	withheld := make(chan func(), 1)
	a.inject(func(opCtx context.Context, conn tiered.Conn, ops []tiered.Op) ([]tiered.Result, error) {
		if ops[0].Kind != tiered.Acquire {
			results, err := conn.Exec(opCtx, ops)
			if err == nil && results[0].Status != tiered.Failed {
				offer(released, struct{}{})
			}
			return results, err
		}
		ops = slices.Clone(ops)
		offer(withheld, func() { _, _ = conn.Exec(s.Context(), ops) })
		cancel()
		return nil, errInjected
	})
	_, err := a.Lock(ctx, key)
	require.ErrorIs(s, err, context.Canceled)
	await(s, "the pipeline has cleaned up", released)
	await(s, "an Acquire is withheld", withheld)()
	b.lock(key)
}

// offer sends v unless ch is full.
func offer[T any](ch chan<- T, v T) {
	select {
	case ch <- v:
	default:
	}
}

// slowRequestBlocksNobody lets the network reorder a request and its clean-up.
func slowRequestBlocksNobody(s *scene) {
	const delay = answerTimeout * 3 / 2
	address, faults := s.link()
	a, b := s.clientAt(address, longLease), s.client()
	s.unlock(a.lock("warm-up"))
	faults.Delay(delay)
	_, err := a.Lock(s.Context(), key, tiered.WithWait(200*time.Millisecond))
	require.ErrorIs(s, err, tiered.ErrTimeout)
	faults.Heal()
	time.Sleep(delay)
	b.awaitFree(key)
}

func holderSurvivesACut(s *scene) {
	address, faults := s.link()
	a, b := s.clientAt(address, longLease), s.client()
	lease := a.lock(key)
	faults.Cut()
	s.unlockInTrouble(a.lockAfterTrouble("other"))
	b.requireBusy(key)
	s.requireAlive(lease)
	s.unlockInTrouble(lease)
	b.awaitFree(key)
}

func unlockDuringRenewalIsClean(s *scene) {
	a, b := s.mortalClient(), s.client()
	unlocked, renewed := make(chan struct{}), make(chan struct{})
	renewing := a.injectOnce(tiered.Renew, func(_ context.Context, conn tiered.Conn, ops []tiered.Op) ([]tiered.Result, error) {
		defer close(renewed)
		ops = slices.Clone(ops)
		select {
		case <-unlocked:
		case <-s.Context().Done():
		}
		return conn.Exec(s.Context(), ops)
	})
	lease := a.lock(key)
	await(s, "a renewal is under way", renewing)
	s.unlock(lease)
	close(unlocked)
	await(s, "the renewal has landed", renewed)
	b.requireFree(key)
}

func missedHintCostsTimeOnly(s *scene) {
	a, b := s.client(), s.client()
	b.deaf.Store(true)
	held := a.lock(key)
	call := b.queueFor(key)
	s.unlock(held)
	s.granted(call)
}

func wipeIsALossAndTokensRise(s *scene) {
	a, b := s.mortalClient(), s.client()
	lost := a.lock(key)
	require.NoError(s, s.h.Wipe(s.Context(), s.namespace))
	s.awaitLoss(lost)
	s.requireTokenAbove(lost.Token(), b.lockAfterTrouble(key))
	require.ErrorIs(s, lost.Unlock(), tiered.ErrLost)
	a.requireBusy(key)
}

func revokedHolderIsToldFirst(s *scene) {
	a, b, operator := s.mortalClient(), s.client(), s.probe()
	revoked := a.lock(key)
	call := b.succeed(revoked, key)
	locks := operator.list(key)
	require.Len(s, locks, 1)
	require.Len(s, locks[0].Holders, 1)
	require.True(s, operator.revoke(key, locks[0].Holders[0].Owner))
	s.awaitLoss(revoked)
	require.ErrorIs(s, revoked.Unlock(), tiered.ErrLost)
	s.requireTokenAbove(revoked.Token(), s.granted(call))
}
