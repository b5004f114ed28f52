package zookeeper_test

import (
	"context"
	"errors"
	"io"
	"log"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/faultlink"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

// shared sweeps empty containers all the time, where a real server does so once a minute.
var shared = testserver.Share(testserver.StartZooKeeper, testserver.ZooKeeperConfig{
	JVMArgs: []string{"-Dznode.container.checkIntervalMs=200", "-Dznode.container.maxPerMinute=600000"},
})

var openACL = zk.WorldACL(zk.PermAll)

func TestMain(m *testing.M) {
	locktest.ServeChild(open)
	testserver.Main(m)
}

func open(address, namespace string) ([]tiered.Tier, error) {
	t, err := zookeeper.Open(address, zookeeper.Prefix("/"+namespace))
	return []tiered.Tier{t}, err
}

// dial returns a plain client, as other software would use.
func dial(t *testing.T, servers ...string) *zk.Conn {
	t.Helper()
	client, events, err := zk.Connect(servers, time.Minute, zk.WithLogger(log.New(io.Discard, "", 0)))
	require.NoError(t, err)
	t.Cleanup(func() {
		client.Close()
		for range events { // Only the end of the channel matters.
		}
	})
	return client
}

// walk calls visit for each node of a tree that still exists, children first.
func walk(client *zk.Conn, path string, visit func(string) error) error {
	children, _, err := client.Children(path)
	for _, child := range children {
		err = errors.Join(err, walk(client, path+"/"+child, visit))
	}
	if err == nil {
		err = visit(path)
	}
	if errors.Is(err, zk.ErrNoNode) {
		return nil
	}
	return err
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server := shared(t)
	client := dial(t, server.Addr())
	locktest.Run(t, locktest.Harness{
		Open:     open,
		Address:  server.URL(),
		MinLease: 3 * time.Second,
		Link:     faultlink.Via(server.Addr()),
		Count: func(_ context.Context, namespace string) (n int, err error) {
			err = walk(client, "/"+namespace, func(string) error { n++; return nil })
			return n, err
		},
		Wipe: func(_ context.Context, namespace string) error {
			return walk(client, "/"+namespace, func(path string) error { return client.Delete(path, -1) })
		},
	})
}
