package locktest_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/tiered"
)

// A test takes the lock away in the middle of the work, to see what its code does then.
func ExampleMemory_Lose() {
	backend := locktest.NewMemory()
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), backend}})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	err = p.Do(context.Background(), "order:42", func(ctx context.Context) error {
		backend.Lose("order:42")
		<-ctx.Done()
		return nil
	})
	fmt.Println("lost:", errors.Is(err, tiered.ErrLost))
	// Output: lost: true
}

func ExampleMemory_SetOutage() {
	backend := locktest.NewMemory(locktest.Name("redis")) // the name in the service's policies
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), backend}})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	backend.SetOutage(locktest.Failing)
	_, err = p.TryLock(context.Background(), "order:42")
	fmt.Println("unavailable:", errors.Is(err, tiered.ErrUnavailable))
	// Output: unavailable: true
}
