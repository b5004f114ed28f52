package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/examples/payment/api"
	"github.com/tierlock/tierlock/examples/payment/shop"
)

const (
	openingBalance = 1_000_000_000_000
	maxCallers     = 10_000
	maxDuration    = 10 * time.Minute
)

func demo(flags *flag.FlagSet) func(context.Context, io.Writer) error {
	var (
		set settings
		l   load
	)
	set.declare(flags, "")
	flags.IntVar(&l.callers, "callers", 256, "how many callers pay at once")
	flags.DurationVar(&l.duration, "duration", 2*time.Second, "how long each way runs")
	return func(ctx context.Context, out io.Writer) (err error) {
		if l.callers < 1 || l.callers > maxCallers || l.duration <= 0 || l.duration > maxDuration {
			return fmt.Errorf("-callers must be from 1 to %d, and -duration above 0 and up to %v", maxCallers, maxDuration)
		}
		if set.db == "" {
			dir, err := os.MkdirTemp("", "tierlock-payment-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			set.db = sqliteURL(filepath.Join(dir, "payment.db"))
		}
		a, err := set.open(ctx)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, a.close()) }()
		return l.compare(ctx, a, out)
	}
}

// sqliteURL escapes the characters of a path that mean something in a URL.
func sqliteURL(path string) string {
	return "sqlite://" + strings.NewReplacer("%", "%25", "?", "%3F").Replace(filepath.ToSlash(path))
}

// A load is a crowd of callers who all pay from one account.
type load struct {
	callers  int
	duration time.Duration
}

func (l load) compare(ctx context.Context, a *app, out io.Writer) error {
	fmt.Fprintf(out, "%d callers pay from one hot account for %v each way. Every payment is a debit, a ledger\n", l.callers, l.duration)
	fmt.Fprintf(out, "entry and an idempotency record, committed to %s.\n", a.db.Name())

	fmt.Fprintln(out, "\nPlain: a transaction for each payment, which locks the row")
	plain, err := l.run(ctx, a.shop, a.shop.PayPlain, out)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\ntierlock: local lock → %s lock → version check\n", a.backend())
	piped, err := l.run(ctx, a.shop, a.shop.Pay, out)
	if err != nil {
		return err
	}

	table := tabwriter.NewWriter(out, 13, 0, 2, ' ', tabwriter.AlignRight)
	row := func(name string, cell func(result) string) {
		fmt.Fprintf(table, "%-12s\t%s\t%s\t\n", name, cell(plain), cell(piped))
	}
	fmt.Fprint(table, "\n\tplain\ttierlock\t\n")
	row("payments", func(r result) string { return humanize.Comma(int64(len(r.latencies))) })
	row("per second", func(r result) string { return humanize.Comma(int64(r.rate())) })
	row("latency p50", func(r result) string { return r.latency(0.5) })
	row("latency p99", func(r result) string { return r.latency(0.99) })
	row("latency max", func(r result) string { return r.latency(1) })
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nThroughput with tierlock: %.1fx the plain way's.\n", piped.rate()/plain.rate())

	report, err := shop.Audit(ctx, a.db)
	if err != nil {
		return err
	}
	return conclude(out, report)
}

// run opens an account and pays from it. It fails unless the account has lost exactly what
// the callers were told that they had paid.
func (l load) run(ctx context.Context, s *shop.Shop, pay api.Flow[shop.Payment, shop.Receipt], out io.Writer) (result, error) {
	id := shop.ID("demo-" + rand.Text())
	if _, err := s.OpenAccount(ctx, string(id), shop.Account{ID: id, Balance: openingBalance}); err != nil {
		return result{}, err
	}

	var count, paid atomic.Int64
	latencies := make([][]time.Duration, l.callers)
	callers, running := errgroup.WithContext(ctx)
	start := time.Now()
	for i := range l.callers {
		callers.Go(func() error {
			for n := 0; n == 0 || time.Since(start) < l.duration; n++ {
				key, amount, sent := fmt.Sprintf("%s-%d-%d", id, n, i), int64(1+(i+n)%999), time.Now()
				if _, err := pay(running, key, shop.Payment{Account: id, Amount: shop.Money(amount)}); err != nil {
					return err
				}
				latencies[i] = append(latencies[i], time.Since(sent))
				count.Add(1)
				paid.Add(amount)
			}
			return nil
		})
	}
	done := make(chan error, 1)
	go func() { done <- callers.Wait() }()
	if err := showProgress(out, start, &count, done); err != nil {
		return result{}, err
	}
	r := result{elapsed: time.Since(start), latencies: slices.Concat(latencies...)}
	slices.Sort(r.latencies)

	account, err := s.Account(ctx, id)
	if lost := openingBalance - int64(account.Balance); err == nil && lost != paid.Load() {
		err = fmt.Errorf("the books are off: callers paid %d, but account %s lost %d", paid.Load(), id, lost)
	}
	return r, err
}

// showProgress prints the count twice a second, until done yields the callers' outcome.
func showProgress(out io.Writer, start time.Time, count *atomic.Int64, done <-chan error) error {
	ticker := time.NewTicker(500 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-ticker.C:
			fmt.Fprintf(out, "  %4.1f s %9s payments\n", time.Since(start).Seconds(), humanize.Comma(count.Load()))
		}
	}
}

// A result is what the callers of one way have seen.
type result struct {
	elapsed   time.Duration
	latencies []time.Duration // sorted, and never empty
}

func (r result) rate() float64 { return float64(len(r.latencies)) / r.elapsed.Seconds() }

func (r result) latency(quantile float64) string {
	d := r.latencies[int(quantile*float64(len(r.latencies)-1))]
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}
