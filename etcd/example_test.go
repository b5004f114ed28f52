package etcd_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
)

func Example() {
	backend, err := etcd.Open("etcd://localhost")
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
	backend, err := etcd.Open("etcd://app:secret@etcd-1,etcd-2,etcd-3/payments", etcd.Name("eu"))
	fmt.Println(backend.Name(), err)

	_, err = etcd.Open("etcd://localhost?ca=ca.pem")
	fmt.Println(err)
	// Output:
	// eu <nil>
	// etcd: the parameter ca needs a scheme that ends in +tls
}

func ExampleValue() {
	type Limits struct{ Daily int64 }

	backend, err := etcd.Open("etcd://localhost")
	if err != nil {
		log.Fatal(err)
	}
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), backend}})
	if err != nil {
		log.Fatal(err)
	}
	limits, err := etcd.NewValue[Limits](backend, p, "/config/limits")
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
