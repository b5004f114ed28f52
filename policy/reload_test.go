package policy

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var configured = []string{"local", "redis", "etcd", "sql"}

// routed builds a set from lines such as "a:* local redis".
func routed(t require.TestingT, lines ...string) *Set {
	var policies []Policy
	for _, line := range lines {
		words := strings.Fields(line)
		policies = append(policies, Policy{Match: words[0], Tiers: tiers(words[1:]...)})
	}
	return mustNew(t, policies...)
}

func TestReloadRule(t *testing.T) {
	for _, c := range []struct{ live, next, refusal string }{
		{"* redis", "* redis etcd", ""},
		{"* redis etcd", "* etcd", ""},
		{"* local redis", "* redis", ""},
		{"* local", "* etcd local", ""},
		{"*", "* local sql", ""},
		{"* local redis", "* local etcd", "go [local, redis] -> [local, redis, etcd] -> [local, etcd]"},
		{"* redis etcd", "* etcd redis", "deadlock"},
		{"* local redis", "* redis local", "go [local, redis] -> [redis] -> [redis, local]"},
		{"* local redis", "* local", "no distributed tier"},
		{"* local", "* redis", "go [local] -> [local, redis] -> [redis]"},
		{"* redis", "* redis;a:* etcd", `key "a:1"`},
		{"* redis;a:* etcd", "* redis", `key "a:1"`},
		{"* redis;a:* etcd;b:* sql", "* redis;a:* etcd;b:* sql;c:* redis", ""},
		// Each pattern keeps a tier, but a key in the overlap changes patterns.
		{"*;a* redis;*b etcd", "*;a* redis;*b etcd;*bb etcd", `key "a1bb"`},
		// The overlap is covered by a stronger pattern.
		{"*;a* redis;a*bb redis", "*;a* redis;*bb etcd;a*bb redis", ""},
	} {
		err := CheckReload(routed(t, strings.Split(c.live, ";")...), routed(t, strings.Split(c.next, ";")...), configured, "local")
		if c.refusal == "" {
			require.NoError(t, err, c)
		} else {
			require.ErrorContains(t, err, c.refusal, c)
		}
	}
}

func randomRoute(r *rand.Rand) []string {
	route := slices.Clone(configured)
	r.Shuffle(len(route), func(i, j int) { route[i], route[j] = route[j], route[i] })
	return route[:1+r.IntN(len(route))]
}

func TestAdvisedStepsAreAccepted(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	set := func(route []string) *Set { return mustNew(t, Policy{Match: "*", Tiers: tiers(route...)}) }
	for range 1000 {
		from, to := randomRoute(r), randomRoute(r)
		err := CheckReload(set(from), set(to), configured, "local")
		if err == nil || slices.Equal(to, []string{"local"}) {
			continue
		}
		_, way, _ := strings.Cut(err.Error(), "; go ")
		at := from
		for _, step := range regexp.MustCompile(`\[(.*?)\]`).FindAllStringSubmatch(way, -1) {
			next := strings.Split(step[1], ", ")
			require.NoError(t, CheckReload(set(at), set(next), configured, "local"), err)
			at = next
		}
		require.Equal(t, to, at)
	}
}

// An acceptance is checked against all short keys, and a refusal against its example.
func TestReloadCheckIsExact(t *testing.T) {
	keys := []string{"a", "b", "1"}
	for i := 0; len(keys[i]) < 6; i++ {
		keys = append(keys, keys[i]+"a", keys[i]+"b", keys[i]+"1")
	}
	r := rand.New(rand.NewPCG(5, 6))
	routes := []string{"redis", "etcd", "redis etcd", "redis etcd"}
	refused := 0
	const rounds = 800
	for range rounds {
		lines := map[string]string{"*": routes[2]}
		change := func(n int) *Set {
			for range n {
				pattern := canonical(randomText(r, "ab**", 5))
				if lines[pattern] == "" {
					lines[pattern] = routes[r.IntN(len(routes))]
				} else {
					delete(lines, pattern)
				}
			}
			var all []string
			for pattern, route := range lines {
				all = append(all, pattern+" "+route)
			}
			return routed(t, all...)
		}
		live, next := change(8), change(3)
		unsafe := func(key string) bool {
			a, b := live.For(key).Tiers, next.For(key).Tiers
			return len(a) == 1 && len(b) == 1 && a[0].Name != b[0].Name
		}
		err := CheckReload(live, next, configured, "local")
		if err == nil {
			require.Equal(t, -1, slices.IndexFunc(keys, unsafe), "%v to %v", live.policies, next.policies)
			continue
		}
		refused++
		key, unquoteErr := strconv.Unquote(regexp.MustCompile(`key (".*?")`).FindStringSubmatch(err.Error())[1])
		require.NoError(t, unquoteErr)
		require.True(t, unsafe(key), err)
	}
	require.InDelta(t, rounds/2, refused, rounds*0.4, "both outcomes must be tried")
}

// fleet has n patterns of all forms, on backends that have nothing in common.
func fleet(t require.TestingT, n int, extra ...string) *Set {
	patterns, _ := mixed(n)
	for i := range patterns {
		patterns[i] += " " + configured[1+i%3]
	}
	return routed(t, append(patterns, extra...)...)
}

func TestLargeSetsStayWithinTheSearchBudget(t *testing.T) {
	live := fleet(t, 1000)
	require.NoError(t, CheckReload(live, fleet(t, 1000, "*:new:region:* redis etcd sql"), configured, "local"))
	require.ErrorContains(t, CheckReload(live, fleet(t, 1000, "*:new:region:* redis"), configured, "local"), "two holders")
}

func TestSearchGivesUpRatherThanRunForever(t *testing.T) {
	s := overlapSearch{steps: 10_000}
	_, found := s.find(strings.Repeat("*a", 40)+"*", strings.Repeat("*b", 40)+"*", func(string) bool { return false })
	require.False(t, found)
	require.Negative(t, s.steps)
}

func BenchmarkCheckReload(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			live, next := fleet(b, n), fleet(b, n, "*:new:region:* redis etcd sql")
			for b.Loop() {
				require.NoError(b, CheckReload(live, next, configured, "local"))
			}
		})
	}
}
