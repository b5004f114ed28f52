package etcd_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/internal/sessiontest"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

const key = sessiontest.Key

func mustOpen(t *testing.T, url string, opts ...etcd.Option) *etcd.Tier {
	t.Helper()
	tier, err := etcd.Open(url, opts...)
	require.NoError(t, err)
	return tier
}

func TestExcludesConcurrencyMutex(t *testing.T) {
	t.Parallel()
	client, prefix, ctx := admin(t), sessiontest.Prefix()+"/", sessiontest.Context(t)
	s, err := concurrency.NewSession(client)
	require.NoError(t, err)
	defer s.Close()
	sessiontest.ExcludesForeign(t, etcd.New(client, etcd.Prefix(prefix)), func() (func() error, error) {
		m := concurrency.NewMutex(s, prefix+key)
		return func() error { return m.Unlock(ctx) }, m.Lock(ctx)
	})
}

func TestExcludesEtcdctlLock(t *testing.T) {
	t.Parallel()
	server, prefix := testserver.SharedEtcd(t), sessiontest.Prefix()
	if _, err := exec.LookPath("etcdctl"); err != nil {
		t.Skip("etcdctl is not installed")
	}
	cmd := exec.CommandContext(sessiontest.Context(t), "etcdctl", "--endpoints="+server.Addr(), "lock", prefix+"/"+key)
	sessiontest.ExcludesForeign(t, mustOpen(t, server.URL()+prefix), func() (func() error, error) {
		out, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err == nil {
			_, err = bufio.NewReader(out).ReadString('\n') // It prints its key once it has the lock.
		}
		return func() error { return errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()) }, err
	})
}

func TestOneLeaseForEachLength(t *testing.T) {
	t.Parallel()
	client, prefix := admin(t), sessiontest.Prefix()+"/"
	c := sessiontest.Connect(t, etcd.New(client, etcd.Prefix(prefix)))
	leases := map[int64]int64{}
	for i, lease := range []time.Duration{40 * time.Second, 50 * time.Second, 40 * time.Second, 49500 * time.Millisecond} {
		c.Lease = lease
		name := strconv.Itoa(i)
		c.Expect(tiered.OK, tiered.Try, name, "owner")
		id := leaseOf(t, client, prefix+name+"/")
		resp, err := client.TimeToLive(sessiontest.Context(t), id)
		require.NoError(t, err)
		leases[int64(id)] = resp.GrantedTTL
		require.InDelta(t, lease.Seconds(), resp.GrantedTTL, 0.5)
	}
	require.Len(t, leases, 2)
}

// leaseOf returns the lease of the newest key under prefix.
func leaseOf(t *testing.T, client *clientv3.Client, prefix string) clientv3.LeaseID {
	t.Helper()
	resp, err := client.Get(sessiontest.Context(t), prefix, clientv3.WithLastCreate()...)
	require.NoError(t, err)
	require.NotEmpty(t, resp.Kvs)
	return clientv3.LeaseID(resp.Kvs[0].Lease)
}

func TestPasswordAndTLS(t *testing.T) {
	t.Parallel()
	const password = "s3cr/t@:%"
	cert := testserver.NewCert(t)
	server := testserver.Private(t, testserver.StartEtcd, testserver.EtcdConfig{Password: password, TLS: cert})
	at := func(password, query string) *etcd.Tier {
		return mustOpen(t, fmt.Sprintf("etcd+tls://%s@%s%s", url.UserPassword("root", password), server.Addr(), query))
	}
	trust := "?ca=" + url.QueryEscape(cert.CertFile)

	a, b := sessiontest.Connect(t, at(password, trust)), sessiontest.Connect(t, at(password, trust))
	a.Expect(tiered.OK, tiered.Acquire, key, "a")
	b.Expect(tiered.Queued, tiered.Acquire, key, "b")
	a.Expect(tiered.OK, tiered.Release, key, "a")
	b.AwaitGrant(key, "b")

	sessiontest.Refuses(t, at("guessed", trust), "invalid user ID or password", "guessed")
	sessiontest.Refuses(t, at(password, ""), "certificate", password)
	sessiontest.Refuses(t, mustOpen(t, "etcd+tls://"+server.Addr()+trust), "needs a user and a password", password)

	// A restart voids the tokens that the clients got for their passwords.
	a.Expect(tiered.Queued, tiered.Acquire, key, "next")
	require.NoError(t, server.Restart())
	b.Expect(tiered.OK, tiered.Release, key, "b")
	a.AwaitGrant(key, "next")
}

func TestSmallTransactionLimit(t *testing.T) {
	t.Parallel()
	server := testserver.Private(t, testserver.StartEtcd, testserver.EtcdConfig{Args: []string{"--max-txn-ops=8"}})
	batch := func(c *sessiontest.Client) (results []tiered.Result) {
		var ops []tiered.Op
		for i := range c.Traits().MaxBatch {
			ops = append(ops, c.Op(tiered.Acquire, strconv.Itoa(i), "owner"))
		}
		sessiontest.Eventually(t, "the batch is answered", func() bool {
			results, _ = c.Exec(sessiontest.Context(t), ops)
			return results[0].Status != tiered.Failed
		})
		return results
	}
	for _, r := range batch(sessiontest.Connect(t, mustOpen(t, server.URL(), etcd.MaxTxnOps(8)))) {
		require.Equal(t, tiered.OK, r.Status, r.Err)
	}
	require.ErrorContains(t, batch(sessiontest.Connect(t, mustOpen(t, server.URL())))[0].Err, "etcd.MaxTxnOps")
}

func TestValue(t *testing.T) {
	t.Parallel()
	client := admin(t)
	sessiontest.Values(t, sessiontest.ValueHarness{
		Addr: testserver.SharedEtcd(t).Addr(),
		New: func(addr string, p *tiered.Pipeline, key string) (sessiontest.Value, error) {
			tier, err := etcd.Open("etcd://" + addr)
			if err != nil {
				return nil, err
			}
			return etcd.NewValue[sessiontest.Settings](tier, p, key)
		},
		Put: func(key, data string) error {
			_, err := client.Put(context.Background(), key, data)
			return err
		},
	})
}

func TestValueThatIsMadeAgainConflicts(t *testing.T) {
	t.Parallel()
	client, key, ctx := admin(t), sessiontest.Prefix(), sessiontest.Context(t)
	v, err := etcd.NewValue[int](etcd.New(client), sessiontest.Pipeline(t), key)
	require.NoError(t, err)
	_, err = client.Put(ctx, key, "1")
	require.NoError(t, err)
	require.NoError(t, v.Update(ctx, func(n *int) (err error) {
		if *n++; *n == 2 { // The new key has the version of the old one.
			if _, err = client.Delete(ctx, key); err == nil {
				_, err = client.Put(ctx, key, "10")
			}
		}
		return err
	}))
	require.NoError(t, v.Close())
	resp, err := client.Get(ctx, key) // The client is still open.
	require.NoError(t, err)
	require.Equal(t, "11", string(resp.Kvs[0].Value))
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	const url = "etcd://127.0.0.1"
	for reason, tier := range map[string]*etcd.Tier{
		"client is nil": etcd.New(nil),
		"prefix":        mustOpen(t, url, etcd.Prefix("")),
		"MaxTxnOps":     mustOpen(t, url, etcd.MaxTxnOps(4)),
	} {
		_, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{tier}})
		require.ErrorContains(t, err, reason)
	}
	for _, key := range []string{"", "/tierlock/config"} {
		_, err := etcd.NewValue[int](mustOpen(t, url), sessiontest.Pipeline(t), key)
		require.ErrorIs(t, err, tiered.ErrInvalidKey)
	}
	backend, err := etcd.Driver().Open("eu", url)
	require.NoError(t, err)
	require.Equal(t, "eu", backend.Name())
}
