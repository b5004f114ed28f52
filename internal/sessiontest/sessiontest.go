// Package sessiontest has the scenarios that etcd and ZooKeeper must both pass, beyond
// those of package locktest, and what their tests use to set a scene.
package sessiontest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// Patience bounds every wait for something that must happen. Leases are longer, so a key
// that comes free was released, and did not merely expire.
const Patience = 30 * time.Second

// Key is the lock of the scenarios that need only one.
const Key = "order:42"

// Prefix returns a path that no other test uses.
func Prefix() string { return "/t" + strings.ToLower(rand.Text()[:12]) }

// Context returns a context that ends with the test, or when patience runs out.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits for cond, which runs on the test's goroutine and so may fail the test.
func Eventually(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !cond(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// Await receives from ch, or fails the test.
func Await[T any](t *testing.T, what string, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting until %s", what)
	}
	return v
}

// Pipeline returns a pipeline of a local tier and the backends, closed with the test.
func Pipeline(t *testing.T, backends ...tiered.Tier) *tiered.Pipeline {
	t.Helper()
	policies, err := policy.New(policy.Policy{
		Match: "*", Wait: Patience, Lease: 2 * Patience,
		Commit: policy.Commit{Timeout: Patience, Retries: 3},
	})
	require.NoError(t, err)
	p, err := tiered.New(tiered.Config{
		Tiers: append([]tiered.Tier{local.New()}, backends...), Policies: policies, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

// A Client drives a Conn by hand, with no pipeline in between.
type Client struct {
	tiered.Conn
	tiered.Inspector
	// Lease goes into the ops made from now on.
	Lease time.Duration
	// Woken gets a value after any hint.
	Woken chan struct{}
	t     *testing.T
}

// Connect returns a Client that is closed with the test.
func Connect(t *testing.T, b tiered.Backend) *Client {
	t.Helper()
	c := &Client{Lease: 2 * Patience, Woken: make(chan struct{}, 1), t: t}
	conn, err := b.Connect(c)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	inspector, ok := conn.(tiered.Inspector)
	require.True(t, ok, "the Conn is no Inspector")
	c.Conn, c.Inspector = conn, inspector
	return c
}

// Wake implements [tiered.Hints].
func (c *Client) Wake(string) { c.WakeAll() }

// WakeAll implements [tiered.Hints].
func (c *Client) WakeAll() {
	select {
	case c.Woken <- struct{}{}:
	default:
	}
}

// Op returns an op on an exclusive lock.
func (c *Client) Op(kind tiered.OpKind, key, owner string) tiered.Op {
	return tiered.Op{Kind: kind, Key: key, Owner: owner, Lease: c.Lease}
}

// Once sends an op once.
func (c *Client) Once(ctx context.Context, op tiered.Op) tiered.Result {
	results, err := c.Exec(ctx, []tiered.Op{op})
	if err != nil {
		return tiered.Result{Status: tiered.Failed, Err: err}
	}
	return results[0]
}

// Do sends an op until it does not fail, as a pipeline would.
func (c *Client) Do(kind tiered.OpKind, key, owner string) (result tiered.Result) {
	c.t.Helper()
	op := c.Op(kind, key, owner)
	Eventually(c.t, "an op is answered", func() bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), Patience/6)
		defer cancel()
		result = c.Once(ctx, op)
		if op.Doubt = true; result.Err != nil {
			c.t.Logf("op %d of %s: %v", kind, owner, result.Err)
		}
		return result.Status != tiered.Failed
	})
	return result
}

// Expect is Do for an op whose answer is known.
func (c *Client) Expect(want tiered.Status, kind tiered.OpKind, key, owner string) tiered.Result {
	c.t.Helper()
	result := c.Do(kind, key, owner)
	require.Equal(c.t, want, result.Status, "op %d of %s: %v", kind, owner, result.Err)
	return result
}

// AwaitGrant repeats an Acquire when it is woken, and at no other time.
func (c *Client) AwaitGrant(key, owner string) tiered.Result {
	c.t.Helper()
	for {
		Await(c.t, owner+" is woken", c.Woken)
		if result := c.Do(tiered.Acquire, key, owner); result.Status != tiered.Queued {
			require.Equal(c.t, tiered.OK, result.Status, result.Err)
			return result
		}
	}
}

// Lock returns what the server knows of a key.
func (c *Client) Lock(key string) tiered.LockInfo {
	c.t.Helper()
	locks, err := c.List(Context(c.t), key)
	require.NoError(c.t, err)
	if len(locks) == 0 || locks[0].Key != key {
		return tiered.LockInfo{}
	}
	return locks[0]
}

// Findings returns the outcome of Diagnose, by the name of each check.
func (c *Client) Findings() map[string]tiered.Finding {
	c.t.Helper()
	findings, err := c.Diagnose(Context(c.t))
	require.NoError(c.t, err)
	byCheck := map[string]tiered.Finding{}
	for _, f := range findings {
		byCheck[f.Check] = f
	}
	return byCheck
}
