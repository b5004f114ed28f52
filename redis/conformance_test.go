package redis

import (
	"context"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/internal/faultlink"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/locktest"
)

// harness returns one for a service whose data is on the given masters.
func harness(t *testing.T, address string, masters ...*testserver.Redis) locktest.Harness {
	t.Helper()
	var addresses []string
	var clients []*goredis.Client
	for _, master := range masters {
		addresses, clients = append(addresses, master.Addr()), append(clients, plainClient(t, master))
	}
	each := func(ctx context.Context, namespace string, f func(*goredis.Client, string) error) error {
		for _, client := range clients {
			names, err := client.Keys(ctx, namespace+":*").Result()
			if err != nil {
				return err
			}
			for _, name := range names {
				if err := f(client, name); err != nil {
					return err
				}
			}
		}
		return nil
	}
	return locktest.Harness{
		Open: openTiers, Address: address, Link: faultlink.Via(addresses...),
		Count: func(ctx context.Context, namespace string) (n int, err error) {
			err = each(ctx, namespace, func(*goredis.Client, string) error { n++; return nil })
			return n, err
		},
		Wipe: func(ctx context.Context, namespace string) error {
			return each(ctx, namespace, func(client *goredis.Client, name string) error { return client.Del(ctx, name).Err() })
		},
	}
}

func TestConformanceOfOneServer(t *testing.T) {
	t.Parallel()
	r := testserver.SharedRedis(t)
	locktest.Run(t, harness(t, r.URL(), r))
}

func TestConformanceOfSentinel(t *testing.T) {
	t.Parallel()
	s := testserver.Private(t, testserver.StartSentinel, testserver.SentinelConfig{DownAfter: longLease})
	locktest.Run(t, harness(t, sentinelURL(s)+route(s.Master.Addr()), s.Master))
}

func TestConformanceOfCluster(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	locktest.Run(t, harness(t, clusterURL(c)+route(c.Addrs()...), c.Masters...))
}

func TestConformanceOfRedlock(t *testing.T) {
	t.Parallel()
	servers, addresses := startServers(t, 3)
	h := harness(t, redlockURL(addresses), servers...)
	// Racing tries can split the vote, so order is tested apart.
	h.Lacks = locktest.Tokens | locktest.Marks | locktest.FIFO
	locktest.Run(t, h)
}
