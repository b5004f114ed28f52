// Package interop_test checks the settings in docs/comparison.md under which tierlock and
// the Redis peers exclude each other. It lies in this module because the peers do.
package interop_test

import (
	"context"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// A try takes a peer's lock without waiting.
type try func(ctx context.Context) (unlock func(), err error)

func TestTierlockAndEachPeerExcludeEachOther(t *testing.T) {
	addr := testserver.SharedRedis(t).Addr()
	client := goredis.NewClient(&goredis.Options{Addr: addr})
	defer client.Close()

	tryRedsync := func(ctx context.Context) (func(), error) {
		m := redsync.New(redsyncredis.NewPool(client)).NewMutex("a", redsync.WithExpiry(time.Hour))
		return func() { _, _ = m.Unlock() }, m.TryLockContext(ctx)
	}
	tryRedislock := func(ctx context.Context) (func(), error) {
		l, err := redislock.Obtain(ctx, client, "b", time.Hour, nil)
		return func() { _ = l.Release(ctx) }, err
	}
	tryRueidis := func(name string, majority int32) try {
		locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption: rueidis.ClientOption{InitAddress: []string{addr}},
			KeyMajority:  majority, KeyValidity: time.Hour, TryNextAfter: time.Minute,
		})
		require.NoError(t, err)
		t.Cleanup(locker.Close)
		return func(ctx context.Context) (func(), error) {
			_, unlock, err := locker.TryWithContext(ctx, name)
			return unlock, err
		}
	}

	for name, c := range map[string]struct {
		prefix string
		keys   []string
		peer   try
	}{
		"redsync":                    {"", []string{"a"}, tryRedsync},
		"redislock":                  {"", []string{"b"}, tryRedislock},
		"rueidislock, majority of 1": {"rueidislock:0:", []string{"c"}, tryRueidis("c", 1)},
		"rueidislock, majority of 2": {"rueidislock:", []string{"0:d", "1:d", "2:d"}, tryRueidis("d", 2)},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), redis.New(client, redis.Prefix(c.prefix))}})
			require.NoError(t, err)
			defer p.Close()

			lease, err := p.LockMany(t.Context(), c.keys)
			require.NoError(t, err)
			_, err = c.peer(t.Context())
			assert.Error(t, err)
			require.NoError(t, lease.Unlock())

			unlock, err := c.peer(t.Context())
			require.NoError(t, err)
			_, err = p.LockMany(t.Context(), c.keys, tiered.WithWait(200*time.Millisecond))
			assert.ErrorIs(t, err, tiered.ErrTimeout)
			unlock()
			lease, err = p.LockMany(t.Context(), c.keys)
			require.NoError(t, err)
			assert.NoError(t, lease.Unlock())
		})
	}
}
