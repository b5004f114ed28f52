package tiered_test

import (
	"context"
	"errors"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// dice returns random numbers that depend on the seed, the name and the virtual time
// alone, and so not on the order in which goroutines ask for them.
func dice(seed uint64, name string) *rand.Rand {
	h := fnv.New64a()
	h.Write([]byte(name))
	return rand.New(rand.NewPCG(seed^h.Sum64(), uint64(time.Now().UnixNano())))
}

// span returns a duration that is as likely to be microseconds as to be near limit.
func span(r *rand.Rand, limit time.Duration) time.Duration {
	return time.Microsecond + time.Duration(r.Int64N(int64(limit>>r.IntN(10))))
}

// longestStall bounds how long a network keeps a message.
const longestStall = 4 * time.Second

// A network is one node's unreliable way to a backend. Until calm, it delays, drops,
// repeats and reorders requests, replies and hints, and cuts the node off for a while.
type network struct {
	tiered.Backend
	seed       uint64
	name       string
	faults     float64 // the share of exchanges that go wrong
	cut, mend  time.Time
	calm       time.Time
	exaggerate time.Duration // added to every validity, to show that the checks can fail

	sent atomic.Int64
}

func (n *network) Connect(hints tiered.Hints) (tiered.Conn, error) {
	conn, err := n.Backend.Connect(networkHints{n, hints})
	return networkConn{n, conn}, err
}

func (n *network) goesWrong(r *rand.Rand) bool {
	return time.Now().Before(n.calm) && r.Float64() < n.faults
}

func (n *network) isCut() bool {
	now := time.Now()
	return now.After(n.cut) && now.Before(n.mend)
}

type networkHints struct {
	*network
	to tiered.Hints
}

func (h networkHints) Wake(owner string) { h.pass(func() { h.to.Wake(owner) }) }
func (h networkHints) WakeAll()          { h.pass(h.to.WakeAll) }

func (h networkHints) pass(hint func()) {
	if r := dice(h.seed, h.name+" hint"); !h.goesWrong(r) && !h.isCut() {
		time.AfterFunc(span(r, time.Millisecond), hint)
	}
}

type networkConn struct {
	*network
	tiered.Conn
}

var errDropped = errors.New("the network dropped a message")

func (c networkConn) Exec(ctx context.Context, ops []tiered.Op) ([]tiered.Result, error) {
	c.sent.Add(int64(len(ops)))
	lane := " main"
	if ops[0].Kind == tiered.Renew {
		lane = " renewal"
	}
	r := dice(c.seed, c.name+lane)
	there, back := span(r, time.Millisecond), span(r, time.Millisecond)
	if c.isCut() {
		return nil, errors.Join(errDropped, pause(ctx, time.Until(c.mend)))
	}

	var repeat, dropReply bool
	if c.goesWrong(r) {
		switch r.IntN(7) {
		case 0:
			there = span(r, 2*simLease)
		case 1:
			back = span(r, 2*simLease)
		case 2:
			return nil, errors.Join(errDropped, pause(ctx, there))
		case 3:
			dropReply = true
		case 4:
			repeat = true
		case 5: // the request arrives after later ones
			c.straggle(span(r, 2*simLease), ops)
			return nil, errors.Join(errDropped, pause(ctx, there))
		case 6: // a client library that ignores its context
			ctx, back = context.Background(), span(r, longestStall)
		}
	}

	sent := time.Now()
	if err := pause(ctx, there); err != nil {
		c.straggle(there-time.Since(sent), ops)
		return nil, err
	}
	results, err := c.Conn.Exec(ctx, ops)
	if repeat && err == nil {
		results, err = c.again(ctx, ops, results)
	}
	for i := range results {
		results[i].Valid += c.exaggerate
	}
	if err = errors.Join(err, pause(ctx, back)); dropReply || err != nil {
		return nil, errors.Join(errDropped, err)
	}
	return results, nil
}

func (c networkConn) straggle(delay time.Duration, ops []tiered.Op) {
	time.AfterFunc(delay, func() {
		_, _ = c.Conn.Exec(context.Background(), ops) // nobody is left to hear the answer
	})
}

// again repeats ops, as a client library does that has not heard the first results. A
// backend that does so may not call a release Gone that its first attempt carried out.
func (c networkConn) again(ctx context.Context, ops []tiered.Op, first []tiered.Result) ([]tiered.Result, error) {
	results, err := c.Conn.Exec(ctx, slices.Clone(ops))
	for i := range results {
		if ops[i].Kind == tiered.Release {
			results[i] = first[i]
		}
	}
	return results, err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
