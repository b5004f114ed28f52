package policy

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func mustNew(t require.TestingT, policies ...Policy) *Set {
	s, err := New(policies...)
	require.NoError(t, err)
	return s
}

func tiers(names ...string) (tiers []Tier) {
	for _, name := range names {
		tiers = append(tiers, Tier{Name: name})
	}
	return tiers
}

// everything sets every field to other than its default.
func everything(match string) Policy {
	return Policy{
		Match: match,
		Tiers: []Tier{{Name: "local", Wait: time.Second}, {Name: "redis", Wait: 500 * time.Millisecond, Lease: 20 * time.Second}},
		Wait:  2 * time.Second, Lease: 15 * time.Second, Slice: 5 * time.Millisecond, MaxHold: time.Minute,
		Cache: On, Degrade: On,
		Queue:  Queue{PerKey: 5000, Total: 80000},
		Commit: Commit{Check: RowLock, Timeout: time.Second, Retries: 3, Backoff: 4 * time.Millisecond, MaxGroup: 200},
	}
}

// leaves returns the plain fields below v, so that tests cover those added later.
func leaves(v reflect.Value) (all []reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			all = append(all, leaves(field)...)
		}
	case reflect.Slice:
		all = leaves(v.Index(v.Len() - 1))
	default:
		all = []reflect.Value{v}
	}
	return all
}

func TestEveryFieldIsInherited(t *testing.T) {
	require.Equal(t, []Policy{defaults}, mustNew(t).Policies())

	s := mustNew(t, everything("*"), Policy{Match: "a"})
	heir := s.For("a")
	heir.Match = "*"
	require.Equal(t, s.For("b"), heir)
	require.Equal(t, 15*time.Second, heir.Tiers[0].Lease)
	for _, leaf := range leaves(reflect.ValueOf(heir)) {
		require.False(t, leaf.IsZero())
	}
}

func TestOwnValuesBeatInheritedOnes(t *testing.T) {
	s := mustNew(t, everything("*"),
		Policy{Match: "a", Lease: time.Minute, Slice: None, MaxHold: None, Cache: Off, Commit: Commit{Retries: None}},
		Policy{Match: "b", Tiers: tiers("redis")})
	a := s.For("a")
	require.Equal(t, []Tier{{"local", time.Second, time.Minute}, {"redis", 500 * time.Millisecond, time.Minute}}, a.Tiers)
	require.Equal(t, []int64{None, None, None}, []int64{int64(a.Slice), int64(a.MaxHold), int64(a.Commit.Retries)})
	require.Equal(t, Off, a.Cache)
	require.Equal(t, []Tier{{Name: "redis", Lease: 15 * time.Second}}, s.For("b").Tiers)
}

func TestSetSharesNoMemoryWithItsCaller(t *testing.T) {
	p := everything("a")
	s := mustNew(t, p)
	require.Equal(t, everything("a"), p)
	p.Tiers[0].Name = "changed"
	s.Policies()[0].Tiers[0].Name = "changed"
	require.Equal(t, "local", s.For("a").Tiers[0].Name)
}

func TestImpossibleValuesAreRefusedByName(t *testing.T) {
	for field, p := range map[string]Policy{
		"wait":             {Wait: None},
		"lease":            {Lease: MinLease - 1},
		"slice":            {Slice: -2},
		"max_hold":         {MaxHold: -time.Second},
		"cache":            {Cache: 3},
		"degrade":          {Degrade: 3},
		"tiers":            {Tiers: []Tier{}},
		"tiers[0].name":    {Tiers: tiers("")},
		"tiers[2].name":    {Tiers: tiers("a", "b", "a")},
		"tiers[0].wait":    {Tiers: []Tier{{Name: "a", Wait: -1}}},
		"tiers[0].lease":   {Tiers: []Tier{{Name: "a", Lease: 10}}},
		"queue.per_key":    {Queue: Queue{PerKey: -1}},
		"queue.total":      {Queue: Queue{Total: -1}},
		"commit.check":     {Commit: Commit{Check: "hope"}},
		"commit.timeout":   {Commit: Commit{Timeout: -1}},
		"commit.retries":   {Commit: Commit{Retries: -2}},
		"commit.backoff":   {Commit: Commit{Backoff: -2}},
		"commit.max_group": {Commit: Commit{MaxGroup: -1}},
	} {
		p.Match = "a:*"
		_, err := New(p)
		require.ErrorContains(t, err, `policy "a:*": `+field+": ")
	}
	_, err := New(Policy{})
	require.ErrorContains(t, err, "match: a policy needs a pattern")
	_, err = New(Policy{Match: string(make([]byte, 513))})
	require.ErrorContains(t, err, "513 bytes")
	_, err = New(Policy{Match: "a*"}, Policy{Match: "a***"})
	require.ErrorContains(t, err, "two policies have this pattern")
}

func TestHashFollowsMeaningOnly(t *testing.T) {
	a, b := everything("a*"), Policy{Match: "b", Wait: time.Second}
	s := mustNew(t, a, b)
	require.Equal(t, s.Hash(), mustNew(t, b, defaults, everything("a**")).Hash())
	require.Equal(t, s.Hash(), mustNew(t, s.Policies()...).Hash())
	require.Equal(t, "32c58d57144f", mustNew(t).Hash(), "a fleet of mixed releases must agree")

	for i := range leaves(reflect.ValueOf(a)) {
		changed := everything("a*")
		switch leaf := leaves(reflect.ValueOf(&changed).Elem())[i]; {
		case leaf.CanInt():
			leaf.SetInt(leaf.Int() + 1)
		case leaf.CanUint():
			leaf.SetUint(uint64(Off))
		default:
			leaf.SetString(string(Version))
		}
		require.NotEqual(t, s.Hash(), mustNew(t, changed, b).Hash(), "%+v", changed)
	}
}
