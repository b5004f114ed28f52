package local_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
)

// Alone, the local tier is a keyed mutex with deadlines, re-entry and fairness.
func ExampleNew() {
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New()}})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	err = p.Do(context.Background(), "report", func(context.Context) error {
		_, err := p.TryLock(context.Background(), "report")
		return err
	})
	fmt.Println(errors.Is(err, tiered.ErrBusy))
	// Output: true
}
