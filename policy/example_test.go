package policy_test

import (
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/tierlock/tierlock/policy"
)

func ExampleNew() {
	set, err := policy.New(
		policy.Policy{Match: "*", Wait: 5 * time.Second},
		policy.Policy{Match: "job:*", Lease: time.Minute},
	)
	if err != nil {
		log.Fatal(err)
	}
	p := set.For("job:settle")
	fmt.Println(p.Match, p.Wait, p.Lease)
	// Output: job:* 5s 1m0s
}

func ExampleLoad() {
	set, err := policy.Load("testdata/full.yaml")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(set.For("account:7").Commit.Check)
	// Output: rowlock
}

func ExampleRead() {
	_, err := policy.Read("policies.yaml", strings.NewReader(`policies:
  - match: "account:*"
    wait: 500
`))
	fmt.Println(err)
	// Output: policies.yaml:3: policy "account:*": wait: a duration needs a unit: us, ms, s, m or h (found "500")
}

func ExampleCheckReload() {
	on := func(tier string) *policy.Set {
		set, err := policy.New(policy.Policy{Match: "account:*", Tiers: []policy.Tier{{Name: tier}}})
		if err != nil {
			log.Fatal(err)
		}
		return set
	}
	fmt.Println(policy.CheckReload(on("redis"), on("etcd"), []string{"local", "redis", "etcd"}, "local"))
	// Output: unsafe reload: key "account:1" would go from tiers [redis] (policy "account:*") to [etcd] (policy "account:*"), which share no distributed tier, so it could have two holders; go [redis] -> [redis, etcd] -> [etcd], and wait after each step until the whole fleet has it
}
