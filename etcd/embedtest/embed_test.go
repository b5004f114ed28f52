// Package embedtest runs the etcd tier against etcd 3.7, which it compiles in. It is a
// module of its own, to keep the server's dependencies out of the library's.
package embedtest

import (
	"context"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"

	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/internal/faultlink"
	"github.com/tierlock/tierlock/internal/sessiontest"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) {
	locktest.ServeChild(open)
	os.Exit(m.Run())
}

func open(address, namespace string) ([]tiered.Tier, error) {
	t, err := etcd.Open(address, etcd.Prefix("/"+namespace+"/"))
	return []tiered.Tier{t}, err
}

// start returns the address of a new server, and a client that calls it directly.
func start(t *testing.T) (string, *clientv3.Client) {
	config := embed.NewConfig()
	config.Dir, config.UnsafeNoFsync, config.BcryptCost = t.TempDir(), true, 4
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.ListenClientUrls, config.ListenPeerUrls = anyPort, anyPort
	server, err := embed.StartEtcd(config)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	sessiontest.Await(t, "the server is ready", server.Server.ReadyNotify())

	client := v3client.New(server.Server)
	t.Cleanup(func() { _ = client.Close() })
	return server.Clients[0].Addr().String(), client
}

func TestConformance(t *testing.T) {
	addr, client := start(t)
	locktest.Run(t, locktest.Harness{
		Open:    open,
		Address: "etcd://" + addr,
		Link:    faultlink.Via(addr),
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

func TestInProcessClient(t *testing.T) {
	_, client := start(t)
	locktest.Run(t, locktest.Harness{
		InProcess: true,
		// The unbuffered pipe of v3client deadlocks when many watches end at once.
		Lacks: locktest.Push,
		Open: func(_, namespace string) ([]tiered.Tier, error) {
			return []tiered.Tier{etcd.New(client, etcd.Prefix("/"+namespace+"/"))}, nil
		},
	})
}

// A user needs rights on the prefix and on nothing else.
func TestUserWithRightsOnThePrefix(t *testing.T) {
	addr, client := start(t)
	ctx := sessiontest.Context(t)
	must := func(_ any, err error) {
		t.Helper()
		require.NoError(t, err)
	}
	for _, name := range []string{"root", "app"} {
		must(client.UserAdd(ctx, name, "secret"))
		must(client.RoleAdd(ctx, name))
		must(client.UserGrantRole(ctx, name, name))
	}
	must(client.RoleGrantPermission(ctx, "app", "/app/", clientv3.GetPrefixRangeEnd("/app/"), clientv3.PermissionType(clientv3.PermReadWrite)))
	must(client.AuthEnable(ctx))
	at := func(password, prefix string) *etcd.Tier {
		tier, err := etcd.Open("etcd://app:" + password + "@" + addr + prefix)
		require.NoError(t, err)
		return tier
	}

	a, b := sessiontest.Connect(t, at("secret", "/app")), sessiontest.Connect(t, at("secret", "/app"))
	a.Expect(tiered.OK, tiered.Acquire, sessiontest.Key, "a")
	b.Expect(tiered.Queued, tiered.Acquire, sessiontest.Key, "b")
	a.Expect(tiered.OK, tiered.Release, sessiontest.Key, "a")
	b.AwaitGrant(sessiontest.Key, "b")
	require.Equal(t, tiered.Healthy, a.Findings()["lease"].Severity)

	sessiontest.Refuses(t, at("guessed", "/app"), "invalid user ID or password", "guessed")
	sessiontest.Refuses(t, at("secret", "/other"), "permission denied", "secret")
}
