package sqllock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "github.com/libtnb/sqlite" // only for sqlite:// URLs

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/sqllock"
	"github.com/tierlock/tierlock/tiered"
)

// Two pipelines on one file exclude each other, as two processes would.
func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "locks")
	defer os.RemoveAll(dir)

	start := func() *tiered.Pipeline {
		tier, err := sqllock.Open("sqlite://" + filepath.Join(dir, "locks.db"))
		if err != nil {
			log.Fatal(err)
		}
		if err := tier.Migrate(ctx); err != nil {
			log.Fatal(err)
		}
		p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), tier}})
		if err != nil {
			log.Fatal(err)
		}
		return p
	}
	a, b := start(), start()
	defer a.Close()
	defer b.Close()

	err := a.Do(ctx, "order:42", func(ctx context.Context) error {
		_, err := b.TryLock(ctx, "order:42")
		fmt.Println("busy for the other:", errors.Is(err, tiered.ErrBusy))
		return nil
	})
	fmt.Println(err)
	// Output:
	// busy for the other: true
	// <nil>
}
