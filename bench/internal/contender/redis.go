package contender

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	redsyncpool "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/tierlock/tierlock/bench/internal/scenario"
)

func redisPeers() []Contender {
	oneStore := locksOn(scenario.Redis, scenario.Sentinel, scenario.Cluster)
	return slices.Concat(
		bareAndGated("redsync", locksOn(scenario.Redis, scenario.Sentinel, scenario.Cluster, scenario.Redlock), openRedsync),
		// rueidislock unlocks when the context ends, so it cannot bound the wait alone.
		bareAndGated("rueidislock", func(s scenario.Scenario) bool { return oneStore(s) && s.Patience == 0 }, openRueidislock),
		bareAndGated("redislock", oneStore, openRedislock),
		bareAndGated("redislock/auto", oneStore, openPipelinedRedislock),
	)
}

// redisRetry is the pause between a polling peer's attempts. The more callers poll,
// the longer it must be, or they crowd out the holder.
func redisRetry(env *Env, gated bool) time.Duration {
	switch {
	case env.Retry > 0:
		return env.Retry
	case !gated:
		return 25 * time.Millisecond
	case env.Keys == scenario.Hot:
		return 2 * time.Millisecond
	}
	return 10 * time.Millisecond
}

// goRedis returns a client for the scenario's Redis, or one for each of Redlock's.
func goRedis(env *Env) []goredis.UniversalClient {
	address := env.backend()
	groups := [][]string{address.Hosts}
	if env.Backend == scenario.Redlock {
		groups = slices.Collect(slices.Chunk(address.Hosts, 1))
	}
	clients := make([]goredis.UniversalClient, len(groups))
	for i, hosts := range groups {
		clients[i] = goredis.NewUniversalClient(&goredis.UniversalOptions{
			Addrs:         hosts,
			MasterName:    address.Master,
			IsClusterMode: env.Backend == scenario.Cluster,
			PoolSize:      cmp.Or(env.Pool, min(env.nodeCallers(), 64)),
		})
		env.onClose(clients[i].Close)
	}
	return clients
}

func openRedsync(_ context.Context, env *Env, gated bool) (Func, error) {
	var pools []redsyncredis.Pool
	for _, client := range goRedis(env) {
		pools = append(pools, redsyncpool.NewPool(client))
	}
	sync := redsync.New(pools...)
	retry := redisRetry(env, gated)
	options := []redsync.Option{
		redsync.WithExpiry(lease),
		redsync.WithTries(math.MaxInt),
		redsync.WithRetryDelayFunc(func(int) time.Duration { return jitter(retry) }),
	}
	return func(ctx context.Context, c *Call) error {
		mutex := sync.NewMutex(env.Namespace+c.Key, options...)
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		c.Hold(0)
		if ok, err := mutex.Unlock(); !ok {
			return cmp.Or(err, redsync.ErrLockAlreadyExpired)
		}
		return nil
	}, nil
}

func openRueidislock(_ context.Context, env *Env, _ bool) (Func, error) {
	address := env.backend()
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{
			InitAddress: address.Hosts,
			Sentinel:    rueidis.SentinelOption{MasterSet: address.Master},
		},
		KeyPrefix:      env.Namespace,
		KeyValidity:    lease,
		KeyMajority:    1,
		NoLoopTracking: true,
		// With one key there is no next one to try, and the default of 20 ms would
		// abandon attempts on a busy machine.
		TryNextAfter: time.Second,
	})
	if err != nil {
		return nil, err
	}
	env.onClose(func() error { locker.Close(); return nil })
	return func(ctx context.Context, c *Call) error {
		_, unlock, err := locker.WithContext(ctx, c.Key)
		if err != nil {
			return err
		}
		c.Hold(0)
		unlock()
		return nil
	}, nil
}

func openRedislock(_ context.Context, env *Env, gated bool) (Func, error) {
	return underRedislock(env, goRedis(env)[0], redisRetry(env, gated), hold), nil
}

func openPipelinedRedislock(_ context.Context, env *Env, gated bool) (Func, error) {
	options := goredis.DefaultBlockingAutoPipelineOptions()
	options.FullDuplex = env.RTT > 0 // as its manual advises for all but the fastest links
	client, err := goRedis(env)[0].AutoPipelineWithOptions(options)
	if err != nil {
		return nil, err
	}
	return underRedislock(env, client, redisRetry(env, gated), hold), nil
}

func hold(_ context.Context, c *Call) error {
	c.Hold(0)
	return nil
}

func underRedislock(env *Env, client redislock.RedisClient, retry time.Duration, next Func) Func {
	locker := redislock.New(client)
	options := &redislock.Options{RetryStrategy: jitteredRetry(retry)}
	return func(ctx context.Context, c *Call) error {
		lock, err := locker.Obtain(ctx, env.Namespace+c.Key, lease, options)
		for errors.Is(err, redislock.ErrNotObtained) && ctx.Err() == nil { // It waits for one lease at most.
			lock, err = locker.Obtain(ctx, env.Namespace+c.Key, lease, options)
		}
		if err != nil {
			return err
		}
		return errors.Join(next(ctx, c), lock.Release(context.WithoutCancel(ctx)))
	}
}

type jitteredRetry time.Duration

func (mean jitteredRetry) NextBackoff() time.Duration { return jitter(time.Duration(mean)) }
