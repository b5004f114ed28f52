package zookeeper_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

func Example() {
	backend, err := zookeeper.Open("zookeeper://localhost")
	if err != nil {
		log.Fatal(err)
	}
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), backend}})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	err = p.Do(context.Background(), "order:42", func(ctx context.Context) error {
		fmt.Println("holding token", tiered.FromContext(ctx).Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}

func ExampleOpen() {
	backend, err := zookeeper.Open("zookeeper://app:secret@zk-1,zk-2,zk-3/payments", zookeeper.Name("eu"))
	fmt.Println(backend.Name(), err)

	_, err = zookeeper.Open("zookeeper://localhost?ca=ca.pem")
	fmt.Println(err)
	// Output:
	// eu <nil>
	// zookeeper: the parameter ca needs a scheme that ends in +tls
}

func ExampleValue() {
	type Limits struct{ Daily int64 }

	backend, err := zookeeper.Open("zookeeper://localhost")
	if err != nil {
		log.Fatal(err)
	}
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), backend}})
	if err != nil {
		log.Fatal(err)
	}
	limits, err := zookeeper.NewValue[Limits](backend, p, "/config/limits")
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	defer limits.Close()

	err = limits.Update(context.Background(), func(l *Limits) error {
		l.Daily += 1000
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
