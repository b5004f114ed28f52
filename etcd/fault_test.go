package etcd_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/sessiontest"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

// behindProxy returns a client whose network can be disturbed, and one whose cannot.
func behindProxy(t *testing.T, server *testserver.Ensemble) (proxy *netfault.Proxy, victim, other *sessiontest.Client) {
	proxy, prefix := netfault.New(t, server.Addr()), sessiontest.Prefix()
	return proxy, sessiontest.Connect(t, mustOpen(t, "etcd://"+proxy.Addr()+prefix)), sessiontest.Connect(t, mustOpen(t, server.URL()+prefix))
}

func TestWaiterSurvivesCompaction(t *testing.T) {
	t.Parallel()
	server := testserver.Private(t, testserver.StartEtcd, testserver.EtcdConfig{})
	client, ctx := dial(t, clientv3.Config{Endpoints: server.Addrs()}), sessiontest.Context(t)
	proxy, waiter, holder := behindProxy(t, server)
	findings := holder.Findings()
	require.Equal(t, tiered.Warning, findings["compaction"].Severity)
	require.Contains(t, findings["compaction"].Detail, "--auto-compaction-retention")
	require.Equal(t, tiered.Warning, findings["members"].Severity)
	require.Equal(t, "the shortest lease is 2 s", findings["lease"].Detail)

	holder.Expect(tiered.OK, tiered.Acquire, key, "holder")
	waiter.Expect(tiered.Queued, tiered.Acquire, key, "waiter")
	sessiontest.Await(t, "the watch has begun", waiter.Woken)
	proxy.Refuse()
	proxy.Cut()
	holder.Expect(tiered.OK, tiered.Release, key, "holder")
	put, err := client.Put(ctx, "later", "")
	require.NoError(t, err)
	_, err = client.Compact(ctx, put.Header.Revision, clientv3.WithCompactPhysical())
	require.NoError(t, err)
	select {
	case <-waiter.Woken:
	default:
	}
	proxy.Heal()
	waiter.AwaitGrant(key, "waiter")
	require.Equal(t, tiered.Healthy, holder.Findings()["compaction"].Severity)
}

func TestRevokedLease(t *testing.T) {
	t.Parallel()
	client, prefix := admin(t), sessiontest.Prefix()+"/"
	tier := etcd.New(client, etcd.Prefix(prefix))
	a, b := sessiontest.Connect(t, tier), sessiontest.Connect(t, tier)
	a.Expect(tiered.OK, tiered.Acquire, key, "first")
	b.Expect(tiered.OK, tiered.Acquire, "held", "holder")
	b.Expect(tiered.Queued, tiered.Acquire, key, "waiter")
	_, err := client.Revoke(sessiontest.Context(t), leaseOf(t, client, prefix+key+"/"))
	require.NoError(t, err)

	a.Expect(tiered.Queued, tiered.Acquire, key, "second")
	a.Expect(tiered.OK, tiered.Release, key, "first")
	b.Expect(tiered.Queued, tiered.Acquire, key, "waiter") // Now behind the second.
	b.Expect(tiered.Gone, tiered.Renew, "held", "holder")
	a.Expect(tiered.OK, tiered.Acquire, key, "second")
	a.Expect(tiered.OK, tiered.Release, key, "second")
	b.AwaitGrant(key, "waiter")
}

// late makes op fail, and returns the function that lets its request reach the server.
func late(t *testing.T, proxy *netfault.Proxy, c *sessiontest.Client, op tiered.Op) (land func()) {
	trap := proxy.DelayRequest(netfault.Contains(op.Key), netfault.Forever)
	answer := make(chan tiered.Result, 1)
	go func() { answer <- c.Once(sessiontest.Context(t), op) }()
	trap.HangUp()
	require.Equal(t, tiered.Failed, sessiontest.Await(t, "the op fails", answer).Status)
	return func() {
		trap.Release()
		time.Sleep(200 * time.Millisecond) // Nothing tells when a request without effect has landed.
	}
}

func TestLateAcquireBlocksNobody(t *testing.T) {
	t.Parallel()
	proxy, a, b := behindProxy(t, testserver.SharedEtcd(t))
	a.Expect(tiered.OK, tiered.Try, "other", "keeps-the-lease")
	land := late(t, proxy, a, a.Op(tiered.Acquire, key, "late"))
	a.Expect(tiered.OK, tiered.Release, key, "late")
	land()
	b.Expect(tiered.OK, tiered.Try, key, "b")
}

func TestLateReleaseSparesTheNextOwner(t *testing.T) {
	t.Parallel()
	proxy, a, b := behindProxy(t, testserver.SharedEtcd(t))
	a.Expect(tiered.OK, tiered.Try, key, "first")
	land := late(t, proxy, a, a.Op(tiered.Release, key, "first"))
	a.Expect(tiered.OK, tiered.Release, key, "first")
	a.Expect(tiered.OK, tiered.Try, key, "second")
	land()
	b.Expect(tiered.Busy, tiered.Try, key, "b")
	a.Expect(tiered.OK, tiered.Renew, key, "second")
}

// The lease that the key shares with others would keep it for ever.
func TestFailedReleaseIsSwept(t *testing.T) {
	t.Parallel()
	proxy, a, b := behindProxy(t, testserver.SharedEtcd(t))
	a.Expect(tiered.OK, tiered.Try, "other", "keeps-the-lease")
	a.Expect(tiered.OK, tiered.Try, key, "a")
	b.Expect(tiered.Queued, tiered.Acquire, key, "b")
	a.Interrupt(a.Op(tiered.Release, key, "a"), proxy.DropRequest(netfault.Contains(key)).Sprung())
	b.AwaitGrant(key, "b")
	a.Expect(tiered.OK, tiered.Renew, "other", "keeps-the-lease")
}

func TestFailover(t *testing.T) {
	t.Parallel()
	cluster := testserver.Private(t, testserver.StartEtcd, testserver.EtcdConfig{Nodes: 3})
	sessiontest.SurvivesFailover(t, mustOpen(t, cluster.URL()), cluster)
}
