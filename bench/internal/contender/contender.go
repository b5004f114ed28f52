// Package contender adapts tierlock and its peers to one calling convention.
//
// Peers are set up to do their best. Their retry pauses and pool sizes won a
// trial, which the -retry and -pool flags repeat on any machine.
package contender

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/moby/locker"

	"github.com/tierlock/tierlock/bench/internal/ledger"
	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/bench/internal/servers"
)

// A Role says how a contender's figures are read.
type Role string

// The roles.
const (
	Subject Role = "subject" // tierlock, which the targets are about
	Peer    Role = "peer"    // what one would use instead
	Variant Role = "variant" // tierlock with other tiers, for comparison
	Ceiling Role = "ceiling" // no distributed lock at all, with every caller in one process
)

// A Contender is one way to do a scenario's operation.
type Contender struct {
	Name string
	Role Role
	// Enters reports whether the contender can run a scenario.
	Enters func(scenario.Scenario) bool
	// Prepare, if not nil, runs once before the nodes start.
	Prepare func(context.Context, *Env) error
	// Open runs in each node.
	Open func(context.Context, *Env) (Func, error)
}

// An Audit checks the books against the payments that callers were told had succeeded.
type Audit func(ctx context.Context, acknowledged ledger.Total) error

// SetUp readies the servers for a run, and returns the audit to follow it.
func (c Contender) SetUp(ctx context.Context, env *Env) (audit Audit, err error) {
	switch {
	case env.Op == scenario.HTTP:
		audit, err = openServiceBooks(ctx, env)
	case env.Op.Pays():
		audit, err = openBooks(ctx, env)
	default:
		audit = func(context.Context, ledger.Total) error { return nil } // Locks keep no books.
	}
	if err == nil && c.Prepare != nil {
		err = c.Prepare(ctx, env)
	}
	return audit, err
}

// A Func makes one call, and is safe for concurrent use.
//
// For a lock, it calls c.Hold while it holds c.Key, and gives up waiting when ctx
// ends. For a payment, it returns nil once c.Payment is durable.
type Func func(ctx context.Context, c *Call) error

// All returns every contender, tierlock first.
func All() []Contender {
	return slices.Concat(tierlocks(), inProcess(), redisPeers(), etcdPeers(), zookeeperPeers(), lockTablePeers(), paymentPeers(), services())
}

// An Env is what a contender needs to set itself up.
type Env struct {
	scenario.Scenario
	// Namespace is made of letters and digits, and differs from run to run, so that
	// no run meets what another has left on a server.
	Namespace string
	Addresses map[scenario.Server]servers.Address
	// Service is the path of the example service's program, and ServicePID the id of
	// the instance that this node has started, if any.
	Service    string
	ServicePID int

	closers []func() error
}

// Close closes what the contender has opened, last first.
func (e *Env) Close() error {
	var errs []error
	for _, closer := range slices.Backward(e.closers) {
		errs = append(errs, closer())
	}
	e.closers = nil
	return errors.Join(errs...)
}

func (e *Env) onClose(closer func() error) { e.closers = append(e.closers, closer) }

// backend is the address of the lock service.
func (e *Env) backend() servers.Address { return e.Addresses[e.Backend] }

// nodeCallers is the most callers that one node has.
func (e *Env) nodeCallers() int { return e.CallersOn(0) }

// lease is what peers' locks live for. It equals tierlock's default.
const lease = 10 * time.Second

// locksOn enters the scenarios that take exclusive locks on one of the backends.
func locksOn(backends ...scenario.Server) func(scenario.Scenario) bool {
	return func(s scenario.Scenario) bool { return s.Op == scenario.Lock && slices.Contains(backends, s.Backend) }
}

// A lockOpener opens a peer's lock. If gated, at most one caller in each node asks
// for a key at a time.
type lockOpener func(ctx context.Context, env *Env, gated bool) (Func, error)

// bareAndGated returns a peer as it comes, and behind a keyed mutex, which spares
// the server all but one of a node's callers for a key.
func bareAndGated(name string, enters func(scenario.Scenario) bool, open lockOpener) []Contender {
	bare := Contender{
		Name: name, Role: Peer, Enters: enters,
		Open: func(ctx context.Context, env *Env) (Func, error) { return open(ctx, env, false) },
	}
	gated := Contender{
		Name: "mutex+" + name, Role: Peer,
		// Where a node's callers never meet, the mutex could only add to the cost.
		Enters: func(s scenario.Scenario) bool { return enters(s) && s.Keys != scenario.Distinct && s.Callers > s.Nodes },
		Open: func(ctx context.Context, env *Env) (Func, error) {
			lock, err := open(ctx, env, true)
			return behindMutex(lock), err
		},
	}
	return []Contender{bare, gated}
}

func behindMutex(next Func) Func {
	keys := locker.New()
	return func(ctx context.Context, c *Call) error {
		keys.Lock(c.Key)
		err := ctx.Err()
		if err == nil {
			err = next(ctx, c)
		}
		return errors.Join(err, keys.Unlock(c.Key))
	}
}

// jitter spreads pauses around mean, so that pollers do not march in step.
func jitter(mean time.Duration) time.Duration { return mean/2 + rand.N(mean) + 1 }
