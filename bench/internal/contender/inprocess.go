package contender

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/moby/locker"

	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// inProcess returns the contenders that need no server.
func inProcess() []Contender {
	alone := locksOn(scenario.None)
	matches := func(s scenario.Scenario) bool { return s.Op == scenario.Match }
	return []Contender{
		{Name: "tierlock/table", Role: Variant, Enters: alone, Open: openTable},
		{Name: "moby/locker", Role: Peer, Enters: alone, Open: openMobyLocker},
		{Name: "1000-policies", Role: Subject, Enters: matches, Open: openPolicies(1000)},
		{Name: "two-policies", Role: Variant, Enters: matches, Open: openPolicies(2)},
		{
			Name: "sync.Mutex", Role: Ceiling, Open: openMutex,
			Enters: func(s scenario.Scenario) bool { return s.Op == scenario.Lock && s.Work > 0 && !s.Sheds() },
		},
	}
}

// openTable uses the local tier's table without a pipeline: no lease, no context
// and no policy, which is what moby/locker offers.
func openTable(_ context.Context, env *Env) (Func, error) {
	table, err := local.New().Open()
	if err != nil {
		return nil, err
	}
	env.onClose(func() error { table.Close(); return nil })
	return func(ctx context.Context, c *Call) error {
		admission, err := table.Acquire(ctx, tiered.Claim{Key: c.Key, Wait: time.Second, MaxQueue: 1})
		if err == nil {
			admission.Seat.Leave(tiered.Share{})
		}
		return err
	}, nil
}

func openMobyLocker(context.Context, *Env) (Func, error) {
	keys := locker.New()
	return func(_ context.Context, c *Call) error {
		keys.Lock(c.Key)
		return keys.Unlock(c.Key)
	}, nil
}

// openPolicies chooses among the default and n-1 patterns. Each of these matches ten
// of the scenario's keys, and shares a long prefix with its neighbours.
func openPolicies(n int) func(context.Context, *Env) (Func, error) {
	return func(_ context.Context, env *Env) (Func, error) {
		names := env.KeyNames()
		policies := []policy.Policy{{Match: "*"}}
		for i := range n - 1 {
			policies = append(policies, policy.Policy{Match: names.At(10 * i)[:scenario.KeyLength-1] + "*"})
		}
		set, err := policy.New(policies...)
		return func(_ context.Context, c *Call) error {
			if isDefault := set.Index(c.Key) == n-1; isDefault != (c.Index/10 >= n-1) {
				return fmt.Errorf("key %s got the policy %s", c.Key, set.For(c.Key).Match)
			}
			return nil
		}, err
	}
}

// openMutex shows the most that any lock could pass, given the work done under it.
func openMutex(_ context.Context, env *Env) (Func, error) {
	mutexes := make([]sync.Mutex, env.Population())
	return func(ctx context.Context, c *Call) error {
		mutexes[c.Index].Lock()
		defer mutexes[c.Index].Unlock()
		if err := ctx.Err(); err != nil {
			return err
		}
		c.Hold(0)
		return nil
	}, nil
}
