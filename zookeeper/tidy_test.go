package zookeeper

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/sessiontest"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

func TestClientDeletesItsEmptyContainers(t *testing.T) {
	t.Parallel()
	server := testserver.Private(t, testserver.StartZooKeeper, testserver.ZooKeeperConfig{
		JVMArgs: []string{"-Dznode.container.checkIntervalMs=3600000"},
	})
	client := sessiontest.Connect(t, New(server.Addrs()))
	keys := []string{"a", "b", "c", "d", "e", "f", "g"}
	for _, key := range keys {
		client.Expect(tiered.OK, tiered.Try, key, "owner")
	}
	// More are still in use than a transaction may be rolled back for.
	client.Expect(tiered.OK, tiered.Release, "a", "owner")
	client.Expect(tiered.OK, tiered.Release, "g", "owner")

	sessiontest.Eventually(t, "only the containers in use are left", func() bool {
		left, err := ask(sessiontest.Context(t), client.Conn.(*conn), func(l *link, w *wire) ([]string, error) {
			l.dirs.mu.Lock()
			l.dirs.age()
			l.dirs.mu.Unlock()
			children, _, err := w.Children(l.root())
			return children, err
		})
		require.NoError(t, err)
		require.Subset(t, left, keys[1:6])
		return len(left) == 5
	})
}
