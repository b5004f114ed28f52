package redis

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/tiered"
)

const (
	// heartbeat is how often a conn reports to each server. See PRESENCE in join.lua.
	heartbeat = 10 * time.Second
	// reportTimeout bounds one round of reports, and reportPace spaces them.
	reportTimeout = 2 * time.Second
	reportPace    = 50 * time.Millisecond
	// noticePeriod is how long a server waits for a holder that has been told of its loss,
	// and has not unlocked yet.
	noticePeriod = 500 * time.Millisecond
	// closeTimeout bounds Close's wait for its goroutines. go-redis cannot always be
	// interrupted, and then they end by its own timeouts.
	closeTimeout = 250 * time.Millisecond
)

// A conn is one pipeline's client of one server, Sentinel group or cluster.
type conn struct {
	*Tier
	client  goredis.UniversalClient
	hints   tiered.Hints
	id      string
	channel string // of news for all; followed by id, this conn's own

	// lease is the longest that a server should wait for this conn, in milliseconds.
	lease atomic.Int64
	// fence is the greatest seen. Every request carries it, and so to servers that have
	// lost theirs or whose clocks lag.
	fence atomic.Int64
	held  holdings

	mu    sync.Mutex
	nodes map[string]*node // by address

	// The first Exec starts two goroutines, listen and keep, which end with life.
	start   sync.Once
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	poked   chan struct{}
}

func newConn(t *Tier, client goredis.UniversalClient, hints tiered.Hints) *conn {
	c := &conn{
		Tier: t, client: client, hints: hints,
		id: rand.Text()[:clientIDLen], channel: t.names.channel(""),
		nodes: map[string]*node{}, poked: make(chan struct{}, 1),
	}
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

// Traits implements [tiered.Conn]. A second batch under way would halve the size of
// both, and cost more than it hides.
func (c *conn) Traits() tiered.Traits { return tiered.Traits{} }

// Exec implements [tiered.Conn].
func (c *conn) Exec(ctx context.Context, ops []tiered.Op) ([]tiered.Result, error) {
	if c.life.Err() != nil {
		return nil, tiered.ErrClosed
	}
	for i := range ops {
		if grants(ops[i].Kind) {
			lift(&c.lease, millis(min(ops[i].Lease, c.maxPause)))
		}
	}
	c.start.Do(func() {
		c.running.Go(c.listen)
		c.running.Go(c.keep)
	})
	c.giveUp(ops)
	return c.perform(ctx, ops), nil
}

func (c *conn) perform(ctx context.Context, ops []tiered.Op) []tiered.Result {
	results := make([]tiered.Result, len(ops))
	switch client := c.client.(type) {
	case *goredis.ClusterClient:
		c.scatter(ctx, client, ops, results)
	case *goredis.Client:
		if _, err := c.node(client).exec(ctx, client, ops, results); err != nil {
			failAll(results, err)
		}
	}
	return results
}

// record notes the grants of a batch that was sent in the given era.
func (c *conn) record(ctx context.Context, era int64, ops []tiered.Op, results []tiered.Result) {
	if c.held.confirm(ctx, era, ops, results) {
		c.poke()
	}
	if c.redlock || c.held.settled() { // One server of several does not decide a loss.
		return
	}
	var lost []tiered.Op
	for i := range ops {
		if ops[i].Kind == tiered.Renew && results[i].Status == tiered.Gone {
			lost = append(lost, tiered.Op{Kind: tiered.Release, Owner: ops[i].Owner})
		}
	}
	if len(lost) > 0 {
		time.AfterFunc(noticePeriod, func() { c.giveUp(lost) })
	}
}

func (c *conn) giveUp(ops []tiered.Op) {
	if c.held.drop(ops) {
		c.poke()
	}
}

func (c *conn) node(client *goredis.Client) *node {
	address := client.Options().Addr
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[address]
	if n == nil {
		n = &node{c: c, turn: make(chan struct{}, 1)}
		c.nodes[address] = n
	}
	return n
}

func (c *conn) allNodes() []*node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.nodes))
}

// eachMaster calls f for every master, concurrently.
func (c *conn) eachMaster(ctx context.Context, f func(context.Context, *goredis.Client) error) error {
	if cluster, ok := c.client.(*goredis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, f)
	}
	return f(ctx, c.client.(*goredis.Client))
}

// poke has the conn report to its servers soon.
func (c *conn) poke() { signal(c.poked) }

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// keep reports to the servers until the conn is closed, and then takes leave of them.
func (c *conn) keep() {
	for wait := heartbeat; c.sleep(wait, c.poked); {
		ctx, cancel := context.WithTimeout(c.life, reportTimeout)
		err := c.eachMaster(ctx, func(ctx context.Context, client *goredis.Client) error {
			return c.node(client).refresh(ctx, client)
		})
		cancel()
		if wait = heartbeat; err != nil && failure(err).Status == tiered.Failed {
			wait = 10 * reportPace
		}
		c.sleep(reportPace, nil)
	}
	if c.held.empty() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		// If this fails, the client drops out of the roster by itself.
		_ = c.eachMaster(ctx, func(ctx context.Context, client *goredis.Client) error {
			return c.node(client).leave(ctx, client)
		})
	}
}

// sleep waits for d or a signal, and reports whether the conn is still open.
func (c *conn) sleep(d time.Duration, early <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-early:
	case <-c.life.Done():
	}
	return c.life.Err() == nil
}

// Close implements [tiered.Conn].
func (c *conn) Close() error {
	c.start.Do(func() {})
	c.end()
	ended := make(chan struct{})
	go func() {
		c.running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(closeTimeout):
	}
	if c.owned {
		_ = c.client.Close() // It fails only to say goodbye on links that are dead already.
	}
	return nil
}
