package locktest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// A tap sits between one pipeline and its backends. It counts what passes, and
// injects the faults that need no knowledge of the network.
type tap struct {
	timer func(start time.Time) // see [scene.timer]

	fault atomic.Pointer[fault]
	deaf  atomic.Bool // hints are dropped
	ops   atomic.Int64

	mu     sync.Mutex
	queued map[string]bool // the owners that have been answered Queued
}

// A fault takes the place of [tiered.Conn.Exec].
type fault func(ctx context.Context, conn tiered.Conn, ops []tiered.Op) ([]tiered.Result, error)

var errInjected = errors.New("locktest: injected fault")

func stall(ctx context.Context, _ tiered.Conn, _ []tiered.Op) ([]tiered.Result, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func fail(context.Context, tiered.Conn, []tiered.Op) ([]tiered.Result, error) {
	return nil, errInjected
}

func loseReply(ctx context.Context, conn tiered.Conn, ops []tiered.Op) ([]tiered.Result, error) {
	_, _ = conn.Exec(ctx, ops)
	return nil, errInjected
}

func delayReply(ctx context.Context, conn tiered.Conn, ops []tiered.Op) ([]tiered.Result, error) {
	_, _ = conn.Exec(ctx, ops)
	return stall(ctx, conn, ops)
}

// inject applies f to every batch from now on.
func (t *tap) inject(f fault) { t.fault.Store(&f) }

// injectOnce applies f to the next batch that has an op of the given kind, and
// closes the channel as it does.
func (t *tap) injectOnce(kind tiered.OpKind, f fault) <-chan struct{} {
	sprung := make(chan struct{})
	var used atomic.Bool
	t.inject(func(ctx context.Context, conn tiered.Conn, ops []tiered.Op) ([]tiered.Result, error) {
		if !slices.ContainsFunc(ops, func(op tiered.Op) bool { return op.Kind == kind }) || used.Swap(true) {
			return conn.Exec(ctx, ops)
		}
		close(sprung)
		return f(ctx, conn, ops)
	})
	return sprung
}

func (t *tap) heal() { t.fault.Store(nil) }

// everQueued returns how many owners have had a place in a queue.
func (t *tap) everQueued() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queued)
}

// wrap returns tiers with the tap in front of each backend.
func (t *tap) wrap(tiers []tiered.Tier) []tiered.Tier {
	t.queued = map[string]bool{}
	tiers = slices.Clone(tiers)
	for i, tier := range tiers {
		if b, ok := tier.(tiered.Backend); ok {
			tiers[i] = tappedBackend{Backend: b, tap: t}
		}
	}
	return tiers
}

type tappedBackend struct {
	tiered.Backend
	tap *tap
}

func (b tappedBackend) Connect(hints tiered.Hints) (tiered.Conn, error) {
	conn, err := b.Backend.Connect(tappedHints{hints: hints, tap: b.tap})
	if err != nil {
		return nil, err
	}
	return tappedConn{Conn: conn, tap: b.tap}, nil
}

type tappedConn struct {
	tiered.Conn
	tap *tap
}

func (c tappedConn) Exec(ctx context.Context, ops []tiered.Op) ([]tiered.Result, error) {
	c.tap.ops.Add(int64(len(ops)))
	if f := c.tap.fault.Load(); f != nil {
		return (*f)(ctx, c.Conn, ops)
	}
	defer c.tap.timer(time.Now())
	sent := slices.Clone(ops) // The caller may reuse ops once ctx has ended.
	results, err := c.Conn.Exec(ctx, ops)
	c.tap.mu.Lock()
	defer c.tap.mu.Unlock()
	for i, r := range results {
		if r.Status == tiered.Queued {
			c.tap.queued[sent[i].Owner] = true
		}
	}
	return results, err
}

type tappedHints struct {
	hints tiered.Hints
	tap   *tap
}

func (h tappedHints) Wake(owner string) {
	if !h.tap.deaf.Load() {
		h.hints.Wake(owner)
	}
}

func (h tappedHints) WakeAll() {
	if !h.tap.deaf.Load() {
		h.hints.WakeAll()
	}
}
