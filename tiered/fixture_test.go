package tiered_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The default policy's values.
const (
	wait  = 30 * time.Second
	lease = 10 * time.Second
	slice = 10 * time.Millisecond
)

func nothing(context.Context) error { return nil }

// open returns a pipeline that logs nothing unless told to, and closes with the test.
func open(t *testing.T, cfg tiered.Config) *tiered.Pipeline {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	p, err := tiered.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func policies(t *testing.T, all ...policy.Policy) *policy.Set {
	t.Helper()
	set, err := policy.New(all...)
	require.NoError(t, err)
	return set
}

// tierOrder turns "local memory" into a policy's tiers.
func tierOrder(names string) (tiers []policy.Tier) {
	for name := range strings.FieldsSeq(names) {
		tiers = append(tiers, policy.Tier{Name: name})
	}
	return tiers
}

func inspect(t *testing.T, b tiered.Backend) tiered.Inspector {
	t.Helper()
	conn, err := b.Connect(noHints{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return conn.(tiered.Inspector)
}

func locksOn(t *testing.T, b tiered.Backend) []tiered.LockInfo {
	t.Helper()
	locks, err := inspect(t, b).List(t.Context(), "")
	require.NoError(t, err)
	return locks
}

type noHints struct{}

func (noHints) Wake(string) {}
func (noHints) WakeAll()    {}

// A node is one process: a local tier and a backend that it can watch.
type node struct {
	*tiered.Pipeline
	*wire
	t *testing.T
}

// join returns a node of the fleet that shares server. A policy's pattern defaults to "*".
func join(t *testing.T, server *locktest.Memory, all ...policy.Policy) node {
	t.Helper()
	all = slices.Clone(all)
	for i := range all {
		if all[i].Match == "" {
			all[i].Match = "*"
		}
	}
	w := &wire{Backend: server}
	return node{open(t, tiered.Config{Tiers: []tiered.Tier{local.New(), w}, Policies: policies(t, all...)}), w, t}
}

// pair runs fn in virtual time, with two nodes under the same policies.
func pair(t *testing.T, fn func(t *testing.T, server *locktest.Memory, a, b node), all ...policy.Policy) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := locktest.NewMemory()
		fn(t, server, join(t, server, all...), join(t, server, all...))
	})
}

func (n node) hold(key string, opts ...tiered.Option) *tiered.Lease {
	n.t.Helper()
	l, err := n.Lock(n.t.Context(), key, opts...)
	require.NoError(n.t, err)
	return l
}

// free reports whether the node could take key right now.
func (n node) free(key string) bool {
	n.t.Helper()
	l, err := n.TryLock(n.t.Context(), key)
	if err != nil {
		require.ErrorIs(n.t, err, tiered.ErrBusy)
		return false
	}
	require.NoError(n.t, l.Unlock())
	return true
}

// A pending is a call that runs in the background.
type pending struct {
	done  chan struct{}
	lease *tiered.Lease
	err   error
}

// start begins a call, and returns once it has returned or blocked.
func start(call func() (*tiered.Lease, error)) *pending {
	p := &pending{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.lease, p.err = call()
	}()
	synctest.Wait()
	return p
}

func (n node) queue(ctx context.Context, key string, opts ...tiered.Option) *pending {
	return start(func() (*tiered.Lease, error) { return n.Lock(ctx, key, opts...) })
}

func (p *pending) waiting() bool {
	synctest.Wait()
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func (p *pending) granted(t *testing.T) *tiered.Lease {
	t.Helper()
	<-p.done
	require.NoError(t, p.err)
	return p.lease
}

func (p *pending) failure() error {
	<-p.done
	return p.err
}

// A wire records a node's batches, and lets a test come between them and the backend.
type wire struct {
	tiered.Backend
	traits tiered.Traits

	mu      sync.Mutex
	batches [][]tiered.Op
	tamper  func(ctx context.Context, ops []tiered.Op, send func() ([]tiered.Result, error)) ([]tiered.Result, error)
}

func (w *wire) Connect(hints tiered.Hints) (tiered.Conn, error) {
	conn, err := w.Backend.Connect(hints)
	return wireConn{conn, w}, err
}

func (w *wire) intercept(fn func(ctx context.Context, ops []tiered.Op, send func() ([]tiered.Result, error)) ([]tiered.Result, error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tamper = fn
}

// slow makes every round trip take d, all of it on the way back.
func (w *wire) slow(d time.Duration) {
	w.intercept(func(ctx context.Context, _ []tiered.Op, send func() ([]tiered.Result, error)) ([]tiered.Result, error) {
		results, err := send()
		if err := pause(ctx, d); err != nil {
			return nil, err
		}
		return results, err
	})
}

// cut makes the backend silent for this node alone.
func (w *wire) cut() {
	w.intercept(func(ctx context.Context, _ []tiered.Op, _ func() ([]tiered.Result, error)) ([]tiered.Result, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	})
}

// sent returns the batches since it was last called.
func (w *wire) sent() [][]tiered.Op {
	w.mu.Lock()
	defer w.mu.Unlock()
	batches := w.batches
	w.batches = nil
	return batches
}

type wireConn struct {
	tiered.Conn
	w *wire
}

func (c wireConn) Traits() tiered.Traits { return c.w.traits }

func (c wireConn) Exec(ctx context.Context, ops []tiered.Op) ([]tiered.Result, error) {
	c.w.mu.Lock()
	c.w.batches = append(c.w.batches, ops)
	tamper := c.w.tamper
	c.w.mu.Unlock()
	send := func() ([]tiered.Result, error) { return c.Conn.Exec(ctx, ops) }
	if tamper == nil {
		return send()
	}
	return tamper(ctx, ops, send)
}
