package testserver

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"
)

const etcdMark = `{"key":"bWFyaw=="}`

func TestEtcdLifecycle(t *testing.T) {
	t.Parallel()
	var c EtcdConfig
	e := Private(t, StartEtcd, c)
	require.Equal(t, "etcd://"+e.Addr(), e.URL())
	testLifecycle(t, store{
		group: e.Group,
		mark: func() error {
			_, err := c.call(t.Context(), e.Group[0], http.MethodPost, "/v3/kv/put", etcdMark)
			return err
		},
		marked: func() (bool, error) {
			reply, err := c.call(t.Context(), e.Group[0], http.MethodPost, "/v3/kv/range", etcdMark)
			return strings.Contains(reply, `"kvs"`), err
		},
	})
}

func TestEtcdClusterWithPasswordAndTLS(t *testing.T) {
	t.Parallel()
	c := EtcdConfig{Nodes: 3, Password: "p@ss", TLS: NewCert(t)}
	e := Private(t, StartEtcd, c)
	require.Equal(t, "etcd://root:p%40ss@"+strings.Join(e.Addrs(), ","), e.URL())
	_, err := c.call(t.Context(), e.Group[0], http.MethodPost, "/v3/kv/put", etcdMark)
	require.ErrorContains(t, err, "user name is empty")
	testElection(t, e)
}

func TestZooKeeperLifecycle(t *testing.T) {
	t.Parallel()
	e := Private(t, StartZooKeeper, ZooKeeperConfig{})
	require.Equal(t, "zookeeper://"+e.Addr(), e.URL())
	session := func(do func(*zk.Conn) error) error {
		conn, _, err := zk.Connect(e.Addrs(), patience, zk.WithLogger(log.New(io.Discard, "", 0)))
		if err != nil {
			return err
		}
		defer conn.Close()
		return do(conn)
	}
	testLifecycle(t, store{
		group: e.Group,
		mark: func() error {
			return session(func(conn *zk.Conn) error {
				_, err := conn.Create("/mark", nil, 0, zk.WorldACL(zk.PermAll))
				return err
			})
		},
		marked: func() (found bool, err error) {
			err = session(func(conn *zk.Conn) error {
				found, _, err = conn.Exists("/mark")
				return err
			})
			return found, err
		},
	})
}

func TestZooKeeperEnsemble(t *testing.T) {
	t.Parallel()
	e := Private(t, StartZooKeeper, ZooKeeperConfig{Nodes: 3, Settings: []string{"maxSessionTimeout=7000"}})
	require.NoError(t, poll(t.Context(), func(ctx context.Context) error {
		conf, err := FourLetterWord(ctx, e.Addr(), "conf")
		if err == nil && !strings.Contains(conf, "minSessionTimeout=200\nmaxSessionTimeout=7000\n") {
			return errors.New(conf)
		}
		return err
	}))
	testElection(t, e)
}

func testElection(t *testing.T, e *Ensemble) {
	t.Helper()
	first, err := e.Leader()
	require.NoError(t, err)
	first.Kill()
	second, err := e.Leader()
	require.NoError(t, err)
	require.NotSame(t, first, second)
	require.NoError(t, first.Restart())
}
