package locktest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// A client is a pipeline that stands for one process.
type client struct {
	*tiered.Pipeline
	*tap
	s *scene
}

// newPipeline returns a pipeline that waits no longer than a test would.
func newPipeline(tiers []tiered.Tier, lease time.Duration, t *tap) (*tiered.Pipeline, error) {
	policies, err := policy.New(policy.Policy{Match: "*", Lease: lease, Wait: 2 * patience})
	if err != nil {
		return nil, err
	}
	return tiered.New(tiered.Config{Tiers: t.wrap(tiers), Policies: policies, Logger: slog.New(slog.DiscardHandler)})
}

// client returns one whose grants do not expire while a case lasts.
func (s *scene) client() *client { return s.clientAt(s.h.Address, longLease) }

// mortalClient returns one with a short lease.
func (s *scene) mortalClient() *client { return s.clientAt(s.h.Address, s.shortLease()) }

func (s *scene) clientAt(address string, lease time.Duration) *client {
	t := &tap{timer: s.timer(address)}
	p, err := newPipeline(s.open(address), lease, t)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, p.Close()) })
	return &client{Pipeline: p, tap: t, s: s}
}

func (c *client) lock(key string, opts ...tiered.Option) *tiered.Lease {
	return c.s.granted(c.lockAsync(key, opts...))
}

// An outcome is what a call that takes a lock returned.
type outcome struct {
	lease *tiered.Lease
	err   error
}

func outcomeOf(lease *tiered.Lease, err error) outcome { return outcome{lease, err} }

func (c *client) lockAsync(key string, opts ...tiered.Option) <-chan outcome {
	return async(c.s, func() outcome { return outcomeOf(c.Lock(c.s.Context(), key, opts...)) })
}

// queue starts a call, and returns once that has a place in a backend's queue.
func queue[T any](c *client, call func() T) <-chan T {
	before := c.everQueued()
	result := async(c.s, call)
	c.s.eventually("the call is queued", func() bool {
		if len(result) > 0 {
			require.FailNow(c.s, fmt.Sprintf("the call should have waited, but returned %+v", <-result))
		}
		return c.everQueued() > before
	})
	return result
}

func (c *client) queueFor(key string, opts ...tiered.Option) <-chan outcome {
	return queue(c, func() outcome { return outcomeOf(c.Lock(c.s.Context(), key, opts...)) })
}

// succeed waits for holder's key in the background. The outcome is an error if
// the key is granted while holder's context is alive.
func (c *client) succeed(holder *tiered.Lease, key string) <-chan outcome {
	return queue(c, func() outcome {
		lease, err := c.Lock(c.s.Context(), key)
		if err == nil && holder.Context().Err() == nil {
			err = errors.New("the key was granted again before its holder was told")
		}
		return outcome{lease, err}
	})
}

// granted waits for a call to return a lease that is valid.
func (s *scene) granted(call <-chan outcome) *tiered.Lease {
	o := await(s, "the lock is granted", call)
	require.NoError(s, o.err)
	s.requireAlive(o.lease)
	return o.lease
}

func (s *scene) requireAlive(lease *tiered.Lease) {
	require.NoError(s, context.Cause(lease.Context()), "the lease should be alive")
}

func (s *scene) awaitLoss(lease *tiered.Lease) {
	await(s, "the holder is told of its loss", lease.Context().Done())
	require.ErrorIs(s, context.Cause(lease.Context()), tiered.ErrLost)
}

func (s *scene) unlock(lease *tiered.Lease) {
	require.NoError(s, lease.Unlock())
}

// unlockInTrouble allows the release to go on in the background.
func (s *scene) unlockInTrouble(lease *tiered.Lease) {
	if err := await(s, "Unlock returns", async(s, lease.Unlock)); err != nil {
		require.ErrorIs(s, err, tiered.ErrUnavailable)
		require.NotErrorIs(s, err, tiered.ErrLost)
	}
}

func (s *scene) requireTokenAbove(earlier int64, lease *tiered.Lease) {
	if s.has(needTokens) {
		require.Greater(s, lease.Token(), earlier, "tokens must rise")
	}
}

func (c *client) requireBusy(key string) {
	_, err := c.TryLock(c.s.Context(), key)
	require.ErrorIs(c.s, err, tiered.ErrBusy)
}

func (c *client) requireFree(key string) {
	lease, err := c.TryLock(c.s.Context(), key)
	require.NoError(c.s, err, "%q should be free", key)
	c.s.unlock(lease)
}

// awaitFree waits until nobody holds or awaits key.
func (c *client) awaitFree(key string) {
	c.s.eventually("nothing is left of the key's earlier users", func() bool {
		lease, err := c.TryLock(c.s.Context(), key)
		if errors.Is(err, tiered.ErrBusy) {
			return false
		}
		require.NoError(c.s, err)
		c.s.unlock(lease)
		return true
	})
}

// together runs fn in n goroutines for each client, and requires all to succeed.
// They may take as long as they get on with their rounds.
func (s *scene) together(clients []*client, n int, fn func(c *client, i int) error) {
	var calls []<-chan error
	for i := range n * len(clients) {
		calls = append(calls, async(s, func() error { return fn(clients[i%len(clients)], i) }))
	}
	for len(calls) > 0 {
		before := s.rounds.Load()
		select {
		case err := <-calls[0]:
			require.NoError(s, err)
			calls = calls[1:]
		case <-time.After(patience):
			require.Greater(s, s.rounds.Load(), before, "the callers have stopped getting anywhere")
		}
	}
}

// A room is what a lock guards. It notices holders that should not meet.
type room struct {
	capacity int
	tokens   bool // each visitor's token must be above the last one's

	mu    sync.Mutex
	used  int
	token int64
}

// visit stays for a moment, taking up weight.
func (r *room) visit(ctx context.Context, weight int) error {
	err := r.enter(weight, tiered.FromContext(ctx).Token())
	time.Sleep(time.Millisecond)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used -= weight
	return err
}

func (r *room) enter(weight int, token int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used += weight
	last := r.token
	r.token = token
	switch {
	case r.used > r.capacity:
		return errors.New("holders that exclude each other held the key together")
	case r.tokens && token <= last:
		return errors.New("a token did not rise")
	}
	return nil
}

// repeat calls fn n times, or until it fails.
func (s *scene) repeat(n int, fn func(i int) error) error {
	for i := range n {
		if err := fn(i); err != nil {
			return err
		}
		s.rounds.Add(1)
	}
	return nil
}
