package locktest

import (
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// queueCases check waiting and sharing.
var queueCases = []testCase{
	{name: "QueueIsFirstComeFirstServed", run: queueIsFirstComeFirstServed, needs: needFIFO},
	{name: "TryPassesNoWaiter", run: tryPassesNoWaiter, needs: needFIFO},
	{name: "ReleaseWakesTheNext", run: releaseWakesTheNext, needs: needPush},
	{name: "HintsResumeAfterACut", run: hintsResumeAfterACut, needs: needPush | needLink},
	{name: "ReadersShareAndWritersWait", run: readersShareAndWritersWait, needs: needShares | needFIFO},
	{name: "WeightsAddUpToTheCapacity", run: weightsAddUpToTheCapacity, needs: needSemaphores | needFIFO},
	{name: "OtherCapacityIsRefused", run: otherCapacityIsRefused, needs: needSemaphores},
}

func queueIsFirstComeFirstServed(s *scene) {
	probes := []*probe{s.probe(), s.probe(), s.probe()}
	holder, _ := probes[0].take(key, exclusive)
	var queue []request
	for i := range 12 { // More than nine, in case places are sorted as text.
		queue = append(queue, probes[i%len(probes)].enqueue(exclusive))
	}
	queue[4].release() // Leaving the middle of the queue lets nobody in.
	queue = append(queue[:4], queue[5:]...)
	queue[4].expect(tiered.Acquire, tiered.Queued)
	for i, next := range queue {
		holder.release()
		next.acquire(queue[i+1:]...)
		holder = next
	}
}

func tryPassesNoWaiter(s *scene) {
	a, b := s.probe(), s.probe()
	holder, _ := a.take(key, exclusive)
	waiter := b.enqueue(exclusive)
	holder.release()
	// The waiter has not come back for its grant yet.
	a.requireBusy(exclusive)
	waiter.acquire(a.enqueue(exclusive))
}

// awaitByHints waits as a pipeline with no timer would: it repeats the Acquire
// only when it is woken.
func (r request) awaitByHints() {
	r.p.s.eventually("a hint leads the waiter to its grant", func() bool {
		return r.p.hints.take(r.Owner) && r.do(tiered.Acquire).Status == tiered.OK
	})
}

func releaseWakesTheNext(s *scene) {
	a, b := s.probe(), s.probe()
	holder, _ := a.take(key, exclusive)
	// The first release may come before the Conn listens; later ones find it
	// listening, and cannot count on a WakeAll.
	for _, p := range []*probe{b, a, b, b} {
		waiter := p.enqueue(exclusive)
		holder.release()
		waiter.awaitByHints()
		holder = waiter
	}
	if s.has(needFIFO) { // A waiter that leaves passes its turn on.
		quitter, waiter := b.enqueue(exclusive), a.enqueue(exclusive)
		holder.release()
		quitter.release()
		waiter.awaitByHints()
		holder = waiter
	}
	if s.has(needShares) { // All the readers that a release admits are woken.
		first, second := a.enqueue(reader), b.enqueue(reader)
		holder.release()
		first.awaitByHints()
		second.awaitByHints()
	}
}

func hintsResumeAfterACut(s *scene) {
	address, faults := s.link()
	a, b := s.probe(), s.probeAt(address)
	for _, cut := range []bool{false, true, false} {
		holder, _ := a.take(key, exclusive)
		waiter := b.enqueue(exclusive)
		if cut {
			faults.Cut()
		}
		holder.release()
		waiter.awaitByHints()
		waiter.inDoubt().do(tiered.Release)
	}
}

func readersShareAndWritersWait(s *scene) {
	a, b := s.probe(), s.probe()
	first, fence1 := a.take(key, reader)
	second, fence2 := b.take(key, reader)
	b.requireBusy(exclusive)
	writer := b.enqueue(exclusive)
	a.requireBusy(reader)
	third, fourth := a.enqueue(reader), b.enqueue(reader)

	second.release()
	writer.expect(tiered.Acquire, tiered.Queued)
	first.expect(tiered.Renew, tiered.OK)
	second.expect(tiered.Renew, tiered.Gone)
	first.release()
	written := writer.acquire(third, fourth).Fence
	writer.release()
	fence3, fence4 := third.acquire().Fence, fourth.acquire().Fence
	if s.has(needTokens) {
		require.Greater(s, written, max(fence1, fence2))
		require.Greater(s, min(fence3, fence4), written)
	}
}

func weightsAddUpToTheCapacity(s *scene) {
	of5 := func(weight int32) tiered.Share { return tiered.Share{Weight: weight, Capacity: 5} }
	a, b := s.probe(), s.probe()
	two, _ := a.take(key, of5(2))
	two.inDoubt().expect(tiered.Try, tiered.OK) // A replay is not counted again.
	b.requireBusy(of5(4))
	three, _ := b.take(key, of5(3))
	a.requireBusy(of5(1))

	// A light request that would fit does not pass a heavy one.
	four, one := a.enqueue(of5(4)), b.enqueue(of5(1))
	two.release()
	one.expect(tiered.Acquire, tiered.Queued)
	four.expect(tiered.Acquire, tiered.Queued)
	b.requireBusy(of5(1))
	three.release()
	four.acquire()
	one.acquire()
	a.requireBusy(of5(1))
}

func otherCapacityIsRefused(s *scene) {
	a, b := s.probe(), s.probe()
	of2, of3 := tiered.Share{Weight: 1, Capacity: 2}, tiered.Share{Weight: 1, Capacity: 3}
	requireRefused := func() {
		for _, share := range []tiered.Share{of3, reader} {
			for _, kind := range []tiered.OpKind{tiered.Try, tiered.Acquire} {
				r := b.request(key, share)
				require.ErrorIs(s, r.expect(kind, tiered.Refused).Err, tiered.ErrCapacity)
				r.do(tiered.Release)
			}
		}
	}
	held, _ := a.take(key, of2)
	requireRefused()
	b.requireBusy(exclusive) // The whole lock disagrees with nobody.
	held.release()

	held, _ = a.take(key, exclusive)
	queued := a.enqueue(of2)
	requireRefused()
	queued.release()
	held.release()
	b.take(key, of3) // A key that is free has no capacity.
}
