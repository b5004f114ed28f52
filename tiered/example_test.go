package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/tiered"
)

// newPipeline stands in for a program's set-up, where the backend would be, say,
// redis.New(client).
func newPipeline() *tiered.Pipeline {
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), locktest.NewMemory()}})
	if err != nil {
		panic(err)
	}
	return p
}

func ExamplePipeline_Do() {
	p := newPipeline()
	defer p.Close()

	err := p.Do(context.Background(), "order:42", func(ctx context.Context) error {
		// The context ends if the lock is lost. Passing it on lends the lock.
		return p.Do(ctx, "order:42", func(ctx context.Context) error {
			fmt.Println("borrowed:", tiered.FromContext(ctx).Borrowed())
			return nil
		})
	})
	fmt.Println(err)
	// Output:
	// borrowed: true
	// <nil>
}

func ExampleLease_Token() {
	p := newPipeline()
	defer p.Close()

	var newest int64 // what the guarded store has seen
	for range 2 {
		lease, err := p.Lock(context.Background(), "order:42")
		if err != nil {
			panic(err)
		}
		fmt.Println("accepted:", lease.Token() > newest)
		newest = lease.Token()
		if err := lease.Unlock(); err != nil {
			panic(err)
		}
	}
	// Output:
	// accepted: true
	// accepted: true
}

func ExampleShared() {
	p := newPipeline()
	defer p.Close()

	ctx := context.Background()
	_ = p.Do(ctx, "prices", func(context.Context) error {
		fmt.Println("second reader:", p.Do(ctx, "prices", func(context.Context) error { return nil }, tiered.Shared()))
		_, err := p.TryLock(ctx, "prices")
		fmt.Println("writer must wait:", errors.Is(err, tiered.ErrBusy))
		return nil
	}, tiered.Shared())
	// Output:
	// second reader: <nil>
	// writer must wait: true
}

func ExamplePipeline_Semaphore() {
	p := newPipeline()
	defer p.Close()

	gateway, err := p.Semaphore("gateway", 10)
	if err != nil {
		panic(err)
	}
	err = gateway.Do(context.Background(), 8, func(context.Context) error {
		_, err := gateway.TryAcquire(context.Background(), 3)
		return err
	})
	fmt.Println(errors.Is(err, tiered.ErrBusy))
	// Output: true
}

func ExamplePipeline_LockAny() {
	p := newPipeline()
	defer p.Close()

	stripes := []string{"tickets:0", "tickets:1"}
	_ = p.Do(context.Background(), "tickets:0", func(context.Context) error {
		lease, i, err := p.LockAny(context.Background(), stripes)
		if err != nil {
			return err
		}
		fmt.Println("got", stripes[i])
		return lease.Unlock()
	})
	// Output: got tickets:1
}

func ExamplePipeline_RunOnce() {
	p := newPipeline()
	defer p.Close()

	slot := time.Now().Truncate(time.Hour)
	for range 2 { // as two nodes would
		fmt.Println(p.RunOnce(context.Background(), "settle", slot, func(context.Context) error { return nil }))
	}
	// Output:
	// true <nil>
	// false <nil>
}

func ExamplePipeline_Lead() {
	p := newPipeline()
	defer p.Close()

	err := p.Lead(context.Background(), "relay", func(ctx context.Context) error {
		// A real leader works until ctx ends, and is called again when it leads again.
		fmt.Println("leading")
		return ctx.Err()
	})
	fmt.Println(err)
	// Output:
	// leading
	// <nil>
}
