package zookeeper_test

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/sessiontest"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

// behindProxy returns a client whose network can be disturbed, and one whose cannot. The
// first has a session that outlasts the test, so no node of its goes by expiry.
func behindProxy(t *testing.T) (proxy *netfault.Proxy, victim, other *sessiontest.Client) {
	server, prefix := shared(t), sessiontest.Prefix()
	proxy = netfault.New(t, server.Addr())
	victim = sessiontest.Connect(t, mustOpen(t, "zookeeper://"+proxy.Addr()+prefix))
	victim.Expect(tiered.OK, tiered.Try, "other", "keeps-the-session")
	other = sessiontest.Connect(t, mustOpen(t, server.URL()+prefix))
	return proxy, victim, other
}

// listing matches a request for a node's children.
func listing(request []byte) bool {
	const getChildren2 = 12
	return len(request) >= 12 && binary.BigEndian.Uint32(request[8:]) == getChildren2
}

func TestLostRepliesLeaveNoOrphan(t *testing.T) {
	t.Parallel()
	ownNode := netfault.Contains("victim@")
	for name, c := range map[string]struct {
		kind  tiered.OpKind
		match netfault.Match
	}{
		"create": {tiered.Acquire, ownNode},
		"list":   {tiered.Acquire, listing},
		"delete": {tiered.Release, ownNode},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy, a, b := behindProxy(t)
			b.Expect(tiered.OK, tiered.Acquire, key, "holder")
			if c.kind == tiered.Release {
				a.Expect(tiered.Queued, tiered.Acquire, key, "victim")
			}
			trap := proxy.DropReply(c.match)
			a.Interrupt(a.Op(c.kind, key, "victim"), trap.Sprung())
			b.Expect(tiered.Queued, tiered.Acquire, key, "next")
			if c.kind == tiered.Acquire {
				// The search for the node meets the same fate, and then finds it.
				a.Interrupt(a.Op(c.kind, key, "victim"), proxy.DropReply(listing).Sprung())
				a.Expect(tiered.Queued, tiered.Acquire, key, "victim")
				require.Equal(t, 2, b.Lock(key).Waiters)
				a.Expect(tiered.OK, tiered.Release, key, "victim")
			}
			b.Expect(tiered.OK, tiered.Release, key, "holder")
			b.AwaitGrant(key, "next")
		})
	}
}

func TestFailedReleaseIsSwept(t *testing.T) {
	t.Parallel()
	proxy, a, b := behindProxy(t)
	a.Expect(tiered.OK, tiered.Try, key, "victim")
	b.Expect(tiered.Queued, tiered.Acquire, key, "b")
	a.Interrupt(a.Op(tiered.Release, key, "victim"), proxy.DropRequest(netfault.Contains("victim@")).Sprung())
	b.AwaitGrant(key, "b")
}

func TestLateCreateBlocksNobody(t *testing.T) {
	t.Parallel()
	proxy, a, b := behindProxy(t)
	b.Expect(tiered.OK, tiered.Try, key, "holder")
	trap := proxy.DelayRequest(netfault.Contains("victim@"), netfault.Forever)
	a.Interrupt(a.Op(tiered.Acquire, key, "victim"), trap.Sprung())
	trap.HangUp()
	a.Expect(tiered.OK, tiered.Release, key, "victim")
	trap.Release()
	time.Sleep(200 * time.Millisecond) // Nothing tells when a request without effect has landed.
	require.Zero(t, b.Lock(key).Waiters)
}

func TestTokensRiseWhenTheSequenceStartsOver(t *testing.T) {
	t.Parallel()
	server, prefix := shared(t), sessiontest.Prefix()
	c, client := sessiontest.Connect(t, mustOpen(t, server.URL()+prefix)), dial(t, server.Addr())
	var last int64
	for i := range 3 {
		owner := strconv.Itoa(i)
		fence := c.Expect(tiered.OK, tiered.Try, key, owner).Fence
		require.Greater(t, fence, last)
		last = fence
		children, _, err := client.Children(prefix + "/" + key)
		require.NoError(t, err)
		require.Equal(t, []string{owner + "@all-lock-0000000000"}, children)

		c.Expect(tiered.OK, tiered.Release, key, owner)
		sessiontest.Eventually(t, "the server has swept the container", func() bool {
			exists, _, err := client.Exists(prefix + "/" + key)
			return err == nil && !exists
		})
	}
}

// No test can make two billion nodes, so this one plants the last and has it found.
func TestWornOutSequenceIsAbandoned(t *testing.T) {
	t.Parallel()
	server, prefix := shared(t), sessiontest.Prefix()
	proxy, client, dir := netfault.New(t, server.Addr()), dial(t, server.Addr()), prefix+"/"+key
	for _, path := range []string{prefix, dir} {
		_, err := client.Create(path, nil, zk.FlagPersistent, openACL)
		require.NoError(t, err)
	}
	c := sessiontest.Connect(t, mustOpen(t, "zookeeper://"+proxy.Addr()+prefix))
	c.Expect(tiered.OK, tiered.Try, "other", "opens-the-session")
	for i, seq := range []string{"2147483647", "-2147483648"} {
		owner := fmt.Sprintf("victim%d", i)
		c.Interrupt(c.Op(tiered.Acquire, key, owner), proxy.DropRequest(netfault.Contains(owner)).Sprung())
		sessiontest.Eventually(t, "the node is planted", func() bool {
			_, _ = client.Create(dir, nil, zk.FlagPersistent, openACL) // The container may have been swept.
			_, err := client.Create(dir+"/"+owner+"@all-lock-"+seq, nil, zk.FlagEphemeral, openACL)
			return err == nil
		})
		c.Expect(tiered.OK, tiered.Acquire, key, owner)
		children, _, err := client.Children(dir)
		require.NoError(t, err)
		require.Equal(t, []string{owner + "@all-lock-0000000000"}, children)
		c.Expect(tiered.OK, tiered.Release, key, owner)
	}
}

func TestEachWaiterWatchesItsPredecessor(t *testing.T) {
	t.Parallel()
	server, prefix := shared(t), sessiontest.Prefix()
	clients := make([]*sessiontest.Client, 20)
	for i := range clients {
		clients[i] = sessiontest.Connect(t, mustOpen(t, server.URL()+prefix))
		clients[i].Do(tiered.Acquire, key, "owner"+strconv.Itoa(i))
	}
	sessiontest.Eventually(t, "all but the last node are watched", func() bool {
		watches, err := testserver.FourLetterWord(sessiontest.Context(t), server.Addr(), "wchc")
		require.NoError(t, err)
		return strings.Count(watches, prefix+"/"+key) == len(clients)-1
	})
	for i, next := range clients[1:] {
		clients[i].Expect(tiered.OK, tiered.Release, key, "owner"+strconv.Itoa(i))
		next.AwaitGrant(key, "owner"+strconv.Itoa(i+1))
		for _, later := range clients[i+2:] {
			require.Empty(t, later.Woken)
		}
	}
}

func TestManyLongKeysAreSpreadOverSessions(t *testing.T) {
	t.Parallel()
	server, prefix := shared(t), sessiontest.Prefix()
	p, client := sessiontest.Pipeline(t, mustOpen(t, server.URL()+prefix)), dial(t, server.Addr())
	keys := make([]string, 700) // Escaped, they take more than 1 MiB.
	for i := range keys {
		keys[i] = fmt.Sprintf("%03d%s", i, strings.Repeat("/", tiered.MaxKeyLen-3))
	}
	lease, err := p.LockMany(sessiontest.Context(t), keys)
	require.NoError(t, err)
	defer func() { _ = lease.Unlock() }()
	load := map[int64]int{}
	for _, key := range keys {
		dir := prefix + "/" + strings.ReplaceAll(key, "/", "%2F")
		load[sessionOf(t, client, dir)] += len(dir)
	}
	for _, bytes := range load {
		require.Less(t, bytes, 1<<19+2000)
	}
}

func TestFailover(t *testing.T) {
	t.Parallel()
	cluster := testserver.Private(t, testserver.StartZooKeeper, testserver.ZooKeeperConfig{Nodes: 3})
	sessiontest.SurvivesFailover(t, mustOpen(t, cluster.URL()), cluster)
}

func TestSilentServerIsLeftAfterOneTimeout(t *testing.T) {
	t.Parallel()
	server := shared(t)
	proxies := []*netfault.Proxy{netfault.New(t, server.Addr()), netfault.New(t, server.Addr())}
	c := sessiontest.Connect(t, mustOpen(t, "zookeeper://"+proxies[0].Addr()+","+proxies[1].Addr()+sessiontest.Prefix()))
	c.Lease = time.Hour // Nothing else would notice within the test's patience.
	c.Expect(tiered.OK, tiered.Try, key, "holder")
	for _, proxy := range proxies {
		proxy.Hold(netfault.Both)
		c.Expect(tiered.OK, tiered.Renew, key, "holder")
		proxy.Heal()
	}
}
