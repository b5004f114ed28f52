package locktest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// expiryCases check what becomes of clients that fall silent.
var expiryCases = []testCase{
	{name: "GrantLastsAsLongAsPromised", run: grantLastsAsLongAsPromised},
	{name: "DeadWaitersExpireSideBySide", run: deadWaitersExpireSideBySide},
	{name: "WaiterKeepsItsPlaceBeyondItsLease", run: waiterKeepsItsPlaceBeyondItsLease, needs: needFIFO},
	{name: "DeadHoldersShareComesBack", run: deadHoldersShareComesBack, needs: needSemaphores},
	{name: "MarksOutliveTheirClient", run: marksOutliveTheirClient, needs: needMarks},
	{name: "CloseWaitsForNoServer", run: closeWaitsForNoServer, needs: needLink},
}

func grantLastsAsLongAsPromised(s *scene) {
	a, b := s.probe(), s.probe()
	a.lease = s.shortLease()
	b.requireFree()
	// One grant ends on the promise of its Try, and the other on that of a Renew.
	renewed, fence := a.take("renewed", exclusive)
	time.Sleep(a.lease / 3)
	sent := time.Now()
	ops := []tiered.Op{renewed.op(tiered.Renew), a.request("fresh", exclusive).op(tiered.Try)}
	promises := a.expect(tiered.OK, ops...)
	require.NoError(s, a.close())

	heirs := b.requests([]string{"renewed", "fresh"})
	s.eventually("the grants of a closed Conn expire", func() bool {
		granted := 0
		for i, r := range b.exec(opsOf(tiered.Acquire, heirs)...) {
			if r.Status != tiered.OK {
				continue
			}
			granted++
			require.GreaterOrEqual(s, time.Since(sent), promises[i].Valid, "%q was granted again too early", ops[i].Key)
			if i == 0 && s.has(needTokens) {
				require.Greater(s, r.Fence, fence)
			}
		}
		return granted == len(heirs)
	})
}

func deadWaitersExpireSideBySide(s *scene) {
	a, dead := s.probe(), s.probe()
	dead.lease = s.shortLease()
	holder, _ := a.take(key, exclusive)
	for range 30 { // A lease each, one after another, would be far beyond patience.
		dead.enqueue(exclusive)
	}
	waiter := a.enqueue(exclusive)
	require.NoError(s, dead.close())
	holder.release()
	waiter.acquire()
}

func waiterKeepsItsPlaceBeyondItsLease(s *scene) {
	a, b := s.probe(), s.probe()
	b.lease = s.shortLease()
	holder, _ := a.take(key, exclusive)
	first, second := b.enqueue(exclusive), a.enqueue(exclusive)
	throughout(b.lease*3/2, func() {
		second.expect(tiered.Acquire, tiered.Queued)
		first.expect(tiered.Acquire, tiered.Queued)
	})
	holder.release()
	first.acquire(second)
}

func deadHoldersShareComesBack(s *scene) {
	half := tiered.Share{Weight: 1, Capacity: 2}
	a, dead := s.probe(), s.probe()
	dead.lease = s.shortLease()
	// The short lease comes last, and must not cut the long one short.
	survivor, _ := a.take(key, half)
	dead.take(key, half)
	require.NoError(s, dead.close())
	a.request(key, half).acquire()
	a.requireBusy(half)
	survivor.expect(tiered.Renew, tiered.OK)
}

func marksOutliveTheirClient(s *scene) {
	a, b := s.probe(), s.probe()
	a.lease = s.shortLease()
	a.request(key, exclusive).withValue(7).expect(tiered.Mark, tiered.OK)
	a.take(key, exclusive)
	require.NoError(s, a.close())
	b.request(key, exclusive).acquire() // So the lease and the session are over.
	b.request(key, exclusive).withValue(7).expect(tiered.Mark, tiered.Busy)
}

func closeWaitsForNoServer(s *scene) {
	address, faults := s.link()
	a := s.probeAt(address)
	a.take(key, exclusive)
	a.enqueue(exclusive)
	faults.Partition()
	defer faults.Heal()
	require.NoError(s, await(s, "Close returns", async(s, a.close)))
}
