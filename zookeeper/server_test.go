package zookeeper_test

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/sessiontest"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

const key = sessiontest.Key

func mustOpen(t *testing.T, url string) *zookeeper.Tier {
	t.Helper()
	tier, err := zookeeper.Open(url)
	require.NoError(t, err)
	return tier
}

func TestExcludesZKLock(t *testing.T) {
	t.Parallel()
	server, prefix := shared(t), sessiontest.Prefix()
	lock := zk.NewLock(dial(t, server.Addr()), prefix+"/"+key, openACL)
	sessiontest.ExcludesForeign(t, zookeeper.New(server.Addrs(), zookeeper.Prefix(prefix)), func() (func() error, error) {
		return lock.Unlock, lock.Lock()
	})
}

// TestExcludesCurator follows the recipe of InterProcessMutex: it names its node by a
// UUID, stores its address there, and sorts the children by what follows the last "lock-".
func TestExcludesCurator(t *testing.T) {
	t.Parallel()
	server, prefix := shared(t), sessiontest.Prefix()
	client, dir := dial(t, server.Addr()), prefix+"/"+key
	order := func(name string) string { return name[strings.LastIndex(name, "lock-")+len("lock-"):] }
	sessiontest.ExcludesForeign(t, mustOpen(t, server.URL()+prefix), func() (func() error, error) {
		node, err := client.Create(dir+"/_c_0f8fad5b-d9cb-469f-a165-70867728950e-lock-", []byte("192.0.2.7"), zk.FlagEphemeralSequential, openACL)
		for err == nil {
			var children []string
			var changed <-chan zk.Event
			if children, _, changed, err = client.ChildrenW(dir); err != nil {
				break
			}
			if slices.MinFunc(children, func(a, b string) int { return strings.Compare(order(a), order(b)) }) == path.Base(node) {
				return func() error { return client.Delete(node, -1) }, nil
			}
			err = (<-changed).Err
		}
		return nil, err
	})
}

// sessionOf returns the session that holds the lock in dir.
func sessionOf(t *testing.T, client *zk.Conn, dir string) int64 {
	t.Helper()
	children, _, err := client.Children(dir)
	require.NoError(t, err)
	require.Len(t, children, 1)
	_, stat, err := client.Exists(dir + "/" + children[0])
	require.NoError(t, err)
	return stat.EphemeralOwner
}

func TestOneSessionForEachLength(t *testing.T) {
	t.Parallel()
	server, prefix := shared(t), sessiontest.Prefix()
	c, client := sessiontest.Connect(t, mustOpen(t, server.URL()+prefix)), dial(t, server.Addr())
	const longest = 2 * time.Minute // The server grants no more.
	var sessions []int64
	for i, lease := range []time.Duration{40 * time.Second, 39500 * time.Millisecond, 50 * time.Second, time.Hour, 2 * time.Hour} {
		c.Lease = lease
		name := strconv.Itoa(i)
		c.Expect(tiered.OK, tiered.Try, name, "owner")
		require.LessOrEqual(t, c.Expect(tiered.OK, tiered.Renew, name, "owner").Valid, min(lease.Round(time.Second), longest))
		sessions = append(sessions, sessionOf(t, client, prefix+"/"+name))
	}
	require.Equal(t, sessions[0], sessions[1])
	require.Equal(t, sessions[3], sessions[4])
	require.Len(t, slices.Compact(sessions), 3)
}

func TestPassword(t *testing.T) {
	t.Parallel()
	const password = "s3cr/t@:%"
	server, prefix := shared(t), sessiontest.Prefix()
	at := func(password string) *zookeeper.Tier {
		return mustOpen(t, fmt.Sprintf("zookeeper://%s@%s%s", url.UserPassword("app", password), server.Addr(), prefix))
	}
	a, b := sessiontest.Connect(t, at(password)), sessiontest.Connect(t, at(password))
	a.Expect(tiered.OK, tiered.Acquire, key, "a")
	b.Expect(tiered.Queued, tiered.Acquire, key, "b")
	a.Expect(tiered.OK, tiered.Release, key, "a")
	b.AwaitGrant(key, "b")

	sessiontest.Refuses(t, at("guessed"), "password is wrong", "guessed")
	sessiontest.Refuses(t, mustOpen(t, server.URL()+prefix), "password is wrong", password)
}

func TestACLLetsOtherUsersIn(t *testing.T) {
	t.Parallel()
	server, prefix := shared(t), zookeeper.Prefix(sessiontest.Prefix())
	both := zookeeper.ACL(slices.Concat(zk.DigestACL(zk.PermAll, "a", "one"), zk.DigestACL(zk.PermAll, "b", "two"))...)
	a := sessiontest.Connect(t, zookeeper.New(server.Addrs(), prefix, both, zookeeper.Digest("a", "one")))
	b := sessiontest.Connect(t, zookeeper.New(server.Addrs(), prefix, both, zookeeper.Digest("b", "two")))
	a.Expect(tiered.OK, tiered.Try, key, "a")
	b.Expect(tiered.Busy, tiered.Try, key, "b")
}

func TestTLSAndDiagnose(t *testing.T) {
	t.Parallel()
	cert := testserver.NewCert(t)
	certPEM, certErr := os.ReadFile(cert.CertFile)
	keyPEM, keyErr := os.ReadFile(cert.KeyFile)
	store := filepath.Join(t.TempDir(), "store.pem")
	require.NoError(t, errors.Join(certErr, keyErr, os.WriteFile(store, append(keyPEM, certPEM...), 0o600)))
	server := testserver.Private(t, testserver.StartZooKeeper, testserver.ZooKeeperConfig{Settings: []string{
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory", "client.portUnification=true",
		"ssl.keyStore.location=" + store, "ssl.trustStore.location=" + cert.CertFile, "ssl.hostnameVerification=false",
		"authProvider.x509=org.apache.zookeeper.server.auth.X509AuthenticationProvider", "minSessionTimeout=20000",
	}})
	files := url.Values{"ca": {cert.CertFile}, "cert": {cert.CertFile}, "key": {cert.KeyFile}}
	c := sessiontest.Connect(t, mustOpen(t, "zookeeper+tls://"+server.Addr()+"?"+files.Encode()))
	c.Lease = time.Second
	c.Expect(tiered.OK, tiered.Try, key, "owner")
	require.Greater(t, c.Expect(tiered.OK, tiered.Renew, key, "owner").Valid, c.Lease, "the length that was granted counts")

	findings := c.Findings()
	require.Equal(t, tiered.Warning, findings["session"].Severity)
	require.Contains(t, findings["session"].Detail, "from 20s to 2m0s")
	require.Contains(t, findings["members"].Detail, "voting members: 1")
	require.Equal(t, tiered.Healthy, findings["tokens"].Severity)

	sessiontest.Refuses(t, mustOpen(t, "zookeeper+tls://"+server.Addr()), "certificate", "PRIVATE KEY")
}

func TestValue(t *testing.T) {
	t.Parallel()
	server := shared(t)
	client := dial(t, server.Addr())
	sessiontest.Values(t, sessiontest.ValueHarness{
		Addr: server.Addr(),
		New: func(addr string, p *tiered.Pipeline, path string) (sessiontest.Value, error) {
			return zookeeper.NewValue[sessiontest.Settings](zookeeper.New([]string{addr}), p, path)
		},
		Put: func(path, data string) error {
			_, err := client.Set(path, []byte(data), -1)
			return err
		},
	})
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	servers := []string{"127.0.0.1"}
	refuses := func(reason string, tier *zookeeper.Tier) {
		t.Helper()
		_, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{tier}})
		require.ErrorContains(t, err, reason)
	}
	refuses("no server", zookeeper.New(nil))
	refuses("colon", zookeeper.New(servers, zookeeper.Digest("a:b", "c")))
	for _, prefix := range []string{"", "/", "locks", "/a//b", "/a/../b", "/a\n", "/\xff", "/😀", "/" + strings.Repeat("a", 256)} {
		refuses("prefix", zookeeper.New(servers, zookeeper.Prefix(prefix)))
	}
	for _, path := range []string{"", "config", "/config/", "/tierlock", "/tierlock/config"} {
		_, err := zookeeper.NewValue[int](zookeeper.New(servers), sessiontest.Pipeline(t), path)
		require.ErrorIs(t, err, tiered.ErrInvalidKey, path)
	}
	backend, err := zookeeper.Driver().Open("eu", "zookeeper://127.0.0.1")
	require.NoError(t, err)
	require.Equal(t, "eu", backend.Name())
}

func TestRefusedWriteIsNoUnknownOutcome(t *testing.T) {
	t.Parallel()
	server, path := shared(t), sessiontest.Prefix()
	_, err := dial(t, server.Addr()).Create(path, []byte("1"), zk.FlagPersistent, zk.WorldACL(zk.PermRead))
	require.NoError(t, err)
	v, err := zookeeper.NewValue[int](zookeeper.New(server.Addrs()), sessiontest.Pipeline(t), path)
	require.NoError(t, err)
	defer v.Close()
	err = v.Update(sessiontest.Context(t), func(n *int) error { *n++; return nil })
	require.ErrorIs(t, err, tiered.ErrUnavailable)
	require.ErrorIs(t, err, zk.ErrNoAuth)
}
