package soak_test

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/sqllock"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

// A server is a private backend, with a way to count all that is stored on it.
type server struct {
	backend tiered.Backend
	keys    func() int
}

func start(t *testing.T, name string) server {
	t.Helper()
	switch name {
	case "redis":
		srv := testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{})
		tier, err := redis.Open(srv.URL())
		require.NoError(t, err)
		return server{tier, func() int {
			reply, err := srv.Do("DBSIZE")
			return number(t, `(\d+)`, reply, err)
		}}
	case "zookeeper":
		srv := testserver.Private(t, testserver.StartZooKeeper, testserver.ZooKeeperConfig{})
		return server{zookeeper.New(srv.Addrs()), func() int {
			reply, err := testserver.FourLetterWord(t.Context(), srv.Addr(), "srvr")
			return number(t, `Node count: (\d+)`, reply, err)
		}}
	case "etcd":
		return startEtcd(t)
	case "mysql":
		return startSQL(t, testserver.StartMySQL)
	case "postgres":
		return startSQL(t, testserver.StartPostgres)
	}
	t.Fatalf("unknown backend %q", name)
	return server{}
}

func number(t *testing.T, pattern, reply string, err error) int {
	t.Helper()
	require.NoError(t, err)
	match := regexp.MustCompile(pattern).FindStringSubmatch(reply)
	require.NotNil(t, match, reply)
	n, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	return n
}

func startEtcd(t *testing.T) server {
	t.Helper()
	client, err := clientv3.NewFromURLs(testserver.Private(t, testserver.StartEtcd, testserver.EtcdConfig{}).Addrs())
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return server{etcd.New(client), func() int {
		all, err := client.Get(t.Context(), "", clientv3.WithFromKey(), clientv3.WithCountOnly())
		require.NoError(t, err)
		return int(all.Count)
	}}
}

func startSQL(t *testing.T, start func(testserver.SQLConfig) (*testserver.SQL, error)) server {
	t.Helper()
	db, err := dburl.Open(testserver.Private(t, start, testserver.SQLConfig{}).URL())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, dburl.Close(db)) })
	require.NoError(t, sqllock.Migrate(db))
	return server{sqllock.New(db), func() int {
		var rows int64
		require.NoError(t, db.Table("tierlock_locks").Count(&rows).Error)
		return int(rows)
	}}
}
