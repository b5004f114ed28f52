package config_test

import (
	"fmt"
	"log"

	"github.com/tierlock/tierlock/config"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

func ExampleOpen() {
	p, err := config.Open("testdata/locks.yaml", config.Options{
		Drivers: []tiered.Driver{zookeeper.Driver()},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	accounts := p.Policy("account:7")
	fmt.Println(accounts.Wait, accounts.Tiers[0].Name, accounts.Tiers[1].Name)
	// Output: 2s local zookeeper
}

func ExampleWatch() {
	const path = "testdata/locks.yaml"
	set, err := policy.Load(path)
	if err != nil {
		log.Fatal(err)
	}
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New()}, Policies: set})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	err = config.Watch(p, path, func(inForce *policy.Set, err error) {
		log.Println("policies:", inForce.Hash(), "refusal:", err)
	})
	fmt.Println(p.Policy("account:7").Wait, err)
	// Output: 2s <nil>
}
