package redis

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

// forever has a pause outlast patience, so that one which ends was ended by the clients.
var forever = MaxPause(longLease)

func TestNewServerGrantsAtOnce(t *testing.T) {
	t.Parallel()
	r := startServer(t)
	for _, owner := range []string{"first", "second"} {
		result := newProbe(t, r.URL()).once(newOp(tiered.Try, owner, owner))
		require.Equal(t, tiered.OK, result.Status, result.Err)
	}
}

func TestEmptyRestartTellsTheHolderBeforeItGrants(t *testing.T) {
	t.Parallel()
	r := startServer(t)
	a, b := newProcess(t, r.URL(), forever), newProcess(t, r.URL(), forever)
	lost := a.lock(key)
	b.cycle("warm-up")
	require.NoError(t, r.Wipe())

	next := b.lock(key) // The first holder does not even unlock.
	require.ErrorIs(t, context.Cause(lost.Context()), tiered.ErrLost)
	require.Greater(t, next.Token(), lost.Token())
}

func TestRestartWithDataKeepsLeases(t *testing.T) {
	t.Parallel()
	r := testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{Durable: true})
	a := newProcess(t, r.URL(), forever)
	held := a.lock(key)
	require.NoError(t, r.Restart())

	b := newProcess(t, r.URL(), forever)
	b.cycle("other")
	_, err := b.TryLock(t.Context(), key)
	require.ErrorIs(t, err, tiered.ErrBusy)
	require.NoError(t, held.Unlock())
}

func TestForgetfulServerWaitsForAHolderThatIsCutOff(t *testing.T) {
	t.Parallel()
	for name, forget := range map[string]func(*testserver.Redis) error{
		"restart": (*testserver.Redis).Wipe,
		"flush":   func(r *testserver.Redis) error { _, err := r.Do("FLUSHALL"); return err },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startServer(t)
			proxy := netfault.New(t, r.Addr())
			a, b := newProbe(t, "redis://"+proxy.Addr()), newProbe(t, r.URL())
			b.expect(tiered.OK, newOp(tiered.Try, "other", "early")) // So it learns of a later.
			b.expect(tiered.OK, newOp(tiered.Release, "other", "early"))
			holder := newOp(tiered.Try, key, "holder")
			holder.Lease = 3 * time.Second
			a.expect(tiered.OK, holder)
			eventually(t, "the holder is known", func() bool { return b.knows(a) })

			proxy.Hold(netfault.Both)
			forgotten := time.Now()
			require.NoError(t, forget(r))
			eventually(t, "the key is granted", func() bool { return b.once(newOp(tiered.Acquire, key, "heir")).Status == tiered.OK })
			require.GreaterOrEqual(t, time.Since(forgotten), holder.Lease-time.Millisecond)
		})
	}
}

func TestPauseBindsNewcomersAndEndsWithAHint(t *testing.T) {
	t.Parallel()
	r := startServer(t)
	a := newProbe(t, r.URL(), forever)
	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	do(t, r, "FLUSHALL")
	require.ErrorIs(t, a.once(newOp(tiered.Try, "other", "own")).Err, errPaused)

	b := newProbe(t, r.URL())
	require.ErrorIs(t, b.once(newOp(tiered.Try, key, "hasty")).Err, errPaused)
	b.expect(tiered.Queued, newOp(tiered.Acquire, key, "heir"))
	b.awaitHint("*") // of its subscription
	a.expect(tiered.Gone, newOp(tiered.Release, key, "holder"))
	b.awaitHint("*")
	b.expect(tiered.OK, newOp(tiered.Acquire, key, "heir"))
}

func TestMaxPauseOfZeroIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	r := startServer(t)
	a := newProbe(t, r.URL(), MaxPause(0))
	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	do(t, r, "FLUSHALL")
	a.expect(tiered.OK, newOp(tiered.Try, key, "next"))
}

func TestClosedClientLeavesTheRosterUnlessItHolds(t *testing.T) {
	t.Parallel()
	r, prefix := testserver.SharedRedis(t), Prefix(newPrefix())
	witness, holder := newProbe(t, r.URL(), prefix), newProbe(t, r.URL(), prefix)
	witness.expect(tiered.Gone, newOp(tiered.Renew, key, "nobody"))
	holder.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	require.NoError(t, holder.Close())

	// Leave-taking is given a moment only, and so may fail on a busy machine.
	eventually(t, "a client has left", func() bool {
		guest := newProbe(t, r.URL(), prefix)
		guest.expect(tiered.Busy, newOp(tiered.Try, key, "guest"))
		require.NoError(t, guest.Close())
		later := newProbe(t, r.URL(), prefix)
		later.expect(tiered.Busy, newOp(tiered.Try, key, "later"))
		require.True(t, later.knows(holder))
		return !later.knows(guest)
	})
}

// A fence that is ahead of the clock is also what a clock that steps back leads to.
func TestClientsCarryAFenceAheadOfTheClockOverARestart(t *testing.T) {
	t.Parallel()
	r := startServer(t)
	a := newProbe(t, r.URL())
	raise := newOp(tiered.Raise, key, "holder")
	raise.Value = a.expect(tiered.OK, newOp(tiered.Try, key, "holder")).Fence + 1<<40
	a.expect(tiered.OK, raise)
	a.expect(tiered.OK, newOp(tiered.Release, key, "holder"))
	require.NoError(t, r.Wipe())
	a.expect(tiered.Gone, newOp(tiered.Renew, key, "holder"))
	require.Greater(t, newProbe(t, r.URL()).expect(tiered.OK, newOp(tiered.Try, key, "next")).Fence, raise.Value)
}

func startReplica(t *testing.T, master string) *testserver.Redis {
	t.Helper()
	return testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{ReplicaOf: master})
}

func awaitReplicas(t *testing.T, master *testserver.Redis, n int) {
	t.Helper()
	eventually(t, "the replicas are online", func() bool {
		return strings.Count(do(t, master, "INFO", "replication"), "state=online") == n
	})
}

func TestGrantThatNoReplicaHasDoesNotCount(t *testing.T) {
	t.Parallel()
	master := startServer(t)
	replication, link := netfault.New(t, master.Addr()), netfault.New(t, master.Addr())
	replica := startReplica(t, replication.Addr())
	awaitReplicas(t, master, 1)
	a := newProbe(t, "redis://"+link.Addr())
	a.expect(tiered.OK, newOp(tiered.Try, "safe", "early"))
	require.Equal(t, "1", do(t, replica, "EXISTS", "tierlock:safe"))

	replication.Hold(netfault.Both)
	mark := newOp(tiered.Mark, "job", "runner")
	mark.Value = 1
	requireUnconfirmed := func(op tiered.Op) {
		eventually(t, "the replica is missed", func() bool {
			r := a.once(op)
			require.Equal(t, tiered.Failed, r.Status)
			return strings.Contains(r.Err.Error(), "0 of 1 replicas")
		})
	}
	for _, op := range []tiered.Op{newOp(tiered.Try, key, "doomed"), mark} {
		requireUnconfirmed(op)
		link.Cut() // WAIT on a new connection knows nothing of the first attempt's write.
		requireUnconfirmed(op)
	}
	requireUnconfirmed(newOp(tiered.Renew, "safe", "early"))
	newProbe(t, master.URL(), Replicas(0)).expect(tiered.OK, newOp(tiered.Try, "reckless", "owner"))
}

func TestOneSilentReplicaOfTwoIsDoneWithout(t *testing.T) {
	t.Parallel()
	master := startServer(t)
	silent, _ := startReplica(t, master.Addr()), startReplica(t, master.Addr())
	awaitReplicas(t, master, 2)
	a := newProbe(t, master.URL())
	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	silent.Pause()
	a.expect(tiered.OK, newOp(tiered.Renew, key, "holder"))
}

// The promoted replica has the roster but not the lock, and its first client is new.
func TestPromotedReplicaWaitsForHoldersThatItNeverHeardOf(t *testing.T) {
	t.Parallel()
	master := startServer(t)
	replication := netfault.New(t, master.Addr())
	replica := startReplica(t, replication.Addr())
	a := newProbe(t, master.URL(), Replicas(0), forever)
	a.expect(tiered.OK, newOp(tiered.Try, "early", "early"))
	eventually(t, "the replica has caught up", func() bool { return do(t, replica, "EXISTS", "tierlock:early") == "1" })
	replication.Hold(netfault.Both)
	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))

	do(t, replica, "REPLICAOF", "NO", "ONE")
	require.Equal(t, "0", do(t, replica, "EXISTS", "tierlock:"+key))
	newProbe(t, replica.URL()).expect(tiered.Queued, newOp(tiered.Acquire, key, "rival"))
}

// requireLeaseSurvives checks that a held lock and the order of tokens outlast a failover.
func requireLeaseSurvives(t *testing.T, address string, failOver func()) {
	t.Helper()
	a, b := newProcess(t, address, forever), newProcess(t, address, forever)
	held := a.lock(key)
	before := b.cycle("{tierlock:" + key + "}") // in the same slot
	failOver()

	require.Greater(t, b.cycle("{tierlock:"+key+"}"), before)
	_, err := b.TryLock(t.Context(), key)
	require.ErrorIs(t, err, tiered.ErrBusy)
	require.NoError(t, held.Context().Err())
	require.NotErrorIs(t, held.Unlock(), tiered.ErrLost)
	require.Greater(t, b.cycle(key), held.Token())
}

func TestLeaseSurvivesASentinelFailover(t *testing.T) {
	t.Parallel()
	s := testserver.Private(t, testserver.StartSentinel, testserver.SentinelConfig{DownAfter: longLease})
	awaitReplicas(t, s.Master, 1)
	requireLeaseSurvives(t, sentinelURL(s), func() {
		s.Master.Kill()
		eventually(t, "the replica is promoted", func() bool {
			// The order is refused while a failover is under way, and the promotion cuts connections.
			_, _ = s.Sentinels[0].Do("SENTINEL", "FAILOVER", s.MasterName)
			info, _ := s.Replicas[0].Do("INFO", "replication")
			return strings.Contains(info, "role:master")
		})
	})
}

func TestLeaseSurvivesAClusterFailover(t *testing.T) {
	t.Parallel()
	c := testserver.Private(t, testserver.StartCluster, testserver.ClusterConfig{Masters: 1, Replicas: 1, NodeTimeout: longLease})
	awaitReplicas(t, c.Masters[0], 1)
	requireLeaseSurvives(t, clusterURL(c), func() {
		c.Masters[0].Kill()
		do(t, c.Replicas[0], "CLUSTER", "FAILOVER", "TAKEOVER")
	})
}
