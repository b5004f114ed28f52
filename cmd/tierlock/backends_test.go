//go:build unix

package main

import (
	"database/sql"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/testserver"
)

func TestEveryBackend(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		tier string
		url  func(*testing.T) string
	}{
		"redis":     {"redis", func(t *testing.T) string { return testserver.SharedRedis(t).URL() }},
		"etcd":      {"etcd", func(t *testing.T) string { return testserver.SharedEtcd(t).URL() }},
		"zookeeper": {"zookeeper", func(t *testing.T) string { return testserver.SharedZooKeeper(t).URL() }},
		"mysql":     {"sql", func(t *testing.T) string { return testserver.SharedMySQL(t).Fresh(t).URL() }},
		"postgres":  {"sql", func(t *testing.T) string { return testserver.SharedPostgres(t).Fresh(t).URL() }},
		"sqlite":    {"sql", func(*testing.T) string { return "sqlite://locks.db" }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t, "TIERLOCK_URL="+c.url(t))
			setUp(u, c.tier)
			freeAStuckLock(u, c.tier)
			runASlotOnce(u)
		})
	}
}

func TestRedisTopologies(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"cluster": func(t *testing.T) string {
			return "redis+cluster://" + strings.Join(testserver.Private(t, testserver.StartCluster, testserver.ClusterConfig{}).Addrs(), ",")
		},
		"sentinel": func(t *testing.T) string {
			s := testserver.Private(t, testserver.StartSentinel, testserver.SentinelConfig{})
			return "redis+sentinel://" + strings.Join(s.SentinelAddrs(), ",") + "/" + s.MasterName
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t, "TIERLOCK_URL="+url(t))
			setUp(u, "redis")
			freeAStuckLock(u, "redis")
			runASlotOnce(u)
		})
	}
}

func (u *user) doctor(code int) checkupJSON {
	u.t.Helper()
	r := u.run("doctor", "--json", "--timeout", "1m")
	require.Equal(u.t, result{code, r.stdout, ""}, r)
	return decode[[]checkupJSON](u.t, r.stdout)[0]
}

func setUp(u *user, tier string) {
	t := u.t
	if tier == "sql" {
		before := u.doctor(exitFailure)
		assert.Equal(t, "danger", before.severity("table"))
		assert.Equal(t, "danger", before.severity("locking"))
		assert.Equal(t, "warning", before.severity("commit tables"))
		u.fails(exitUnavailable, "tierlock_locks", "run", "k", "--", "true")
		assert.Contains(t, u.ok("migrate"), "sql has tierlock_locks, tierlock_once")
	}
	// Test servers trade durability for speed, which the doctor may call a danger.
	after := decode[[]checkupJSON](t, u.run("doctor", "--json", "--timeout", "1m").stdout)[0]
	assert.Equal(t, tier, after.Tier)
	assert.Positive(t, after.RoundTrip, after)
	assert.Greater(t, len(after.Findings), 2, after)
	if tier == "sql" {
		assert.Equal(t, "ok", after.severity("table"))
		assert.Equal(t, "ok", after.severity("commit tables"))
	}
}

// freeAStuckLock does what an operator would: see who holds a key, and end that grant.
func freeAStuckLock(u *user, tier string) {
	t := u.t
	const key, shown = "stuck:\x1b[2J\n账户\xff", `"stuck:\x1b[2J\n账户\xff"`
	holder := u.start("run", key, "--kill-after", "1m", "--", "sh", "-c",
		`trap 'echo told >>order; exit' TERM; echo $TIERLOCK_TOKEN; while :; do sleep 1 & wait; done`)
	first := holder.firstLine()
	u.fails(exitNotAcquired, "busy", "run", key, "--no-wait", "--", "true")
	waiter := u.start("run", key, "--", "sh", "-c", `echo $TIERLOCK_TOKEN; echo granted >>order; exec cat`)

	var locks []lockJSON
	u.until("the waiter queues", func() bool {
		locks = u.ls("stuck:")
		return len(locks) == 1 && locks[0].Waiters == 1
	})
	require.Len(t, locks[0].Holders, 1)
	h := locks[0].Holders[0]
	host, _ := os.Hostname()
	assert.Equal(t, lockJSON{tier, shown, 1, []holderJSON{{h.Owner, h.Host, "exclusive", holder.Process.Pid, h.Age, h.Left, false}}}, locks[0])
	assert.True(t, h.Host != "" && strings.HasPrefix(host, h.Host), h.Host)
	assert.Positive(t, h.Age)
	if tier != "zookeeper" { // which does not tell how long a session has left
		assert.Positive(t, h.Left)
	}

	offer := u.fails(exitUsage, h.Owner, "revoke", shown)
	assert.Contains(t, offer.stdout, shown)
	assert.Contains(t, u.ok("revoke", shown, h.Owner), "revoked "+shown)
	lost := holder.wait()
	assert.Equal(t, exitLost, lost.code)
	assert.Contains(t, lost.stderr, "lock was lost")
	assert.NotContains(t, offer.stdout+lost.stderr, "\x1b")
	assert.Less(t, number(t, first), number(t, waiter.firstLine()))

	u.fails(exitFailure, "nothing was revoked", "revoke", key, h.Owner)
	assert.Zero(t, waiter.finish().code, "the second revocation hit a later grant")
	assert.Equal(t, "told\ngranted\n", u.read("order"))
	assert.Empty(t, u.ls("stuck:"))
}

func runASlotOnce(u *user) {
	job := "job:" + u.dir
	args := []string{"run", job, "--slot", "2026-03-01T10:00:00+01:00", "--", "sh", "-c", "echo $TIERLOCK_SLOT >>runs"}
	a, b := u.start(args...), u.start(args...)
	assert.ElementsMatch(u.t, []int{0, exitNotAcquired}, []int{a.wait().code, b.wait().code})
	assert.Equal(u.t, "2026-03-01T09:00:00Z\n", u.read("runs"))
}

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	require.NoError(t, err)
	return n
}

func TestAnUnreachableBackendIsOneClearLine(t *testing.T) {
	t.Parallel()
	for _, url := range []string{
		"redis://:hunter2@ADDR", "etcd://root:hunter2@ADDR", "zookeeper://root:hunter2@ADDR",
		"mysql://root:hunter2@ADDR/shop", "postgres://root:hunter2@ADDR/shop",
	} {
		scheme, _, _ := strings.Cut(url, ":")
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			proxy := netfault.New(t, testserver.SharedRedis(t).Addr())
			proxy.Refuse()
			u := newUser(t, "TIERLOCK_URL="+strings.Replace(url, "ADDR", proxy.Addr(), 1))
			doctor := u.start("doctor", "--timeout", "300ms")
			assert.Empty(t, u.fails(exitUnavailable, "tier ", "ls", "--timeout", "300ms").stdout)
			u.fails(exitUnavailable, "unavailable", "run", "k", "--wait", "500ms", "--", "true")
			r := doctor.wait()
			assert.Equal(t, result{exitUnavailable, r.stdout, ""}, r)
			assert.Regexp(t, `reachable +danger`, r.stdout)
			assert.NotContains(t, r.stdout, "hunter2")
		})
	}
}

func TestDoctorFindsAnEvictingRedis(t *testing.T) {
	t.Parallel()
	redis := testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{})
	u := newUser(t, "TIERLOCK_URL="+redis.URL())
	assert.Equal(t, "warning", u.doctor(0).severity("persistence"))
	assert.Equal(t, exitFailure, u.run("doctor", "--strict").code)

	_, err := redis.Do("CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "volatile-lru")
	require.NoError(t, err)
	assert.Equal(t, "danger", u.doctor(exitFailure).severity("eviction"))
}

func TestAFileNamesBackendsAndPolicies(t *testing.T) {
	t.Parallel()
	redis := testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{Password: "hunter2/@"})
	u := newUser(t, "TIERLOCK_CONFIG=locks.yaml", "PASSWORD=hunter2/@", "TIERLOCK_URL=ignored://")
	u.write("locks.yaml", `backends:
  - {name: cache, url: "redis://:${PASSWORD}@`+redis.Addr()+`"}
  - {name: db, url: "sqlite://locks.db"}
policies:
  - {match: "db:*", tiers: [db], wait: 500ms}
  - {match: "brief:*", max_hold: 200ms}
  - {match: "near:*", tiers: [local]}
`)
	assert.Equal(t, "cache needs no tables\ndb has tierlock_locks\n", u.ok("migrate", "--only", "locks"))
	both := u.hold("both")
	both.firstLine()
	u.hold("db:1", "--wait", "1m").firstLine()
	where := func(locks []lockJSON) (places []string) {
		for _, l := range locks {
			places = append(places, l.Tier+" "+l.Key)
		}
		return places
	}
	locks := u.ls()
	require.Equal(t, []string{"cache both", "db both", "db db:1"}, where(locks))

	u.timesOut("run", "db:1", "--", "true")
	u.fails(exitLost, "held for longer", "run", "brief:1", "--", "sleep", "600")
	u.fails(exitConfig, "local tier only", "run", "near:1", "--", "true")
	u.fails(exitConfig, `locks.yaml:5: policy "db:*"`, "run", "k", "--url", "sqlite://locks.db", "--", "true")
	u.fails(exitNotAcquired, "busy", "run", "db:1", "-n", "--url", "db=sqlite://locks.db", "--", "true")

	revoked := decode[struct{ Tiers []string }](t, u.ok("revoke", "--json", "both", locks[0].Holders[0].Owner))
	assert.NotEmpty(t, revoked.Tiers)
	assert.Equal(t, exitLost, both.wait().code)

	redis.Kill()
	partial := u.fails(exitUnavailable, "tier cache", "ls", "--json")
	assert.True(t, slices.Contains(where(decode[[]lockJSON](t, partial.stdout)), "db db:1"), "a dead backend hides the other")
}

func TestPrintedDDLMakesWorkingTables(t *testing.T) {
	t.Parallel()
	u := newUser(t, "TIERLOCK_URL=sqlite://locks.db")
	db, err := sql.Open("sqlite", filepath.Join(u.dir, "locks.db"))
	require.NoError(t, err)
	defer db.Close()
	ddl := u.ok("migrate", "--print", "sqlite")
	_, err = db.Exec(ddl)
	require.NoError(t, err)
	assert.Equal(t, "ok", u.doctor(0).severity("commit tables"))

	var tables []string
	for _, m := range regexp.MustCompile(`CREATE TABLE IF NOT EXISTS (\w+)`).FindAllStringSubmatch(ddl, -1) {
		tables = append(tables, m[1])
	}
	assert.Equal(t, tables, decode[[]struct{ Tables []string }](t, u.ok("migrate", "--json"))[0].Tables)
}
