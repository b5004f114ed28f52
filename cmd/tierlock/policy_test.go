//go:build unix

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/policy"
)

const (
	redisOnly = "backends:\n  - {name: redis, url: 'redis://:hunter2@cache'}\n"
	etcdOnly  = "backends:\n  - {name: etcd, url: 'etcd://etcd'}\n"
	twoTiers  = redisOnly + "  - {name: etcd, url: 'etcd://etcd'}\n"
)

func route(tiers string) string {
	return "policies:\n  - {match: 'account:*', tiers: [" + tiers + "]}\n"
}

func TestCheckJudgesAFile(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("good", twoTiers+route("redis"))
	f, err := policy.Read("good", strings.NewReader(u.read("good")))
	require.NoError(t, err)
	assert.JSONEq(t, `{"hash": "`+f.Policies.Hash()+`", "policies": 2}`, u.ok("policy", "check", "good", "--json"))

	u.write("secret", "backends:\n  - {name: redis, url: '${UNSET_URL}'}\n")
	assert.Contains(t, u.ok("policy", "check", "secret"), "not checked: secret:2: ")
	assert.JSONEq(t, policy.Schema(), u.ok("policy", "schema"))

	for content, message := range map[string]string{
		redisOnly + route("etcd"):                          `bad:4: policy "account:*": tiers[0].name: tier "etcd" is not configured`,
		"policies:\n  - {match: a, wait: 5}\n":             `bad:2: policy "a": wait: a duration needs a unit`,
		strings.Replace(redisOnly, "redis:", "reddis:", 1): `bad:2: backends[0].url: backend "redis": the URL must start`,
	} {
		u.write("bad", content)
		u.fails(exitConfig, message, "policy", "check", "bad")
	}
	u.fails(exitConfig, "no such file", "policy", "check", "absent")
}

func TestCheckJudgesAChange(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before, next string
		flags        []string
		code         int
		want         string
	}{
		"overlap":          {twoTiers + route("redis"), twoTiers + route("redis, etcd"), nil, 0, "safe to reload"},
		"leap":             {twoTiers + route("redis"), twoTiers + route("etcd"), nil, exitFailure, "go [redis] -> [redis, etcd] -> [etcd]"},
		"backend added":    {redisOnly, twoTiers, nil, 0, "safe to restart"},
		"backend replaced": {redisOnly, etcdOnly, nil, exitFailure, "two holders"},
		"URL changed":      {redisOnly, strings.Replace(redisOnly, "cache", "other", 1), nil, exitFailure, "the URL has changed"},
		"end marker gone":  {redisOnly + "...\n", redisOnly, nil, exitConfig, "half-written"},
		"tiers in code":    {route("redis"), route("redis, etcd"), nil, 0, "safe to reload"},
		"default unknown":  {"policies: []\n", route("redis"), nil, exitUsage, "give --tiers"},
		"default given":    {"policies: []\n", route("redis"), []string{"--tiers", "local,redis"}, 0, "safe to reload"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.write("before", c.before)
			u.write("next", c.next)
			r := u.run(append([]string{"policy", "check", "next", "--previous", "before"}, c.flags...)...)
			assert.Equal(t, c.code, r.code)
			assert.Contains(t, r.stdout+r.stderr, c.want)
			assert.NotContains(t, r.stdout+r.stderr, "hunter2")
		})
	}
}

func TestExplainFillsInEveryField(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("locks.yaml", redisOnly+`policies:
  - {match: "*", wait: 5s}
  - {match: "job:*", lease: 1m, slice: none, commit: {retries: none}}
`)
	text := u.ok("policy", "explain", "job:7", "-c", "locks.yaml")
	assert.Regexp(t, `match +job:\*\ntiers\[0\] +local, wait 5s\ntiers\[1\] +redis, wait 5s, lease 1m0s\nwait +5s\n`, text)

	// Without its first two fields, the JSON is a policy that a file can hold.
	_, fields, _ := strings.Cut(u.ok("policy", "explain", "job:7", "-c", "locks.yaml", "--json"), `"match"`)
	f, err := policy.Read("json", strings.NewReader(`{"policies": [{"match"`+fields+`]}`))
	require.NoError(t, err)
	want, err := policy.New(policy.Policy{
		Match: "job:*", Wait: 5 * time.Second, Lease: time.Minute, Slice: policy.None, Commit: policy.Commit{Retries: policy.None},
		Tiers: []policy.Tier{{Name: "local"}, {Name: "redis"}},
	})
	require.NoError(t, err)
	assert.Equal(t, want.Hash(), f.Policies.Hash())

	u.fails(exitUsage, "no policy file", "policy", "explain", "job:7")
}
