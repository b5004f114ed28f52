package contender

import (
	"context"
	"math/rand/v2"
	"strconv"

	"github.com/tierlock/tierlock/bench/internal/guard"
	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/tiered"
)

// locks returns tierlock's way to take the scenario's kind of lock.
func locks(env *Env, p *tiered.Pipeline) Func {
	switch {
	case env.Backend == scenario.None:
		return unwatched(p)
	case env.Op == scenario.ReadWrite:
		return readWrite(p)
	case env.Op == scenario.Semaphore:
		return semaphore(p)
	case env.Op == scenario.Stripes:
		return stripes(p)
	}
	return exclusive(p)
}

// unwatched is for a lone caller, who has nobody to exclude.
func unwatched(p *tiered.Pipeline) Func {
	return func(ctx context.Context, c *Call) error {
		lease, err := p.Lock(ctx, c.Key)
		if err != nil {
			return err
		}
		return lease.Unlock()
	}
}

func exclusive(p *tiered.Pipeline) Func {
	return func(ctx context.Context, c *Call) error {
		lease, err := p.Lock(ctx, c.Key)
		if err != nil {
			return err
		}
		c.Hold(lease.Token())
		return lease.Unlock()
	}
}

func readWrite(p *tiered.Pipeline) Func {
	write := exclusive(p)
	return func(ctx context.Context, c *Call) error {
		if rand.N(scenario.WriteEvery) == 0 {
			return write(ctx, c)
		}
		lease, err := p.Lock(ctx, c.Key, tiered.Shared())
		if err != nil {
			return err
		}
		c.hold(c.Index, guard.Shared, 0)
		return lease.Unlock()
	}
}

func semaphore(p *tiered.Pipeline) Func {
	return func(ctx context.Context, c *Call) error {
		permits, err := p.Semaphore(c.Key, scenario.Width)
		if err != nil {
			return err
		}
		lease, err := permits.Acquire(ctx, 1)
		if err != nil {
			return err
		}
		c.hold(c.Index, guard.Exclusive/scenario.Width, 0)
		return lease.Unlock()
	}
}

func stripes(p *tiered.Pipeline) Func {
	keys := make([]string, scenario.Width)
	for i := range keys {
		keys[i] = "stripe" + strconv.Itoa(i)
	}
	return func(ctx context.Context, c *Call) error {
		lease, stripe, err := p.LockAny(ctx, keys)
		if err != nil {
			return err
		}
		c.hold(stripe, guard.Exclusive, lease.Token())
		return lease.Unlock()
	}
}
