package etcd_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/internal/faultlink"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) {
	locktest.ServeChild(open)
	testserver.Main(m)
}

func open(address, namespace string) ([]tiered.Tier, error) {
	t, err := etcd.Open(address, etcd.Prefix("/"+namespace+"/"))
	return []tiered.Tier{t}, err
}

func dial(t *testing.T, config clientv3.Config) *clientv3.Client {
	t.Helper()
	config.Logger = zap.NewNop()
	client, err := clientv3.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// admin returns a client of the shared server.
func admin(t *testing.T) *clientv3.Client {
	t.Helper()
	return dial(t, clientv3.Config{Endpoints: testserver.SharedEtcd(t).Addrs()})
}

func TestConformance(t *testing.T) {
	server, client := testserver.SharedEtcd(t), admin(t)
	locktest.Run(t, locktest.Harness{
		Open:    open,
		Address: server.URL(),
		Link:    faultlink.Via(server.Addr()),
		Count: func(ctx context.Context, namespace string) (int, error) {
			resp, err := client.Get(ctx, "/"+namespace+"/", clientv3.WithPrefix(), clientv3.WithCountOnly())
			if err != nil {
				return 0, err
			}
			return int(resp.Count), nil
		},
		Wipe: func(ctx context.Context, namespace string) error {
			_, err := client.Delete(ctx, "/"+namespace+"/", clientv3.WithPrefix())
			return err
		},
	})
}
