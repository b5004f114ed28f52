package redis

import (
	"context"
	"errors"
	"net"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/tiered"
)

// reroutePace spaces the attempts at ops whose slots have moved, while go-redis reloads
// its map of the cluster.
const reroutePace = 10 * time.Millisecond

// A parcel is the part of a batch that goes to one node.
type parcel struct {
	at      []int // where the ops are in the batch
	ops     []tiered.Op
	results []tiered.Result
}

// scatter performs ops with one call of the script on each node that has some of their
// keys. The script is let at any slot of its node, and says which keys are elsewhere.
func (c *conn) scatter(ctx context.Context, cluster *goredis.ClusterClient, ops []tiered.Op, results []tiered.Result) {
	for i := range results {
		results[i] = tiered.Result{Status: tiered.Failed, Err: errElsewhere}
	}
	for round := range 16 {
		select {
		case <-time.After(time.Duration(round) * reroutePace):
		case <-ctx.Done():
			return
		}
		if !c.scatterOnce(ctx, cluster, ops, results) {
			return
		}
		cluster.ReloadState(ctx)
	}
}

// scatterOnce sends the ops that have not found their node yet, and reports whether some
// still have not.
func (c *conn) scatterOnce(ctx context.Context, cluster *goredis.ClusterClient, ops []tiered.Op, results []tiered.Result) (again bool) {
	parcels := map[*goredis.Client]*parcel{}
	for i := range ops {
		if !astray(results[i]) {
			continue
		}
		client, err := cluster.MasterForKey(ctx, c.nameOf(&ops[i]))
		if err != nil {
			failAll(results[i:], err)
			break
		}
		p := parcels[client]
		if p == nil {
			p = new(parcel)
			parcels[client] = p
		}
		p.at, p.ops = append(p.at, i), append(p.ops, ops[i])
	}

	done := make(chan *parcel, len(parcels))
	for client, p := range parcels {
		deliver := func() {
			c.deliver(ctx, cluster, client, p)
			done <- p
		}
		if len(parcels) == 1 {
			deliver()
		} else {
			go deliver()
		}
	}
	// go-redis may ignore ctx, and a silent node must not fail the ops of the others.
	for len(parcels) > 0 {
		select {
		case p := <-done:
			for j, i := range p.at {
				results[i] = p.results[j]
				again = again || astray(results[i])
			}
			for client := range parcels {
				if parcels[client] == p {
					delete(parcels, client)
				}
			}
		case <-ctx.Done():
			for client, p := range parcels {
				c.node(client).hush(ctx.Err())
				for _, i := range p.at {
					results[i] = failure(ctx.Err())
				}
			}
			return false
		}
	}
	return again
}

func astray(r tiered.Result) bool { return errors.Is(r.Err, errElsewhere) }

func (c *conn) deliver(ctx context.Context, cluster *goredis.ClusterClient, client *goredis.Client, p *parcel) {
	n := c.node(client)
	p.results = make([]tiered.Result, len(p.ops))
	if cause := n.silence.Load(); cause != nil {
		failAll(p.results, *cause)
		c.poke()
		return
	}
	pause, err := n.exec(ctx, client, p.ops, p.results)
	if err != nil {
		failAll(p.results, err)
		cluster.ReloadState(ctx)
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
			n.hush(err)
		}
		return
	}
	for i := range p.ops {
		if astray(p.results[i]) {
			c.visit(ctx, cluster, client, pause, p.ops[i:i+1], p.results[i:i+1])
		}
	}
}

// hush fails the node's ops at once until it answers a report, so that batches do not wait
// for it.
func (n *node) hush(cause error) {
	n.silence.Store(&cause)
	n.c.poke()
}

// visit performs one op on the node to which its slot is migrating, if it is. The lock is
// one key, so Redis's own redirection finds it. The slot is still the source's, and so are
// the pause and the fence that count.
func (c *conn) visit(ctx context.Context, cluster *goredis.ClusterClient, source *goredis.Client, pause int64, op []tiered.Op, result []tiered.Result) {
	era, name := c.held.era(), c.nameOf(&op[0])
	if !goredis.HasErrorPrefix(source.Exists(ctx, name).Err(), "ASK") {
		return
	}
	request := c.encode(header{floor: c.fence.Load(), pause: pause}, op)
	cmd := scriptCmd{goredis.NewIntSliceCmd(ctx, "eval", batchSource, "1", name, request, c.channel)}
	cmd.SetErr(cluster.Process(ctx, cmd))
	h, err := cmd.read(op, result)
	if err != nil {
		failAll(result, err)
		return
	}
	lift(&c.fence, h.floor)
	c.record(ctx, era, op, result)
}
