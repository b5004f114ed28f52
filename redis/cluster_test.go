package redis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

var steadyCluster = testserver.ClusterConfig{NodeTimeout: longLease}

// sharedCluster is for tests that move no slot and stop no node.
var sharedCluster = testserver.Share(testserver.StartCluster, steadyCluster)

// A migration moves one slot in the steps that redis-cli takes.
type migration struct {
	t        *testing.T
	cluster  *testserver.Cluster
	slot     int
	from, to *testserver.Redis
}

// beginMigration starts moving the slot of a name to the next master.
func beginMigration(t *testing.T, c *testserver.Cluster, name string) migration {
	t.Helper()
	m := migration{t: t, cluster: c, slot: int(number(do(t, c.Masters[0], "CLUSTER", "KEYSLOT", name)))}
	for i, master := range c.Masters {
		if _, err := master.Do("EXISTS", name); err == nil {
			m.from, m.to = master, c.Masters[(i+1)%len(c.Masters)]
		}
	}
	do(t, m.to, "CLUSTER", "SETSLOT", m.slot, "IMPORTING", do(t, m.from, "CLUSTER", "MYID"))
	do(t, m.from, "CLUSTER", "SETSLOT", m.slot, "MIGRATING", do(t, m.to, "CLUSTER", "MYID"))
	return m
}

func (m migration) moveKeys() {
	host, port, err := net.SplitHostPort(m.to.Addr())
	require.NoError(m.t, err)
	names, err := plainClient(m.t, m.from).ClusterGetKeysInSlot(m.t.Context(), m.slot, 1000).Result()
	require.NoError(m.t, err)
	for _, name := range names {
		do(m.t, m.from, "MIGRATE", host, port, name, 0, patience.Milliseconds())
	}
}

func (m migration) finish() {
	m.moveKeys()
	id := do(m.t, m.to, "CLUSTER", "MYID")
	do(m.t, m.to, "CLUSTER", "SETSLOT", m.slot, "NODE", id)
	for _, master := range m.cluster.Masters {
		do(m.t, master, "CLUSTER", "SETSLOT", m.slot, "NODE", id)
	}
}

func TestLocksWorkAtEveryStepOfAMigration(t *testing.T) {
	t.Parallel()
	c := testserver.Private(t, testserver.StartCluster, steadyCluster)
	a := newProbe(t, clusterURL(c))
	const held, free = "{slot}held", "{slot}free"
	fences := map[string]int64{}
	take := func(key, owner string) {
		fence := a.expect(tiered.OK, newOp(tiered.Acquire, key, owner)).Fence
		require.Greater(t, fence, fences[key])
		fences[key] = fence
	}
	take(held, "holder0")
	// From here on the fences owe nothing to the clock, as if the target's lagged.
	raise := newOp(tiered.Raise, held, "holder0")
	raise.Value = fences[held] + 1<<40
	a.expect(tiered.OK, raise)

	var m migration
	for i, step := range []func(){
		func() { m = beginMigration(t, c, "tierlock:"+held) },
		func() { m.moveKeys() },
		func() { m.finish() },
	} {
		holder, waiter, guest := fmt.Sprint("holder", i), fmt.Sprint("holder", i+1), fmt.Sprint("guest", i)
		step()
		a.expect(tiered.Queued, newOp(tiered.Acquire, held, waiter))
		a.expect(tiered.OK, newOp(tiered.Renew, held, holder))
		a.expect(tiered.OK, newOp(tiered.Release, held, holder))
		a.expect(tiered.Busy, newOp(tiered.Try, held, guest))
		take(held, waiter)

		take(free, guest)
		a.expect(tiered.Busy, newOp(tiered.Try, free, "rival"))
		a.expect(tiered.OK, newOp(tiered.Release, free, guest))
	}
}

func TestReshardingUnderLoadKeepsExclusionAndTokens(t *testing.T) {
	t.Parallel()
	c := testserver.Private(t, testserver.StartCluster, steadyCluster)
	// The tags 0 to 2 are those of the nodes' own state, which moves along.
	keys := []string{"{0}a", "{1}a", "{2}a", "plain"}
	holders, tokens, cycles := make([]atomic.Int32, len(keys)), make([]atomic.Int64, len(keys)), make([]atomic.Int64, len(keys))

	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for range 2 {
		p := newProcess(t, clusterURL(c))
		for i, key := range keys {
			callers.Go(func() {
				for ctx.Err() == nil {
					lease, err := p.Lock(t.Context(), key)
					if errors.Is(err, tiered.ErrUnavailable) {
						continue
					}
					if !assert.NoError(t, err) {
						return
					}
					assert.EqualValues(t, 1, holders[i].Add(1), "holders of %s", key)
					assert.Less(t, tokens[i].Swap(lease.Token()), lease.Token(), "tokens of %s", key)
					time.Sleep(2 * time.Millisecond)
					holders[i].Add(-1)
					assert.NotErrorIs(t, lease.Unlock(), tiered.ErrLost)
					cycles[i].Add(1)
				}
			})
		}
	}
	for i, key := range keys {
		progress := func() {
			goal := cycles[i].Load() + 5
			eventually(t, key+" changes hands", func() bool { return cycles[i].Load() >= goal })
		}
		progress()
		m := beginMigration(t, c, "tierlock:"+key)
		progress()
		m.moveKeys()
		progress()
		m.finish()
		progress()
	}
}

func spread(kind tiered.OpKind, owner string) []tiered.Op {
	ops := make([]tiered.Op, 30)
	for i := range ops {
		ops[i] = newOp(kind, owner+strconv.Itoa(i), owner+strconv.Itoa(i))
	}
	return ops
}

// granted returns how many ops of a batch are answered OK within a timeout.
func (p *probe) granted(timeout time.Duration, ops []tiered.Op) (n int) {
	ctx, cancel := context.WithTimeout(p.t.Context(), timeout)
	defer cancel()
	results, err := p.Exec(ctx, ops)
	require.NoError(p.t, err)
	for _, r := range results {
		if r.Status == tiered.OK {
			n++
		}
	}
	return n
}

func TestBatchIsOneRequestForEachNode(t *testing.T) {
	t.Parallel()
	address := clusterURL(sharedCluster(t))
	var counters []*netfault.Counter
	for _, master := range sharedCluster(t).Masters {
		proxy := netfault.New(t, master.Addr())
		address += routeVia(master.Addr(), proxy.Addr())
		counters = append(counters, proxy.Count(batches("counted")))
	}
	a := newProbe(t, address, Prefix("perNode:"))
	eventually(t, "all nodes are joined", func() bool { return a.granted(patience, spread(tiered.Try, "warm-up")) == 30 })
	require.Equal(t, 30, a.granted(patience, spread(tiered.Try, "counted")))
	for _, sent := range counters {
		require.Equal(t, 1, sent.Load())
	}
}

func TestSilentNodeHoldsUpNoOthers(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	proxy := netfault.New(t, c.Masters[2].Addr())
	// This client of the user's heeds no context, and would wait for as long as the test.
	client := goredis.NewClusterClient(&goredis.ClusterOptions{
		Addrs: c.Addrs()[:1], ReadTimeout: longLease, Dialer: dialVia(c.Masters[2].Addr(), proxy.Addr()),
	})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	a := probeOn(t, New(client, Prefix("silent:")))
	ops := spread(tiered.Try, "owner")
	eventually(t, "all nodes grant", func() bool { return a.granted(patience, ops) == len(ops) })

	proxy.Hold(netfault.Both)
	eventually(t, "the other nodes grant", func() bool { return a.granted(time.Second, ops) > 0 })
	start := time.Now()
	require.Less(t, a.granted(patience, ops), len(ops))
	require.Less(t, time.Since(start), patience, "the batch waited for the silent node again")
	proxy.Heal()
	eventually(t, "all nodes grant again", func() bool { return a.granted(patience, ops) == len(ops) })
}

func TestPrefixMayHaveBraces(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"{locks}:", "{", "{}", "}"} {
		a := newProbe(t, clusterURL(sharedCluster(t)), Prefix(prefix))
		ops := spread(tiered.Try, "owner")
		eventually(t, "all keys are granted", func() bool { return a.granted(patience, ops) == len(ops) })
		locks, err := a.inspector().List(t.Context(), "owner")
		require.NoError(t, err)
		require.Len(t, locks, len(ops))
		for _, n := range a.Conn.(*conn).allNodes() {
			if s := n.session.Load(); s != nil {
				require.NotEmpty(t, s.state, "a node has no state under the prefix %q", prefix)
			}
		}
	}
}
