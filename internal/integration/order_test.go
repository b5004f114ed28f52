package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/faultlink"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/sqllock"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

// open takes a list of URLs, in which "local" stands for the local tier.
func open(address, namespace string) (tiers []tiered.Tier, err error) {
	for url := range strings.FieldsSeq(address) {
		var tier tiered.Tier
		switch scheme, _, _ := strings.Cut(url, "://"); scheme {
		case "local":
			tier = local.New()
		case "redis":
			tier, err = redis.Open(url, redis.Prefix(namespace+":"))
		case "etcd":
			tier, err = etcd.Open(url, etcd.Prefix("/"+namespace+"/"))
		case "zookeeper":
			tier, err = zookeeper.Open(url, zookeeper.Prefix("/"+namespace))
		default:
			tier, err = sqllock.Open(url, sqllock.Prefix(namespace+":"))
		}
		if err != nil {
			return nil, err
		}
		tiers = append(tiers, tier)
	}
	return tiers, nil
}

// serverFor returns the URL and the address of the named backend's server.
func serverFor(t *testing.T, backend string) (url, addr string) {
	t.Helper()
	switch backend {
	case "redis":
		return testserver.SharedRedis(t).URL(), testserver.SharedRedis(t).Addr()
	case "etcd":
		return testserver.SharedEtcd(t).URL(), testserver.SharedEtcd(t).Addr()
	case "zookeeper":
		return testserver.SharedZooKeeper(t).URL(), testserver.SharedZooKeeper(t).Addr()
	}
	database := testserver.SharedMySQL(t).Fresh(t)
	db, err := dburl.Open(database.URL())
	require.NoError(t, err)
	require.NoError(t, sqllock.Migrate(db))
	require.NoError(t, dburl.Close(db))
	return database.URL(), database.Addr
}

// Each backend's own tests run the suite on [backend] and [local, backend]. Here
// backends are stacked after the local tier, around it, before it and without it.
func TestMixedOrders(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"local,redis,etcd", "zookeeper,local,sql", "redis,local", "etcd,redis"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			var urls, servers []string
			for tier := range strings.SplitSeq(order, ",") {
				if tier == "local" {
					urls = append(urls, tier)
					continue
				}
				url, addr := serverFor(t, tier)
				urls, servers = append(urls, url), append(servers, addr)
			}
			h := locktest.Harness{Open: open, Address: strings.Join(urls, " "), Link: faultlink.Via(servers...), MinLease: 3 * time.Second}
			if strings.Contains(order, "sql") {
				h.Lacks = locktest.Push // MySQL is polled.
			}
			locktest.Run(t, h)
		})
	}
}
