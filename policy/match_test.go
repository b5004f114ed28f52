package policy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// matches is the naive matcher: after each byte of the pattern, reach[i] says
// whether the pattern so far matches key[:i].
func matches(pattern, key string) bool {
	reach := make([]bool, len(key)+1)
	reach[0] = true
	for _, c := range []byte(pattern) {
		next := make([]bool, len(reach))
		for i := range next {
			if c == '*' {
				next[i] = reach[i] || i > 0 && next[i-1]
			} else {
				next[i] = i > 0 && reach[i-1] && key[i-1] == c
			}
		}
		reach = next
	}
	return reach[len(key)]
}

func setOf(t require.TestingT, patterns []string) *Set {
	var policies []Policy
	seen := map[string]bool{"": true}
	for _, pattern := range patterns {
		if !seen[canonical(pattern)] && len(pattern) <= maxLiteral {
			seen[canonical(pattern)] = true
			policies = append(policies, Policy{Match: pattern})
		}
	}
	return mustNew(t, policies...)
}

func requireNaive(t *testing.T, s *Set, key string) {
	t.Helper()
	want := slices.IndexFunc(s.policies, func(p Policy) bool { return matches(p.Match, key) })
	if got := s.Index(key); got != want {
		t.Fatalf("key %q: got %q, want %q", key, s.policies[got].Match, s.policies[want].Match)
	}
}

func randomText(r *rand.Rand, alphabet string, longest int) string {
	text := make([]byte, 1+r.IntN(longest))
	for i := range text {
		text[i] = alphabet[r.IntN(len(alphabet))]
	}
	return string(text)
}

func TestMatcherAgreesWithANaiveOne(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 600 {
		patterns := make([]string, 1+r.IntN(25))
		for i := range patterns {
			patterns[i] = randomText(r, "aab\xff**", 8)
		}
		s := setOf(t, patterns)
		requireNaive(t, s, "")
		for range 40 {
			requireNaive(t, s, randomText(r, "aaabb\xff*\x00", 14))
		}
	}
}

func FuzzMatcher(f *testing.F) {
	f.Add("a* *b a*b *ab* ab*ab ab", "abab")
	f.Add("*aa*aa* *a*aaa 账*", "aaa")
	f.Fuzz(func(t *testing.T, patterns, key string) {
		requireNaive(t, setOf(t, strings.Split(patterns, " ")), key)
	})
}

func TestMostSpecificWins(t *testing.T) {
	order := []string{"account:vip", "account:vip*", "*account:vip", "*account:vip*", "account:*", "acc*:vip", "*:vip", "*a*", "*v*", "*"}
	for i, want := range order {
		rest := slices.Clone(order[i:])
		slices.Reverse(rest)
		require.Equal(t, want, setOf(t, rest).For("account:vip").Match)
	}
}

// A matcher that backtracks would not finish this.
func TestManyStarsTakeNoExponentialTime(t *testing.T) {
	var patterns []string
	for n := range 100 {
		patterns = append(patterns, strings.Repeat("*a", n+1)+"*b")
	}
	require.Equal(t, "*", setOf(t, patterns).For(strings.Repeat("a", 512)).Match)
}

// mixed returns n patterns of all usual forms, and keys for them.
func mixed(n int) (patterns, keys []string) {
	forms := []string{"account%d:*", "*:refund%d", "job:settle:%d", "*:region%d:*", "tenant%d:*:cart"}
	for i := range n {
		pattern := fmt.Sprintf(forms[i%len(forms)], 1000+i)
		patterns = append(patterns, pattern)
		key := strings.ReplaceAll(pattern, "*", "4711")
		// Keys of one length keep sets of different sizes comparable.
		keys = append(keys, strings.Replace(key, "4711", "4711"+strings.Repeat("0", 24-len(key)), 1))
	}
	return patterns, keys
}

func TestChoosingAllocatesNothing(t *testing.T) {
	patterns, keys := mixed(1000)
	s := setOf(t, patterns)
	require.Zero(t, testing.AllocsPerRun(3, func() {
		for i, key := range keys {
			if s.For(key).Match != patterns[i] {
				t.Errorf("key %q has policy %q", key, s.For(key).Match)
			}
		}
	}))
}

func BenchmarkIndex(b *testing.B) {
	for _, n := range []int{2, 1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			patterns, keys := mixed(n)
			s := setOf(b, patterns)
			rand.New(rand.NewPCG(1, 2)).Shuffle(n, func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
			for i := 0; b.Loop(); i++ {
				if i == n {
					i = 0
				}
				s.Index(keys[i])
			}
		})
	}
}
