package fleet

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/sqllock"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

// A Backend says how to reach a lock service. One of URL, Sentinels and Cluster is set.
type Backend struct {
	Name string
	// Servers has the host and port of each server that clients may talk to.
	Servers []string

	URL string
	// Sentinels watch the master of the given name.
	Sentinels []string
	Master    string
	// Cluster says that the servers are a Redis Cluster.
	Cluster bool
}

// routes maps servers to their proxies.
type routes map[string]string

// open returns the backend, reached by way of r, and what closes its client.
func (b Backend) open(r routes) (_ tiered.Backend, closeClient func(), _ error) {
	if b.URL != "" {
		backend, err := b.openURL(r)
		return backend, func() {}, err
	}
	// Sentinels and cluster nodes tell clients where to go, so no URL can lead them
	// through a proxy.
	dial := func(ctx context.Context, network, server string) (net.Conn, error) {
		if !slices.Contains(b.Servers, server) {
			return nil, fmt.Errorf("%s is no server of %s", server, b.Name)
		}
		return new(net.Dialer).DialContext(ctx, network, cmp.Or(r[server], server))
	}
	var client goredis.UniversalClient
	if b.Cluster {
		client = goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: b.Servers, Dialer: dial})
	} else {
		client = goredis.NewFailoverClient(&goredis.FailoverOptions{SentinelAddrs: b.Sentinels, MasterName: b.Master, Dialer: dial})
	}
	return redis.New(client, redis.Name(b.Name)), func() { _ = client.Close() }, nil
}

func (b Backend) openURL(r routes) (tiered.Backend, error) {
	var pairs []string
	for server, proxy := range r {
		pairs = append(pairs, server, proxy)
	}
	scheme, _, _ := strings.Cut(b.URL, "://")
	for _, d := range []tiered.Driver{redis.Driver(), etcd.Driver(), zookeeper.Driver(), sqllock.Driver()} {
		if slices.Contains(d.Schemes, scheme) {
			return d.Open(b.Name, strings.NewReplacer(pairs...).Replace(b.URL))
		}
	}
	return nil, fmt.Errorf("no backend has the scheme %q", scheme)
}

// Local is the name of every worker's local tier.
const Local = "local"

// A Tuning is the part of a worker's policies that a reload changes. See [policy.Policy].
type Tuning struct {
	// Tiers are named in order. The default is the local tier and then all backends.
	Tiers          []string
	Slice          time.Duration
	Cache, Degrade policy.Switch
	Check          policy.Check
}

func (t Tuning) policies() (*policy.Set, error) {
	all := policy.Policy{
		Match: "*", Lease: Lease, Wait: 2 * Lease, Slice: t.Slice, Cache: t.Cache, Degrade: t.Degrade,
		Commit: policy.Commit{Check: t.Check, Timeout: Lease},
	}
	for _, name := range t.Tiers {
		all.Tiers = append(all.Tiers, policy.Tier{Name: name})
	}
	return policy.New(all, policy.Policy{Match: "account:*" + unlocked, Tiers: []policy.Tier{{Name: Local}}})
}
