package redis

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/tiered"
)

// proxied puts a proxy before each server, and returns the URL of a Redlock through them.
func proxied(t *testing.T, addresses []string) (proxies []*netfault.Proxy, url string) {
	t.Helper()
	var through []string
	for _, address := range addresses {
		proxy := netfault.New(t, address)
		proxies, through = append(proxies, proxy), append(through, proxy.Addr())
	}
	return proxies, redlockURL(through)
}

func TestRedlockWaitsForNoSilentMinority(t *testing.T) {
	t.Parallel()
	servers, addresses := startServers(t, 3)
	a := newProbe(t, redlockURL(addresses))
	a.expect(tiered.OK, newOp(tiered.Try, "warm-up", "warm-up"))
	servers[0].Pause()

	// Even the shortest wait for the silent server would add up to more than patience.
	start := time.Now()
	for i := range int(patience / stragglerLimit) {
		holder := strconv.Itoa(i)
		a.expect(tiered.OK, newOp(tiered.Try, key, holder))
		a.expect(tiered.Busy, newOp(tiered.Try, key, "rival"+holder))
		a.expect(tiered.OK, newOp(tiered.Renew, key, holder))
		a.expect(tiered.OK, newOp(tiered.Release, key, holder))
	}
	require.Less(t, time.Since(start), patience)

	servers[1].Kill()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	results, err := a.Exec(ctx, []tiered.Op{newOp(tiered.Try, key, "alone")})
	require.NoError(t, err)
	require.ErrorIs(t, results[0].Err, errNoMajority)
}

func TestSilentServerOfARedlockCostsBoundedMemoryAndCatchesUp(t *testing.T) {
	t.Parallel()
	servers, addresses := startServers(t, 3)
	a := newProbe(t, redlockURL(addresses))
	silent := a.Conn.(*quorum).members[0]
	servers[0].Pause()
	for round := range maxBacklog / 30 {
		for _, kind := range []tiered.OpKind{tiered.Try, tiered.Release} {
			a.granted(patience, spread(kind, strconv.Itoa(round)+"-"))
		}
	}
	silent.mu.Lock()
	backlog := silent.backlog
	silent.mu.Unlock()
	require.LessOrEqual(t, backlog, maxBacklog)

	servers[0].Resume()
	servers[1].Kill()
	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	a.expect(tiered.OK, newOp(tiered.Release, key, "holder"))
	require.True(t, silent.conn.held.empty(), "grants are noted that nobody holds")
}

func TestRedlockWithAnErodedQuorumTellsTheHolderFirst(t *testing.T) {
	t.Parallel()
	servers, addresses := startServers(t, 5)
	proxies, url := proxied(t, addresses)
	proxies[3].Refuse()
	proxies[4].Refuse()
	a, b := newProcess(t, url, forever), newProcess(t, redlockURL(addresses), forever)
	lost := a.lock(key, tiered.WithLease(4*time.Second))
	// The rival must have been to the third server, to know the holder from there.
	for _, r := range servers[:2] {
		r.Pause()
	}
	b.cycle("warm-up")
	for _, r := range servers[:2] {
		r.Resume()
	}

	require.NoError(t, servers[2].Wipe())
	b.lock(key)
	require.ErrorIs(t, context.Cause(lost.Context()), tiered.ErrLost)
}

func TestRedlockHolderSurvivesTheLossOfAMinority(t *testing.T) {
	t.Parallel()
	servers, addresses := startServers(t, 3)
	a := newProbe(t, redlockURL(addresses))
	granted := a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	require.Zero(t, granted.Fence)
	require.Less(t, granted.Valid, longLease-longLease/100, "clocks drift")
	for _, r := range servers {
		eventually(t, "all servers have the lock", func() bool { return do(t, r, "EXISTS", "tierlock:"+key) == "1" })
	}
	require.NoError(t, servers[0].Wipe())
	a.expect(tiered.OK, newOp(tiered.Renew, key, "holder"))
	newProbe(t, redlockURL(addresses)).expect(tiered.Busy, newOp(tiered.Try, key, "rival"))
	require.NoError(t, servers[1].Wipe())
	a.expect(tiered.Gone, newOp(tiered.Renew, key, "holder"))
}

func TestRedlockSettlesASplitVoteByTicket(t *testing.T) {
	t.Parallel()
	_, addresses := startServers(t, 3)
	// Each of three waiters has reached another server first, and got its grant.
	owners := []string{"first", "second", "third"}
	a := newProbe(t, redlockURL(addresses))
	for i, owner := range owners {
		op := newOp(tiered.Acquire, key, owner)
		op.Value = a.Conn.(*quorum).ticket(&op)
		newProbe(t, "redis://"+addresses[i]).expect(tiered.OK, op)
	}
	for i, next := range owners {
		eventually(t, next+" is granted", func() bool {
			for _, later := range owners[i+1:] {
				a.expect(tiered.Queued, newOp(tiered.Acquire, key, later))
			}
			return a.once(newOp(tiered.Acquire, key, next)).Status == tiered.OK
		})
		a.expect(tiered.OK, newOp(tiered.Release, key, next))
	}
}

func TestLateYieldGivesUpNoLaterGrant(t *testing.T) {
	t.Parallel()
	a := newProbe(t, startServer(t).URL())
	op := newOp(tiered.Acquire, key, "owner")
	op.Value = 1
	first := a.expect(tiered.OK, op).Fence
	second := a.expect(tiered.OK, op).Fence
	a.expect(tiered.Gone, yieldOp(op, first))
	a.expect(tiered.OK, newOp(tiered.Renew, key, "owner"))
	a.expect(tiered.OK, yieldOp(op, second))
	a.expect(tiered.Gone, newOp(tiered.Renew, key, "owner"))
}

func TestRedlockRepeatsAReleaseThatAMinorityMissed(t *testing.T) {
	t.Parallel()
	servers, addresses := startServers(t, 3)
	proxies, url := proxied(t, addresses)
	a := newProbe(t, url)
	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	exists := func() bool { return do(t, servers[0], "EXISTS", "tierlock:"+key) == "1" }
	eventually(t, "the first server has the lock", exists)
	trap := proxies[0].DropRequest(batches("holder"))
	a.expect(tiered.OK, newOp(tiered.Release, key, "holder"))
	await(t, "the release is dropped", trap.Sprung())
	eventually(t, "the release is repeated", func() bool { return !exists() })
}

func TestRedlockRefusesWhatItCannotHonour(t *testing.T) {
	t.Parallel()
	_, addresses := startServers(t, 3)
	p := newProcess(t, redlockURL(addresses))
	_, err := p.Semaphore(key, 3)
	require.Error(t, err)
	_, err = p.RunOnce(t.Context(), "job", time.Now(), func(context.Context) error { return nil })
	require.ErrorIs(t, err, errNoMarks)
	require.Zero(t, p.cycle(key))
}
