package testserver

import (
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

func TestRedisLifecycle(t *testing.T) {
	t.Parallel()
	r := Private(t, StartRedis, RedisConfig{Durable: true})
	testLifecycle(t, store{
		group: Group{r.Server},
		mark: func() error {
			_, err := r.Do("SET", "mark", 1)
			return err
		},
		marked: func() (bool, error) {
			n, err := r.Do("EXISTS", "mark")
			return n == "1", err
		},
	})
}

func TestRedisReplicaWithPasswordAndTLS(t *testing.T) {
	t.Parallel()
	config := RedisConfig{Password: "p@ss w/rd", TLS: NewCert(t)}
	master := Private(t, StartRedis, config)

	options, err := redis.ParseURL(master.URL())
	require.NoError(t, err)
	require.NotNil(t, options.TLSConfig)
	options.TLSConfig = config.TLS.Config()
	client := redis.NewClient(options)
	defer client.Close()
	require.NoError(t, client.Set(t.Context(), "key", "value", 0).Err())

	stranger := Redis{Server: master.Server, config: RedisConfig{TLS: config.TLS}}
	_, err = stranger.Do("GET", "key")
	require.ErrorContains(t, err, "NOAUTH")

	config.ReplicaOf = master.Addr()
	value, err := Private(t, StartRedis, config).Do("GET", "key")
	require.NoError(t, err)
	require.Equal(t, "value", value)
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := Private(t, StartSentinel, SentinelConfig{Node: RedisConfig{Password: "secret"}})
	require.Len(t, s.SentinelAddrs(), 3)
	require.Equal(t, s.Sentinels[0].Addr(), s.SentinelAddrs()[0])

	s.Master.Kill()
	_, port, _ := strings.Cut(s.Replicas[0].Addr(), ":")
	require.NoError(t, s.Sentinels[0].await(1, port, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.MasterName))
}

func TestClusterServesAllSlotsAndFailsOver(t *testing.T) {
	t.Parallel()
	c := Private(t, StartCluster, ClusterConfig{Replicas: 1})
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()})
	defer client.Close()
	for i := range 100 {
		require.NoError(t, client.Set(t.Context(), strconv.Itoa(i), i, 0).Err())
	}
	for _, master := range c.Masters {
		keys, err := master.Do("DBSIZE")
		require.NoError(t, err)
		require.NotEqual(t, "0", keys)
	}

	c.Masters[1].Kill()
	require.NoError(t, c.Replicas[1].await(1, "role:master", "INFO", "replication"))
}

func TestClusterServesAfterRestartAndWipe(t *testing.T) {
	t.Parallel()
	c := Private(t, StartCluster, ClusterConfig{Masters: 1, Node: RedisConfig{Durable: true}})
	node := c.Masters[0]
	_, err := node.Do("SET", "mark", 1)
	require.NoError(t, err)

	require.NoError(t, c.Restart())
	_, err = node.Do("GET", "mark")
	require.NoError(t, err)

	require.NoError(t, c.Wipe())
	_, err = node.Do("GET", "mark")
	require.ErrorIs(t, err, redis.Nil)
}
