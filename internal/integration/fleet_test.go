package integration

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/chaos/fleet"
	"github.com/tierlock/tierlock/internal/chaos/history"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/policy"
)

const (
	patience = time.Minute
	// aMoment lets the load run between two steps.
	aMoment = 150 * time.Millisecond
)

// privateRedis returns a server that the test may break. It keeps nothing on disk.
func privateRedis(t *testing.T) (*testserver.Redis, fleet.Backend) {
	t.Helper()
	server := testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{})
	return server, fleet.Backend{Name: "redis", Servers: []string{server.Addr()}, URL: server.URL()}
}

func startFleet(t *testing.T, tuning fleet.Tuning, backends ...fleet.Backend) *fleet.Fleet {
	t.Helper()
	f, err := fleet.Start(t.Context(), fleet.Config{
		Backends: backends, Tuning: tuning, Database: testserver.SharedMySQL(t).Fresh(t),
		Dir: t.TempDir(), Think: 100 * time.Millisecond, Seed: 1,
	})
	require.NoError(t, err)
	t.Cleanup(f.Close)
	return f
}

func requireSound(t *testing.T, f *fleet.Fleet, terms history.Terms) {
	t.Helper()
	require.NoError(t, f.Probe(t.Context(), patience))
	verdict, err := f.Finish(t.Context(), terms, patience)
	require.NoError(t, err)
	require.Empty(t, verdict.Violations)
	require.Positive(t, verdict.Counts.Holds)
	require.Positive(t, verdict.Counts.Paid)
}

func TestMigrationNeverGivesTwoHolders(t *testing.T) {
	t.Parallel()
	redisServer, redis := privateRedis(t)
	etcdServer := testserver.SharedEtcd(t)
	etcd := fleet.Backend{Name: "etcd", Servers: etcdServer.Addrs(), URL: etcdServer.URL() + "/migration" + rand.Text()}
	over := func(backends ...string) fleet.Tuning {
		return fleet.Tuning{Tiers: append([]string{fleet.Local}, backends...)}
	}
	f := startFleet(t, over("redis"), redis, etcd)

	require.ErrorContains(t, f.Workers[0].Reload(t.Context(), over("etcd")), "unsafe reload")
	for _, step := range []fleet.Tuning{over("redis", "etcd"), over("etcd")} {
		for _, w := range f.Workers {
			require.NoError(t, w.Reload(t.Context(), step))
			require.NoError(t, f.Probe(t.Context(), patience)) // Old and new policies meet on every key.
			time.Sleep(aMoment)
		}
		require.NoError(t, f.Converge(t.Context(), patience))
	}

	redisServer.Kill()
	require.NoError(t, f.Probe(t.Context(), patience), "nothing should need Redis any more")
	require.NoError(t, redisServer.Restart())
	requireSound(t, f, history.Terms{})
}

func TestWipedRedisLeavesTheBooksRight(t *testing.T) {
	t.Parallel()
	server, redis := privateRedis(t)
	f := startFleet(t, fleet.Tuning{}, redis)

	start := history.Now()
	for range 10 {
		_, err := server.Do("FLUSHALL")
		require.NoError(t, err)
		time.Sleep(aMoment)
	}
	require.NoError(t, server.Wipe())
	amnesia := history.Span{From: start, To: history.Now().Add(fleet.Lease)}
	time.Sleep(fleet.Lease) // Tokens from here on must be above all earlier ones.
	requireSound(t, f, history.Terms{Amnesia: []history.Span{amnesia}})
}

func TestPaymentsGoOnWithoutRedis(t *testing.T) {
	t.Parallel()
	server, redis := privateRedis(t)
	f := startFleet(t, fleet.Tuning{Degrade: policy.On}, redis)

	start := history.Now()
	server.Kill()
	for range 3 {
		require.NoError(t, f.ProbePayments(t.Context(), patience))
		time.Sleep(aMoment)
	}
	require.Error(t, f.Probe(t.Context(), time.Second), "Lock must not skip a tier")
	require.NoError(t, f.Workers[0].Reload(t.Context(), fleet.Tuning{Degrade: policy.Off}))
	require.Error(t, f.ProbePayments(t.Context(), time.Second), "only the policy lets payments go on")

	require.NoError(t, server.Restart())
	requireSound(t, f, history.Terms{Amnesia: []history.Span{{From: start, To: history.Now().Add(fleet.Lease)}}})
}
