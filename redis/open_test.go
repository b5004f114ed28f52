package redis

import (
	"net/url"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

func TestURLsAreRead(t *testing.T) {
	t.Parallel()
	for raw, want := range map[string]goredis.UniversalOptions{
		"redis://a":                  {Addrs: []string{"a:6379"}},
		"REDIS://:p%40ss@[::1]:1/3":  {Addrs: []string{"[::1]:1"}, Password: "p@ss", DB: 3},
		"redis+cluster://u:p@a,b:2/": {Addrs: []string{"a:6379", "b:2"}, Username: "u", Password: "p"},
		"redis+redlock://a,b,c/1":    {Addrs: []string{"a:6379", "b:6379", "c:6379"}, DB: 1},
		"redis+sentinel://a,b/main/2?sentinel_password=s": {
			Addrs: []string{"a:26379", "b:26379"}, MasterName: "main", DB: 2, SentinelPassword: "s",
		},
	} {
		a, err := parseAddress(" " + raw + "\r\n")
		require.NoError(t, err, raw)
		require.Equal(t, want, a.client, raw)
	}

	tier, err := Open("redis://a?prefix=&replicas=2&max_pause=3s")
	require.NoError(t, err)
	require.Equal(t, []any{"", 2, 3 * time.Second}, []any{tier.names.prefix, *tier.replicas, tier.maxPause})

	for _, scheme := range Driver().Schemes {
		hosts := "a"
		if strings.Contains(scheme, "+") {
			hosts = "a,b,c/0"
		}
		backend, err := Driver().Open("eu", scheme+"://"+hosts)
		require.NoError(t, err, scheme)
		require.Equal(t, "eu", backend.Name())
	}
}

func TestBadURLsAreExplainedWithoutThePassword(t *testing.T) {
	t.Parallel()
	for raw, want := range map[string]string{
		"":                                        "must start with",
		"a:6379":                                  "must start with",
		"://:hunter2@a":                           "must start with",
		"redis+ring://:hunter2@a":                 "must start with",
		"redis://:hunter2@":                       "server 1",
		"redis://:hunter2@a:port":                 "server 1",
		"redis://u:hunter2":                       "server 1",
		"redis://:hunter2%@a":                     "malformed",
		"redis://:hun/ter2@a":                     "malformed",
		"redis://:x?hunter2@a":                    "malformed",
		"redis://hunter2@a":                       "no password",
		"redis://:hunter2@a,b":                    "several servers",
		"redis://a/hunter2":                       "number of a database",
		"redis://a?password=hunter2":              "unknown parameter",
		"redis://a?sentinel_password=hunter2":     "needs redis+sentinel",
		"redis://:hunter2@a?ca=ca.pem":            "rediss",
		"rediss://:hunter2@a?ca=no-such-file.pem": "no-such-file.pem",
		"redis://:hunter2@a?replicas=all":         "replicas",
		"redis://:hunter2@a?replicas=-1":          "negative",
		"redis://:hunter2@a?max_pause=5":          "duration",
		"redis+sentinel://:hunter2@a":             "name the master",
		"redis+cluster://:hunter2@a/1":            "database 0",
		"redis+redlock://:hunter2@a,b":            "three servers",
		"redis+redlock://:hunter2@a,b,a:6379":     "1 and 3",
	} {
		_, err := Open(raw)
		require.ErrorContains(t, err, want, raw)
		require.NotContains(t, err.Error(), "ter2")
	}
}

func TestUnsafeSetUpsAreRefused(t *testing.T) {
	t.Parallel()
	ring := goredis.NewRing(&goredis.RingOptions{})
	defer ring.Close()
	client := plainClient(t, testserver.SharedRedis(t))
	for want, tier := range map[string]*Tier{
		"Ring":          New(ring),
		"nil":           New(nil),
		"is nil":        New((*goredis.Client)(nil)),
		"prefix":        New(client, Prefix(strings.Repeat("x", maxPrefixLen+1))),
		"MaxPause":      New(client, MaxPause(-1)),
		"three servers": NewRedlock(nil),
		"the same":      NewRedlock([]goredis.UniversalClient{client, client, client}),
	} {
		_, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{tier}})
		require.ErrorContains(t, err, want)
	}
}

func TestUsersClientStaysOpen(t *testing.T) {
	t.Parallel()
	client := plainClient(t, testserver.SharedRedis(t))
	p := processOn(t, New(client, Prefix(newPrefix())))
	p.cycle(key)
	require.NoError(t, p.Close())
	require.NoError(t, client.Ping(t.Context()).Err())
}

func TestPasswordAndTLSOnEveryTopology(t *testing.T) {
	t.Parallel()
	const password = "p@ss w/rd"
	node := testserver.RedisConfig{Password: password, TLS: testserver.NewCert(t)}
	s := testserver.Private(t, testserver.StartSentinel, testserver.SentinelConfig{Node: node, DownAfter: longLease})
	c := testserver.Private(t, testserver.StartCluster, testserver.ClusterConfig{Node: node, Masters: 1, NodeTimeout: longLease})
	three := []string{s.Master.Addr(), c.Masters[0].Addr(), testserver.Private(t, testserver.StartRedis, node).Addr()}

	for scheme, servers := range map[string]string{
		"rediss":          s.Master.Addr(),
		"rediss+sentinel": strings.Join(s.SentinelAddrs(), ",") + "/" + s.MasterName,
		"rediss+cluster":  c.Masters[0].Addr(),
		"rediss+redlock":  strings.Join(three, ","),
	} {
		t.Run(scheme, func(t *testing.T) {
			try := func(want tiered.Status, password, query string) error {
				address := scheme + "://" + url.UserPassword("", password).String() + "@" + servers + query
				return newProbe(t, address, Prefix(scheme)).expect(want, newOp(tiered.Try, key, "owner")).Err
			}
			trust := "?ca=" + url.QueryEscape(node.TLS.CertFile)
			require.NoError(t, try(tiered.OK, password, trust))
			require.ErrorContains(t, try(tiered.Refused, password, ""), "certificate")
			for _, wrong := range []string{"hunter2", ""} {
				err := try(tiered.Refused, wrong, trust)
				require.ErrorContains(t, err, "password")
				require.NotContains(t, err.Error(), "hunter2")
			}
		})
	}
}
