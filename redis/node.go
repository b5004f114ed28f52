package redis

import (
	"context"
	_ "embed" // for the script
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/tiered"
)

//go:embed lua/join.lua
var joinSource string

var joinScript = goredis.NewScript(joinSource)

// replicaTimeout bounds the wait for replicas. It is below go-redis's read timeout.
const replicaTimeout = time.Second

// A node is a conn's view of one master, or of whichever server has that role.
//
// The server keeps a roster of its clients, and each client a copy. An epoch ends when
// the server's state is gone, or is found on another run of a server. Then everybody in
// either roster is in doubt, and the server grants nothing until each has confirmed its
// grants or given them up, or its longest lease has passed. A new server has an empty
// roster, and nobody waits.
//
// No batch runs in an epoch that its client has not joined. The script checks the state,
// and its text names the server's run, so that any other run answers NOSCRIPT.
type node struct {
	c       *conn
	session atomic.Pointer[session] // nil until the first join
	// turn is a mutex for joining that a context can stop waiting for.
	turn chan struct{}
	// silence is set while a node of a cluster does not answer.
	silence atomic.Pointer[error]

	mu     sync.Mutex
	roster map[string]int64 // the longest lease of each client, in milliseconds
}

// A session is what a join found out.
type session struct {
	run, sha string
	// state names the server's state. A node of a cluster has none, and no epoch, while
	// it is left with hardly a slot.
	state    string
	epoch    int64
	lease    int64 // as the roster has it
	replicas int
}

// exec performs ops in one round trip, or in more if it has to join first. It returns the
// server's pause.
func (n *node) exec(ctx context.Context, client *goredis.Client, ops []tiered.Op, results []tiered.Result) (int64, error) {
	var err error
	for range 5 {
		// The era is read first: see [holdings.era].
		era, s := n.c.held.era(), n.session.Load()
		if s == nil || s.lease < n.c.lease.Load() {
			if err := n.refresh(ctx, client); err != nil {
				return 0, err
			}
			era, s = n.c.held.era(), n.session.Load()
		}
		var pause int64
		if pause, err = n.send(ctx, client, s, ops, results); err == nil {
			n.c.record(ctx, era, ops, results)
			return pause, nil
		}
		if err := n.mend(ctx, client, err); err != nil {
			return 0, err
		}
	}
	return 0, fmt.Errorf("the server keeps losing its scripts or its data: %w", err)
}

// mend joins anew if the error of a batch calls for that, and otherwise returns the error.
func (n *node) mend(ctx context.Context, client *goredis.Client, cause error) error {
	unknown := goredis.HasErrorPrefix(cause, "NOSCRIPT")
	if !unknown && !goredis.HasErrorPrefix(cause, "STALE") && !redirected(cause) {
		return cause
	}
	if err := n.refresh(ctx, client); err != nil || !unknown {
		return err
	}
	return client.ScriptLoad(ctx, sourceFor(n.session.Load().run)).Err()
}

// sourceFor returns the batch script for one run of a server.
func sourceFor(run string) string { return batchSource + "-- run " + run }

func (n *node) send(ctx context.Context, client *goredis.Client, s *session, ops []tiered.Op, results []tiered.Result) (int64, error) {
	h, replicas := header{floor: n.c.fence.Load()}, 0
	// Releases need neither the state nor the replicas: one that is lost only delays.
	if slices.ContainsFunc(ops, func(op tiered.Op) bool { return op.Kind != tiered.Release }) {
		h.epoch, replicas = s.epoch, s.replicas
	} else if slices.ContainsFunc(ops, func(op tiered.Op) bool { return op.Doubt }) {
		h.epoch = s.epoch
	}
	var cmd scriptCmd
	if request := n.c.encode(h, ops); h.epoch == 0 {
		cmd.IntSliceCmd = goredis.NewIntSliceCmd(ctx, "evalsha", s.sha, "0", request, n.c.channel)
	} else {
		cmd.IntSliceCmd = goredis.NewIntSliceCmd(ctx, "evalsha", s.sha, "1", s.state, request, n.c.channel)
	}

	var shortfall error
	if replicas == 0 {
		cmd.SetErr(client.Process(ctx, cmd))
	} else {
		shortfall = replicate(ctx, client, cmd, replicas)
	}
	h, err := cmd.read(ops, results)
	if err != nil {
		return 0, err
	}
	lift(&n.c.fence, h.floor)
	if shortfall != nil {
		n.c.poke() // A replica may have left.
		for i := range ops {
			if results[i].Status == tiered.OK && ops[i].Kind != tiered.Release {
				results[i] = failure(shortfall)
			}
		}
	}
	return h.pause, nil
}

// replicate runs cmd, and returns an error unless enough replicas have its writes. WAIT
// covers the writes of its own connection, hence the pipeline.
func replicate(ctx context.Context, client *goredis.Client, cmd scriptCmd, replicas int) error {
	timeout := replicaTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	wait := goredis.NewIntCmd(ctx, "wait", replicas, max(timeout.Milliseconds(), 1))
	pipe := client.Pipeline()
	if err := pipe.BatchProcess(ctx, cmd, wait); err != nil {
		return err
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	if wait.Val() < int64(replicas) {
		return fmt.Errorf("%d of %d replicas confirmed within %v", wait.Val(), replicas, timeout.Round(time.Millisecond))
	}
	return nil
}

// refresh puts or keeps the client in the roster, and brings the session up to date.
func (n *node) refresh(ctx context.Context, client *goredis.Client) error {
	return n.inTurn(ctx, func() error { return n.join(ctx, client) })
}

// leave takes the client off the roster.
func (n *node) leave(ctx context.Context, client *goredis.Client) error {
	return n.inTurn(ctx, func() error {
		s := n.session.Load()
		if s == nil {
			return nil
		}
		_, err := n.report(ctx, client, s.epoch, -1)
		return err
	})
}

func (n *node) inTurn(ctx context.Context, f func() error) error {
	select {
	case n.turn <- struct{}{}:
		defer func() { <-n.turn }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (n *node) join(ctx context.Context, client *goredis.Client) error {
	var old session
	if s := n.session.Load(); s != nil {
		old = *s
	}
	r, err := n.report(ctx, client, old.epoch, n.c.lease.Load())
	if err != nil {
		return err
	}
	s := &r.session
	if s.sha = old.sha; s.sha == "" || s.run != old.run {
		s.sha = goredis.NewScript(sourceFor(s.run)).Hash()
	}
	if n.c.replicas != nil {
		s.replicas = *n.c.replicas
	}
	n.mu.Lock()
	n.roster = r.roster
	n.session.Store(s)
	n.mu.Unlock()
	n.silence.Store(nil)

	if s.epoch == old.epoch || old.epoch == 0 && !r.doubted {
		return nil
	}
	n.c.held.doubtAll()
	n.c.hints.WakeAll()
	if r.doubted && n.c.held.settled() {
		return n.join(ctx, client)
	}
	return nil
}

// A receipt is the join script's reply.
type receipt struct {
	session
	// doubted says that the server waits for this client.
	doubted bool
	roster  map[string]int64
}

// report runs the join script. A negative lease leaves the roster.
func (n *node) report(ctx context.Context, client *goredis.Client, epoch, lease int64) (*receipt, error) {
	before, after := n.c.names.state()
	args := []any{before, after, n.c.channel, n.c.id, lease, epoch, n.c.held.settled(), n.c.fence.Load()}
	n.mu.Lock()
	for id, term := range n.roster {
		args = append(args, id, term)
	}
	n.mu.Unlock()

	reply, err := joinScript.Run(ctx, client, nil, args...).StringSlice()
	if err != nil {
		return nil, err
	}
	const fixed = 6
	if len(reply) < fixed || len(reply)%2 != 0 {
		return nil, fmt.Errorf("the script gave %d values on joining", len(reply))
	}
	lift(&n.c.fence, number(reply[3]))
	r := &receipt{
		session: session{run: reply[0], state: reply[1], epoch: number(reply[2]), lease: lease, replicas: int(number(reply[4]))},
		doubted: reply[5] == "1",
		roster:  map[string]int64{},
	}
	for pair := range slices.Chunk(reply[fixed:], 2) {
		r.roster[pair[0]] = number(pair[1])
	}
	return r, nil
}

// enter notes that a client has joined an epoch, which may be another node's.
func (n *node) enter(client string, lease, epoch int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.session.Load(); s != nil && s.epoch == epoch {
		n.roster[client] = lease
	}
}

func (n *node) strike(client string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.roster, client)
}

// number reads what a script or the server wrote as one. Anything else counts as zero.
func number(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}

// lift raises v to at least n.
func lift(v *atomic.Int64, n int64) {
	for old := v.Load(); old < n && !v.CompareAndSwap(old, n); old = v.Load() {
		continue
	}
}
